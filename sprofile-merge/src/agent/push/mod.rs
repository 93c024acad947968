//! Pushes what each epoch has gained, to Pyroscope and as OTLP.

mod otlp;
mod pyroscope;
mod queue;
mod sender;

pub(super) use queue::Receiver;
pub(super) use sender::Sender;

use super::Shared;
use super::epoch::Epoch;
use crate::{Keep, Logs, Moment, Process, Profile, Row, Span};
use reqwest::StatusCode;

#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Pyroscope,
    Otlp,
}

/// Where protocols differ.
struct Rules {
    /// As its option and its metrics have it.
    name: &'static str,
    path: &'static str,
    /// The first of these variables that is set has its headers.
    variables: &'static [&'static str],
    headers: &'static [(&'static str, &'static str)],
    is_retried: fn(StatusCode) -> bool,
    requests: fn(&Push<'_>) -> Vec<Vec<u8>>,
    /// What a response's body says, and whether it refuses data in spite of a good status.
    reply: fn(StatusCode, &[u8]) -> (String, bool),
}

impl Protocol {
    fn rules(self) -> &'static Rules {
        match self {
            Self::Pyroscope => &pyroscope::RULES,
            Self::Otlp => &otlp::RULES,
        }
    }
}

/// One process's samples over some time.
struct Push<'a> {
    profile: &'a Profile,
    /// Whether it is the live heap that counts in it, or all else.
    is_heap: bool,
    process: &'a Process,
    span: Span,
    interval_ns: u64,
    context_keys: &'a [String],
}

/// Pyroscope's default limits are 16,000 samples, and 2 MB at once. It takes OTLP too.
const MAX_SAMPLES: usize = 16_000;
const MAX_BYTES: usize = 1 << 20;

impl Push<'_> {
    /// Encodes some rows in as few pieces as the limits allow.
    fn pieces(&self, rows: &[&Row], encode: impl Fn(&[&Row], Span) -> Vec<u8>) -> Vec<Vec<u8>> {
        let (mut pending, mut pieces) = (Vec::from_iter(rows.chunks(MAX_SAMPLES)), Vec::new());
        while let Some(rows) = pending.pop() {
            // The server takes two profiles of one series and time for copies.
            let from_ns = self.span.from_ns.saturating_add(pieces.len() as u64 * 1_000_000);
            let bytes = encode(rows, Span::new(from_ns, self.span.to_ns));
            if bytes.len() > MAX_BYTES && rows.len() > 1 {
                pending.extend(rows.chunks(rows.len().div_ceil(2)));
            } else if !bytes.is_empty() {
                pieces.push(bytes);
            }
        }
        pieces
    }
}

pub(super) fn keep(shared: &Shared) -> Keep {
    let keep = Keep::STACK | Keep::PROCESS | Keep::REQUEST;
    if shared.context_keys.is_empty() { keep } else { keep | Keep::CONTEXT }
}

/// Queues an epoch's gain, and its heap if it is still running.
pub(super) fn queue(shared: &Shared, epoch: &Epoch, (profile, span): (&Profile, Span)) {
    let Some(process) = &epoch.process else { return };
    let heap = (epoch.samples_heap && epoch.is_live()).then(|| {
        let mut query = shared.query();
        query.filter.from = Some(Moment::from_unix_ns(span.to_ns));
        query.profile(&Logs::of_parts(vec![epoch.part_read()])?, keep(shared)).ok()
    });
    let heap = heap.flatten();
    let (interval_ns, context_keys) = (epoch.interval_ns, &shared.context_keys);
    for (profile, is_heap) in [(profile, false)].into_iter().chain(heap.iter().map(|it| (it, true)))
    {
        let push = Push { profile, is_heap, process, span, interval_ns, context_keys };
        shared.receivers.iter().for_each(|receiver| receiver.queue(&push));
    }
}
