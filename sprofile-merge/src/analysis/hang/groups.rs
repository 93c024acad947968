//! Puts like threads together.

use super::latest::Sighting;
use crate::analysis::figures::{self, Time, blame};
use crate::{Catalog, Frame, StackRef, ThreadState, WaitKind};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use sprofile_format::State;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug, Serialize)]
pub(crate) struct ThreadRow {
    #[serde(rename = "thread")]
    pub name: String,
    pub tid: u32,
    #[serde(rename = "contexts")]
    pub context: Vec<String>,
    /// How long it has been blocked without running, at least; absent if it is not blocked.
    pub stuck_ns: Option<u64>,
    pub futex: Option<String>,
    pub last_seen: Time,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Call {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// Innermost first.
pub(super) fn calls(catalog: &Catalog, stack: StackRef) -> Vec<Call> {
    let call = |frame: &Frame| Call {
        function: frame.function.to_string(),
        file: (!frame.file.is_empty()).then(|| frame.file.to_string()),
        line: Some(frame.line).filter(|&line| line != 0),
    };
    catalog.frames(stack).map(call).collect()
}

/// `stack` is names alone, as in all other output, and `frames` adds their lines.
pub(super) fn stack_and_frames<S: Serializer>(calls: &[Call], out: S) -> Result<S::Ok, S::Error> {
    let frames = Vec::from_iter(calls.iter().rev());
    let mut fields = out.serialize_map(Some(2))?;
    fields.serialize_entry("stack", &Vec::from_iter(frames.iter().map(|call| &call.function)))?;
    fields.serialize_entry("frames", &frames)?;
    fields.end()
}

/// Threads with the same stack and state.
#[derive(Debug, Serialize)]
pub(crate) struct Group {
    pub state: &'static str,
    #[serde(rename = "wait_kind")]
    pub kind: Option<WaitKind>,
    pub syscall: Option<String>,
    pub function: String,
    /// Innermost first.
    #[serde(flatten, serialize_with = "stack_and_frames")]
    pub stack: Vec<Call>,
    pub threads: Vec<ThreadRow>,
    #[serde(skip)]
    pub blames: Vec<String>,
}

/// The threads that wait at one address.
#[derive(Debug, Serialize)]
pub(crate) struct Lock {
    pub address: String,
    #[serde(rename = "wait_kind")]
    pub kind: WaitKind,
    pub tids: Vec<u32>,
    #[serde(skip)]
    pub names: Vec<String>,
}

/// The functions that would name a stack in turn, were each one hidden.
fn blames(catalog: &Catalog, stack: StackRef) -> Vec<String> {
    let shown = catalog.frames(stack).map(|frame| &*frame.function);
    catalog.blame_order(stack).into_iter().flatten().chain(shown).map(Into::into).collect()
}

pub(super) fn group(catalog: &Catalog, sightings: &[Sighting]) -> Vec<Group> {
    let mut groups = BTreeMap::<_, (StackRef, Vec<ThreadRow>)>::new();
    for seen in sightings {
        let (activity, thread) = (catalog.activity(seen.activity), catalog.thread(seen.thread));
        let state = match seen.stuck_ns {
            Some(_) => ThreadState::blocked(activity.state),
            None if activity.state == State::Ready => ThreadState::Ready,
            None => ThreadState::Running,
        };
        let kind = seen.stuck_ns.map(|_| catalog.wait_kind(seen.stack, seen.activity));
        let function = blame(catalog, seen.stack);
        let key = (kind, state.name(), &activity.syscall, function, calls(catalog, seen.stack));
        groups.entry(key).or_insert((seen.stack, Vec::new())).1.push(ThreadRow {
            name: thread.name.to_string(),
            tid: thread.tid,
            context: catalog.context_names(seen.context),
            stuck_ns: seen.stuck_ns,
            futex: seen.futex.map(|address| format!("{address:#x}")),
            last_seen: Time(seen.time_ns),
        });
    }
    let mut all = Vec::new();
    for ((kind, state, syscall, function, stack), (first, mut threads)) in groups {
        threads.sort_by_key(|thread| (thread.context.is_empty(), Reverse(thread.stuck_ns)));
        let syscall = (!syscall.is_empty()).then(|| syscall.to_string());
        let blames = blames(catalog, first);
        all.push(Group { state, kind, syscall, function: function.into(), stack, threads, blames });
    }
    // Locks first, then whatever has work in hand.
    all.sort_by_key(|Group { kind, threads, .. }| {
        let resting = threads[0].context.is_empty() && kind.is_some();
        (*kind != Some(WaitKind::Lock), resting, *kind, Reverse(threads[0].stuck_ns))
    });
    all
}

pub(super) fn locks(groups: &[Group]) -> Vec<Lock> {
    let mut locks = BTreeMap::new();
    for group in groups {
        for thread in &group.threads {
            let (Some(address), Some(kind)) = (&thread.futex, group.kind) else { continue };
            let new = || Lock { address: address.clone(), kind, tids: vec![], names: vec![] };
            let lock = locks.entry(address).or_insert_with(new);
            lock.tids.push(thread.tid);
            lock.names.push(thread.name.clone());
        }
    }
    let notable = |lock: &Lock| lock.kind == WaitKind::Lock || lock.tids.len() > 1;
    let mut locks: Vec<_> = locks.into_values().filter(notable).collect();
    locks.sort_by_key(|lock| (lock.kind, Reverse(lock.tids.len())));
    locks
}

/// The first few names, and how many more there are.
pub(crate) fn some(names: impl IntoIterator<Item = String>, shown: usize) -> String {
    let mut names = Vec::from_iter(names);
    match figures::keep_top(&mut names, shown) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}
