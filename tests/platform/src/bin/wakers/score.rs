//! Runs the jobs, and compares each sampled wait's report with the truth.

use crate::calls;
use crate::jobs::{self, INTERVAL, Job, LENGTH, Truth, tid, until};
use sprofile_format::{ContextId, Event, Item, LockWait, Reader, StackId, Tables, Target};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::thread;

/// aarch64 is emulated, and its sampler keeps up with only a few threads.
const AT_ONCE: usize = if cfg!(target_arch = "aarch64") { 1 } else { 6 };
const ROUNDS: usize = if cfg!(target_arch = "aarch64") { 4 } else { 12 };

struct Wait {
    job: &'static str,
    waiter: u32,
    round: usize,
    truth: Truth,
    turn: u32,
}

fn play(job: &Job, rounds: usize) -> Vec<Wait> {
    let [held, arrived, done] = &[const { AtomicUsize::new(0) }; 3];
    let turn = &AtomicU32::new(0);
    let waker = |first: usize| {
        for round in (first..rounds).step_by(2) {
            until(|| done.load(SeqCst) == round * job.waiters);
            let _c = sprofile::ctx!(ends = round);
            turn.store(tid(), SeqCst);
            (job.end)(&|| {
                held.store(round + 1, SeqCst);
                until(|| arrived.load(SeqCst) >= (round + 1) * job.waiters);
                thread::sleep(*LENGTH);
            });
        }
    };
    let waiter = || {
        Vec::from_iter((0..rounds).map(|round| {
            until(|| held.load(SeqCst) > round);
            let (turn, _c) = (turn.load(SeqCst), sprofile::ctx!(round = round));
            arrived.fetch_add(1, SeqCst);
            let truth = (job.wait)();
            done.fetch_add(1, SeqCst);
            Wait { job: job.name, waiter: tid(), round, truth, turn }
        }))
    };
    thread::scope(|scope| {
        let _wakers = [0, 1].map(|first| scope.spawn(move || waker(first)));
        let waiters = Vec::from_iter((0..job.waiters).map(|_| scope.spawn(waiter)));
        waiters.into_iter().flat_map(|waiter| waiter.join().unwrap()).collect()
    })
}

/// What a report says of its waker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Answer {
    weight_ns: u64,
    tid: u32,
    round: Option<usize>,
    is_whole: bool,
}

fn round_in(context: ContextId, key: &str, tables: &Tables) -> Option<usize> {
    tables.values(context).find(|value| value.0 == key)?.1.parse().ok()
}

fn is_whole(stack: StackId, tables: &Tables) -> bool {
    tables.frames(stack).last().is_some_and(|root| !tables.string(root.function).starts_with('['))
}

/// Each wait that a sample found at a futex, by thread and round, with its reports.
fn read(path: &std::path::Path) -> BTreeMap<(u32, usize), Vec<Answer>> {
    let (mut reader, mut found) =
        (Reader::new(std::fs::File::open(path).unwrap()), BTreeMap::<_, Vec<_>>::new());
    while let Some(item) = reader.read().unwrap() {
        // The log's last chunk may be half written.
        let Item::Batch(batch) = item else { continue };
        let tables = &batch.tables;
        let key = |thread, context| {
            Some((tables.thread(thread).tid, round_in(context, "round", tables)?))
        };
        for sample in
            batch.samples.iter().filter(|it| tables.activity(it.activity).target == Target::Futex)
        {
            key(sample.thread, sample.context).map(|key| found.entry(key).or_default());
        }
        for event in &batch.events {
            let &Event::Lock(LockWait { waiter, holder, weight_ns, .. }) = event else { continue };
            let (tid, round) =
                (tables.thread(holder.thread).tid, round_in(holder.context, "ends", tables));
            let is_whole = is_whole(holder.stack, tables) && is_whole(waiter.stack, tables);
            let answer = Answer { weight_ns, tid, round, is_whole };
            key(waiter.thread, waiter.context)
                .inspect(|&key| found.entry(key).or_default().push(answer));
        }
    }
    found
}

#[derive(Clone, Copy, Debug, Default)]
struct Score {
    sampled: u32,
    right: u32,
    unknown: u32,
    /// The right thread, but not its stack or context.
    partial: u32,
    /// Another waiter, which held the lock after the thread whose turn it was.
    later: u32,
    wrong: u32,
}

pub fn run() {
    let rounds = std::env::var("ROUNDS").map_or(ROUNDS, |text| text.parse().unwrap());
    let profiler =
        sprofile::Config::new().interval(INTERVAL).cpu_budget(f64::INFINITY).try_start().unwrap();
    let await_writer = || while matches!(profiler.flush(), Err(sprofile::Error::TimedOut)) {};
    await_writer();
    calls::check();
    let (jobs, mut waits, mut found) = (jobs::all(), Vec::<Wait>::new(), BTreeMap::new());
    // A starved sampler misses waits, so a job is played again until enough were sampled.
    for _ in 0..10 {
        let is_sampled = |wait: &&Wait| found.contains_key(&(wait.waiter, wait.round));
        let sampled =
            |job: &Job| waits.iter().filter(|it| it.job == job.name).filter(is_sampled).count();
        let lacking = Vec::from_iter(jobs.iter().filter(|job| sampled(job) < ROUNDS / 2));
        if lacking.is_empty() {
            break;
        }
        for jobs in lacking.chunks(AT_ONCE) {
            thread::scope(|scope| {
                let played =
                    Vec::from_iter(jobs.iter().map(|job| scope.spawn(move || play(job, rounds))));
                waits.extend(played.into_iter().flat_map(|job| job.join().unwrap()));
            });
            await_writer();
        }
        found = read(&profiler.stats().path.unwrap());
    }
    profiler.stop().unwrap();

    let fellows = BTreeSet::from_iter(waits.iter().map(|wait| (wait.job, wait.waiter)));
    let mut scores = BTreeMap::<_, Score>::new();
    for wait in &waits {
        let Some(answers) = found.get(&(wait.waiter, wait.round)) else { continue };
        let (truth, round) = match wait.truth {
            Truth::Turn => (wait.turn, Some(wait.round)),
            Truth::Thread(tid) => (tid, None),
            Truth::Nobody => (0, None),
            Truth::Several => continue,
        };
        let main = answers.iter().max().copied().unwrap_or_default();
        let is_fellow = |tid| tid != wait.waiter && fellows.contains(&(wait.job, tid));
        let is_wrong =
            answers.iter().any(|it| it.tid != 0 && it.tid != truth && !is_fellow(it.tid));
        for name in [wait.job, "all"] {
            let score = scores.entry(name).or_default();
            score.sampled += 1;
            *match main.tid {
                _ if is_wrong => &mut score.wrong,
                tid if tid == truth && (tid == 0 || main.is_whole && main.round == round) => {
                    &mut score.right
                }
                tid if tid == truth => &mut score.partial,
                0 => &mut score.unknown,
                _ => &mut score.later,
            } += 1;
        }
    }
    let all = scores["all"];
    let Score { sampled, right, unknown, partial, later, wrong } = all;
    println!(
        "wakers {right} of {sampled}; unknown {unknown}, partial {partial}, a later holder {later}, wrong {wrong}"
    );
    let is_seen = |job: &Job| scores.get(job.name).is_some_and(|it| 2 * it.right > it.sampled);
    assert!(right * 100 >= sampled * 95 && wrong == 0 && jobs.iter().all(is_seen), "{scores:#?}");
    if std::env::var_os("ROUNDS").is_some() {
        scores.iter().for_each(|(job, score)| println!("    {job}: {score:?}"));
    }
}
