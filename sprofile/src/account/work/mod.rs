//! Follows requests, tasks and locks.

mod locks;
mod requests;
mod tasks;

use super::{Accounts, Outbox};
use crate::model::tasks::TaskSource;
use crate::model::work::{Notice, WorkSource};
use sprofile_format::NoteKind;
use tasks::Hold;

#[derive(Default)]
pub(crate) struct Follower {
    requests: requests::Requests,
    tasks: tasks::Tasks,
    locks: locks::Locks,
}

impl Follower {
    /// Comes after the threads have been visited.
    pub fn tick(
        &mut self,
        accounts: &mut Accounts,
        source: &dyn WorkSource,
        tasks: &dyn TaskSource,
    ) {
        self.requests.tick();
        self.tasks.tick(accounts, &self.requests, tasks);
        for thread in accounts.threads.lively() {
            match thread.wait_site() {
                Some(site) => {
                    site.context.iter().for_each(|words| source.mark_requests(words));
                    self.locks.find(thread, site, accounts.step);
                }
                // Counts of requests rest on ticks alone, so those that are running need marks too.
                None => drop(source.context(thread.identity.tid)),
            }
        }
        self.read_notices(accounts, source);
        self.locks.tick(accounts, source);
        if accounts.step.kind.sweep {
            let hold =
                if accounts.step.kind.caller.is_some() { Hold::Nothing } else { Hold::Unfinished };
            self.requests.count(source.counts(), &mut accounts.out);
            self.tasks.report(accounts, &mut self.requests, tasks, hold);
        }
    }

    /// Reports all that is being held back.
    pub fn settle(
        &mut self,
        accounts: &mut Accounts,
        source: &dyn WorkSource,
        tasks: &dyn TaskSource,
    ) {
        self.read_notices(accounts, source);
        self.requests.count(source.counts(), &mut accounts.out);
        self.tasks.settle(accounts, &mut self.requests, tasks);
        self.locks.settle(accounts, source);
    }

    /// States again what a batch that was dropped has made the log forget.
    pub fn restate(&self, out: &mut Outbox) {
        self.tasks.restate(out);
    }

    fn read_notices(&mut self, accounts: &mut Accounts, source: &dyn WorkSource) {
        let (Accounts { out, threads, .. }, (notices, lost)) = (accounts, source.notices());
        for notice in notices {
            match notice {
                Notice::RequestEnded(ended) => self.requests.ended(ended),
                Notice::Released(releaser) => self.locks.released(releaser, threads, source),
                Notice::WaitEnded { id, time } => self.locks.ended(id, time, out),
            }
        }
        if lost > 0 {
            out.note(
                NoteKind::Loss,
                lost,
                "requests and waits ended faster than they were collected".into(),
            );
        }
    }
}
