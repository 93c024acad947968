//! Every thread and pending task at one instant.

use super::{Page, Report, Tone};
use crate::analysis::figures::{self};
use crate::analysis::hang::groups::{Call, Group, Lock, some};
use crate::analysis::hang::holders::{HeldLock, Holders};
use crate::analysis::hang::tasks::{State, TaskGroup};
use crate::analysis::hang::{Hang, ProcessState};
use crate::analysis::tasks::Site;
use crate::catalog::span_of;
use crate::human;
use std::collections::BTreeMap;

/// How many of a group are listed.
const MEMBERS: usize = 6;

impl Report for Hang {
    fn render(&self, page: &mut Page) {
        self.scope.render(page);
        self.processes.iter().for_each(|process| process.render(page));
        if self.omitted > 0 {
            page.gap();
        }
        page.more(self.omitted, "process");
        page.caveats(&self.caveats);
    }
}

impl ProcessState {
    fn render(&self, page: &mut Page) {
        let when = match (&self.snapshot, self.ending) {
            (Some(reason), _) => format!(", in a snapshot {reason}"),
            (None, "running") => ", still running".into(),
            (None, "abrupt") => ", where its log ends abruptly".into(),
            (None, "continues") => String::new(),
            (None, _) => ", as recording ended".into(),
        };
        let threads = self.groups.iter().map(|group| group.threads.len() as u64).sum();
        let (time, threads) = (human::date_time(self.time.0), human::count(threads, "thread"));
        let tasks = match self.task_groups.iter().map(|it| it.count).fold(0, u64::saturating_add) {
            0 => String::new(),
            tasks => format!(" and {}", human::count(tasks, "pending task")),
        };
        page.heading(&format!("{} at {time}{when}: {threads}{tasks}", self.process));
        self.diagnosis.iter().for_each(|diagnosis| page.item(Tone::Alert, "! ", diagnosis));
        self.holders.render(page);
        let is_news = |lock: &&Lock| !self.holders.explains(lock.tids.iter().copied());
        for Lock { address, kind, names, .. } in self.locks.iter().filter(is_news) {
            let (kind, names) = (kind.name(), some(names.iter().cloned(), 6));
            page.item(Tone::Plain, "  ", &format!("{kind} {address} is awaited by {names}"));
        }
        let (stuck, rest) = self
            .task_groups
            .split_at(self.task_groups.partition_point(|it| it.state == State::Stuck));
        stuck.iter().for_each(|group| group.render(page));
        self.groups.iter().for_each(|group| self.render_group(group, page));
        rest.iter().for_each(|group| group.render(page));
    }

    fn render_group(&self, group: &Group, page: &mut Page) {
        let what = match (group.kind, &group.syscall) {
            (None, _) => group.state.into(),
            (Some(kind), None) => format!("blocked ({})", kind.name()),
            (Some(kind), Some(call)) => format!("blocked ({}, {call})", kind.name()),
        };
        let threads = human::count(group.threads.len() as u64, "thread");
        page.heading(&format!("{threads} {what} in {}", group.function));
        for thread in group.threads.iter().take(MEMBERS) {
            let age_ns = self.time.0.saturating_sub(thread.last_seen.0);
            let stale = age_ns > self.interval_ns.saturating_mul(4);
            let facts = [
                Some(format!("{} (tid {})", thread.name, thread.tid)),
                thread
                    .stuck_ns
                    .filter(|&ns| ns > 0)
                    .map(|ns| format!("for {}", human::duration(ns))),
                thread.futex.as_ref().map(|address| format!("on {address}")),
                (!thread.context.is_empty())
                    .then(|| format!("in {}", figures::path(&thread.context))),
                stale.then(|| format!("(last seen {} earlier)", human::duration(age_ns))),
            ];
            page.item(Tone::Plain, "  ", &Vec::from_iter(facts.into_iter().flatten()).join(" "));
        }
        if group.threads.len() > MEMBERS {
            page.item(Tone::Faint, "  ", &format!("and {} more", group.threads.len() - MEMBERS));
        }
        render_stack(&group.stack, |function| function == group.function, page);
    }
}

impl TaskGroup {
    fn render(&self, page: &mut Page) {
        let state = match self.state {
            State::Stuck => "stuck ",
            State::Pending => "",
            State::Idle => "idle ",
        };
        let tasks = human::count(self.count, &format!("{state}task"));
        page.heading(&format!("{tasks} {}", self.site.after(self.await_kind.phrase())));
        for row in self.tasks.iter().take(MEMBERS) {
            let age = human::duration(row.age_ns);
            let within = Vec::from_iter(row.request_name.iter().chain(&row.contexts).cloned());
            let facts = [
                Some(match row.count {
                    1 => format!("for {age}"),
                    many => format!("{}, the oldest for {age}", human::number(many)),
                }),
                (!within.is_empty()).then(|| format!("in {}", figures::path(&within))),
                row.request_id.as_ref().map(|id| format!("(request {id})")),
            ];
            page.item(Tone::Plain, "  ", &Vec::from_iter(facts.into_iter().flatten()).join(" "));
        }
        if self.tasks.len() > MEMBERS {
            let rest =
                self.tasks[MEMBERS..].iter().map(|row| row.count).fold(0, u64::saturating_add);
            page.item(Tone::Faint, "  ", &format!("and {} more", human::number(rest)));
        }
        let is_own = |name: &str| match &self.site {
            Site { span: Some(span), .. } => span_of(name) == Some(span),
            Site { function, .. } => function.as_deref() == Some(name),
        };
        render_stack(&self.stack, is_own, page);
    }
}

fn render_stack(stack: &[Call], is_own: impl Fn(&str) -> bool, page: &mut Page) {
    const FRAMES: usize = 40;
    for Call { function, file, line } in stack.iter().take(FRAMES) {
        let place = file
            .as_deref()
            .zip(*line)
            .map(|(file, line)| format!(" ({}:{line})", file.rsplit('/').next().unwrap_or(file)));
        let own = is_own(figures::owner(function));
        let (tone, indent) = if own { (Tone::Plain, "    > ") } else { (Tone::Faint, "      ") };
        page.name(tone, indent, &format!("{function}{}", place.unwrap_or_default()));
    }
    if stack.len() > FRAMES {
        let rest = format!("and {} more; --json has them", stack.len() - FRAMES);
        page.name(Tone::Faint, "      ", &rest);
    }
}

impl Holders {
    pub(super) fn render(&self, page: &mut Page) {
        let mut locks = BTreeMap::<_, Vec<&HeldLock>>::new();
        self.held_locks.iter().for_each(|lock| locks.entry(&lock.address).or_default().push(lock));
        for (address, waits) in locks {
            let holder = waits.iter().find_map(|wait| wait.holder.as_ref());
            let holder = holder.map_or("an unknown thread".into(), |side| {
                format!("tid {}, last seen in {}", side.tid, side.describe())
            });
            let kind = match waits[0].kind {
                "mutex" => "Mutex",
                "read" | "write" => "RwLock",
                _ => "Lock",
            };
            let waiter = |wait: &&HeldLock| {
                format!("{} for {}", wait.waiter_name, human::duration(wait.wait_ns))
            };
            let waiters = some(waits.iter().map(waiter), 6);
            let line = format!("{kind} {address} is held by {holder}; awaited by {waiters}");
            page.item(Tone::Plain, "  ", &line);
        }
    }
}
