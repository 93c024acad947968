//! Which requests `--request` and `--slower-than` name.

use super::{Filter, matching};
use sprofile_format::{RequestId, Tables};

/// Fewer digits could be a name, or match by chance.
const SHORTEST_ID: usize = 6;

impl Filter {
    pub(crate) fn chooses_requests(&self) -> bool {
        !self.requests.is_empty() || self.slower_than.is_some()
    }

    /// Whether it keeps all that a process's threads did within its range.
    pub(crate) fn keeps_all_threads(&self) -> bool {
        !self.judges_samples() && !self.chooses_requests()
    }

    /// Whether it can drop some of a request's samples for what they are.
    pub(crate) fn judges_samples(&self) -> bool {
        let Self { threads, states, waits, sites, include, exclude, .. } = self;
        let lists =
            [threads.len(), states.len(), waits.len(), sites.len(), include.len(), exclude.len()];
        self.judges_contexts() || lists != [0; 6]
    }

    pub(crate) fn judges_stacks(&self) -> bool {
        self.include.len() + self.exclude.len() + self.sites.len() > 0
    }

    /// Whether it asks for every request of this name, whatever its id and length.
    pub(crate) fn takes_all_named(&self, name: &str) -> bool {
        let is_named = self.requests.iter().any(|typed| matching::whole(typed, name));
        is_named && !name.is_empty() && self.slower_than.is_none()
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
