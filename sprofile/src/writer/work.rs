//! Writes requests and lock waits.

use super::intern::Interner;
use crate::model::request::RequestHandle;
use crate::model::text::escaped;
use crate::model::work::{Counted, Party, Waiting, Work, requests};
use crate::os::time;
use sprofile_format::{self as format, Band, Error, Event, RequestId, SpanId, TraceId};

/// As an epoch's origin, but not rounded, so that two processes' requests line up.
pub(super) fn exact_origin() -> u64 {
    let tries = [(); 3].map(|()| (time::monotonic(), time::wall(), time::monotonic()));
    let (before, wall, after) =
        tries.into_iter().min_by_key(|(before, _, after)| after - before).unwrap_or_default();
    wall.wrapping_sub(before.midpoint(after))
}

impl Interner {
    fn define(&mut self, handle: &RequestHandle) -> Result<RequestId, Error> {
        let mut request = format::Request::default();
        (request.trace, request.span) = (TraceId(handle.trace()), SpanId(handle.span()));
        (request.parent, request.remote) = (SpanId(handle.parent()), handle.is_remote());
        request.name = self.log.string(&escaped(handle.name()))?;
        if handle.span() != 0 {
            request.start_ns = self.exact_origin.wrapping_add(handle.start());
        }
        self.log.request(request)
    }

    /// Defines each request in a copy of a buffer, and gives the innermost.
    pub(super) fn request(&mut self, words: Option<&[u64]>) -> Result<RequestId, Error> {
        let mut requests = requests(words.unwrap_or_default());
        requests.try_fold(RequestId::NONE, |_, handle| self.define(&handle))
    }

    fn party(&mut self, party: &Party, time: u64) -> Result<format::Party, Error> {
        let (seen, mut party) =
            (self.sample(Some(&party.thread), &party.site, time)?, format::Party::default());
        (party.thread, party.stack) = (seen.thread, seen.stack);
        (party.context, party.request) = (seen.context, seen.request);
        Ok(party)
    }

    fn counts(&mut self, time: u64, counted: &Counted) -> Result<(), Error> {
        let mut row = format::RequestCount::default();
        (row.time_ns, row.name) = (self.wall(time), self.log.string(&escaped(counted.name))?);
        counted.bands.iter().try_for_each(|(&band, &(count, errors))| {
            (row.band, row.count, row.errors) = (band, count, errors);
            self.log.event(&Event::RequestCount(row))
        })
    }

    /// Says how many requests were counted in batches that were lost, and how many of those failed.
    pub(super) fn lost_counts(&mut self, time: u64, sums: (u64, u64)) -> Result<(), Error> {
        let bands = (sums.0 > 0).then_some((Band::default(), sums)).into_iter().collect();
        self.counts(time, &Counted { name: b"[lost]", bands, slowest: None })
    }

    pub(super) fn work(&mut self, work: &Work) -> Result<(), Error> {
        let event = match work {
            Work::Counts { time, counted } => return self.counts(*time, counted),
            Work::End { request, duration, weight_milli } => {
                let mut end = format::RequestEnd::default();
                end.request = self.define(request)?;
                (end.duration_ns, end.weight_milli) = (*duration, *weight_milli);
                Event::RequestEnd(end)
            }
            Work::Task(change, row) => return self.task(*change, row),
            Work::Lock(source) => {
                let (Waiting { lock, start, kind, .. }, mut wait) =
                    (source.waiting, format::LockWait::default());
                (wait.serial, wait.lock, wait.kind) = (source.serial, lock, kind);
                (wait.start_ns, wait.wait_ns) =
                    (self.exact_origin.wrapping_add(start), source.length);
                (wait.weight_ns, wait.ongoing) = (source.weight, source.ongoing);
                wait.source = source.source;
                wait.waiter = self.party(&source.waiter, start)?;
                if let Some(holder) = &source.holder {
                    wait.holder = self.party(holder, start + source.length)?;
                }
                Event::Lock(wait)
            }
        };
        self.log.event(&event)
    }
}
