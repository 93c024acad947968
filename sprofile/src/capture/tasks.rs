//! This process's pending tasks, as the accounts see them.

use super::modules::ModuleWatch;
use crate::RequestHandle;
use crate::annotate::follow::{self, awaits, slots, tasks, waker};
use crate::annotate::stacks::Place;
use crate::model::batch::{Doing, Site};
use crate::model::tasks::{PendingTask, TaskSource, Wait, WaitId};
use crate::model::time::MS;
use crate::model::{Health, Mode};
use crate::os::time;
use sprofile_format::NoteKind;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The window allows this much time beyond its aim, for a burst or a tick that comes late.
const SPARE: u64 = 3 * MS;
/// Less than this, and the host might not get a core before the tick.
const SHORTEST_LEAD: u64 = MS / 5;
/// How often a tick that ends a batch looks for the answers of the tasks that it woke.
const PATIENCE: [Duration; 8] = [Duration::from_micros(250); 8];

/// Decides which polls take their await's stack: all of them if they are few, and otherwise those in
/// the last moments before each tick.
pub(crate) struct Awaits {
    mode: Mode,
    health: Arc<Health>,
    may_ask: Cell<bool>,
    /// How long before a tick the window opens; `None` if it stays open.
    lead: Option<u64>,
    /// When it was opened, and with what allowance.
    opened: Option<(u64, u64)>,
}

impl Awaits {
    pub fn new(mode: Mode, health: Arc<Health>) -> Self {
        Self { mode, health, may_ask: Cell::new(mode == Mode::Full), lead: None, opened: None }
    }

    /// When [`open`](Self::open) is next due.
    pub fn next_opening(&self, next_tick: u64) -> u64 {
        self.lead
            .filter(|_| self.opened.is_none())
            .map_or(u64::MAX, |lead| next_tick.saturating_sub(lead))
    }

    /// Returns the earliest time for the next tick.
    pub fn open(&mut self, now: u64, interval: u64) -> u64 {
        if matches!(self.mode, Mode::Full | Mode::Passive) {
            let allowed = wanted(interval) + SPARE;
            awaits::set_window(allowed);
            self.opened = Some((now, allowed));
        }
        now + SHORTEST_LEAD
    }

    pub fn close(&mut self) {
        awaits::set_window(0);
        (self.lead, self.opened) = (None, None);
    }

    /// Sets the next window by how fast this one was used.
    pub fn after_tick(&mut self, interval: u64) {
        let Some((opened, allowed)) = self.opened.take() else { return };
        let (now, (left, used_up)) = (time::monotonic(), awaits::set_window(0));
        let length = if left == 0 { used_up.min(now) } else { now }.saturating_sub(opened);
        let lead = length.saturating_mul(wanted(interval)).checked_div(allowed - left);
        // A lull in a short window says little.
        let most = self.lead.map_or(u64::MAX, |lead| 4 * lead);
        let lead = lead.unwrap_or(u64::MAX).clamp(SHORTEST_LEAD, most);
        self.lead = Some(lead).filter(|&lead| lead < interval * 3 / 4);
        if self.lead.is_none() {
            self.open(now, interval);
        }
    }
}

impl Drop for Awaits {
    fn drop(&mut self) {
        self.close();
    }
}

/// The time that the host is to spend on stacks for each tick.
fn wanted(interval: u64) -> u64 {
    (interval / 1000).clamp(MS / 20, MS)
}

pub(crate) struct OwnTasks<'a>(pub &'a ModuleWatch, pub &'a Awaits);

impl TaskSource for OwnTasks<'_> {
    fn slots(&self, now: u64) -> (u32, bool) {
        follow::advance();
        tasks::set_time(now);
        (slots::used(), slots::has_overflowed())
    }

    fn pending(&self, slot: u32) -> Option<PendingTask> {
        tasks::pending(slot)
    }

    fn watch(&self, id: WaitId) -> Option<(Arc<Wait>, Box<[u64]>)> {
        tasks::watch(id)
    }

    fn mark(&self, requests: &[RequestHandle]) {
        follow::mark_pending(requests);
    }

    fn ask(&self, waits: &[(WaitId, &Wait)], is_patient: bool) {
        let Awaits { may_ask, health, .. } = self.1;
        let mut asked = Vec::new();
        for &(id, wait) in waits.iter().filter(|(id, _)| may_ask.get() && waker::may_ask(*id)) {
            wait.is_asked.store(true, Relaxed);
            match waker::ask(id) {
                Ok(true) => asked.push((id, wait)),
                Ok(false) => drop(wait.unwoken_leaves.set(Vec::new())),
                Err(_) => {
                    may_ask.set(false);
                    let text = "some awaits have no stack, since the executor's waker panicked on another thread";
                    health.degrade(NoteKind::Degraded, text.into());
                }
            }
        }
        for pause in PATIENCE.into_iter().filter(|_| is_patient) {
            let awaits = |id: &WaitId| tasks::pending(id.slot).is_some_and(|task| task.id == *id);
            asked.retain(|(id, wait)| wait.is_unanswered() && awaits(id));
            if asked.is_empty() {
                break;
            }
            std::thread::sleep(pause);
        }
    }

    fn site(&self, place: &[u64]) -> Option<Arc<Site>> {
        let place = Place::parse(place).filter(|place| place.context.is_some())?;
        // The first frame is ours.
        let frames = place.frames.get(1..).filter(|frames| !frames.is_empty())?;
        Some(self.0.site(Place { frames, ..place }, Doing::default()))
    }
}
