//! What a cell's value counts. A measure is a set of these.

use crate::{Measure, WaitKind};
use serde::Serialize;

/// In the order of [`State`]'s numbers.
const WAITS: [WaitKind; 13] = {
    use WaitKind::*;
    [Lock, Condition, Channel, Join, Network, Poll, Pipe, Disk, Child, Stopped, Other, Sleep, Idle]
};

/// Running, ready, one kind of wait, or bytes allocated or held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct State(pub u8);

#[derive(Serialize)]
pub(super) struct StateInfo {
    name: &'static str,
    /// The narrowest measure that counts it.
    measure: &'static str,
}

#[derive(Serialize)]
pub(super) struct MeasureInfo {
    name: &'static str,
    unit: &'static str,
    states: Vec<u8>,
}

impl State {
    pub const RUNNING: Self = Self(0);
    pub const READY: Self = Self(1);
    pub const ALLOC: Self = Self(2 + WAITS.len() as u8);
    pub const LIVE: Self = Self(Self::ALLOC.0 + 1);

    pub fn waiting(kind: WaitKind) -> Self {
        let place = |kind| WAITS.iter().position(|&known| known == kind);
        Self(2 + place(kind).or(place(WaitKind::Other)).unwrap_or_default() as u8)
    }

    fn all() -> impl Iterator<Item = Self> {
        (0..=Self::LIVE.0).map(Self)
    }

    pub fn measure(self) -> Measure {
        match self {
            Self::RUNNING => Measure::Cpu,
            Self::READY => Measure::Ready,
            Self::ALLOC => Measure::Alloc,
            Self::LIVE => Measure::Live,
            _ => Measure::Wait,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::RUNNING => "running",
            Self::READY => "ready",
            Self::ALLOC | Self::LIVE => self.measure().name(),
            Self(at) => WAITS[usize::from(at) - 2].name(),
        }
    }
}

pub(super) fn states() -> Vec<StateInfo> {
    State::all().map(|s| StateInfo { name: s.name(), measure: s.measure().name() }).collect()
}

/// Those of the `offered` measures that some state counts towards.
pub(super) fn measures(offered: impl Fn(Measure) -> bool) -> Vec<MeasureInfo> {
    let describe = |&measure: &Measure| {
        let counts = |state: &State| {
            state.measure() == measure || measure == Measure::Wall && state.measure().is_time()
        };
        let states: Vec<_> = State::all().filter(counts).map(|state| state.0).collect();
        let unit = if measure.is_time() { "ns" } else { "bytes" };
        (!states.is_empty()).then(|| MeasureInfo { name: measure.name(), unit, states })
    };
    Measure::ALL.iter().filter(|&&measure| offered(measure)).filter_map(describe).collect()
}
