//! Logical frames, and hosts for `record` and `attach`.

use sprofile::Function;
use sprofile_tests::work::*;
use std::hint::black_box;

#[inline(never)]
fn evaluate(depth: u32, bottom: &dyn Fn()) {
    let mut frame =
        Function::new(if depth.is_multiple_of(2) { "even" } else { "odd" }, "a.lua").enter(0);
    frame.set_line(depth);
    if depth == 0 {
        bottom()
    } else {
        evaluate(depth - 1, bottom)
    }
    black_box(depth);
}

#[inline(never)]
fn builtin() {
    burn(ms(150));
    std::thread::sleep(ms(150));
}

pub fn deep_logical_frames() {
    start(config(5).max_frames(16_000));
    evaluate(3000, &builtin);
}

/// As a bytecode machine would, with all its frames in one native call.
pub fn flat_logical_frames() {
    let [a, b, c] = ["a", "b", "c"].map(|name| Function::new(name, "b.lua"));
    let first = a.enter(1);
    start(config(10));
    let rest = |step: usize| {
        let _c = sprofile::ctx!(step);
        while std::fs::remove_file("next").is_err() {
            std::thread::sleep(ms(100));
        }
    };
    let (second, third) = (b.enter(2), c.enter(3));
    rest(0);
    drop(second);
    rest(1);
    let mut many = Vec::new();
    for line in 0..70_000 {
        many.push(b.enter(line));
    }
    rest(2);
    drop((many, third));
    rest(3);
    drop(first);
    rest(4);
}

#[inline(never)]
fn waits_for_ever() {
    hang()
}

/// Paused, and as light as can be.
pub fn attachable() {
    let profiler = start(config(60_000).mode(sprofile::Mode::Lean).paused(true).attachable(true));
    spawn("waiter", waits_for_ever);
    let _c = sprofile::ctx!("the job");
    fact("ready", "");
    loop {
        burn(ms(5));
        std::thread::sleep(ms(5));
        assert!(profiler.stats().paused);
        if std::fs::remove_file("resume").is_ok() {
            profiler.set_interval(ms(700)).and_then(|()| profiler.resume()).unwrap();
            fact("resumed", "");
            hang();
        }
    }
}

pub fn embeds_the_recorder() {
    start(config(5).service("embedded"));
    let _c = sprofile::ctx!("its own");
    burn(ms(200));
}
