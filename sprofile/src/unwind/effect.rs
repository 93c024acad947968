//! What one instruction does to the registers that a walk needs, on either processor.

/// On x86_64, `Link` stands for the return address once `ret` has popped it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Register {
    Stack,
    Frame,
    Link,
}

/// A register plus an offset.
pub(super) type Sum = (Register, i32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Change {
    Set(Register, Sum),
    Load(Register, Sum),
    Store(Register, Sum),
    /// It may be given any value.
    Lose(Register),
}

/// Distances count from the instruction's end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Flow {
    Next,
    Branch(i32),
    Jump(i32),
    Call,
    /// A return, or a jump that can only be a tail call.
    Return,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Effect {
    pub len: usize,
    /// In order.
    pub changes: [Option<Change>; 3],
    pub flow: Flow,
}
