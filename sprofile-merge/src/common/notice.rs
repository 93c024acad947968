//! What the user should know about an answer.

use crate::human;
use sprofile_format::{Damage, DamageKind};
use std::fmt;

/// A remark on the input, or on an answer drawn from it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Notice {
    /// What it is about.
    pub kind: NoticeKind,
    /// The problem, its effect and any remedy. [`Display`](fmt::Display) escapes it.
    pub text: String,
}

/// What a [`Notice`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum NoticeKind {
    /// An input could not be read.
    Unreadable,
    /// Part of a log is corrupt or missing.
    Damaged,
    /// A log ends within a chunk, as when its writer was killed or is still writing.
    Torn,
    /// An input is not a log.
    Skipped,
    /// A filtered log overlaps another input, and was left out.
    Overlap,
    /// Data was given more than once, and counts once.
    Repeated,
    /// Anything else, such as a filter that matched nothing.
    Advice,
}

impl Notice {
    pub(crate) fn new(kind: NoticeKind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into() }
    }

    /// Whether recorded data is missing from the answer, other than a torn tail.
    pub fn is_damage(&self) -> bool {
        matches!(self.kind, NoticeKind::Unreadable | NoticeKind::Damaged)
    }

    pub(crate) fn unreadable(name: &str, error: impl fmt::Display) -> Self {
        Self::new(NoticeKind::Unreadable, format!("{name}: cannot be read: {error}"))
    }

    pub(crate) fn skipped(name: &str, why: &str) -> Self {
        Self::new(NoticeKind::Skipped, format!("{name}: {why}; skipped"))
    }

    /// `base` is where in the file the reader began.
    pub(crate) fn damage(name: &str, base: u64, damage: Damage) -> Self {
        let (bytes, at) = (human::count(damage.bytes, "byte"), base + damage.offset);
        let (kind, what) = match damage.kind {
            DamageKind::Torn => (
                NoticeKind::Torn,
                format!(
                    "an unfinished chunk ({bytes} at offset {at}) was left out, as is usual when \
                     the writer was killed or is still running"
                ),
            ),
            DamageKind::Missing { chunks, from_ns, to_ns, .. } => {
                let when = match from_ns {
                    0 => format!("before {}", human::date_time(to_ns)),
                    _ => format!("from {}", human::period(crate::Span::new(from_ns, to_ns))),
                };
                let chunks = human::count(chunks.into(), "chunk");
                (NoticeKind::Damaged, format!("{chunks} missing {when}; totals lack that time"))
            }
            _ => (NoticeKind::Damaged, format!("skipped {bytes} of damage at offset {at}")),
        };
        Self::new(kind, format!("{name}: {what}"))
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&human::escape(&self.text))
    }
}
