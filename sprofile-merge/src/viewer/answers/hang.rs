//! `hang`'s threads and tasks, as rows of one table.

use crate::Catalog;
use crate::analysis::figures::owner;
use crate::analysis::hang::groups::Call;
use crate::analysis::hang::tasks::State;
use crate::analysis::hang::{Hang, ProcessState};
use crate::viewer::summary::Pools;
use serde_json::{Value, json};

fn outermost_first(stack: &[Call]) -> Vec<&str> {
    stack.iter().rev().map(|call| &*call.function).collect()
}

/// Each function that could name a row, with what the row is then called.
fn blames<'a>(names: impl Iterator<Item = &'a String>) -> Value {
    names.map(|name| json!([name, owner(name)])).collect()
}

fn threads(process: &ProcessState, pools: &Pools) -> Vec<Value> {
    let mut rows = Vec::new();
    for group in &process.groups {
        for thread in &group.threads {
            let holders =
                process.holders.held_locks.iter().filter(|it| it.waiter_tid == thread.tid);
            let names = [thread.name.clone(), thread.tid.to_string()];
            rows.push(json!({
                "title": names.join(" "),
                "threads": ([&names[..], &pools.matching(&thread.name)].concat()),
                "state": group.kind.map_or(group.state, |kind| kind.name()),
                "detail": group.syscall,
                "lasted": thread.stuck_ns.unwrap_or(0),
                "contexts": thread.context,
                "site": group.function,
                "blames": blames(group.blames.iter()),
                "stack": outermost_first(&group.stack),
                "holders": Vec::from_iter(holders),
            }));
        }
    }
    rows
}

fn tasks(process: &ProcessState, is_wanted: impl Fn(State) -> bool) -> Vec<Value> {
    let mut rows = Vec::new();
    for group in process.task_groups.iter().filter(|group| is_wanted(group.state)) {
        let state = json!(group.state);
        let functions = group.stack.iter().map(|call| &call.function);
        for task in &group.tasks {
            let noun = format!("{} task", state.as_str().unwrap_or_default());
            let route = task.request_name.iter().map(|name| format!(" of {name}"));
            rows.push(json!({
                "title": crate::human::count(task.count, &noun) + &String::from_iter(route),
                "tasks": task.count,
                "threads": [],
                "state": group.await_kind,
                "lasted": task.age_ns,
                "contexts": task.contexts,
                "site": group.site.to_string(),
                "blames": blames(functions.clone().filter(|name| !name.starts_with('['))),
                "stack": outermost_first(&group.stack),
                "request": task.request_id,
                "holders": [],
            }));
        }
    }
    rows
}

/// Tasks that have work in hand come first, and idle ones last.
pub(super) fn rows(hang: &Hang, catalog: &Catalog) -> Value {
    let pools = Pools::new(catalog);
    let process = |process: &ProcessState| {
        let [busy, idle] =
            [false, true].map(|idle| tasks(process, |it| (it == State::Idle) == idle));
        json!({
            "run": process.run.to_string(),
            "name": process.process,
            "time": process.time,
            "snapshot": process.snapshot,
            "diagnosis": process.diagnosis,
            "rows": ([busy, threads(process, &pools), idle].concat()),
        })
    };
    json!({ "processes": Vec::from_iter(hang.processes.iter().map(process)) })
}
