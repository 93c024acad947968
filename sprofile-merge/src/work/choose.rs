//! Which traces `--request` and `--slower-than` mean. A request's length is logged after its
//! samples, and perhaps by another process, so this takes a reading of its own.

use crate::filter::matching;
use crate::{Epoch, Error, Filter, Logs, Merge, Query, Sink};
use foldhash::HashSet;
use sprofile_format::{Ending, Event, RequestId, Sample, Tables, TraceId};

/// Fewer digits could be a name, or match by chance.
const SHORTEST_ID: usize = 6;

impl Filter {
    pub(crate) fn chooses_requests(&self) -> bool {
        !self.requests.is_empty() || self.slower_than.is_some()
    }

    /// Whether it can drop some of a request's samples for what they are.
    pub(crate) fn judges_samples(&self) -> bool {
        let Self { threads, states, contexts, include, exclude, .. } = self;
        threads.len() + states.len() + contexts.len() + include.len() + exclude.len() > 0
    }

    pub(crate) fn names_request(&self, tables: &Tables, id: RequestId) -> bool {
        let request = tables.request(id);
        self.requests.is_empty()
            || self.requests.iter().any(|typed| {
                let digits = typed.trim().to_ascii_lowercase();
                // The second part of a whole `traceparent` is the trace.
                let digits =
                    digits.split('-').nth(1).filter(|id| id.len() == 32).unwrap_or(&digits);
                let ids = || [request.trace.to_string(), request.span.to_string()];
                digits.len() >= SHORTEST_ID && ids().iter().any(|id| id.starts_with(digits))
                    || matching::whole(typed, tables.string(request.name))
            })
    }

    /// Whether a request that is still going at `time_ns` has taken long enough.
    pub(crate) fn is_slow_by(&self, tables: &Tables, id: RequestId, time_ns: u64) -> bool {
        let age = time_ns.saturating_sub(tables.request(id).start_ns);
        self.slower_than.is_none_or(|least| u128::from(age) > least.as_nanos())
    }
}

struct Chooser<'a> {
    filter: &'a Filter,
    named: HashSet<TraceId>,
    /// Requests that were seen late enough, and those whose end shows them slow or not.
    late: HashSet<(TraceId, u64)>,
    quick: HashSet<(TraceId, u64)>,
}

impl Chooser<'_> {
    fn see(&mut self, id: RequestId, time_ns: u64, tables: &Tables) {
        let request = tables.request(id);
        if request.span.0 != 0 && self.filter.is_slow_by(tables, id, time_ns) {
            self.late.insert((request.trace, request.span.0));
        }
    }
}

impl Sink for Chooser<'_> {
    fn sample(&mut self, sample: &Sample, epoch: &mut Epoch<'_>) {
        self.see(sample.request, sample.end_ns, &epoch.batch().tables);
    }

    fn event(&mut self, event: &Event, epoch: &mut Epoch<'_>) {
        let tables = &epoch.batch().tables;
        match event {
            Event::Task(task) => self.see(task.request, task.end_ns, tables),
            Event::RequestEnd(end) => {
                let request = tables.request(end.request);
                let end_ns = request.start_ns.saturating_add(end.duration_ns);
                let slow = self.filter.is_slow_by(tables, end.request, end_ns);
                let set = if slow { &mut self.late } else { &mut self.quick };
                set.insert((request.trace, request.span.0));
            }
            _ => {}
        }
    }

    fn end(&mut self, _: Ending, epoch: &mut Epoch<'_>) {
        let tables = &epoch.batch().tables;
        let named = tables.requests().filter(|&(id, _)| self.filter.names_request(tables, id));
        self.named.extend(named.map(|(_, request)| request.trace));
    }
}

impl Merge for Chooser<'_> {
    fn merge(&mut self, other: Self) {
        self.named.extend(other.named);
        self.late.extend(other.late);
        self.quick.extend(other.quick);
    }
}

/// The traces that pass, if the filter chooses among them. No other condition counts here, so that
/// `--service db --slower-than 1s` gives that service's part in what was slow anywhere.
pub(crate) fn traces(filter: &Filter, logs: &Logs) -> Result<Option<HashSet<TraceId>>, Error> {
    if !filter.chooses_requests() {
        return Ok(None);
    }
    let empty = HashSet::default;
    let new = || Chooser { filter, named: HashSet::default(), late: empty(), quick: empty() };
    let Chooser { mut named, late, quick, .. } = Query::default().scan(logs, new)?.sink;
    if filter.slower_than.is_some() {
        let slow: HashSet<_> = late.difference(&quick).map(|&(trace, _)| trace).collect();
        named.retain(|trace| slow.contains(trace));
    }
    Ok(Some(named))
}
