//! Follows the loading and unloading of modules.

use crate::annotate::stacks::Place;
use crate::model::batch::{Doing, Site, Stack};
use crate::model::{Module, Modules, Tid};
use crate::os::loader::{self, Counts};
use crate::os::memory::{Live, Pages};
use crate::unwind::{self, Unwinder};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct ModuleWatch {
    counts: Option<Counts>,
    /// As the loader gave them, to tell which are still there.
    listed: Vec<(Module, Arc<Module>)>,
    pub unwinder: Arc<Unwinder>,
    /// Addresses that may have held other code when the latest samples were taken.
    doubtful: Vec<Range<u64>>,
    serial: u32,
}

impl ModuleWatch {
    /// If anything has changed, makes a new unwinder and returns the modules that are gone.
    pub fn refresh(&mut self, now: u64) -> Option<Vec<Arc<Module>>> {
        self.doubtful.clear();
        let counts = loader::counts();
        if counts.is_some() && counts == self.counts {
            return None;
        }
        let Some((counts, loaded)) = loader::modules() else {
            self.doubt_all();
            return None;
        };
        let mut gone = std::mem::take(&mut self.listed);
        for (index, raw) in loaded.into_iter().enumerate() {
            let kept =
                gone.iter().position(|(old, _)| *old == raw).map(|at| gone.swap_remove(at).1);
            let module = kept.unwrap_or_else(|| {
                self.serial += 1;
                let (is_program, serial) = (index == 0, self.serial);
                Arc::new(Module {
                    path: full_path(&raw, is_program),
                    is_program,
                    serial,
                    seen: now,
                    ..raw.clone()
                })
            });
            self.listed.push((raw, module));
        }
        self.doubtful.extend(gone.iter().map(|(module, _)| module.range.clone()));
        // Something came and went unseen, perhaps just where another module is now.
        if self
            .counts
            .is_some_and(|old| counts.unloads.wrapping_sub(old.unloads) > gone.len() as u64)
        {
            self.doubt_all();
        }
        self.counts = Some(counts);
        let modules = Modules::new(self.listed.iter().map(|(_, module)| module.clone()).collect());
        self.unwinder = Arc::new(Unwinder::new(modules));
        Some(gone.into_iter().map(|(_, module)| module).collect())
    }

    /// Whether the code that we were built with has no unwind tables. `None` until it has been listed.
    pub fn lacks_tables(&self, own: Tid, pages: &mut Pages) -> Option<bool> {
        let address = full_path as *const () as u64;
        let module = self.unwinder.modules.find(address)?;
        Some(unwind::function_start(&mut Live::new(own, pages), module, address).is_none())
    }

    fn doubt_all(&mut self) {
        let movable = self.listed.iter().filter(|(module, _)| !module.fixed);
        self.doubtful.extend(movable.map(|(module, _)| module.range.clone()));
    }

    /// A place that was walked earlier, as far as it certainly lies in the current modules.
    pub fn site(&self, place: Place<'_>, doing: Doing) -> Arc<Site> {
        let is_doubtful = |frame: &u64| self.doubtful.iter().any(|range| range.contains(frame));
        let doubt = place.frames.iter().position(is_doubtful);
        let frames = place.frames[..doubt.unwrap_or(place.frames.len())].into();
        let stack = self.fresh_stack(frames, place.reached_root && doubt.is_none());
        Arc::new(Site { stack, context: place.context.map(Box::from), doing })
    }

    /// A stack that was walked with the current unwinder.
    pub fn fresh_stack(&self, frames: Vec<u64>, complete: bool) -> Stack {
        Stack::Frames { addresses: frames.into(), complete, modules: self.unwinder.modules.clone() }
    }
}

/// A path that still works after the host changes directory.
fn full_path(module: &Module, is_program: bool) -> Box<[u8]> {
    let path = if module.is_vdso {
        Ok("[vdso]".into())
    } else if is_program {
        // Emulators give the program only under the first name, which fails once `main` has exited.
        std::fs::read_link("/proc/self/exe")
            .or_else(|_| std::fs::read_link("/proc/thread-self/exe"))
            .or_else(|_| std::env::args_os().next().map(Into::into).ok_or(()))
    } else {
        // A relative path is from wherever the host was when it opened the library.
        let mapped =
            (!module.path.starts_with(b"/")).then(|| loader::mapped_path(module)).flatten();
        std::path::absolute(OsStr::from_bytes(mapped.as_deref().unwrap_or(&module.path)))
            .map_err(drop)
    };
    let path = path.map_or(module.path.to_vec(), |path| path.into_os_string().into_vec());
    path.strip_suffix(loader::DELETED).unwrap_or(&path).into()
}
