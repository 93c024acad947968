//! Recording in detail for `sprofile-merge attach`, and going back to how things were.

use super::Sampler;
use crate::model::time::nanos;
use crate::session::control::Command;
use sprofile_format::NoteKind;

/// What the program has asked for, to be restored.
#[derive(Clone, Copy)]
pub(super) struct Usual {
    paused: bool,
    interval: u64,
    /// The most frames of a running thread, and of a blocked one.
    frames: (usize, usize),
}

impl Sampler {
    /// Whether the program wants a pause, which an attach may be overriding.
    pub(super) fn is_usually_paused(&self) -> bool {
        self.usual.as_ref().map_or(self.paused, |usual| usual.paused)
    }

    /// Keeps what the program asks during an attach for afterwards. Returns what to do now.
    pub(super) fn defer(&mut self, command: Command) -> Command {
        let Some(usual) = &mut self.usual else { return command };
        match command {
            Command::Pause => usual.paused = true,
            Command::Resume => usual.paused = false,
            Command::Interval(interval) => usual.interval = nanos(interval),
            other => return other,
        }
        self.health.stats().paused = usual.paused;
        Command::Flush
    }

    pub(super) fn attach(&mut self, interval: u64) {
        let frames = (self.process.collector.max_frames(), self.process.reader.wait_frames);
        self.usual =
            Some(Usual { paused: self.paused, interval: self.accounts.pace.asked, frames });
        let frames = (self.process.max_frames, self.process.max_frames);
        self.switch_to(&Usual { paused: false, interval, frames }, "sprofile-merge attached");
    }

    pub(super) fn detach(&mut self) {
        if let Some(usual) = self.usual {
            self.switch_to(&usual, "sprofile-merge detached");
            self.usual = None;
        }
    }

    fn switch_to(&mut self, wanted: &Usual, why: &str) {
        self.sweep(None);
        let was_paused = self.paused;
        // An idle thread is not looked at again unless its accounts are closed.
        if !was_paused && (wanted.paused || wanted.frames.1 != self.process.reader.wait_frames) {
            self.set_paused(true);
        }
        self.process.collector.set_max_frames(wanted.frames.0);
        self.process.reader.wait_frames = wanted.frames.1;
        self.set_interval(wanted.interval, why);
        if self.paused && !wanted.paused {
            self.set_paused(false);
        }
        if was_paused != wanted.paused {
            let kind = if wanted.paused { NoteKind::Paused } else { NoteKind::Resumed };
            self.accounts.out.note(kind, 0, String::new());
        }
        self.sweep(None);
    }
}
