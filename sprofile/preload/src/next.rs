//! Reaches the definitions that ours hide.

use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// Defines C functions that hide libc's. In each body, the function's own name is the hidden one.
/// `find_all` looks them up ahead of time, which a signal handler or a `vfork` child could not.
/// A thread that is cancelled in one unwinds through it.
macro_rules! wrap {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {
        mod hidden {$(
            #[allow(non_upper_case_globals)]
            pub(super) static $name: $crate::next::Next =
                $crate::next::Next::new(concat!(stringify!($name), "\0"));
        )*}

        pub(crate) fn find_all() {
            $(hidden::$name.address();)*
        }

        $(#[unsafe(no_mangle)]
        #[allow(non_snake_case)]
        pub(crate) unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
            type Signature = unsafe extern "C-unwind" fn($($type),*) -> $result;
            // SAFETY: null, or libc's function, which has this signature.
            let next: Option<Signature> = unsafe { std::mem::transmute(hidden::$name.address()) };
            // SAFETY: our caller has kept the function's contract.
            let $name = || next.map_or_else($crate::next::missing, |next| unsafe { next($($argument),*) });
            $body
        })*
    };
}

pub(crate) struct Next {
    /// Ends in a NUL.
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Next {
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(std::ptr::null_mut()) }
    }

    /// The address, if it has been looked up.
    #[inline(always)]
    pub fn known(&self) -> *mut c_void {
        self.address.load(Relaxed)
    }

    pub fn address(&self) -> *mut c_void {
        if self.address.load(Relaxed).is_null() {
            // SAFETY: the name is a C string. A failure must not show in the host's next `dlerror`.
            unsafe {
                self.address.store(look_up(self.name.as_ptr().cast()), Relaxed);
                if self.address.load(Relaxed).is_null() {
                    libc::dlerror();
                }
            }
        }
        self.address.load(Relaxed)
    }
}

/// Before glibc 2.36, `dlsym` can give a condition variable's functions in their first version,
/// which has another layout.
///
/// # Safety
///
/// `name` must be a C string.
unsafe fn look_up(name: *const c_char) -> *mut c_void {
    // SAFETY: the caller's promise.
    unsafe {
        let found = libc::dlsym(libc::RTLD_NEXT, name);
        #[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
        if libc::strncmp(name, c"pthread_cond_".as_ptr(), 13) == 0 {
            let version =
                |version: &std::ffi::CStr| libc::dlvsym(libc::RTLD_NEXT, name, version.as_ptr());
            if !found.is_null() && found == version(c"GLIBC_2.2.5") {
                return version(c"GLIBC_2.3.2");
            }
            libc::dlerror();
        }
        found
    }
}

/// The failure of a call that no loaded library defines.
pub(crate) fn missing() -> c_int {
    set_errno(libc::ENOSYS);
    -1
}

fn set_errno(value: c_int) {
    // SAFETY: libc's `errno` is valid for the thread's life.
    unsafe { *libc::__errno_location() = value };
}

pub(crate) fn errno() -> c_int {
    std::io::Error::last_os_error().raw_os_error().unwrap_or(0)
}

pub(crate) fn keeping_errno<T>(body: impl FnOnce() -> T) -> T {
    let saved = errno();
    let result = body();
    set_errno(saved);
    result
}
