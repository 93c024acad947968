//! Hosts whose work moves between tasks, threads and locks. Their tests are in `tests/e2e`.

#[cfg(target_os = "linux")]
mod awaits;
#[cfg(target_os = "linux")]
mod futexes;
#[cfg(target_os = "linux")]
mod http;
#[cfg(target_os = "linux")]
mod locks;
#[cfg(target_os = "linux")]
mod requests;
#[cfg(target_os = "linux")]
mod spans;
#[cfg(target_os = "linux")]
mod subscribers;
#[cfg(target_os = "linux")]
mod tasks;
#[cfg(target_os = "linux")]
mod workers;

fn main() {
    #[cfg(target_os = "linux")]
    sprofile_tests::scenarios! {
        awaits: kinds crowd nested_steps stuck own_executor displacing_leaf;
        http: http_names http_headers streamed_body http_errors;
        locks: releasers released_at_exit deadlock exclusion;
        futexes: pthread_owner primitives;
        requests: sampled_requests counted_requests forked_requests allocating_requests;
        spans: pending_spans;
        subscribers: beside_other_layers;
        tasks: interleaved inheritance pending spans detached;
        workers: executor;
    }
}
