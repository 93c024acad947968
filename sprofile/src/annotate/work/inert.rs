//! Stands in for `scope.rs` where nothing is recorded.

use super::future::Next;
use crate::{ContextGuard, Request, RequestHandle};
use std::task::{Context, Poll};

pub(super) fn visible() -> Vec<u64> {
    Vec::new()
}

pub(super) fn take(_: ContextGuard) -> Vec<u64> {
    Vec::new()
}

pub(super) fn run<R>(_: &[u64], body: impl FnOnce() -> R) -> R {
    body()
}

pub(super) fn random() -> [u64; 3] {
    [(); 3].map(|()| crate::os::random())
}

pub(super) fn now() -> u64 {
    0
}

pub(super) fn enter(_: &RequestHandle) -> ContextGuard {
    ContextGuard::__new()
}

pub(super) fn end(_: &RequestHandle) {}

pub(super) fn fail(_: &RequestHandle) {}

pub(super) fn current_request() -> Option<RequestHandle> {
    None
}

pub(super) struct Task;

impl Task {
    pub fn replacing(_: Vec<u64>) -> Self {
        Self
    }

    pub fn nesting(_: Vec<u64>) -> Self {
        Self
    }

    #[cfg(feature = "tower")]
    pub fn of_request(_: Request) -> Self {
        Self
    }

    pub fn own(&mut self, _: Request) {}

    #[cfg(feature = "tower")]
    pub fn fail(&self) {}

    pub fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
        _: impl FnOnce(&T) -> Next,
    ) -> Poll<T> {
        poll(cx)
    }
}
