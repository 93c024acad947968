//! Logical frames: the calls of a script, placed among the native frames of its interpreter.

#[cfg(recorder)]
pub(crate) mod functions;
#[cfg(recorder)]
pub(crate) mod stack;

#[cfg(recorder)]
use crate::annotate::context::registry;
use std::marker::PhantomData;

/// A function of an interpreted language. Make one when the function is defined, and
/// [`enter`](Self::enter) it for each call.
///
/// ```
/// let parse = sprofile::Function::new("parse", "main.lua");
///
/// let mut frame = parse.enter(12);
/// frame.set_line(13);
/// // Samples taken here have the frame `parse`, at main.lua:13.
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function(u32);

impl Function {
    /// The function with this name in this file. The same pair always gives the same value.
    ///
    /// This takes a lock and may allocate. Each text keeps 1,024 bytes, for the life of the process.
    /// Once all of them take 16 MiB, new functions show as `[dropped]`.
    pub fn new(name: &str, file: &str) -> Self {
        #[cfg(recorder)]
        return Self(functions::intern(name, file));
        #[cfg(not(recorder))]
        {
            let _ = (name, file);
            Self(0)
        }
    }

    /// Adds a frame to this thread's stack until the guard is dropped. Line 0 is unknown.
    ///
    /// The frame appears just inside the native function that calls this, so call it from the one
    /// that runs the script's code and not from a helper that returns first. After a thread's first
    /// guard there is no allocation, lock or system call.
    #[inline(always)]
    pub fn enter(self, line: u32) -> FrameGuard {
        #[cfg(not(recorder))]
        let _ = line;
        FrameGuard {
            #[cfg(recorder)]
            place: stack::enter(self.0, line, crate::os::arch::stack_pointer()),
            stays_on_its_thread: PhantomData,
        }
    }
}

/// Keeps a [`Function`]'s frame on the stack. It cannot leave its thread.
#[must_use = "the frame ends when the guard is dropped"]
#[derive(Debug)]
pub struct FrameGuard {
    #[cfg(recorder)]
    place: Option<u32>,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl FrameGuard {
    /// Says which line the function has reached.
    #[inline]
    pub fn set_line(&mut self, line: u32) {
        #[cfg(recorder)]
        if let (Some(stack), Some(place)) = (registry::current_logical(), self.place) {
            stack.set_line(place, line);
        }
        #[cfg(not(recorder))]
        let _ = line;
    }
}

impl Drop for FrameGuard {
    #[inline]
    fn drop(&mut self) {
        #[cfg(recorder)]
        if let (Some(stack), Some(place)) = (registry::current_logical(), self.place) {
            stack.pop(place);
        }
    }
}
