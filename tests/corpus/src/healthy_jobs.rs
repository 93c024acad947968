//! Programs that finish, with nothing wrong.

use crate::parts::{compute, ms, spawn};
use std::hint::black_box;
use std::sync::{Barrier, mpsc};
use std::thread::{self, sleep};
use std::time::Instant;

pub fn fork_join() {
    let workers = [(); 2].map(|()| thread::spawn(|| compute(700)));
    workers.into_iter().for_each(|worker| _ = worker.join());
}

pub fn collector() {
    #[inline(never)]
    fn result_of(results: &mpsc::Receiver<u64>) -> Option<u64> {
        results.recv().ok()
    }
    let (sender, results) = mpsc::channel();
    spawn("renderer", move || (0..8).try_for_each(|_| sender.send(compute(150))));
    while let Some(result) = result_of(&results) {
        black_box(result ^ compute(15));
    }
}

/// The first stage is quicker than the second, so it is mostly blocked on a full channel.
pub fn pipeline() {
    let ((blocks, to_pack), (packed, to_write)) = (mpsc::sync_channel(2), mpsc::sync_channel(2));
    spawn("packer", move || to_pack.into_iter().try_for_each(|_| packed.send(compute(20))));
    let writer = spawn("writer", move || to_write.into_iter().for_each(|_| _ = compute(1)));
    (0..60).for_each(|_| blocks.send(compute(2)).unwrap());
    drop(blocks);
    writer.join().unwrap();
}

pub fn rounds() {
    let barrier = Barrier::new(2);
    let simulate = |part: u64| {
        for round in 0..30 {
            compute(15 + (round + part) % 2 * 5);
            barrier.wait();
        }
    };
    thread::scope(|threads| {
        threads.spawn(|| simulate(0));
        simulate(1);
    });
}

pub fn stages() {
    #[inline(never)]
    fn load() {
        compute(90);
    }
    #[inline(never)]
    fn check() {
        compute(70);
    }
    #[inline(never)]
    fn train() {
        compute(800);
    }
    #[inline(never)]
    fn save() {
        compute(100);
    }
    for (name, run) in [("load", load as fn()), ("check", check), ("train", train), ("save", save)]
    {
        let _c = sprofile::ctx!(doing = name);
        black_box(run)();
    }
}

pub fn even_inputs() {
    for (number, size) in [120, 150, 90, 200, 130, 110, 170].into_iter().enumerate() {
        let _c = sprofile::ctx!(file = format!("day-{number}.csv"));
        compute(size);
    }
}

pub fn frame_loop() {
    #[inline(never)]
    fn draw() {
        compute(3);
    }
    let start = Instant::now();
    for frame in 1..90 {
        draw();
        sleep(ms(33 * frame).saturating_sub(start.elapsed()));
    }
}

/// Its child is recorded too.
pub fn supervisor() {
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    assert!(child.arg("frame_loop").status().unwrap().success());
}

pub fn orderly_shutdown() {
    let worker = |number| {
        let (sender, jobs) = mpsc::channel();
        let work = move || jobs.into_iter().for_each(|size| _ = compute(size));
        (sender, spawn(format!("worker-{number}"), work))
    };
    let workers = [0, 1, 2].map(worker);
    for (sender, _) in workers.iter().cycle().take(30) {
        sender.send(4).unwrap();
        sleep(ms(70));
    }
    sleep(ms(800));
    for (sender, worker) in workers {
        drop(sender);
        worker.join().unwrap();
    }
}
