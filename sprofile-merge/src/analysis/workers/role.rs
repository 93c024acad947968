//! What one stack says of its thread's part in an async executor.

use crate::analysis::figures::owner;
use crate::catalog::{POLLS, SMOL_TASK};
use crate::{Catalog, StackRef};
use sprofile_format::FrameKind;

/// What runs tasks in turn. A pool for blocking calls polls its jobs too, under none of these.
const EXECUTORS: [&str; 6] = [
    "tokio::runtime::scheduler::",
    "tokio::task::local::",
    "async_executor::",
    "async_io::driver::block_on",
    "futures_lite::future::block_on",
    "futures_lite::future::Or",
];
const TOKIO_WORKER: &str = "tokio::runtime::scheduler::multi_thread::";
/// Below these, another thread has taken over the worker's tasks.
const HAND_OVERS: [&str; 2] = ["::block_in_place", "::exit_runtime"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// The stack is not whole.
    Unknown,
    Outside,
    /// It is in code without names, so it could be anywhere.
    Unnamed,
    /// In an executor, and in none of its tasks, as when parked.
    Between,
    HandedOver,
    Polling {
        /// Stands for the outermost of the user's functions in the task, if one has a frame.
        task: Option<u64>,
        /// Whether it could be in a `block_in_place` that was inlined.
        can_hand_over: bool,
    },
}

impl Role {
    pub fn of(catalog: &Catalog, stack: StackRef) -> Self {
        let frames = Vec::from_iter(catalog.recorded_frames(stack));
        let is_cut = frames.last().is_none_or(|(root, _)| root.kind == FrameKind::Marker);
        let mut role = match catalog.site(stack) {
            _ if is_cut => Self::Unknown,
            Some(site) if site.symbol.is_empty() => Self::Unnamed,
            _ => Self::Outside,
        };
        // An executor can be inlined into the user's function that runs it.
        let (mut is_driven, mut can_hand_over) = (false, false);
        for &(frame, is_own) in frames.iter().rev() {
            let name = frame.function.trim_start_matches('<');
            let starts = |prefixes: &[&str]| prefixes.iter().any(|it| name.starts_with(it));
            match role {
                Self::Polling { task: None, can_hand_over } if is_own => {
                    role = Self::Polling { task: Some(digest(owner(name))), can_hand_over };
                }
                _ if is_own => is_driven = true,
                Self::Polling { .. } if HAND_OVERS.iter().any(|it| name.contains(it)) => {
                    return Self::HandedOver;
                }
                Self::Polling { .. } => {}
                _ if is_driven && starts(&POLLS) || name.starts_with(SMOL_TASK) => {
                    role = Self::Polling { task: None, can_hand_over }
                }
                _ if starts(&EXECUTORS) => {
                    (role, is_driven) = (Self::Between, true);
                    can_hand_over |= name.starts_with(TOKIO_WORKER);
                }
                _ => {}
            }
        }
        role
    }
}

fn digest(name: &str) -> u64 {
    std::hash::BuildHasher::hash_one(&foldhash::fast::FixedState::default(), name)
}
