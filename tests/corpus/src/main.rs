//! Small programs in the shapes that real ones have. Each has one planted problem, or none.
//!
//! `corpus NAME` records one. `tests/corpus.rs` has the right diagnosis of each.
//! `#[inline(never)]` marks the functions that would be too large to inline in a real program.

#[cfg(target_os = "linux")]
mod async_services;
#[cfg(target_os = "linux")]
mod endpoints;
#[cfg(target_os = "linux")]
mod healthy_jobs;
#[cfg(target_os = "linux")]
mod healthy_services;
#[cfg(target_os = "linux")]
mod parts;
#[cfg(target_os = "linux")]
mod peers;
#[cfg(target_os = "linux")]
mod slow_jobs;
#[cfg(target_os = "linux")]
mod slow_services;
#[cfg(target_os = "linux")]
mod stuck;

#[global_allocator]
static ALLOCATOR: sprofile::Allocator = sprofile::Allocator::system();

#[cfg(target_os = "linux")]
fn main() {
    macro_rules! programs {
        ($($module:ident: $($name:ident)*;)*) => {
            [$($((stringify!($name), $module::$name as fn()),)*)*]
        };
    }
    let programs = programs! {
        slow_jobs: asks_actor slow_database polls_server downloads retries slow_child slow_feed
            slow_reader file_lock one_big_input spins crowded;
        slow_services: slow_backend sleepy_handler small_connection_pool lock_convoy
            lock_over_io long_writer leaks leaks_in_c worker_panics;
        stuck: lock_order locks_twice forgotten_sender full_channels;
        healthy_jobs: fork_join collector pipeline rounds stages even_inputs frame_loop supervisor
            orderly_shutdown;
        healthy_services: shared_receiver two_pools condvar_pool labelled_workers event_loop
            dispatcher thread_per_connection subscriber tickers parked_main signal_daemon
            warm_cache routes brief_locks;
        async_services: slow_call blocking_call exhausted_pool actor_asks_itself unbounded_cache
            held_mutex six_problems six_problems_on_one_thread quick_calls call_on_pool ample_pool
            sound_actor bounded_cache brief_mutex six_cures six_cures_on_one_thread;
    };
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match &Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [] => programs.iter().for_each(|(name, _)| println!("{name}")),
        ["peer", role @ ..] => peers::play(role),
        [name, ..] => {
            let (_, run) = programs.iter().find(|known| known.0 == *name).expect("a known program");
            sprofile::Config::new().interval(parts::ms(10)).log_panics(true).start();
            std::hint::black_box(run)();
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn main() {}
