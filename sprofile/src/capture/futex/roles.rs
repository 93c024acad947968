//! Remembers what kind of wait each stack is, since one sight of a wait seldom shows it.

use crate::model::Tid;
use crate::model::batch::Stack;
use crate::model::futex::{CONTENDED, Futex, Maker, Role};
use foldhash::HashMap;
use std::hash::BuildHasher;

/// A table starts again at this size.
const MOST: usize = 4096;

#[derive(Default)]
pub(crate) struct Roles {
    by_stack: HashMap<u64, Role>,
    /// Where each thread last waited at `CONTENDED`, and whether it has been seen elsewhere since.
    contenders: HashMap<Tid, (u64, bool)>,
    /// By address: a thread that has come back to wait there at that value.
    came_back: HashMap<u64, Tid>,
}

fn put<K: std::hash::Hash + Eq, V>(table: &mut HashMap<K, V>, key: K, value: V) -> Option<V> {
    if table.len() >= MOST {
        table.clear();
    }
    table.insert(key, value)
}

impl Roles {
    fn key(&self, stack: &Stack) -> Option<u64> {
        let Stack::Frames { addresses, complete: true, .. } = stack else { return None };
        Some(self.by_stack.hasher().hash_one(addresses))
    }

    pub fn learn(&mut self, stack: &Stack, role: Role) {
        if let Some(key) = self.key(stack).filter(|_| role != Role::Unknown) {
            put(&mut self.by_stack, key, role);
        }
    }

    /// For code that has been unloaded.
    pub fn forget(&mut self) {
        self.by_stack.clear();
    }

    /// Notes that a thread is in no wait at a futex.
    pub fn see_elsewhere(&mut self, tid: Tid) {
        self.contenders.entry(tid).and_modify(|(_, has_left)| *has_left = true);
    }

    /// The role of a wait, from this sight of it and the earlier ones.
    pub fn see(&mut self, tid: Tid, address: u64, futex: &Futex, stack: &Stack) -> Role {
        let mut role = futex.role;
        if (futex.maker, role, futex.expected, futex.timed)
            != (Maker::Std, Role::Unknown, CONTENDED, false)
        {
            self.see_elsewhere(tid);
        } else if put(&mut self.contenders, tid, (address, false)) == Some((address, true))
            && put(&mut self.came_back, address, tid).is_some_and(|other| other != tid)
        {
            // Only a mutex has that value again for two threads. A counter rises as it wakes them.
            role = Role::Mutex;
        }
        // A pthread mutex shows itself at every sight, and one chance likeness must not last.
        if matches!(futex.maker, Maker::Unknown | Maker::PthreadMutex) {
            return role;
        }
        self.learn(stack, role);
        self.key(stack).and_then(|key| self.by_stack.get(&key).copied()).unwrap_or(role)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mutex_shows_when_two_threads_come_back_to_it_and_an_idle_pool_never_does() {
        let futex = Futex { maker: Maker::Std, expected: CONTENDED, ..Futex::default() };
        let stack =
            Stack::Frames { addresses: [1].into(), complete: true, modules: Default::default() };
        let mut roles = Roles::default();
        for tid in [1, 2, 1, 2, 1, 2] {
            assert_eq!(roles.see(tid, 64, &futex, &stack), Role::Unknown);
        }
        let mut come_back = |tid| (roles.see_elsewhere(tid), roles.see(tid, 64, &futex, &stack)).1;
        assert_eq!([1, 1, 2].map(&mut come_back), [Role::Unknown, Role::Unknown, Role::Mutex]);
        assert_eq!(roles.see(3, 128, &futex, &stack), Role::Mutex);
    }
}
