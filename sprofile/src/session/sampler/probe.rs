//! Looks at a thread from outside, without waking or signalling it.

use super::freezes::Freezes;
use super::ledger::Reading;
use super::modules::ModuleWatch;
use super::outbox::Outbox;
use crate::annotate::context::buffer::Buffer;
use crate::annotate::context::registry;
use crate::annotate::logical;
use crate::model::Tid;
use crate::model::batch::{Doing, Site, Stack};
use crate::model::{Memory, Module, Registers};
use crate::os::memory::{self, Live, Pages};
use crate::os::proc::{self, Blocked, Leaf, Status, TaskFiles};
use crate::os::syscalls::{self, First};
use crate::os::{self, time};
use sprofile_format::{NoteKind, State, Target};
use std::io;
use std::sync::Arc;

/// Copied before the thread can wake. Most stacks fit, and the rest is read as needed.
const COPY_WORDS: usize = 2048;

pub(super) struct Probe {
    /// The sampler's.
    pub tid: Tid,
    pub has_proc: bool,
    /// Whether the kernel counts the time that threads wait for a core.
    pub knows_ready: bool,
    pub modules: ModuleWatch,
    pub freezes: Freezes,
    /// 0 to leave blocked threads' stacks alone.
    pub wait_frames: usize,
    text: Vec<u8>,
    copy: Vec<u64>,
    /// The logical frames that go with `copy`.
    logical: Vec<(u64, u64)>,
    pages: Box<Pages>,
}

pub(super) struct Sighting {
    pub reading: Reading,
    pub status: Status,
    /// Where it is blocked, unless it is runnable.
    pub wait: Option<Arc<Site>>,
    /// It did not run while we looked, so `status` and `wait` hold until its clock moves.
    pub steady: bool,
    /// `status` may not have its real signal mask.
    pub mask_hidden: bool,
}

fn copy_context<const N: usize>(buffer: &Buffer<N>, version: u64) -> Option<Box<[u64]>> {
    buffer.to_words(version).inspect(|words| crate::annotate::follow::mark(words))
}

/// A thread's context now; `None` if it keeps changing.
pub(super) fn context(tid: Tid) -> Option<Box<[u64]>> {
    let Some(buffer) = registry::find(tid) else { return Some(Box::default()) };
    (0..4).find_map(|_| copy_context(buffer, buffer.version()))
}

impl Probe {
    pub fn new(wait_frames: usize, freezes: Freezes) -> Self {
        let mut probe = Self {
            tid: os::tid(),
            has_proc: proc::is_ours(),
            knows_ready: false,
            modules: ModuleWatch::default(),
            freezes,
            wait_frames,
            text: proc::room(),
            copy: vec![0; COPY_WORDS],
            logical: Vec::new(),
            pages: Pages::new(),
        };
        // Reading our clock makes the kernel count the time that we have run.
        time::own_cpu();
        let counts = probe.read(probe.tid, &mut TaskFiles::default(), Leaf::Schedstat);
        probe.knows_ready =
            counts.ok().and_then(proc::parse_schedstat).is_some_and(|(cpu, _)| cpu > 0);
        probe
    }

    pub fn ready(&mut self, tid: Tid, files: &mut TaskFiles) -> Option<u64> {
        let text =
            if self.knows_ready { self.read(tid, files, Leaf::Schedstat).ok() } else { None };
        text.and_then(proc::parse_schedstat).map(|(_, ready)| ready)
    }

    /// Whether a thread whose clock stands still has been woken, and is waiting for a core.
    pub fn is_woken(&mut self, tid: Tid, files: &mut TaskFiles) -> bool {
        match self.read(tid, files, Leaf::Syscall) {
            Ok(text) => proc::parse_syscall(text).is_none(),
            Err(_) => !self.is_blocked(tid, files),
        }
    }

    pub fn read(&mut self, tid: Tid, files: &mut TaskFiles, leaf: Leaf) -> io::Result<&[u8]> {
        if self.has_proc {
            files.read(tid, leaf, &mut self.text)
        } else {
            Err(io::ErrorKind::NotFound.into())
        }
    }

    /// `clock` is the thread's, read just before. `None` if the thread has exited.
    pub fn look(
        &mut self,
        tid: Tid,
        clock: u64,
        files: &mut TaskFiles,
        out: &Outbox,
    ) -> Option<Sighting> {
        let status =
            self.read(tid, files, Leaf::Status).map(proc::parse_status).unwrap_or_default();
        if status.exited {
            return None;
        }
        let buffer = registry::find(tid).map(|buffer| (buffer, buffer.version()));
        let mut cpu = time::thread_cpu(tid)?;
        let (mut still, mut mask_hidden) = (false, false);
        // This one read decides between running and blocked. Needing two to agree, or retrying,
        // would count short waits too seldom.
        let blocked = self.read(tid, files, Leaf::Syscall).map(proc::parse_syscall);
        let is_blocked = match &blocked {
            Ok(blocked) => blocked.is_some(),
            Err(_) => status.state != State::Running,
        };
        let mut wait = None;
        if is_blocked {
            let place = blocked.as_ref().ok().copied().flatten();
            let copied = place
                .filter(|_| self.wait_frames > 0)
                .map(|place| memory::read_words(self.tid, place.sp, &mut self.copy));
            self.logical.clear();
            self.logical.extend(logical::stack::of(tid).take(self.wait_frames));
            let context = match buffer {
                Some((buffer, version)) => copy_context(buffer, version),
                None => registry::find(tid).is_none().then(Box::default),
            };
            let before = std::mem::replace(&mut cpu, time::thread_cpu(tid)?);
            // Without the system call, only a second look shows that it is still blocked.
            still = before == cpu && (place.is_some() || self.is_blocked(tid, files));
            let stack = match place.zip(copied) {
                Some((place, copied)) => {
                    self.blocked_stack(tid, place, still.then_some(cpu), copied)
                }
                None => Stack::Marker("[blocked]"),
            };
            let state = match status.state {
                State::Running => State::Sleeping,
                // Without `/proc` a still clock is all we know, and an idle wait must have a state.
                State::Unknown if still => State::Sleeping,
                state => state,
            };
            let call = place.and_then(|place| place.call);
            mask_hidden =
                call.is_some_and(|(number, arguments)| syscalls::hides_mask(number, &arguments));
            wait = Some(Arc::new(Site { stack, context, doing: doing(tid, state, call) }));
        }
        let wall = self.now();
        let ready = self.ready(tid, files);
        if let Err(cause) = blocked {
            // The file also fails for a thread that has just exited, which is no fault.
            time::thread_cpu(tid)?;
            self.explain_no_syscall(&cause, out);
        }
        let reading = Reading {
            wall,
            cpu,
            ready,
            voluntary_switches: status.voluntary_switches,
            runnable: !is_blocked,
        };
        // The name, state and context's version were read first, and are stale if it has run since.
        let steady = still && cpu == clock;
        Some(Sighting { reading, status, wait, steady, mask_hidden })
    }

    fn is_blocked(&mut self, tid: Tid, files: &mut TaskFiles) -> bool {
        self.read(tid, files, Leaf::Status)
            .map_or(true, |text| proc::parse_status(text).state != State::Running)
    }

    fn explain_no_syscall(&mut self, cause: &io::Error, out: &Outbox) {
        let why = match cause.kind() {
            _ if !self.has_proc || self.wait_frames == 0 => return,
            // A thread's files change owner as it exits, so the fault counts only if ours has it too.
            _ if self.read(self.tid, &mut TaskFiles::default(), Leaf::Syscall).is_ok() => return,
            io::ErrorKind::PermissionDenied => "the process is not dumpable, as after setuid; call prctl(PR_SET_DUMPABLE, 1) to allow it".into(),
            _ => format!("/proc/self/task/TID/syscall cannot be read: {cause}"),
        };
        out.degrade(NoteKind::Degraded, format!("blocked threads have no stacks: {why}"));
    }

    /// `clock` is the thread's, if it stood still while `copied` words were copied.
    fn blocked_stack(
        &mut self,
        tid: Tid,
        place: Blocked,
        clock: Option<u64>,
        copied: usize,
    ) -> Stack {
        let (mut addresses, mut complete) = (Vec::new(), false);
        if clock.is_some() {
            let live = Live::new(self.tid, &mut self.pages);
            let mut memory = Copied { start: place.sp, words: &self.copy[..copied], live };
            let registers = Registers { pc: place.pc, sp: place.sp, fp: None, lr: None };
            let walk = self.modules.unwinder.walk_with(
                &mut memory,
                registers,
                None,
                self.wait_frames,
                self.logical.iter().copied(),
                |address| addresses.push(address),
            );
            let within_copy = walk.last_sp.wrapping_sub(place.sp) <= 8 * copied as u64;
            if within_copy || time::thread_cpu(tid) == clock {
                addresses.truncate(walk.frames);
                complete = walk.reached_root;
            } else {
                addresses.clear();
            }
        }
        if addresses.is_empty() {
            addresses.push(place.pc);
        }
        self.modules.fresh_stack(addresses, complete)
    }

    /// The stack of a thread that sent its registers and now waits for us.
    pub fn stack_from(&mut self, tid: Tid, registers: Registers, limit: usize) -> Stack {
        let (unwinder, mut addresses) = (&self.modules.unwinder, Vec::new());
        let walk = unwinder.walk_with(
            &mut Live::new(self.tid, &mut self.pages),
            registers,
            None,
            limit,
            logical::stack::of(tid),
            |address| addresses.push(address),
        );
        addresses.truncate(walk.frames);
        self.modules.fresh_stack(addresses, walk.reached_root)
    }
}

fn doing(tid: Tid, state: State, call: Option<(i64, [u64; 6])>) -> Doing {
    let Some((number, [first, ..])) = call else { return Doing { state, ..Doing::default() } };
    let (target, address) = match syscalls::describe(number) {
        Some((_, First::Futex)) => (Target::Futex, first),
        Some((_, First::Descriptor)) => (proc::target(tid, first), 0),
        _ => (Target::None, 0),
    };
    Doing { state, call: Some(number), target, address }
}

/// The copied top of a stack, over live memory.
struct Copied<'a> {
    start: u64,
    words: &'a [u64],
    live: Live<'a>,
}

impl Memory for Copied<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        let offset = address.wrapping_sub(self.start);
        let copied = self.words.get((offset / 8) as usize).filter(|_| offset.is_multiple_of(8));
        copied.copied().or_else(|| self.live.word(address))
    }

    fn enter(&mut self, module: &Module) {
        self.live.enter(module);
    }
}
