//! The limits of the format. A reader treats a chunk that exceeds one as damage, so its memory is
//! bounded whatever the input.

/// Bytes in a chunk, after decompression.
pub const CHUNK_BYTES: usize = 4 << 20;
/// Records plus rows in a chunk.
pub const CHUNK_ROWS: usize = 1 << 16;
/// Bytes in one string.
pub const STRING_BYTES: usize = 1 << 16;
/// Bytes in all the strings and module definitions of an epoch.
pub const TEXT_BYTES: usize = 32 << 20;
/// Items in a list of tags, sources or steps.
pub const LIST_ITEMS: usize = 1 << 10;
/// Stacks in an epoch.
pub const STACKS: usize = 1 << 21;
/// Modules in an epoch.
pub const MODULES: usize = 1 << 14;
/// Requests in an epoch.
pub const REQUESTS: usize = 1 << 17;
/// Entries in each other table of an epoch.
pub const ENTRIES: usize = 1 << 19;
/// Threads that are idle at once.
pub const OPEN_WAITS: usize = 1 << 17;
/// Waits of tasks that are open at once.
pub const OPEN_TASKS: usize = 1 << 12;
/// Frames in a stack, and values in a context.
pub const DEPTH: usize = u16::MAX as usize;
