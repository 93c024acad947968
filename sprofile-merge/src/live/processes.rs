//! Waits for a command and for every process that it leaves running, and passes signals on.
//!
//! We adopt the command's orphans, so a daemon stays our descendant however it detaches. Children
//! are reaped only here, so an id that we signal is never another process's.

use super::status_field;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};
use signal_hook::consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

/// How long we still wait once told to end. By then a recorder has written what came before.
const LAST_WAIT: Duration = Duration::from_millis(1500);

struct Received {
    signal: i32,
    /// The terminal sends its keys' signals to the command too.
    is_from_keys: bool,
}

pub(super) struct Processes {
    signals: Receiver<Received>,
    /// Children from before we were executed, such as the `tee` of `2> >(tee log)`. They may be
    /// waiting for us to end.
    inherited: BTreeSet<u32>,
    is_told_to_end: bool,
}

impl Processes {
    /// Call it before the command starts.
    pub fn new() -> io::Result<Self> {
        set_child_subreaper(Some(getpid()))?;
        Ok(Self { signals: listen()?, inherited: children(), is_told_to_end: false })
    }

    /// Passes signals on until the command ends.
    pub fn wait_for(&mut self, command: Pid) -> io::Result<ExitStatus> {
        loop {
            let Received { signal, is_from_keys } =
                self.signals.recv().map_err(io::Error::other)?;
            self.is_told_to_end |= matches!(signal, SIGINT | SIGQUIT | SIGTERM);
            while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
                if pid == command {
                    return Ok(ExitStatus::from_raw(status.as_raw()));
                }
            }
            let is_for_command = signal != SIGCHLD && !is_from_keys;
            if let Some(signal) = Signal::from_named_raw(signal).filter(|_| is_for_command) {
                let _ = kill_process(command, signal);
            }
        }
    }

    /// Waits for what the command left running, until the deadline or a signal, and names the
    /// processes that are still there. No signal is passed on: without us they would get none.
    pub fn wait_for_the_rest(&mut self, deadline: Option<Instant>) -> Vec<String> {
        let mut deadline = deadline;
        loop {
            if self.is_told_to_end {
                deadline = deadline.into_iter().chain([Instant::now() + LAST_WAIT]).min();
            }
            let now = Instant::now();
            let left = deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(now));
            let running = self.running();
            if running.is_empty() || left.is_zero() {
                return running;
            }
            if let Ok(received) = self.signals.recv_timeout(left) {
                self.is_told_to_end |= received.signal != SIGCHLD;
            }
        }
    }

    fn running(&self) -> Vec<String> {
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        let name = |pid: &u32| status_field(&pid.to_string(), "Name").unwrap_or_default();
        children().difference(&self.inherited).map(|pid| format!("{}[{pid}]", name(pid))).collect()
    }
}

fn children() -> BTreeSet<u32> {
    let us = std::process::id().to_string();
    let names = fs::read_dir("/proc").into_iter().flatten().flatten();
    let ids = names.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    ids.filter(|pid| status_field(&pid.to_string(), "PPid").as_ref() == Some(&us)).collect()
}

/// Catches the signals that are meant for the command. One that is ignored, as under `nohup`, is
/// left so, for the command to inherit.
fn listen() -> io::Result<Receiver<Received>> {
    let ignored =
        status_field("self", "SigIgn").and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    let relayed = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];
    let relayed =
        relayed.into_iter().filter(|signal| ignored.unwrap_or(0) >> (signal - 1) & 1 == 0);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(relayed.chain([SIGCHLD]))?;
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        for info in &mut signals {
            let is_from_keys = info.si_code > 0 && matches!(info.si_signo, SIGINT | SIGQUIT);
            let _ = sender.send(Received { signal: info.si_signo, is_from_keys });
        }
    })?;
    Ok(receiver)
}
