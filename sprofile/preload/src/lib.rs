//! The recorder as a library for `LD_PRELOAD`, set up by the `SPROFILE_*` variables.
//!
//! It starts when it is loaded, and stands in front of the few libc calls that would otherwise end
//! a process without its last samples, leave a child unrecorded, or fail because of our threads.
//! It also stands in front of those that end a wait, to see who does.
#![cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_pointer_width = "64",
    target_endian = "little"
))]

#[macro_use]
mod next;
mod lists;
mod locks;
mod process;
mod rights;
mod threads;

use sprofile::__preload as recorder;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    next::keeping_errno(|| {
        locks::find_all();
        process::find_all();
        rights::find_all();
        threads::find_all();
        recorder::start();
        process::finish_at_quick_exit();
    });
}

/// A program that has its own copy of sprofile calls this before it starts that one.
#[unsafe(no_mangle)]
pub extern "C" fn sprofile_preload_step_aside() {
    recorder::step_aside();
}
