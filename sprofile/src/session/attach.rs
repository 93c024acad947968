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

use super::config::check_interval;
use super::control::{Command, Control, PATIENCE};
use crate::model::Health;
use crate::model::time::{MS, SECOND};
use crate::os::descriptors::{self, Private};
use crate::os::{Wakeup, socket, time};
use sprofile_format::{NoteKind, RunId};
use std::io::{self, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

/// How soon the thread sees that the run is over, should nothing wake it.
const LONGEST_SLEEP: u64 = SECOND;
const SNAPSHOT_INTERVAL: u64 = 10 * MS;

type Socket = Private<UnixListener>;
type Caller = Private<UnixStream>;

pub(super) struct Listener {
    address: io::Result<SocketAddr>,
    health: Arc<Health>,
    control: Control,
    closed: AtomicBool,
    on_close: Wakeup,
}

impl Listener {
    pub fn new(run: RunId, health: Arc<Health>, control: Control) -> Arc<Self> {
        let name = format!("sprofile-attach-{}-{run}", std::process::id());
        let (address, (closed, on_close)) =
            (SocketAddr::from_abstract_name(name), Default::default());
        Arc::new(Self { address, health, control, closed, on_close })
    }

    /// Makes `serve` return: at once if the calling thread has descriptors to wake it with.
    pub fn close(&self) {
        self.closed.store(true, SeqCst);
        self.on_close.notify();
        if let (Ok(address), Some(_)) = (&self.address, descriptors::file_thread()) {
            let _ = Caller::new(|| UnixStream::connect_addr(address));
        }
    }

    pub fn serve(&self) {
        // The host could close a shared descriptor, and its children would inherit it.
        let listener = match (&self.address, descriptors::file_thread()) {
            (Ok(address), Some(_)) => Socket::new(|| UnixListener::bind_addr(address)),
            _ => Err(io::Error::other("it needs close_range or unshare")),
        };
        let listener = listener.inspect_err(|cause| {
            self.health.degrade(NoteKind::Degraded, format!("attach is unavailable: {cause}"));
        });
        let Ok(listener) = listener else {
            // The sampler counts on this thread's being there.
            while let (count, false) = (self.on_close.count(), self.closed.load(SeqCst)) {
                self.on_close.wait(count, u64::MAX);
            }
            return;
        };
        while !self.closed.load(SeqCst) {
            if let Ok([true]) = listener.with(|own| Ok(socket::readable([own], LONGEST_SLEEP)))
                && let Some(caller) = self.admit(&listener)
                && let Err(reason) = self.answer(&caller, &listener)
            {
                say(&caller, &[b"refused", reason.as_bytes()]);
            }
        }
    }

    fn admit(&self, listener: &Socket) -> Option<Caller> {
        // Anyone can call, so calls must not be a way to use up the host's CPU.
        let rest = || std::thread::sleep(Duration::from_millis(10));
        let caller = Caller::new(|| Ok(listener.with(UnixListener::accept)?.0))
            .inspect_err(|_| rest())
            .ok()?;
        if !caller.with(|caller| Ok(socket::is_from_owner_or_root(caller))).unwrap_or(false) {
            say(&caller, &[b"refused", b"only its own user or root can attach"]);
            rest();
            return None;
        }
        Some(caller).filter(|_| !self.closed.load(SeqCst))
    }

    fn answer(&self, caller: &Caller, listener: &Socket) -> Result<(), String> {
        let (mut line, mut len) = ([0; 100], 0);
        let read_line = |mut caller: &UnixStream| {
            caller.set_read_timeout(Some(Duration::from_secs(1)))?;
            while !line.contains(&b'\n')
                && let more @ 1.. = caller.read(&mut line[len..])?
            {
                len += more;
            }
            Ok(())
        };
        caller.with(read_line).map_err(|cause| format!("the request did not arrive: {cause}"))?;
        let line = String::from_utf8_lossy(&line[..len]);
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

    fn say_started(&self, caller: &Caller, time: u64) {
        let path = self.health.stats().path.clone().unwrap_or_default();
        say(caller, &[b"started", time.to_string().as_bytes(), path.as_os_str().as_bytes()]);
    }

    fn wait(&self, caller: &Caller, listener: &Socket, deadline: u64) {
        while let (false, left @ 1..) =
            (self.closed.load(SeqCst), deadline.saturating_sub(time::monotonic()))
        {
            let poll = |caller: &UnixStream| {
                listener.with(|own| Ok(socket::readable([caller, own], left.min(LONGEST_SLEEP))))
            };
            let [has_left, has_another] = caller.with(poll).unwrap_or([true, false]);
            if has_left {
                return;
            }
            if has_another && let Some(other) = self.admit(listener) {
                say(&other, &[b"refused", b"another attach is under way; wait for it to end"]);
            }
        }
    }

    fn send(&self, command: Command) -> Result<(), String> {
        // No host thread is waiting, and a starved process is just the kind that people attach to.
        self.control.send(command, None, 5 * PATIENCE).map_err(|error| error.to_string())
    }
}

/// A caller that has gone needs no answer.
fn say(caller: &Caller, fields: &[&[u8]]) {
    let message = [&fields.join(&0)[..], &[0]].concat();
    let _ = caller.with(|caller| socket::send(caller, &message));
}
