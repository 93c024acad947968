//! How the sampler is asked for something: through a [`Control`], or from a signal handler by
//! [`ask`], which only sets a bit.

use crate::annotate::own_allocations::unsampled;
use crate::capture::WAKE_SAMPLER;
use crate::model::batch::Reply;
use crate::model::{Error, Registers, Tid};
use crate::os;
use sprofile_format::Ending;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel, sync_channel};
use std::time::Duration;

/// The longest that the host waits for the profiler.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) enum Command {
    Flush,
    Pause,
    Resume,
    Snapshot,
    Interval(Duration),
    /// Records in detail at this interval, or with `None` goes back to how things were.
    Attach(Option<u64>),
    Panic(String, Registers),
    Stop(Ending),
}

pub(super) struct Request {
    pub command: Command,
    /// The host thread that waits for the reply.
    pub caller: Option<Tid>,
    pub reply: Option<Reply>,
}

#[derive(Clone)]
pub(super) struct Control(Sender<Request>);

/// The sampler's end.
pub(super) struct Inbox(Receiver<Request>);

/// Forgets what signals asked of an earlier run.
pub(super) fn open() -> (Control, Inbox) {
    ASKED.store(0, SeqCst);
    WAITER.store(0, SeqCst);
    let (sender, receiver) = channel();
    (Control(sender), Inbox(receiver))
}

impl Control {
    pub fn post(&self, request: Request) -> Result<(), Error> {
        unsampled(|| self.0.send(request))
            .map(|()| WAKE_SAMPLER.notify())
            .or(Err(Error::NotRunning))
    }

    /// Returns once the command's batch is written.
    pub fn send(&self, command: Command, caller: Option<Tid>, most: Duration) -> Result<(), Error> {
        let (reply, answer) = unsampled(|| {
            let (reply, answer) = sync_channel(1);
            (Box::new(move |result| drop(reply.try_send(result))) as Reply, answer)
        });
        self.post(Request { command, caller, reply: Some(reply) })?;
        answer.recv_timeout(most).unwrap_or_else(|error| match error {
            RecvTimeoutError::Timeout => Err(Error::TimedOut),
            RecvTimeoutError::Disconnected => Err(Error::NotRunning),
        })
    }
}

/// What a signal handler can ask for, most urgent first.
#[derive(Clone, Copy)]
pub(super) enum Ask {
    Terminate = 1,
    Exit = 2,
    Flush = 4,
    Snapshot = 8,
    Toggle = 16,
}

/// A set of [`Ask`]s.
static ASKED: AtomicU32 = AtomicU32::new(0);
/// The thread that waits in a signal handler for what it asked; 0 if none does.
pub(super) static WAITER: AtomicU32 = AtomicU32::new(0);

/// Safe in a signal handler.
pub(super) fn ask(what: Ask) {
    ASKED.fetch_or(what as u32, SeqCst);
    WAKE_SAMPLER.notify();
}

impl Inbox {
    pub fn take(&self, paused: bool) -> Option<Request> {
        self.0.try_recv().ok().or_else(|| take_asked(paused))
    }
}

fn take_asked(paused: bool) -> Option<Request> {
    let take = |what: &Ask| ASKED.fetch_and(!(*what as u32), SeqCst) & *what as u32 != 0;
    let all = [Ask::Terminate, Ask::Exit, Ask::Flush, Ask::Snapshot, Ask::Toggle];
    let command = match all.into_iter().find(take)? {
        Ask::Terminate => Command::Stop(Ending::Terminated),
        Ask::Exit => Command::Stop(Ending::Exited),
        Ask::Flush => Command::Flush,
        Ask::Snapshot => Command::Snapshot,
        Ask::Toggle if paused => Command::Resume,
        Ask::Toggle => Command::Pause,
    };
    let caller = Some(WAITER.load(SeqCst)).filter(|&tid| tid != 0);
    let release = |_| {
        WAITER.store(0, SeqCst);
        os::futex_wake(&WAITER);
    };
    Some(Request { command, caller, reply: caller.map(|_| Box::new(release) as Reply) })
}
