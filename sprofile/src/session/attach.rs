//! The thread that answers `sprofile-merge attach`, in a process that has opted in.
//!
//! It listens on the abstract Unix socket `sprofile-attach-<pid>-<run id>`, which leaves nothing on
//! disk, with descriptors of its own. The kernel says who the caller is. The caller sends one line,
//! `record <interval ns> <duration ns>` or `snapshot`, and gets fields that each end in a NUL:
//!
//! - `refused` and the reason; or
//! - `started`, the Unix time in nanoseconds and the log's path, and later `done` and the time.
//!
//! A recording ends at its deadline, or as soon as the caller shuts its end or dies.

use super::{Command, Reply, Request, Shared, bell};
use crate::Error;
use crate::config::check_interval;
use crate::sys::socket;
use crate::sys::time::{self, SECOND};

use sprofile_format::{NoteKind, RunId};
use std::io::{self, BufRead, BufReader, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Sender, sync_channel};
use std::time::Duration;

/// How soon the thread sees that the run is over, should nothing wake it.
const LONGEST_SLEEP: u64 = SECOND;
const SNAPSHOT_INTERVAL: u64 = 10 * time::MS;
/// How many times longer than the host this thread waits for a command.
const PATIENCE_FACTOR: usize = 5;

pub(super) struct Door {
    run: RunId,
    shared: Arc<Shared>,
    requests: Sender<Request>,
    closed: AtomicBool,
}

impl Door {
    pub fn new(run: RunId, shared: Arc<Shared>, requests: Sender<Request>) -> Arc<Self> {
        Arc::new(Self { run, shared, requests, closed: AtomicBool::new(false) })
    }

    fn address(&self) -> io::Result<SocketAddr> {
        let name = format!("sprofile-attach-{}-{}", std::process::id(), self.run);
        SocketAddr::from_abstract_name(name)
    }

    /// Makes `serve` return: at once if the calling thread may use a descriptor to wake it.
    pub fn close(&self, may_knock: bool) {
        self.closed.store(true, SeqCst);
        if may_knock {
            let _ = self.address().and_then(|address| UnixStream::connect_addr(&address));
        }
    }

    pub fn serve(&self, has_private_descriptors: bool) {
        // The host could close a shared descriptor, and its children would inherit it.
        let listener = match has_private_descriptors {
            true => self.address().and_then(|address| UnixListener::bind_addr(&address)),
            false => Err(io::Error::other("it needs close_range, from Linux 5.9")),
        };
        let listener = listener.inspect_err(|cause| {
            self.shared.degrade(NoteKind::Degraded, format!("attach is unavailable: {cause}"));
        });
        let Ok(listener) = listener else {
            // The sampler counts on this thread's being there.
            while !self.closed.load(SeqCst) {
                bell::wait(bell::count(), LONGEST_SLEEP / 10);
            }
            return;
        };
        while !self.closed.load(SeqCst) {
            if socket::readable([&listener], LONGEST_SLEEP) == [true]
                && let Some(caller) = self.admit(&listener)
                && let Err(reason) = self.answer(&caller, &listener)
            {
                say(&caller, &[b"refused", reason.as_bytes()]);
            }
        }
    }

    fn admit(&self, listener: &UnixListener) -> Option<UnixStream> {
        // Anyone can call, so calls must not be a way to use up the host's CPU.
        let rest = || std::thread::sleep(Duration::from_millis(10));
        let (caller, _) = listener.accept().inspect_err(|_| rest()).ok()?;
        if !socket::is_from_owner_or_root(&caller) {
            say(&caller, &[b"refused", b"only its own user or root can attach"]);
            rest();
            return None;
        }
        Some(caller).filter(|_| !self.closed.load(SeqCst))
    }

    fn answer(&self, caller: &UnixStream, listener: &UnixListener) -> Result<(), String> {
        let mut line = String::new();
        caller
            .set_read_timeout(Some(Duration::from_secs(1)))
            .and_then(|()| BufReader::new(caller.take(100)).read_line(&mut line))
            .map_err(|cause| format!("the request did not arrive: {cause}"))?;
        let unknown = || "it does not know this request; use its release of sprofile-merge";
        let number = |text: &str| text.parse::<u64>().map_err(|_| unknown());
        let ended = match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["snapshot"] => self.in_detail(SNAPSHOT_INTERVAL, || {
                self.say_started(caller, time::wall());
                self.send(Command::Snapshot)
            })?,
            ["record", interval, duration] => {
                let (interval, duration) = (number(interval)?, number(duration)?);
                check_interval(Duration::from_nanos(interval))?;
                self.in_detail(interval, || {
                    self.say_started(caller, time::wall());
                    self.wait(caller, listener, time::monotonic().saturating_add(duration));
                    Ok(())
                })?
            }
            _ => return Err(unknown().into()),
        };
        say(caller, &[b"done", ended.to_string().as_bytes()]);
        Ok(())
    }

    /// Records whole stacks while `body` runs, and returns when that ended.
    fn in_detail(
        &self,
        interval: u64,
        body: impl FnOnce() -> Result<(), String>,
    ) -> Result<u64, String> {
        let done = self.send(Command::Attach(Some(interval))).and_then(|()| body());
        // Also after a failure: a command that timed out may still take effect.
        let (ended, detached) = (time::wall(), self.send(Command::Attach(None)));
        done?;
        if self.closed.load(SeqCst) { Ok(ended) } else { detached.map(|()| ended) }
    }

    fn say_started(&self, caller: &UnixStream, time: u64) {
        let path = self.shared.stats().path.clone().unwrap_or_default();
        say(caller, &[b"started", time.to_string().as_bytes(), path.as_os_str().as_bytes()]);
    }

    fn wait(&self, caller: &UnixStream, listener: &UnixListener, deadline: u64) {
        while let (false, left @ 1..) =
            (self.closed.load(SeqCst), deadline.saturating_sub(time::monotonic()))
        {
            let [has_left, knocks] = socket::readable([caller, listener], left.min(LONGEST_SLEEP));
            if has_left {
                return;
            }
            if knocks && let Some(other) = self.admit(listener) {
                say(&other, &[b"refused", b"another attach is under way; wait for it to end"]);
            }
        }
    }

    fn send(&self, command: Command) -> Result<(), String> {
        let (reply, answer) = sync_channel(1);
        let _ = self.requests.send(Request {
            command,
            caller: None,
            reply: Some(Reply::Caller(reply)),
        });
        bell::ring();
        // No host thread is waiting, and a starved process is just the kind that people attach to.
        let mut tries =
            std::iter::repeat_with(|| super::await_reply(&answer)).take(PATIENCE_FACTOR);
        let is_final = |result: &Result<(), Error>| {
            !matches!(result, Err(Error::TimedOut)) || self.closed.load(SeqCst)
        };
        tries.find(is_final).unwrap_or(Err(Error::TimedOut)).map_err(|error| error.to_string())
    }
}

/// A caller that has gone needs no answer.
fn say(caller: &UnixStream, fields: &[&[u8]]) {
    socket::send(caller, &[&fields.join(&0)[..], &[0]].concat());
}
