//! Deadlocks on purpose: two threads take the same two locks in opposite orders.
//!
//! While it hangs, or after you kill it, run `sprofile-merge hang logs`.

use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

struct Account {
    name: &'static str,
    balance: Mutex<i64>,
}

fn main() {
    sprofile::start(Duration::from_millis(100));
    let accounts = ["savings", "current"].map(|name| Account { name, balance: Mutex::new(100) });
    let ([savings, current], unlucky) = (&accounts, &Barrier::new(3));
    eprintln!("This will hang. Run `sprofile-merge hang logs` to see why.");
    thread::scope(|scope| {
        let named = |name: &str| thread::Builder::new().name(name.into());
        let threads = [
            named("teller-1").spawn_scoped(scope, || transfer(savings, current, unlucky)),
            named("teller-2").spawn_scoped(scope, || transfer(current, savings, unlucky)),
            named("auditor").spawn_scoped(scope, || audit(savings, unlucky)),
        ];
        assert!(threads.iter().all(Result::is_ok), "cannot start a thread");
    });
}

/// `unlucky` brings about the timing that would otherwise take weeks to occur.
#[inline(never)]
fn transfer(from: &Account, to: &Account, unlucky: &Barrier) {
    let _c = sprofile::ctx!("{} to {}", from.name, to.name);
    let mut source = from.balance.lock().unwrap();
    unlucky.wait();
    let mut destination = to.balance.lock().unwrap();
    *source -= 10;
    *destination += 10;
}

/// A bystander, stuck behind the other two.
#[inline(never)]
fn audit(account: &Account, unlucky: &Barrier) {
    unlucky.wait();
    println!("{}: {}", account.name, account.balance.lock().unwrap());
}
