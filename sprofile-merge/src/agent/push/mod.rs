//! Pushes what each epoch has gained, to Pyroscope and as OTLP.

mod otlp;
mod pyroscope;
mod receiver;

pub(super) use receiver::Receiver;

use super::Shared;
use super::folder::Epoch;
use crate::{Keep, Logs, Moment, Process, Profile, Span};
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

pub(super) fn keep(shared: &Shared) -> Keep {
    let keep = Keep::STACK | Keep::PROCESS | Keep::REQUEST;
    if shared.context_keys.is_empty() { keep } else { keep | Keep::CONTEXT }
}

/// Queues an epoch's gain, and its heap if it is still running.
pub(super) fn queue(
    receivers: &mut [Receiver],
    shared: &Shared,
    epoch: &Epoch,
    (profile, span): (&Profile, Span),
) {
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
        receivers.iter_mut().for_each(|receiver| receiver.queue(&push));
    }
}
