//! Follows each thread through an epoch, and keeps only the verdicts on its waits.

use super::place::{Place, split};
use super::rules::{self, Stay, StayKey, Thread, Verdict};
use super::{Judged, Life, Purpose, Wait};
use crate::{
    ActivityRef, Catalog, ContextRef, Epoch, Measure, Merge, Overview, RunId, Sink, StackRef,
    ThreadRef, Totals,
};
use foldhash::{HashMap, HashSet};
use sprofile_format::{ActivityId, ContextId, Ending, RequestId, Sample, StackId, ThreadId};
use std::collections::BTreeMap;

/// This many of a thread's CPU samples, evenly spread, show where it works.
const WORK_SAMPLES: usize = 64;

#[derive(Default)]
struct Followed {
    id: ThreadId,
    life: Life,
    cpu_ns: u64,
    /// With whether each is in a request.
    waits: BTreeMap<(StackId, ActivityId, ContextId, bool), Totals>,
    /// One CPU sample in every `1 << thinned`, with its time.
    work: Vec<(StackId, u64)>,
    thinned: u32,
    cpu_samples: u64,
    contexts: HashSet<ContextId>,
}

type Key = (StackRef, ActivityRef, ContextRef, ThreadRef, Verdict);

#[derive(Default)]
pub(crate) struct Gather {
    /// The open epoch's, by thread id.
    threads: Vec<Option<Box<Followed>>>,
    waits: HashMap<Key, Totals>,
    lives: HashMap<ThreadRef, Life>,
    listeners: HashSet<RunId>,
}

impl Sink for Gather {
    fn begin(&mut self, _: &mut Epoch<'_>) {
        self.threads.clear();
    }

    #[inline]
    fn sample(&mut self, sample: &Sample, _: &mut Epoch<'_>) {
        let index = sample.thread.index();
        if index >= self.threads.len() {
            self.threads.resize_with(index + 1, || None);
        }
        let thread = self.threads[index].get_or_insert_default();
        thread.id = sample.thread;
        let runnable_ns = sample.cpu_ns.saturating_add(sample.ready_ns);
        thread.life.merge(Life { wall_ns: sample.wall_ns(), runnable_ns });
        thread.cpu_ns.merge(sample.cpu_ns);
        if sample.wait_ns > 0 {
            let in_request = sample.request != RequestId::NONE;
            let key = (sample.stack, sample.activity, sample.context, in_request);
            thread.waits.entry(key).or_default().record(sample);
        }
        if sample.stack == StackId::UNSAMPLED || sample.cpu_ns == 0 {
            return;
        }
        if thread.cpu_samples.trailing_zeros() >= thread.thinned {
            thread.work.push((sample.stack, sample.end_ns));
            thread.contexts.insert(sample.context);
        }
        thread.cpu_samples += 1;
        if thread.work.len() > 2 * WORK_SAMPLES {
            thread.work = thread.work.iter().copied().step_by(2).collect();
            thread.thinned += 1;
        }
    }

    fn end(&mut self, _: Ending, epoch: &mut Epoch<'_>) {
        let (followed, threads) = self.take_threads(epoch);
        if rules::listens(&threads) {
            self.listeners.insert(epoch.batch().epoch.run);
        }
        let verdicts = rules::judge(&threads);
        for (followed, thread) in followed.iter().zip(&threads) {
            let mut held_up = None;
            for stay in &thread.stays {
                let verdict = verdicts[&stay.key()];
                let may_hold_up =
                    verdict.if_finished || matches!(verdict.purpose, Purpose::HeldUp(_));
                let who = may_hold_up.then(|| *held_up.insert(epoch.thread(followed.id)));
                let key =
                    (stay.stack, stay.activity, stay.context, who.unwrap_or_default(), verdict);
                *self.waits.entry(key).or_default() += &stay.totals;
            }
            held_up.inspect(|&who| self.lives.entry(who).or_default().merge(followed.life));
        }
    }
}

fn describe<'a>(followed: &Followed, epoch: &mut Epoch<'a>) -> Thread<'a> {
    let (id, batch, catalog) = (followed.id, epoch.batch(), epoch.catalog());
    let sampled = followed.waits.keys().filter(|key| key.0 != StackId::UNSAMPLED);
    let contexts = HashSet::from_iter(sampled.map(|key| key.2).chain(followed.contexts.clone()));
    // The context that all of the thread's others are in, if there is one.
    let depth = |context| batch.tables.values(context).count();
    let outermost = contexts.iter().copied().min_by_key(|&context| (depth(context), context));
    let is_in = |inner, outer| {
        let values = batch.tables.values(inner).skip(depth(inner) - depth(outer));
        values.eq(batch.tables.values(outer))
    };
    let standing = outermost.filter(|&outer| contexts.iter().all(|&inner| is_in(inner, outer)));

    let stays = followed.waits.iter().map(|(&(stack, activity, context, in_request), &totals)| {
        let (address, is_standing) =
            (batch.tables.activity(activity).address, standing == Some(context));
        let (stack, activity, context) =
            (epoch.stack(stack), epoch.activity(activity), epoch.context(context));
        let place = Place::new(catalog, stack, activity);
        Stay { stack, activity, context, in_request, is_standing, address, place, totals }
    });
    let stays = stays.collect();
    let work =
        followed.work.iter().map(|&(stack, time)| (split(catalog, epoch.stack(stack)).0, time));
    Thread {
        work: work.collect(),
        is_main: id != ThreadId::NONE && batch.tables.thread(id).tid == batch.process.pid,
        // With LTO, no function of smol's need be left on this thread's stack.
        is_spare: batch.tables.string(batch.tables.thread(id).name) == "async-io",
        wall_ns: followed.life.wall_ns,
        cpu_ns: followed.cpu_ns,
        interval_ns: batch.process.interval_ns,
        stays,
    }
}

impl Merge for Life {
    fn merge(&mut self, other: Self) {
        self.wall_ns.merge(other.wall_ns);
        self.runnable_ns.merge(other.runnable_ns);
    }
}

impl Merge for Gather {
    fn merge(&mut self, other: Self) {
        self.waits.merge(other.waits);
        self.lives.merge(other.lives);
        self.listeners.extend(other.listeners);
    }
}

impl Gather {
    /// Those of the open epoch that waited.
    fn take_threads<'a>(&mut self, epoch: &mut Epoch<'a>) -> (Vec<Followed>, Vec<Thread<'a>>) {
        let followed = self.threads.drain(..).flatten().filter(|thread| !thread.waits.is_empty());
        let followed = Vec::from_iter(followed.map(|thread| *thread));
        let threads = followed.iter().map(|thread| describe(thread, epoch)).collect();
        (followed, threads)
    }

    /// Ends an epoch for a sink that keeps its own sums, and has an `overview` of an earlier scan.
    pub fn idle_in_epoch(
        &mut self,
        epoch: &mut Epoch<'_>,
        overview: &Overview,
    ) -> HashSet<StayKey> {
        let run = overview.run(epoch.batch().epoch.run);
        let verdicts = rules::judge(&self.take_threads(epoch).1).into_iter();
        verdicts
            .filter(|(_, verdict)| verdict.settle(run) == Purpose::Idle)
            .map(|it| it.0)
            .collect()
    }

    pub fn finish(self, catalog: &Catalog, overview: &Overview) -> Judged {
        let settle = |((stack, activity, context, thread, verdict), totals): (Key, Totals)| {
            let run = overview.run(catalog.process(catalog.thread(thread).process).run);
            let purpose = verdict.settle(run);
            Wait { stack, activity, context, purpose, thread, totals: totals.only(Measure::Wait) }
        };
        let mut waits = Vec::from_iter(self.waits.into_iter().map(settle));
        waits.sort_by_cached_key(|&Wait { stack, context, thread, activity, purpose, .. }| {
            let (process, request) = Default::default();
            (catalog.order((stack, context, process, thread, activity, request)), purpose)
        });
        Judged { waits, lives: self.lives, listeners: self.listeners }
    }
}
