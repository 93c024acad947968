//! The figures that several views show.

use super::{Page, Tone};
use crate::analysis::figures::{Scope, Times, amount, noun};
use crate::{Measure, Pending, Share, human};
use std::collections::BTreeSet;

impl Scope {
    pub(super) fn describe(&self) -> String {
        let some = |names: &BTreeSet<String>, noun| match names.len() {
            1..=3 => Vec::from_iter(names.iter().map(String::as_str)).join(", "),
            all => human::count(all as u64, noun),
        };
        let mut line = match self.processes {
            0 => "No process".into(),
            _ if self.folded => format!("Folded stacks from {}", some(&self.services, "file")),
            all => format!(
                "{} of {} on {}, {} ({})",
                human::count(all, "process"),
                some(&self.services, "service"),
                some(&self.hosts, "host"),
                human::period(self.span()),
                human::duration(self.span().duration_ns()),
            ),
        };
        if !self.filters.is_empty() {
            line += &format!(", with {}", self.filters.join(" "));
        }
        line
    }

    pub(super) fn render(&self, page: &mut Page) {
        page.prose(Tone::Plain, &self.describe());
    }

    /// What a percentage is a share of, such as `3.20 s of cpu time (320 samples)`.
    pub(super) fn whole(&self, measure: Measure, value: u64, samples: u64) -> String {
        let matching = if self.filters.is_empty() { "" } else { " that matches" };
        let (value, samples) = (amount(measure, value), human::count(samples, "sample"));
        let samples = if self.folded { String::new() } else { format!(" ({samples})") };
        format!("{value} of {}{matching}{samples}", noun(measure))
    }
}

impl Times {
    /// CPU, ready and wait.
    pub(super) fn cells(&self) -> [String; 3] {
        let ready = self.ready_ns.map_or("unknown".into(), human::duration);
        [human::duration(self.cpu_ns), ready, human::duration(self.wait_ns)]
    }
}

impl Pending {
    /// Awaiting and queued.
    pub(super) fn cells(self) -> [String; 2] {
        [self.awaiting_ns, self.queued_ns].map(human::duration)
    }
}

/// Rounded outwards, so that it never claims more than is known.
pub(super) fn interval(share: Share) -> String {
    let (decimals, scale) = if share.high - share.low < 0.03 { (1, 10.0) } else { (0, 1.0) };
    let (low, high) = ((share.low * 100.0 * scale).floor(), (share.high * 100.0 * scale).ceil());
    format!("{:.decimals$}-{:.decimals$}%", low / scale, high / scale)
}
