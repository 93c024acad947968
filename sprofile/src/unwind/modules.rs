//! The loaded modules at one moment.

use super::cache::Cache;
use crate::sys::memory::Permanent;
use std::ops::Range;
use std::sync::Arc;

/// An executable or shared library at one address.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Module {
    pub path: Box<[u8]>,
    pub build_id: Box<[u8]>,
    pub bias: u64,
    pub range: Range<u64>,
    /// The address of `.eh_frame_hdr`; 0 if it has none.
    pub unwind_index: u64,
    /// The segment with its unwind tables, if it is `fixed`.
    pub permanent: Permanent,
    /// It can never be unloaded.
    pub fixed: bool,
    pub is_program: bool,
    pub is_vdso: bool,
    /// Tells it from every other in the run.
    pub serial: u32,
    /// When it was first seen, on the monotonic clock.
    pub seen: u64,
}

/// Modules in address order.
#[derive(Clone, Default)]
pub(crate) struct Modules(Arc<[Arc<Module>]>);

impl Modules {
    pub fn new(mut modules: Vec<Arc<Module>>) -> Self {
        modules.sort_by_key(|module| module.range.start);
        Self(modules.into())
    }

    pub fn all(&self) -> &[Arc<Module>] {
        &self.0
    }

    pub fn find(&self, address: u64) -> Option<&Module> {
        let after = self.0.partition_point(|module| module.range.start <= address);
        let module = self.0.get(after.checked_sub(1)?)?;
        module.range.contains(&address).then_some(module)
    }
}

/// Modules with the rules learnt about them, which are void once one is unloaded.
#[derive(Default)]
pub(crate) struct Unwinder {
    pub modules: Modules,
    pub(super) cache: Cache,
}

impl Unwinder {
    pub fn new(modules: Modules) -> Self {
        Self { modules, cache: Cache::default() }
    }
}
