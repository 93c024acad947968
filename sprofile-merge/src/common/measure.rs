//! What can be counted.

use crate::Error;
use std::str::FromStr;

/// What is being counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Measure {
    /// Nanoseconds on a core.
    #[default]
    Cpu,
    /// Nanoseconds waiting for a core.
    Ready,
    /// Nanoseconds blocked.
    Wait,
    /// The three together.
    Wall,
    /// Bytes allocated.
    Alloc,
    /// Bytes held, at the query's [`At`](crate::At).
    Live,
    /// Nanoseconds for which async tasks were pending and not yet woken. It is no part of `Wall`.
    Awaiting,
    /// Nanoseconds from their being woken to being polled. It is no part of `Wall` either.
    Queued,
}

impl Measure {
    /// Every measure.
    pub const ALL: &[Self] = &[
        Self::Cpu,
        Self::Ready,
        Self::Wait,
        Self::Wall,
        Self::Alloc,
        Self::Live,
        Self::Awaiting,
        Self::Queued,
    ];

    /// The name that it parses from.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Ready => "ready",
            Self::Wait => "wait",
            Self::Wall => "wall",
            Self::Alloc => "alloc",
            Self::Live => "live",
            Self::Awaiting => "awaiting",
            Self::Queued => "queued",
        }
    }

    /// Whether it counts nanoseconds rather than bytes.
    pub(crate) fn is_time(self) -> bool {
        !matches!(self, Self::Alloc | Self::Live)
    }

    /// Whether it counts the time of tasks that are on no thread.
    pub(crate) fn is_pending(self) -> bool {
        matches!(self, Self::Awaiting | Self::Queued)
    }

    /// A value in the unit of folded text: whole microseconds, or bytes.
    pub(crate) fn folded(self, value: u64) -> u64 {
        if self.is_time() { value.saturating_add(500) / 1000 } else { value }
    }
}

impl FromStr for Measure {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().find(|measure| measure.name() == text).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|measure| measure.name()).collect();
            Error::Usage(format!("the measures are {}", names.join(", ")))
        })
    }
}
