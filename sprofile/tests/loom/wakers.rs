//! No wake-up that passes through a relay is lost or goes to another executor, and no executor's
//! waker is leaked or used once dropped, whatever the sampler does meanwhile.
//!
//! Each `unsafe` call here is made by the owner, or with a handle, as the relay's callers do.
#![allow(clippy::undocumented_unsafe_blocks)]

use crate::beside;
use crate::relay::Relay;
use loom::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::task::{RawWaker, RawWakerVTable, Waker};

/// Its counters are not loom's, so that they order nothing.
#[derive(Default)]
struct Executor {
    wakers: AtomicU32,
    wake_ups: AtomicU32,
}

/// Each clone has memory of its own. Loom fails any use of it that is not ordered before its drop.
struct Clone(&'static Executor, Cell<bool>);

fn waker(executor: &'static Executor) -> RawWaker {
    fn used(data: *const ()) -> &'static Clone {
        let clone = unsafe { &*data.cast::<Clone>() };
        assert!(clone.1.get(), "a waker was used after its drop");
        clone
    }
    static VTABLE: RawWakerVTable = RawWakerVTable::new(
        |data| waker(used(data).0),
        |_| unreachable!(),
        |data| _ = used(data).0.wake_ups.fetch_add(1, Relaxed),
        |data| {
            used(data).0.wakers.fetch_sub(1, Relaxed);
            used(data).1.set(false);
        },
    );
    executor.wakers.fetch_add(1, Relaxed);
    RawWaker::new(Box::into_raw(Box::new(Clone(executor, Cell::new(true)))).cast(), &VTABLE)
}

fn executor() -> (&'static Executor, Waker) {
    let executor = Box::leak(Box::default());
    (executor, unsafe { Waker::from_raw(waker(executor)) })
}

fn counts(executor: &Executor) -> [u32; 2] {
    [executor.wakers.load(Relaxed), executor.wake_ups.load(Relaxed)]
}

/// A poll in which a leaf clones the waker, unless the relay still leads elsewhere.
fn poll(relay: &Relay, executor: &Waker) -> bool {
    let is_started = unsafe { relay.start_poll(executor) };
    if is_started {
        unsafe { (relay.retain(), relay.end_poll()) };
    }
    is_started
}

/// Uses up a clone. Says whether the relay is then free.
fn wake(relay: &Relay) -> bool {
    unsafe { (relay.wake(), relay.release()).1 }
}

/// As the sampler does. Says whether it woke the task, and whether the relay is then free.
fn ask(relay: &Relay) -> (bool, bool) {
    if relay.try_retain() { (true, wake(relay)) } else { (false, false) }
}

fn owned() -> Rc<Relay> {
    let relay = Rc::new(Relay::new());
    unsafe { relay.own() };
    relay
}

#[test]
fn a_wake_up_arrives_and_the_relay_is_freed_once_as_the_task_is_asked_and_dropped() {
    static SAMPLER_WAS_LAST: AtomicBool = AtomicBool::new(false);
    loom::model(|| {
        let (relay, (executor, waker)) = (owned(), executor());
        assert!(poll(&relay, &waker));
        drop(waker);
        let (sampler, peer) = (beside(&relay, ask), beside(&relay, wake));
        let by_owner = unsafe { relay.disown() };
        let ((was_asked, by_sampler), by_peer) = (sampler.join().unwrap(), peer.join().unwrap());
        assert_eq!([by_owner, by_sampler, by_peer].iter().filter(|&&freed| freed).count(), 1);
        assert_eq!(counts(executor), [0, 1 + u32::from(was_asked)]);
        SAMPLER_WAS_LAST.fetch_or(by_sampler, Relaxed);
    });
    assert!(SAMPLER_WAS_LAST.load(Relaxed));
}

#[test]
fn each_wake_up_goes_to_its_own_executor_as_the_task_moves_and_is_asked() {
    static OUTCOMES: AtomicU32 = AtomicU32::new(0);
    // With `LOOM_MAX_PREEMPTIONS=99` it tries every interleaving, which takes half a minute.
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(3);
    model.check(|| {
        let (relay, (first, first_waker), (second, second_waker)) =
            (owned(), executor(), executor());
        assert!(poll(&relay, &first_waker));
        let (sampler, peer) = (beside(&relay, ask), beside(&relay, wake));
        let has_moved = poll(&relay, &second_waker);
        drop((first_waker, second_waker));
        assert_eq!([has_moved && wake(&relay), peer.join().unwrap()], [false; 2]);
        let (was_asked, is_free) = sampler.join().unwrap();
        assert!(!is_free && unsafe { relay.disown() });
        let ([first_left, to_first], [second_left, to_second]) = (counts(first), counts(second));
        assert!(to_first >= 1 && (to_second >= 1) == has_moved);
        let all = 1 + u32::from(has_moved) + u32::from(was_asked);
        assert_eq!([first_left, second_left, to_first + to_second], [0, 0, all]);
        OUTCOMES.fetch_or(1 << to_second, Relaxed);
    });
    assert_eq!(OUTCOMES.load(Relaxed), 0b111);
}

#[test]
fn two_threads_can_clone_the_waker_of_one_poll() {
    loom::model(|| {
        let (relay, (executor, waker)) = (owned(), executor());
        assert!(unsafe { relay.start_poll(&waker) });
        let other = beside(&relay, |relay| unsafe { (relay.retain(), wake(relay)).1 });
        assert!(!unsafe { (relay.retain(), wake(&relay)).1 } && !other.join().unwrap());
        assert!(unsafe { (relay.end_poll(), relay.disown()).1 });
        drop(waker);
        assert_eq!(counts(executor), [0, 2]);
    });
}
