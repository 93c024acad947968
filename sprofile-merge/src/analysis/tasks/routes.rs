//! Where the time of each route goes. A route is the name of the outermost request in a process.

use super::Site;
use crate::aggregate::work::counts::{Counts, Lengths};
use crate::analysis::figures::{self, ratio};
use crate::{AwaitKind, Epoch, Measure, Merge, Sink, StackRef, TaskTime, Totals, WaitKind};
use foldhash::HashMap;
use serde::Serialize;
use sprofile_format::{
    ActivityId, ContextId, Ending, Event, RequestId, Sample, SpanId, StackId, StringId, Tables,
};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// What a request was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Doing {
    Running,
    Ready,
    Blocked(WaitKind),
    Awaiting(AwaitKind),
    Queued,
}

impl Doing {
    pub fn measure(self) -> Measure {
        match self {
            Self::Running => Measure::Cpu,
            Self::Ready => Measure::Ready,
            Self::Blocked(_) => Measure::Wait,
            Self::Awaiting(_) => Measure::Awaiting,
            Self::Queued => Measure::Queued,
        }
    }

    pub fn phrase(self) -> String {
        match self {
            Self::Running => "computing".into(),
            Self::Ready => "waiting for a core".into(),
            Self::Blocked(kind) => format!("blocking a thread ({})", kind.name()),
            Self::Awaiting(kind) => kind.phrase().into(),
            Self::Queued => "queued for its executor".into(),
        }
    }
}

/// Some time, and the part of it in which a task waited for events, as a long poll does.
#[derive(Clone, Copy, Default)]
struct Sum {
    time_ns: u64,
    samples: u64,
    for_events_ns: u64,
    /// How many followed requests were woken from it, and how many of them by one of their own name.
    woken: u64,
    woken_by_peer: u64,
}

impl Merge for Sum {
    fn merge(&mut self, other: Self) {
        self.time_ns.merge(other.time_ns);
        self.samples.merge(other.samples);
        self.for_events_ns.merge(other.for_events_ns);
        self.woken.merge(other.woken);
        self.woken_by_peer.merge(other.woken_by_peer);
    }
}

#[derive(Default)]
pub(crate) struct Gather {
    /// By service and route.
    routes: HashMap<(String, String), HashMap<(Doing, Site), Sum>>,
    /// The open epoch's.
    threads: HashMap<(RequestId, StackId, ContextId, ActivityId), Totals>,
    tasks: HashMap<(StringId, Doing, StackRef), Sum>,
}

/// The name of each request's outermost ancestor in the same process.
fn route_names(tables: &Tables) -> impl Fn(RequestId) -> StringId {
    /// Damage can make a request its own ancestor.
    const DEEPEST: usize = 64;
    let by_span: HashMap<SpanId, _> = tables.requests().map(|(_, it)| (it.span, it)).collect();
    move |id| {
        let parent = |it: &&sprofile_format::Request| {
            by_span.get(&it.parent).copied().filter(|above| !it.remote && above.trace == it.trace)
        };
        let line = std::iter::successors(Some(tables.request(id)), parent).take(DEEPEST);
        line.last().map_or(StringId::NONE, |request| request.name)
    }
}

impl Sink for Gather {
    fn begin(&mut self, _: &mut Epoch<'_>) {
        (self.threads, self.tasks) = Default::default();
    }

    #[inline]
    fn sample(&mut self, sample: &Sample, _: &mut Epoch<'_>) {
        if sample.request != RequestId::NONE {
            let key = (sample.request, sample.stack, sample.context, sample.activity);
            self.threads.entry(key).or_default().record(sample);
        }
    }

    fn event(&mut self, event: &Event, epoch: &mut Epoch<'_>) {
        let Event::Task(task) = event else { return };
        if task.route == StringId::NONE {
            return;
        }
        for TaskTime { sample, measure, time_ns } in TaskTime::of(task) {
            let awaited = epoch.awaited(task);
            let (doing, chain) = match measure {
                Measure::Queued => (Doing::Queued, Default::default()),
                _ => (Doing::Awaiting(awaited.kind), awaited.chain),
            };
            // Where names do not tell, a long poll still has its timeout beside it.
            let may_poll = awaited.kind == AwaitKind::Other && task.beside != StackId::NONE;
            let for_events_ns = if awaited.is_for_events || may_poll { time_ns } else { 0 };
            let is_woken = task.request != RequestId::NONE && task.waker != Default::default();
            let is_by_peer = task.waker.request != task.request
                && epoch.batch().tables.request(task.waker.request).name == task.name;
            let [woken, woken_by_peer] = [is_woken, is_woken && is_by_peer].map(u64::from);
            let samples = sample.count.into();
            let sum = Sum { time_ns, samples, for_events_ns, woken, woken_by_peer };
            self.tasks.entry((task.route, doing, chain)).or_default().merge(sum);
        }
    }

    fn end(&mut self, _: Ending, epoch: &mut Epoch<'_>) {
        let (batch, catalog) = (epoch.batch(), epoch.catalog());
        let route_of = (!self.threads.is_empty()).then(|| route_names(&batch.tables));
        for ((request, stack, context, activity), totals) in self.threads.drain() {
            let route = route_of.as_ref().map_or(StringId::NONE, |route_of| route_of(request));
            let kind = catalog.wait_kind(epoch.stack(stack), epoch.activity(activity));
            let chain = epoch.polled(stack, context);
            for doing in [Doing::Running, Doing::Ready, Doing::Blocked(kind)] {
                let chain = if doing == Doing::Ready { Default::default() } else { chain };
                let (time_ns, samples) =
                    (totals.get(doing.measure()), totals.samples(doing.measure()));
                let sum = Sum { time_ns, samples, ..Sum::default() };
                self.tasks.entry((route, doing, chain)).or_default().merge(sum);
            }
        }
        for ((route, doing, chain), sum) in self.tasks.drain() {
            if route != StringId::NONE && sum.time_ns > 0 {
                let key = (batch.process.service.clone(), batch.tables.string(route).into());
                let parts = self.routes.entry(key).or_default();
                parts.entry((doing, Site::of(catalog, chain))).or_default().merge(sum);
            }
        }
    }
}

impl Merge for Gather {
    fn merge(&mut self, other: Self) {
        self.routes.merge(other.routes);
    }
}

/// One part of a route's time.
#[derive(Debug, Serialize)]
pub(crate) struct Part {
    #[serde(skip)]
    pub doing: Doing,
    /// The measure that counts it.
    pub measure: Measure,
    pub wait_kind: Option<WaitKind>,
    pub await_kind: Option<AwaitKind>,
    #[serde(flatten)]
    pub site: Site,
    pub time_ns: u64,
    pub share: f64,
    pub samples: u64,
    #[serde(skip)]
    pub is_for_events: bool,
    /// Whether its requests wait for their turn, which shows also where a semaphore was inlined.
    #[serde(skip)]
    pub is_for_turn: bool,
}

impl Part {
    /// Such as `awaiting a timer in app::save`.
    pub fn describe(&self) -> String {
        self.site.after(&self.doing.phrase())
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Route {
    pub service: String,
    #[serde(rename = "request_name")]
    pub name: String,
    /// Exact, as the percentiles nearly are. All are absent where the logs or the filter leave no count.
    pub count: Option<u64>,
    pub errors: Option<u64>,
    pub mean_ns: Option<u64>,
    pub p50_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    /// The sum of the parts: its threads' time, and its tasks'.
    pub time_ns: u64,
    /// Greatest first.
    pub parts: Vec<Part>,
}

impl Route {
    fn new(
        (service, name): (String, String),
        parts: HashMap<(Doing, Site), Sum>,
        lengths: Option<&Lengths>,
    ) -> Self {
        let time_ns = parts.values().map(|sum| sum.time_ns).fold(0, u64::saturating_add);
        let part = |((doing, site), sum): ((Doing, Site), Sum)| Part {
            doing,
            measure: doing.measure(),
            wait_kind: if let Doing::Blocked(kind) = doing { Some(kind) } else { None },
            await_kind: if let Doing::Awaiting(kind) = doing { Some(kind) } else { None },
            site,
            time_ns: sum.time_ns,
            share: ratio(sum.time_ns, time_ns),
            samples: sum.samples,
            is_for_events: sum.for_events_ns > sum.time_ns / 2,
            is_for_turn: match doing {
                Doing::Awaiting(AwaitKind::Semaphore) => true,
                Doing::Awaiting(AwaitKind::Condition | AwaitKind::Other) => {
                    sum.woken_by_peer >= 3 && ratio(sum.woken_by_peer, sum.woken) >= 0.8
                }
                _ => false,
            },
        };
        let mut parts = Vec::from_iter(BTreeMap::from_iter(parts).into_iter().map(part));
        parts.sort_by_key(|part| Reverse(part.time_ns));
        let [p50_ns, p99_ns] = [50, 99].map(|percent| lengths?.percentile(percent));
        let (count, errors) = lengths.map(|it| (it.count, it.errors)).unzip();
        let mean_ns = lengths.and_then(Lengths::mean_ns);
        Self { service, name, count, errors, mean_ns, p50_ns, p99_ns, time_ns, parts }
    }
}

impl Gather {
    /// Those with the most time first.
    pub fn finish(self, counts: &Counts) -> Vec<Route> {
        let lengths = counts.by_name();
        let route = |(key, parts): ((String, String), _)| {
            let lengths = lengths.get(&(&*key.0, &*key.1)).cloned();
            Route::new(key, parts, lengths.as_ref())
        };
        let mut routes = Vec::from_iter(BTreeMap::from_iter(self.routes).into_iter().map(route));
        routes.sort_by_key(|route| Reverse(route.time_ns));
        routes
    }
}

/// Keeps the first `top` routes, or all for 0, and of each the parts that are worth a line.
pub(crate) fn shorten(routes: &mut Vec<Route>, top: usize, parts: usize) {
    figures::keep_top(routes, top);
    for route in routes {
        route.parts.truncate(parts);
        let most_ns = route.parts.first().map_or(0, |part| part.time_ns);
        route.parts.retain(|part| part.share >= 0.005 || part.time_ns == most_ns);
    }
}
