//! This process's requests and lock waits, as the accounts see them.

use super::modules::ModuleWatch;
use super::process::context;
use crate::annotate::follow::{self, counts, notices};
use crate::annotate::stacks::Place;
use crate::annotate::sync::watch::READERS;
use crate::model::Tid;
use crate::model::batch::{Doing, Site};
use crate::model::work::{Counted, Notice, Waiting, WorkSource};
use crate::os::{self, memory, time};
use sprofile_format::LockKind;
use std::sync::Arc;

pub(crate) struct OwnWork<'a>(pub &'a ModuleWatch);

impl WorkSource for OwnWork<'_> {
    fn now(&self) -> u64 {
        time::monotonic()
    }

    fn mark_requests(&self, contexts: &[u64]) {
        follow::mark_requests(contexts);
    }

    fn context(&self, tid: Tid) -> Option<Box<[u64]>> {
        context(tid)
    }

    fn notices(&self) -> (Vec<Notice>, u64) {
        (notices::take().collect(), notices::take_lost())
    }

    fn counts(&self) -> Vec<Counted> {
        counts::take()
    }

    fn site(&self, place: &[u64]) -> Arc<Site> {
        match Place::parse(place).filter(|place| !place.frames.is_empty()) {
            Some(place) => self.0.site(place, Doing::default()),
            None => Site::marker("[unsampled]", Doing::default()),
        }
    }

    fn ask_for_release(&self, waiting: Waiting) {
        waiting.arm();
    }

    fn holders(&self, waiting: Waiting) -> Vec<Tid> {
        let mut cells = vec![[0; 4]; if waiting.kind == LockKind::Mutex { 1 } else { 1 + READERS }];
        // They follow the count of waiters.
        let _ = memory::read(os::tid(), waiting.lock + 4, cells.as_flattened_mut());
        cells.into_iter().map(Tid::from_ne_bytes).filter(|&tid| tid != 0).collect()
    }
}
