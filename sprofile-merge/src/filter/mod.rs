//! Which samples count, and how their stacks look.

pub(crate) mod matching;
pub(crate) mod near;
mod requests;
mod time;
pub(crate) mod window;

pub use time::Moment;
pub(crate) use time::parse_duration;

use crate::catalog::context_name;
use crate::{Error, Logs, Pattern, Process, Span, Thread};
use sprofile_format::{Sample, State};
use std::fmt;
use std::str::FromStr;

/// Runs further apart than this belong to different periods.
pub(crate) const PERIOD_GAP_NS: u64 = 2_000_000_000;

/// Says which samples count. A sample must pass every field that is set, and passes a list by
/// matching any item of it. The default passes everything.
///
/// In names, `*` stands for any text.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// The start of the range. A long sample is cut there.
    pub from: Option<Moment>,
    /// The end of the range, which is not part of it.
    pub to: Option<Moment>,
    /// Of several periods apart in time, such as each night's job, keeps only the newest.
    pub last: bool,
    /// Service names.
    pub services: Vec<String>,
    /// Host names.
    pub hosts: Vec<String>,
    /// Process ids, run ids (8 digits will do) or names such as `api[412]`.
    pub processes: Vec<String>,
    /// Tags, as keys and values. Each key that is named must have one of its values.
    pub tags: Vec<(String, String)>,
    /// Thread names or ids.
    pub threads: Vec<String>,
    /// States. Only the time spent in them is kept.
    pub states: Vec<ThreadState>,
    /// Whole words of a context at any depth, such as `a.csv` or `file=in/a.csv`; or
    /// `[no context]`.
    pub contexts: Vec<String>,
    /// Nests of contexts, whole and from the outermost, such as `file=a.csv > stage=parse`; or
    /// `[no context]`. Those within them pass too.
    pub nests: Vec<String>,
    /// Kinds of wait and await, `running`, `ready` or `queued`. Only the time in them is kept.
    pub waits: Vec<String>,
    /// A stack's wait must be named by one of these functions: the innermost of the user's own.
    pub sites: Vec<String>,
    /// Requests, by 6 or more digits of an id, by `traceparent`, or by name. All of a trace passes
    /// if any step of it matches.
    pub requests: Vec<String>,
    /// Only traces with a step that took longer.
    pub slower_than: Option<std::time::Duration>,
    /// A stack must have a frame that matches.
    pub include: Vec<Pattern>,
    /// A stack must have no frame that matches.
    pub exclude: Vec<Pattern>,
}

/// The times that a filter stands for in some logs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Range {
    pub span: Span,
    /// Runs that ended before this are left out, for [`Filter::last`].
    pub newest_ns: u64,
}

fn any_or_all<T>(wanted: &[T], matches: impl FnMut(&T) -> bool) -> bool {
    wanted.is_empty() || wanted.iter().any(matches)
}

impl Filter {
    pub(crate) fn admits_process(&self, process: &Process) -> bool {
        let Process { service, host, pid, run, .. } = process;
        let is_process = |typed: &String| {
            let (name, run) = (format!("{service}[{pid}]"), run.to_string());
            let (typed, of_run) = typed.rsplit_once('#').unwrap_or((typed, ""));
            let named = [pid.to_string(), format!("{name}@{host}"), name];
            named.iter().any(|name| matching::whole(typed, name)) && run.starts_with(of_run)
                || typed.len() >= 8 && run.starts_with(typed)
        };
        let has_tag = |key: &String| {
            let mut values = self.tags.iter().filter(|tag| tag.0 == *key);
            process.tag(key).is_some_and(|has| values.any(|tag| matching::whole(&tag.1, has)))
        };
        any_or_all(&self.services, |typed| matching::whole(typed, service))
            && any_or_all(&self.hosts, |typed| matching::whole(typed, host))
            && any_or_all(&self.processes, is_process)
            && self.tags.iter().all(|(key, _)| has_tag(key))
    }

    pub(crate) fn admits_thread(&self, thread: &Thread) -> bool {
        any_or_all(&self.threads, |typed| {
            is_cut_from(&thread.name, typed)
                // As `top` and `ps` show it.
                || is_cut_from(typed, &thread.name)
                || matching::whole(typed, &thread.name)
                || typed.parse() == Ok(thread.tid)
        })
    }

    /// Says so if a thread passes only because its name may have been cut short.
    pub(crate) fn doubt_about(&self, thread: &Thread) -> Option<String> {
        let typed = self.threads.iter().find(|typed| is_cut_from(&thread.name, typed))?;
        Some(format!(
            "the kernel keeps only 15 bytes of a thread's name, so --thread {typed} is matched by \
             prefix, and selects every thread whose name begins with {}",
            thread.name
        ))
    }

    /// `values` are outermost first.
    pub(crate) fn admits_context(&self, values: &[(&str, &str)]) -> bool {
        self.admits_nest(values)
            && any_or_all(&self.contexts, |typed| {
                let matches = |&(key, value): &(&str, &str)| {
                    let keyed = typed.strip_prefix(key).and_then(|rest| rest.strip_prefix('='));
                    let name = context_name(key, value);
                    let found =
                        |typed| matching::whole(typed, value) || matching::words(typed, value);
                    keyed.is_some_and(found) || found(typed) || matching::whole(typed, &name)
                };
                values.iter().any(matches) || values.is_empty() && typed == "[no context]"
            })
    }

    fn admits_nest(&self, values: &[(&str, &str)]) -> bool {
        any_or_all(&self.nests, |typed| {
            let mut nest = Vec::new();
            values.is_empty() && typed == "[no context]"
                || values.iter().any(|&(key, value)| {
                    nest.push(context_name(key, value));
                    nest.join(" > ") == *typed
                })
        })
    }

    pub(crate) fn judges_contexts(&self) -> bool {
        !self.contexts.is_empty() || !self.nests.is_empty()
    }

    /// `kind` is a name that `--by wait` gives.
    pub(crate) fn admits_wait(&self, kind: &str) -> bool {
        any_or_all(&self.waits, |typed| typed == kind)
    }

    pub(crate) fn admits_site(&self, function: &str) -> bool {
        any_or_all(&self.sites, |typed| typed == function)
    }

    /// The time that the runs which pass cover, as separate periods.
    pub(crate) fn periods(&self, logs: &Logs) -> Vec<Span> {
        let runs = logs.outlines().iter().filter(|run| self.admits_process(&run.process));
        Span::join(runs.map(|run| run.span), PERIOD_GAP_NS)
    }

    /// The span that relative times refer to.
    pub(crate) fn extent(&self, logs: &Logs) -> Span {
        let periods = self.periods(logs);
        let skipped = if self.last { periods.len().saturating_sub(1) } else { 0 };
        Span::around(periods.into_iter().skip(skipped)).unwrap_or_default()
    }

    pub(crate) fn range(&self, logs: &Logs) -> Result<Range, Error> {
        let span = self.span(|| self.extent(logs))?;
        Ok(Range { span, newest_ns: if self.last { self.extent(logs).from_ns } else { 0 } })
    }

    /// From `from` to `to`. `extent` gives the span that relative times refer to.
    pub(crate) fn span(&self, extent: impl Fn() -> Span + Copy) -> Result<Span, Error> {
        let from = self.from.as_ref().map(|from| from.resolve(extent, None));
        // 23:00 to 01:00 crosses midnight, and 02:00 to 03:00 never spans two days.
        let after = from.filter(|_| self.to.as_ref().is_some_and(Moment::is_time_of_day));
        let to = self.to.as_ref().map(|to| to.resolve(extent, after));
        if let (Some(from), Some(to)) = (from, to)
            && from >= to
        {
            let (from, to) = (crate::human::date_time(from), crate::human::date_time(to));
            return Err(Error::Usage(format!("the range is empty: {from} is not before {to}")));
        }
        Ok(Span::new(from.unwrap_or(0), to.unwrap_or(Span::ALWAYS.to_ns)))
    }

    /// Each condition, in the command's words.
    pub(crate) fn steps(&self) -> Vec<String> {
        fn each(flag: &str, values: impl IntoIterator<Item: fmt::Display>) -> Vec<String> {
            values.into_iter().map(|value| format!("--{flag} {value}")).collect()
        }
        [
            each("from", &self.from),
            each("to", &self.to),
            Vec::from_iter(self.last.then(|| "--last".into())),
            each("service", &self.services),
            each("host", &self.hosts),
            each("process", &self.processes),
            each("tag", self.tags.iter().map(|(key, value)| format!("{key}={value}"))),
            each("thread", &self.threads),
            each("state", self.states.iter().map(|state| state.name())),
            each("context", &self.contexts),
            each("nest", &self.nests),
            each("wait", &self.waits),
            each("site", &self.sites),
            each("request", &self.requests),
            each("slower-than", self.slower_than.map(|least| format!("{least:?}"))),
            each("include", &self.include),
            each("exclude", &self.exclude),
        ]
        .concat()
    }

    /// Without the conditions that keep or drop whole epochs.
    pub(crate) fn within_epochs(&self) -> Self {
        let mut rest = Self { last: false, ..self.clone() };
        (rest.services, rest.hosts, rest.processes, rest.tags) = Default::default();
        rest
    }

    /// Whether it can keep some of an epoch's samples and drop others.
    pub(crate) fn cuts_epochs(&self) -> bool {
        !self.within_epochs().steps().is_empty()
    }
}

/// Parses `KEY=VALUE`.
pub(crate) fn parse_tag(text: &str) -> Result<(String, String), Error> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err(Error::Usage("a tag is KEY=VALUE, such as version=1.4".into())),
    }
}

/// Whether `name` is what the kernel would keep of the longer name `typed`.
fn is_cut_from(name: &str, typed: &str) -> bool {
    name.len() == 15 && typed.len() > 15 && typed.starts_with(name)
}

/// What a thread, or a pending task, spent some time doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ThreadState {
    /// On a core.
    Running,
    /// Waiting for a core.
    Ready,
    /// Blocked in any way, an unknown one included.
    Waiting,
    /// Blocked, in an interruptible sleep.
    Sleeping,
    /// Blocked and uninterruptible, usually on a disk.
    Disk,
    /// Stopped by a signal or a debugger.
    Stopped,
    /// A task that is pending, and has not been woken.
    Awaiting,
    /// A task that has been woken, and waits for its executor.
    Queued,
}

impl ThreadState {
    /// What a thread was doing in a sample that was recorded under `seen`.
    pub(crate) fn of(sample: &Sample, seen: State) -> Self {
        match (sample.cpu_ns, sample.ready_ns, sample.wait_ns) {
            (.., 1..) if seen != State::Running => Self::blocked(seen),
            (0, 1.., _) => Self::Ready,
            (0, 0, 0) if seen == State::Ready => Self::Ready,
            _ if matches!(seen, State::Running | State::Unknown) || sample.cpu_ns > 0 => {
                Self::Running
            }
            _ => Self::blocked(seen),
        }
    }

    /// The state of wait time that was recorded under `state`.
    pub(crate) fn blocked(state: State) -> Self {
        match state {
            State::Sleeping => Self::Sleeping,
            State::DiskWait => Self::Disk,
            State::Stopped => Self::Stopped,
            _ => Self::Waiting,
        }
    }

    /// The name that it parses from.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Ready => "ready",
            Self::Waiting => "waiting",
            Self::Sleeping => "sleeping",
            Self::Disk => "disk",
            Self::Stopped => "stopped",
            Self::Awaiting => "awaiting",
            Self::Queued => "queued",
        }
    }
}

impl FromStr for ThreadState {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "running" | "cpu" => Ok(Self::Running),
            "ready" => Ok(Self::Ready),
            "waiting" | "wait" | "blocked" => Ok(Self::Waiting),
            "sleeping" => Ok(Self::Sleeping),
            "disk" | "disk-wait" => Ok(Self::Disk),
            "stopped" => Ok(Self::Stopped),
"awaiting" => Ok(Self::Awaiting),
"queued" => Ok(Self::Queued),
            _ => Err(Error::Usage(
                "the states are running, ready, waiting, sleeping, disk, stopped, awaiting and queued"
.into(),
            )),
        }
    }
}
