//! The keys that the agent writes: `service=S/date=D/host=H/RUN/EPOCH-FROM-TO-BYTES[.live].sprof`.
//!
//! An object is one epoch, or as much of it as had been written, and so is a log. A key is only
//! ever given one content: a longer copy gets a new key, and then the shorter is deleted. So no
//! retry, late request or second agent can replace more with less, and a listing alone says what
//! each object holds.

use crate::Span;
use crate::common::partition;
use sprofile_format::{EpochId, RunId};

const MS: u64 = 1_000_000;
/// An epoch is filed under the day on which it began. One that is longer than this, as when its
/// process was stopped, goes under [`LONG`] instead, so that a range need not look far back.
pub(super) const LONGEST_NS: u64 = 3_600_000 * MS;
const LONG: &str = "long";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    /// As they are spelled in the key.
    service: String,
    host: String,
    pub epoch: EpochId,
    /// From its first record to its last, which is included.
    pub span: Span,
    pub bytes: u64,
    /// Whether its recorder was still writing it.
    pub is_live: bool,
}

/// The name that part of a key stands for, unless it was cut.
pub(super) fn decode(spelled: &str) -> Option<String> {
    let name = percent_encoding::percent_decode_str(spelled).decode_utf8().ok()?;
    (spelled.len() <= partition::LONGEST).then(|| name.into())
}

impl Key {
    pub fn new(process: &crate::Process, number: u32, span: Span, bytes: u64, live: bool) -> Self {
        Self {
            service: partition::encode(&process.service),
            host: partition::encode(&process.host),
            epoch: EpochId::new(process.run, number),
            span: Span::new(span.from_ns / MS * MS, span.to_ns / MS * MS),
            bytes,
            is_live: live,
        }
    }

    pub fn parse(key: &str) -> Option<Self> {
        let [name, run, host, _, service] = *Vec::from_iter(key.rsplit('/').take(5)) else {
            return None;
        };
        let name = name.strip_suffix(".sprof")?;
        let (numbers, is_live) = name.strip_suffix(".live").map_or((name, false), |n| (n, true));
        let numbers: Option<Vec<u64>> = numbers.split('-').map(|n| n.parse().ok()).collect();
        let [number, from_ms, to_ms, bytes] = *numbers? else { return None };
        Some(Self {
            service: service.strip_prefix("service=")?.into(),
            host: host.strip_prefix("host=")?.into(),
            epoch: EpochId::new(RunId(u64::from_str_radix(run, 16).ok()?), number.try_into().ok()?),
            span: Span::new(from_ms.checked_mul(MS)?, to_ms.checked_mul(MS)?),
            bytes,
            is_live,
        })
    }

    pub(super) fn names(&self) -> [Option<String>; 2] {
        [decode(&self.service), decode(&self.host)]
    }

    /// Of an epoch's copies, the greatest is the one to keep.
    pub fn rank(&self) -> (u64, bool) {
        (self.bytes, !self.is_live)
    }

    fn folder(&self, period: &str) -> String {
        format!("service={}/{period}/host={}/{}", self.service, self.host, self.epoch.run)
    }

    /// The folders that can hold a copy of this epoch, or of the one before it.
    pub fn folders(&self) -> Vec<String> {
        let days = [self.span.from_ns.saturating_sub(LONGEST_NS), self.span.from_ns];
        let mut periods = Vec::from(days.map(partition::date));
        periods.dedup();
        periods.push(LONG.into());
        periods.iter().map(|period| self.folder(period)).collect()
    }

    /// Below the store's prefix.
    pub fn path(&self) -> String {
        let Self { epoch, span, bytes, .. } = self;
        let folder = match span.duration_ns() > LONGEST_NS {
            true => self.folder(LONG),
            false => self.folder(&partition::date(span.from_ns)),
        };
        let (from_ms, to_ms) = (span.from_ns / MS, span.to_ns / MS);
        let live = if self.is_live { ".live" } else { "" };
        format!("{folder}/{}-{from_ms}-{to_ms}-{bytes}{live}.sprof", epoch.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_comes_back_from_its_key() {
        for name in ["api", "", "..", "a/b c%2F=é\n", "[lost]"] {
            let (service, host) = (name.into(), name.into());
            let process = crate::Process { service, host, run: RunId(7), ..Default::default() };
            for (to_ns, is_live) in [(9 * MS, true), (2 * LONGEST_NS, false)] {
                let key = Key::new(&process, 3, Span::new(MS, to_ns), 40, is_live);
                assert_eq!(Key::parse(&format!("logs/{}", key.path())).as_ref(), Some(&key));
                assert_eq!(key.names(), [Some(name.to_owned()), Some(name.to_owned())]);
                assert!(key.folders().iter().any(|folder| key.path().starts_with(folder)));
            }
        }
        assert_eq!(decode(&partition::encode(&"x".repeat(300))), None);
    }
}
