//! Standard error: notes and progress.

use crate::{Notice, human};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::{Duration, Instant};

/// Prints a line on standard error. If that is closed, there is nobody to tell.
pub(crate) fn say(prefix: &str, message: &str) {
    let _ = writeln!(io::stderr(), "{prefix}: {}", human::escape(message));
}

fn prefix(notice: &Notice) -> &'static str {
    if notice.is_damage() { "warning" } else { "note" }
}

/// Gathers what must be said once the result is out.
#[derive(Default)]
pub(crate) struct Console {
    notices: BTreeSet<Notice>,
    /// Whether damage fails the command.
    pub strict: bool,
    /// The exit status, where the command chose its own.
    pub status: Option<u8>,
    failed: bool,
}

impl Console {
    pub fn add(&mut self, notices: impl IntoIterator<Item = Notice>) {
        self.notices.extend(notices);
    }

    /// Prints notices at once, for a command that may never finish.
    pub fn tell_now(&mut self, notices: impl Iterator<Item = Notice>) {
        for notice in notices {
            say(prefix(&notice), &notice.text);
            self.failed |= self.strict && notice.is_damage();
        }
    }

    /// Prints the notices, and says whether they fail `--strict`.
    pub fn finish(self) -> bool {
        const SHOWN_OF_A_KIND: usize = 10;
        let notices = Vec::from_iter(self.notices);
        for like in notices.chunk_by(|a, b| a.kind == b.kind) {
            let prefix = prefix(&like[0]);
            like.iter().take(SHOWN_OF_A_KIND).for_each(|notice| say(prefix, &notice.text));
            if like.len() > SHOWN_OF_A_KIND {
                say(prefix, &format!("and {} more like these", like.len() - SHOWN_OF_A_KIND));
            }
        }
        self.failed || self.strict && notices.iter().any(Notice::is_damage)
    }
}

/// Draws only on a terminal, and only once reading has taken long enough to wonder.
pub(crate) fn progress_bar() -> impl Fn(u64, u64) + Send + Sync {
    const DELAY: Duration = Duration::from_millis(300);
    let style =
        ProgressStyle::with_template("reading {wide_bar} {bytes}/{total_bytes}, {eta} left");
    let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr())
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let started = Instant::now();
    move |done, total| {
        if done == total {
            bar.finish_and_clear();
        } else if started.elapsed() > DELAY {
            if bar.is_finished() {
                bar.reset();
            }
            bar.update(|state| {
                state.set_len(total);
                state.set_pos(done);
            });
        }
    }
}
