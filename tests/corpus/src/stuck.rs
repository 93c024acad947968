//! Programs that stop making progress, and have to be terminated.

use crate::parts::{compute, ms, spawn};
use std::hint::black_box;
use std::sync::{Mutex, mpsc};
use std::thread::sleep;

pub fn lock_order() {
    static ACCOUNTS: [Mutex<u64>; 2] = [Mutex::new(0), Mutex::new(0)];
    #[inline(never)]
    fn transfer(from: usize) {
        let mut source = ACCOUNTS[from].lock().unwrap();
        sleep(ms(50));
        *source ^= *ACCOUNTS[1 - from].lock().unwrap();
    }
    let teller = |from| {
        spawn(format!("teller-{from}"), move || {
            compute(40);
            (0..100).for_each(|_| transfer(from));
        })
    };
    [0, 1].map(teller).into_iter().for_each(|teller| teller.join().unwrap());
}

pub fn locks_twice() {
    static NAMES: Mutex<Vec<u64>> = Mutex::new(Vec::new());
    #[inline(never)]
    fn count_names() -> usize {
        NAMES.lock().unwrap().len()
    }
    for _ in 0..10 {
        let mut names = NAMES.lock().unwrap();
        names.push(compute(10));
        if names.len() == 8 {
            black_box(count_names());
        }
    }
}

/// The loop over the results never ends, since its own thread still has a sender.
pub fn forgotten_sender() {
    #[inline(never)]
    fn add_up(results: mpsc::Receiver<u64>) -> u64 {
        results.into_iter().fold(0, u64::wrapping_add)
    }
    let (sender, results) = mpsc::channel();
    for number in 0..3 {
        let sender = sender.clone();
        spawn(format!("worker-{number}"), move || sender.send(compute(40)));
    }
    black_box((add_up(results), &sender));
}

/// It sends all its jobs before it reads a result, and both channels are bounded.
pub fn full_channels() {
    #[inline(never)]
    fn submit_all(jobs: &mpsc::SyncSender<u64>) {
        (0..100).for_each(|job| jobs.send(job).unwrap());
    }
    let ((jobs, queue), (sender, results)) = (mpsc::sync_channel(8), mpsc::sync_channel(8));
    spawn("worker", move || queue.into_iter().try_for_each(|_| sender.send(compute(10))));
    submit_all(&jobs);
    black_box(results.into_iter().count());
}
