//! Which traces `--request` and `--slower-than` mean. A request's length is logged after its
//! samples, and perhaps by another process, so this takes a reading of its own.

use crate::{Epoch, Error, Filter, Logs, Merge, Query, Sink};
use foldhash::HashSet;
use sprofile_format::{Ending, Event, RequestId, Sample, Tables, TraceId};

struct TraceMatches<'a> {
    filter: &'a Filter,
    named: HashSet<TraceId>,
    /// Requests that were seen late enough, and those whose end shows them slow or not.
    late: HashSet<(TraceId, u64)>,
    quick: HashSet<(TraceId, u64)>,
}

impl TraceMatches<'_> {
    fn see(&mut self, id: RequestId, time_ns: u64, tables: &Tables) {
        let request = tables.request(id);
        if request.span.0 != 0 && self.filter.is_slow_by(tables, id, time_ns) {
            self.late.insert((request.trace, request.span.0));
        }
    }
}

impl Sink for TraceMatches<'_> {
    fn sample(&mut self, sample: &Sample, epoch: &mut Epoch<'_>) {
        self.see(sample.request, sample.end_ns, &epoch.batch().tables);
    }

    fn event(&mut self, event: &Event, epoch: &mut Epoch<'_>) {
        let tables = &epoch.batch().tables;
        if let Event::Task(task) = event {
            self.see(task.request, task.end_ns, tables);
        } else if let Event::RequestEnd(end) = event {
            let request = tables.request(end.request);
            let end_ns = request.start_ns.saturating_add(end.duration_ns);
            let slow = self.filter.is_slow_by(tables, end.request, end_ns);
            let set = if slow { &mut self.late } else { &mut self.quick };
            set.insert((request.trace, request.span.0));
        }
    }

    fn end(&mut self, _: Ending, epoch: &mut Epoch<'_>) {
        let tables = &epoch.batch().tables;
        let named = tables.requests().filter(|&(id, _)| self.filter.names_request(tables, id));
        self.named.extend(named.map(|(_, request)| request.trace));
    }
}

impl Merge for TraceMatches<'_> {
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
    let new = || TraceMatches { filter, named: HashSet::default(), late: empty(), quick: empty() };
    let TraceMatches { mut named, late, quick, .. } = Query::default().scan(logs, new)?.sink;
    if filter.slower_than.is_some() {
        let slow: HashSet<_> = late.difference(&quick).map(|&(trace, _)| trace).collect();
        named.retain(|trace| slow.contains(trace));
    }
    Ok(Some(named))
}
