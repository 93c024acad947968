//! What an epoch defines once and then refers to by id.

use crate::wire::{Malformed, Wire};

macro_rules! ids {
    ($($(#[$meta:meta])* $name:ident),*) => {$(
        $(#[$meta])*
        ///
        /// It is valid within one epoch.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub(crate) u32);

        impl $name {
            /// The empty or absent value.
            pub const NONE: Self = Self(0);
            /// Stands in for a definition that was in a damaged chunk. It reads as `[lost]`.
            pub const LOST: Self = Self(1);

            /// A small, dense number, for caching results in a `Vec`.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl Wire for $name {
            const FROM_SHORT: Option<fn(u16) -> Self> = Some(|short| Self(short.into()));

            #[inline]
            fn put(&self, out: &mut Vec<u8>) {
                self.0.put(out);
            }

            #[inline]
            fn take(input: &mut &[u8]) -> Result<Self, Malformed> {
                u32::take(input).map(Self)
            }
        }
    )*};
}

ids! {
    /// Names a string.
    StringId,
    /// Names a [`Module`].
    ModuleId,
    /// Names a [`Frame`].
    FrameId,
    /// Names a [`Stack`].
    StackId,
    /// Names a [`Context`].
    ContextId,
    /// Names a [`Thread`].
    ThreadId,
    /// Names a [`Request`](crate::Request).
    RequestId,
    /// Names an [`Activity`].
    ActivityId
}

impl StackId {
    /// The one-frame stack `[unsampled]`: time that the kernel counted and no sample covers.
    pub const UNSAMPLED: Self = Self(2);
    /// The one-frame stack `[cut]`, the root of every stack whose outer frames are missing.
    pub const CUT: Self = Self(3);
}

/// An executable or shared library, as loaded at one address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Module {
    /// Where it was loaded from. Not always UTF-8.
    pub path: Box<[u8]>,
    /// The GNU build id; empty if it has none.
    pub build_id: Box<[u8]>,
    /// What the loader added to the file's virtual addresses.
    pub bias: u64,
    /// The lowest address that it occupied in the process.
    pub start: u64,
    /// One past the highest.
    pub end: u64,
    /// When it was first seen, in Unix nanoseconds.
    pub loaded_ns: u64,
    /// Whether its full symbol table was missing or unreadable.
    pub stripped: bool,
}

codes! {
    /// What a [`Frame`] stands for.
    FrameKind {
        /// A call in machine code.
        Native = 0,
        /// A call that the compiler inlined into the frame above it.
        Inlined = 1,
        /// Not code but a remark in brackets, such as `[cut]`.
        Marker = 2,
        /// A call in code that was generated at run time, named by its runtime.
        Jit = 3,
        /// A call in an interpreted language. It has no address, and its name is not mangled.
        Logical = 4,
    }
}

/// One place in the code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Frame {
    /// The function's name as the symbol table has it, usually mangled; empty if unknown.
    pub function: StringId,
    /// The module that holds the code, if any.
    pub module: ModuleId,
    /// A virtual address in the module's file, or an absolute one when there is no module. For a
    /// caller it is the return address less one, so that it lies within the call.
    pub address: u64,
    /// What the frame stands for.
    pub kind: FrameKind,
    /// The source file; empty if unknown.
    pub file: StringId,
    /// The source line; 0 if unknown.
    pub line: u32,
    /// For a function with no name, how far `address` is from its start; 0 if unknown.
    pub offset: u32,
}

/// A call stack: its innermost frame, and the stack of that frame's caller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Stack {
    /// The callers; [`StackId::NONE`] at the root. Always less than this stack's own id.
    pub parent: StackId,
    /// The innermost frame.
    pub frame: FrameId,
}

/// What a thread was working on: the innermost value, and the context around it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Context {
    /// The enclosing context; [`ContextId::NONE`] at the outermost. Always less than its own id.
    pub parent: ContextId,
    /// The value's name; empty for a plain `ctx!("text")`.
    pub key: StringId,
    /// The value.
    pub value: StringId,
}

/// A thread under one name. A renamed thread is defined again with the same `serial`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Thread {
    /// The kernel's thread id, which it may reuse.
    pub tid: u32,
    /// The thread's name.
    pub name: StringId,
    /// Tells this thread from every other in the run. It counts from 1.
    pub serial: u32,
}

codes! {
    /// A thread's scheduler state.
    State {
        /// The system did not say.
        Unknown = 0,
        /// On a core.
        Running = 1,
        /// Waiting for a core.
        Ready = 2,
        /// Blocked, in an interruptible sleep.
        Sleeping = 3,
        /// Blocked and uninterruptible, usually on a disk.
        DiskWait = 4,
        /// Stopped by a signal or a debugger, or frozen with its whole process.
        Stopped = 5,
    }
}

codes! {
    /// The kind of thing that a blocked system call was waiting on.
    Target {
        /// Nothing in particular, or unknown.
        None = 0,
        /// A futex: a lock, condition variable, channel or join.
        Futex = 1,
        /// A socket.
        Socket = 2,
        /// A pipe or FIFO.
        Pipe = 3,
        /// A regular file or a folder.
        File = 4,
        /// A terminal or another device.
        Device = 5,
    }
}

/// What the kernel said a thread was doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Activity {
    /// The scheduler state.
    pub state: State,
    /// The name of the system call that it was blocked in; empty if none or unknown.
    pub syscall: StringId,
    /// What that call was waiting on.
    pub target: Target,
    /// The futex's address, when `target` is one.
    pub address: u64,
    /// What the futex is part of.
    pub primitive: Primitive,
    /// Whether the wait at the futex is known to have a timeout.
    pub timed: bool,
}

codes! {
    /// What a futex is part of, where the call, its memory or a wake has shown that.
    Primitive {
        /// Nothing has.
        Unknown = 0,
        /// A mutex or a reader-writer lock.
        Lock = 1,
        /// A condition variable, or a parked thread as in a channel.
        Condition = 2,
        /// Another thread's exit.
        Join = 3,
    }
}
