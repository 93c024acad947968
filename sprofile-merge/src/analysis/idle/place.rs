//! What one stack says of a wait.

use crate::analysis::figures::owner;
use crate::catalog::crate_of;
use crate::{ActivityRef, Catalog, StackRef, Target, WaitKind};

/// Words in the names of functions that wait for the next thing to do.
const RESTING: &str = "accept delay dequeue dispatch epoll frame idle iterate listen loop nap next \
    pace park pause poll pop read receive recv run select serve sleep take throttle tick wait";
/// Words in the names of functions that wait for an answer.
const ASKING: &str = "ask backoff download fetch lookup query reply response retry rpc upload";
/// What a function asks for when it asks for work.
const WORK: &str = "events job jobs loop messages next task tasks work worker";
/// Blocking clients. Those that can also subscribe, such as `redis`, are left to the other rules.
const CLIENTS: &str = "attohttpc curl diesel minreq mysql r2d2 reqwest ureq";
/// Their like in C.
const CLIENT_CALLS: [&str; 4] = ["curl_easy_perform", "getaddrinfo", "mysql_real_query", "PQexec"];

/// A stack and an activity in which threads were blocked.
pub(crate) struct Place<'a> {
    pub kind: WaitKind,
    pub syscall: &'a str,
    /// The user's own functions, outermost first.
    pub path: Vec<&'a str>,
    /// Whether those are names, and not addresses.
    pub is_named: bool,
    /// The library functions below them.
    callees: Vec<&'a str>,
    pub is_futex: bool,
    /// Whether its futex is known to have a timeout.
    pub is_timed: bool,
    /// The address that started its thread's closure. That may have been inlined, and have no name.
    origin: Option<u64>,
}

/// The user's own functions in a stack, outermost first, and the library's below them.
pub(super) fn split(catalog: &Catalog, stack: StackRef) -> (Vec<&str>, Vec<&str>) {
    let (mut own, mut callees) = (Vec::with_capacity(16), Vec::new());
    for (frame, is_own) in catalog.recorded_frames(stack) {
        if is_own {
            own.push(owner(&frame.function));
        } else if own.is_empty() {
            callees.push(&*frame.function);
        }
    }
    own.reverse();
    own.dedup();
    (own, callees)
}

/// Splits `snake_case` and `camelCase`.
fn spaced(name: &str) -> String {
    let mut spaced = String::with_capacity(2 * name.len());
    for c in name.chars() {
        if c.is_uppercase() || !c.is_alphabetic() {
            spaced.push(' ');
        }
        spaced.extend(c.to_lowercase().filter(|c| c.is_alphabetic()));
    }
    spaced
}

impl<'a> Place<'a> {
    pub fn new(catalog: &'a Catalog, stack: StackRef, activity: ActivityRef) -> Self {
        let ((path, callees), doing) = (split(catalog, stack), catalog.activity(activity));
        let frames = catalog.recorded_frames(stack);
        let mut callers =
            frames.skip_while(|(frame, _)| !frame.function.contains("begin_short_backtrace"));
        Self {
            kind: catalog.wait_kind(stack, activity),
            syscall: &doing.syscall,
            is_named: catalog.site(stack).is_none_or(|site| !site.symbol.is_empty()),
            origin: callers.nth(1).map(|(frame, _)| frame.address),
            path,
            callees,
            is_timed: doing.timed,
            is_futex: doing.target == Target::Futex || &*doing.syscall == "futex",
        }
    }

    fn is_called(&self, among: &str) -> bool {
        let name = self.path.last().filter(|_| self.is_named).copied().unwrap_or_default();
        let name = name.split("::<").next().and_then(|path| path.rsplit("::").next());
        let words = spaced(name.unwrap_or_default());
        words.split_whitespace().any(|word| among.split_ascii_whitespace().any(|is| is == word))
    }

    /// Whether a library function below it has one of these in its name.
    pub fn calls(&self, parts: &str) -> bool {
        self.callees.iter().any(|name| parts.split(' ').any(|part| name.contains(part)))
    }

    pub fn is_named_for_resting(&self) -> bool {
        self.is_called(RESTING) && !self.is_named_for_asking()
    }

    fn is_named_for_asking(&self) -> bool {
        self.is_called(ASKING) && !self.is_called(WORK)
    }

    /// Whether it waits for another program's answer, by its own name or its library's.
    pub fn is_call(&self) -> bool {
        let is_client =
            |name: &&str| crate_of(name).is_some_and(|is| CLIENTS.split(' ').any(|c| c == is));
        let is_asking = match self.kind {
            WaitKind::Network => self.is_named_for_asking(),
            WaitKind::Sleep => self.is_called("backoff retry") && !self.is_called(WORK),
            _ => false,
        };
        let is_long_poll = || self.is_called(WORK) || self.is_called("poll subscribe watch");
        // A client's own threads have no caller of the user's.
        is_asking && self.path.len() > 1
            || !self.path.is_empty() && self.callees.iter().any(is_client) && !is_long_poll()
            || self
                .path
                .iter()
                .chain(&self.callees)
                .any(|name| CLIENT_CALLS.iter().any(|call| name.starts_with(call)))
    }

    pub fn is_output(&self) -> bool {
        ["write", "send", "connect", "pwrite"].iter().any(|call| self.syscall.starts_with(call))
            || self.kind == WaitKind::Channel && self.calls("::send")
    }

    pub fn is_listening(&self) -> bool {
        self.syscall.starts_with("accept")
    }

    /// Whether it can be for nothing but a connection, a signal or a pool's next task.
    pub fn is_only_for_work(&self) -> bool {
        self.is_listening()
            || self.kind == WaitKind::Idle
            || ["pause", "rt_sigsuspend", "rt_sigtimedwait"].contains(&self.syscall)
    }

    /// Whether it is of a kind in which pools and event loops rest.
    pub fn is_restful(&self) -> bool {
        use WaitKind::{Channel, Condition, Poll};
        self.is_only_for_work()
            || matches!(self.kind, Channel | Condition | Poll) && !self.is_output()
    }

    pub fn is_unexplained_futex(&self) -> bool {
        self.is_futex && self.kind == WaitKind::Other
    }

    /// Without names, a channel is only a parked thread.
    fn may_be_channel(&self) -> bool {
        !self.is_named
            && self.is_futex
            && matches!(self.kind, WaitKind::Condition | WaitKind::Other)
    }

    pub fn may_be_queue(&self) -> bool {
        self.is_restful() || self.may_be_channel()
    }

    /// Whether a thread here could hold the lock at `lock` only in order to wait for work, as
    /// workers that share a receiver or a listener do.
    pub fn is_guarded_by(&self, lock: &Self) -> bool {
        let takes_work = self.kind == WaitKind::Channel && !self.is_output() || self.is_listening();
        // Without names, the lock's own function passes for the user's. So does the wrapper, which
        // is the only one that a lock and a parked thread can both end in.
        let ends_alike = self.path.last() == lock.path.last();
        let has_same_caller = match (lock.is_named, ends_alike) {
            (true, _) => self.path == lock.path,
            (false, true) if self.kind != WaitKind::Condition => false,
            (false, _) => self.path.starts_with(
                &lock.path[..lock.path.len().saturating_sub(1 + usize::from(ends_alike))],
            ),
        };
        (takes_work || self.may_be_channel())
            && lock.is_futex
            && self.origin == lock.origin
            && has_same_caller
    }

    /// Whether its function is called, directly or not, by that of `other`.
    pub fn is_within(&self, other: &Self) -> bool {
        let is_deeper = self.path.len() > other.path.len() && self.path.starts_with(&other.path);
        self.is_named && other.is_named && is_deeper
    }
}
