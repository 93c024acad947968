//! The parts that the views share.

pub(crate) use crate::catalog::owner;
use crate::{Catalog, Measure, Merge, Overview, Run, Span, StackRef, Totals, human};
use foldhash::HashMap;
use serde::{Serialize, Serializer};
use sprofile_format::Ending;
use std::collections::BTreeSet;
use std::hash::Hash;

/// Unix nanoseconds; RFC 3339 in JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(pub u64);

impl Time {
    /// As short as it can be and still be clear within `span`.
    pub fn brief(self, span: Span) -> String {
        let format = match span.duration_ns() / 1_000_000_000 {
            0..120 => "%T%.1f",
            120..86_400 => "%T",
            _ => "%m-%d %R",
        };
        human::local(self.0).strftime(format).to_string()
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let time = jiff::Timestamp::from_nanosecond(self.0.into()).unwrap_or_default();
        serializer.collect_str(&format_args!("{time:.6}"))
    }
}

/// Views hold stacks innermost first, as text shows them; machine output has them the other way.
pub(crate) fn outermost_first<S: Serializer>(stack: &[String], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(stack.iter().rev())
}

/// What a report is about.
#[derive(Debug, Serialize)]
pub(crate) struct Scope {
    #[serde(rename = "time")]
    pub from: Option<Time>,
    #[serde(rename = "end_time")]
    pub to: Option<Time>,
    pub processes: u64,
    pub services: BTreeSet<String>,
    pub hosts: BTreeSet<String>,
    pub filters: Vec<String>,
    /// False if no process's kernel reported ready time.
    pub ready_known: bool,
    /// Whether the inputs were folded stacks, whose files are then the `services`.
    #[serde(skip)]
    pub folded: bool,
}

impl Scope {
    pub fn new(overview: &Overview) -> Self {
        let (span, runs) = (overview.span(), &overview.runs);
        let has_times = !runs.is_empty() && !overview.is_folded();
        Self {
            from: has_times.then_some(Time(span.from_ns)),
            to: has_times.then_some(Time(span.to_ns)),
            folded: overview.is_folded(),
            processes: runs.len() as u64,
            services: runs.iter().map(|run| run.process.service.clone()).collect(),
            hosts: runs.iter().map(|run| run.process.host.clone()).collect(),
            filters: overview.filters.clone(),
            ready_known: runs.is_empty() || runs.iter().any(Run::knows_ready),
        }
    }

    pub fn span(&self) -> Span {
        Span::new(self.from.unwrap_or_default().0, self.to.unwrap_or_default().0)
    }
}

/// When any process was being recorded. A rate is over this time, and not the gaps between runs.
pub(crate) struct Coverage(Vec<Span>);

impl Coverage {
    pub fn new<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Self {
        // An epoch's start is only estimated, but it follows the one before without a break.
        let spans = runs.into_iter().flat_map(|run| {
            run.epochs.iter().map(|(number, span)| {
                let before = number.checked_sub(1).and_then(|number| run.epochs.get(&number));
                Span::new(before.map_or(span.from_ns, |before| before.to_ns), span.to_ns)
            })
        });
        Self(Span::join(spans, 0))
    }

    pub fn within_ns(&self, range: Span) -> u64 {
        let spans = &self.0[self.0.partition_point(|span| span.to_ns <= range.from_ns)..];
        let inside = spans.iter().take_while(|span| span.from_ns < range.to_ns);
        inside.map(|span| span.within(range).duration_ns()).sum()
    }
}

/// The time recorded, summed over processes.
pub(crate) fn recorded_ns(overview: &Overview) -> u64 {
    let each = overview.runs.iter().map(|run| Coverage::new([run]).within_ns(Span::ALWAYS));
    each.fold(0, u64::saturating_add)
}

/// Wall time and its parts.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Times {
    pub wall_ns: u64,
    pub cpu_ns: u64,
    /// Absent where the kernel does not report it.
    pub ready_ns: Option<u64>,
    pub wait_ns: u64,
    pub samples: u64,
    /// Absent where no allocation was sampled.
    pub alloc_bytes: Option<u64>,
    pub live_bytes: Option<u64>,
}

impl Times {
    pub fn new(totals: &Totals, ready_known: bool) -> Self {
        Self {
            wall_ns: totals.get(Measure::Wall),
            cpu_ns: totals.get(Measure::Cpu),
            ready_ns: Some(totals.get(Measure::Ready)).filter(|&ns| ready_known || ns > 0),
            wait_ns: totals.get(Measure::Wait),
            samples: totals.samples(Measure::Wall),
            alloc_bytes: totals.has_heap().then(|| totals.get(Measure::Alloc)),
            live_bytes: totals.has_heap().then(|| totals.get(Measure::Live)),
        }
    }
}

/// A measure's value, in its unit.
pub(crate) fn amount(measure: Measure, value: u64) -> String {
    if measure.is_time() { human::duration(value) } else { human::bytes(value) }
}

/// The unit of a measure's values in JSON.
pub(crate) fn unit(measure: Measure) -> &'static str {
    if measure.is_time() { "nanoseconds" } else { "bytes" }
}

/// A measure in a sentence.
pub(crate) fn noun(measure: Measure) -> String {
    format!("{} {}", measure.name(), if measure.is_time() { "time" } else { "bytes" })
}

pub(crate) fn ratio(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

pub(crate) fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.0005 { "<0.1%".into() } else { format!("{:.1}%", share * 100.0) }
}

/// Nested names on one line.
pub(crate) fn path(names: &[String]) -> String {
    names.join(" > ")
}

/// How a run stands at the end of what was read.
pub(crate) fn ending(run: &Run) -> &'static str {
    if run.live { "running" } else { ending_name(run.ending) }
}

/// What `--process` takes to select this run alone.
pub(crate) fn selector(run: &Run) -> String {
    if run.name.ends_with(']') { run.process.pid.to_string() } else { run.name.clone() }
}

/// Such as `at 99% of its 2.00 GiB memory limit`, if its last tick was near that.
pub(crate) fn near_limit(run: &Run) -> Option<String> {
    let group = run.last_tick?.cgroup?;
    let share = (100.0 * ratio(group.used, group.limit)).floor();
    (share >= 80.0)
        .then(|| format!("at {share}% of its {} memory limit", human::bytes(group.limit)))
}

/// How long CPU quotas held the runs back. Those on one host with one quota may share a group, and
/// each would report all of its throttling, so of those that overlap in time only the most counts.
pub(crate) fn throttled_ns(overview: &Overview) -> u64 {
    let mut runs: Vec<_> = overview.runs.iter().filter(|run| run.throttled_ns > 0).collect();
    runs.sort_by_key(|run| run.span().from_ns);
    let (mut groups, mut sum) = (HashMap::<_, (u64, u64)>::default(), 0u64);
    for run in runs {
        let quota = run.last_tick.and_then(|tick| tick.cgroup).map(|group| group.millicores);
        let (until_ns, most) = groups.entry((&run.process.host, quota)).or_default();
        *most *= u64::from(run.span().from_ns < *until_ns);
        sum = sum.saturating_add(run.throttled_ns.saturating_sub(*most));
        (*until_ns, *most) = (run.span().to_ns.max(*until_ns), run.throttled_ns.max(*most));
    }
    sum
}

pub(crate) fn ending_name(ending: Ending) -> &'static str {
    match ending {
        Ending::Exited => "exited",
        Ending::Stopped => "stopped",
        Ending::Terminated => "terminated",
        Ending::Continued => "continues",
        _ => "abrupt",
    }
}

/// The function that stands for a stack: the innermost of the user's own, or else the innermost.
pub(crate) fn blame(catalog: &Catalog, stack: StackRef) -> &str {
    owner(&catalog.frame(catalog.blame(stack)).function)
}

/// Sums by key, to find the greatest. Ties go to the least key, so the order of adding is moot.
#[derive(Debug)]
pub(crate) struct Tally<K>(HashMap<K, u64>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Hash + Ord> Tally<K> {
    pub fn add(&mut self, key: K, value: u64) {
        if value > 0 {
            self.0.entry(key).or_default().merge(value);
        }
    }

    pub fn greatest(&self) -> Option<(&K, u64)> {
        let all = self.0.iter().map(|(key, &value)| (key, value));
        all.max_by(|a, b| a.1.cmp(&b.1).then(b.0.cmp(a.0)))
    }

    pub fn len(&self) -> u64 {
        self.0.len() as u64
    }
}

/// Keeps the first `top` rows, or all for 0, and returns how many it dropped.
pub(crate) fn keep_top<T>(rows: &mut Vec<T>, top: usize) -> usize {
    let omitted = if top == 0 { 0 } else { rows.len().saturating_sub(top) };
    rows.truncate(rows.len() - omitted);
    omitted
}
