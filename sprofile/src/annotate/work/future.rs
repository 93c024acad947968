//! The adapter that sets a future's contexts on each poll.

use super::scope::Task;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

/// What a task does after a poll.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(feature = "tower"), allow(dead_code))]
pub(super) enum Next {
    /// It waits, and that time is recorded.
    Pending,
    /// It goes on, but the time until its next poll is its caller's.
    Paused,
    /// It is done, and so is its request.
    End,
    /// The same, and its request counts as an error.
    Failed,
}

/// A future with contexts, from [`with_ctx!`](crate::with_ctx), [`inherit`](crate::inherit) or a
/// [`Request`](crate::Request). While it is pending, that time is recorded under them.
#[must_use = "futures do nothing unless polled"]
pub struct InContext<F> {
    // Dropped first, so that a cancelled request's end comes after its work's.
    future: F,
    task: Task,
}

impl<F> InContext<F> {
    pub(super) fn new(task: Task, future: F) -> Self {
        Self { future, task }
    }

    pub(super) fn ending(mut self, request: crate::Request) -> Self {
        self.task.own(request);
        self
    }
}

impl<F: Future> Future for InContext<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: `future` is never moved out, this type has no `Drop`, and it is `Unpin` only if
        // `F` is.
        let (future, task) = unsafe {
            let Self { future, task } = self.get_unchecked_mut();
            (Pin::new_unchecked(future), task)
        };
        task.poll(cx, |cx| future.poll(cx), |_| Next::End)
    }
}

impl<F> fmt::Debug for InContext<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InContext").finish_non_exhaustive()
    }
}
