//! Who ended a wait, without the feature `wakers`. `tests/platform` has the tests with it.

use crate::compile_c;
use crate::record::record_unchanged;
use crate::work::{find, run, view, view_text};
use serde_json::{Value, json};
use sprofile_format::Primitive;
use sprofile_tests::Row;

/// The part of the time of the waits of one kind that `is_right` accepts.
fn share(rows: &Value, kind: &str, is_right: impl Fn(&Value) -> bool) -> f64 {
    let rows = || {
        rows.as_array()
            .unwrap()
            .iter()
            .filter(|row| row["lock_kind"] == kind && row["ongoing"] == false)
    };
    let time = |row: &Value| row["wait_ns"].as_f64().unwrap();
    rows().filter(|row| is_right(row)).map(time).sum::<f64>() / rows().map(time).sum::<f64>()
}

#[test]
#[cfg(target_env = "gnu")]
fn a_pthread_mutex_names_its_owner() {
    let outcome = run(&["pthread_owner"]);
    let rows = &view(&outcome, &["waits", "--thread", "brief"])["locks"]["rows"];
    let is_main =
        |row: &Value| row["holder"]["contexts"] == json!(["rebuild"]) && row["exact"] == false;
    assert!(share(rows, "mutex", is_main) >= 0.95, "{rows:#}");
    let scene = &view(&outcome, &["hang"])["processes"][0];
    assert_eq!(find(&scene["held_locks"], "waiter_thread", "left")["holder"]["thread"], "right");
    assert!(view_text(&outcome, &["hang"]).contains("Deadlock: "), "{scene:#}");
}

#[test]
#[cfg(target_env = "gnu")]
fn the_call_shows_the_kind_of_wait_or_nothing() {
    let outcome = run(&["primitives"]);
    let is_at_futex = |row: &&Row| row.syscall == "futex" && row.sample.wait_ns > 0;
    let waits = || outcome.log.rows.iter().filter(is_at_futex);
    let names = "lock read,lock write,lock pl,lock pl read,condition pl,join,unknown park,unknown timed,unknown pool";
    for name in names.split(',') {
        let last = waits().rfind(|row| row.thread == name).expect(name).activity;
        assert!(
            name.starts_with(&format!("{:?}", last.primitive).to_lowercase()),
            "{name}: {last:?}"
        );
        assert_eq!(last.timed, name.ends_with("timed"), "{name}");
    }
    let turns = Vec::from_iter(
        waits().filter(|row| row.thread == "turns").map(|row| row.activity.primitive),
    );
    assert!(turns.contains(&Primitive::Lock), "{turns:?}");
    assert!(turns.iter().all(|it| matches!(it, Primitive::Lock | Primitive::Unknown)), "{turns:?}");
}

#[test]
fn record_names_the_wakers_of_a_c_program() {
    let dir = tempfile::tempdir().unwrap();
    let program = dir.path().join("locks");
    compile_c("locks.c", &program, &["-pthread", "-fexceptions"]);
    let outcome = record_unchanged(&[program.to_str().unwrap()]);
    assert_eq!((outcome.text("cancelled"), outcome.text("errno")), ("1", "1234"));
    let rows = &view(&outcome, &["waits"])["locks"]["rows"];
    for (kind, waiter, waker) in [("mutex", "count_one", "rebuild"), ("condition", "take", "fill")]
    {
        let is_right =
            |row: &Value| row["waiter"]["function"] == waiter && row["holder"]["function"] == waker;
        assert!(share(rows, kind, is_right) >= 0.95, "{rows:#}");
    }
}
