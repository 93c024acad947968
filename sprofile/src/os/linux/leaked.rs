//! A shared pointer to something that is never freed, and so is always safe to follow.

use std::marker::PhantomData;
use std::ptr::{from_ref, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// An atomic `Option<&'static T>`. All of it is safe in a signal handler.
pub(crate) struct Leaked<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

fn pointer<T>(value: Option<&'static T>) -> *mut T {
    value.map_or(null_mut(), |value| from_ref(value).cast_mut())
}

impl<T> Leaked<T> {
    pub const fn none() -> Self {
        Self(AtomicPtr::new(null_mut()), PhantomData)
    }

    #[inline(always)]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: null, or a `&'static T` that was published with `Release`.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub fn set(&self, value: Option<&'static T>) {
        self.0.store(pointer(value), Release);
    }

    /// Sets it if it is still `old`, and says whether it was.
    pub fn replace(&self, old: Option<&'static T>, new: &'static T) -> bool {
        self.0.compare_exchange(pointer(old), pointer(Some(new)), AcqRel, Acquire).is_ok()
    }
}
