//! The one rule for whose code a frame is: boilerplate, a library's or the user's own.

use super::Frame;
use super::names::{crate_of, trait_of};
use sprofile_format::FrameKind;

/// Frames that start threads, call closures or drive futures, and say nothing of the work.
const BOILERPLATE: &str = "std::rt:: std::sys::backtrace:: std::sys_common::backtrace:: \
    std::panicking::try std::panicking::do_call alloc::boxed::call \
    std::thread::lifecycle::{ std::panicking::__rust_try std::panicking::catch_unwind std::panic::catch_unwind \
    core::panic::unwind_safe:: core::ops::function:: std::thread::Builder std::thread::builder:: \
    std::thread::lifecycle::spawn_unchecked std::thread::lifecycle::ThreadInit \
    std::thread::local:: std::thread::spawnhook:: tokio::runtime:: tokio::task::coop:: \
    tokio::task::local:: tokio::task::task_local:: tokio::loom:: tokio::util:: \
    futures_executor:: futures_task:: async_task:: async_executor:: rayon_core::job:: \
    rayon_core::registry:: rayon_core::unwind:: rayon_core::join:: rayon::iter::plumbing:: \
    __libc_start __clone __GI___clone __rust_try";
const BOILERPLATE_EXACTLY: &str = "_start start_thread thread_start clone clone3";

/// Crates that block on a caller's behalf, by whole name: `log_shipper` may well be the user's.
const LIBRARIES: &str = "std core alloc __rustc std_detect hashbrown libc nix rustix socket2 mio \
    polling tokio tokio_util tokio_stream tokio_rustls tokio_native_tls tokio_openssl \
    tokio_postgres tokio_tungstenite tokio_uring futures futures_core futures_util \
    futures_channel futures_executor futures_task futures_io futures_sink futures_lite \
    futures_timer futures_intrusive async_io async_std async_channel async_lock async_task \
    async_executor smol blocking parking parking_lot parking_lot_core lock_api once_cell crossbeam \
    crossbeam_channel crossbeam_deque crossbeam_epoch crossbeam_queue crossbeam_utils flume rayon \
    rayon_core threadpool dashmap sprofile sprofile_format sprofile_preload signal_hook \
    signal_hook_registry csv csv_core serde serde_core serde_json serde_yaml serde_cbor \
    serde_urlencoded flate2 zstd zstd_safe tar zip bincode hyper hyper_util hyper_rustls hyper_tls \
    h2 http http_body http_body_util tower tower_http tower_service tower_layer axum axum_core \
    actix actix_web actix_http actix_rt actix_server actix_service actix_codec actix_utils tonic \
    reqwest ureq ureq_proto curl curl_sys rustls openssl openssl_sys native_tls postgres \
    postgres_protocol sqlx sqlx_core sqlx_postgres sqlx_mysql sqlx_sqlite diesel diesel_async \
    rusqlite r2d2 r2d2_postgres r2d2_sqlite redis log env_logger tracing tracing_core \
    tracing_subscriber tracing_appender tracing_log tracing_futures tracing_opentelemetry __gnu_cxx";
const SYSTEM_MODULES: &str = "libc. libc- libpthread ld- libstdc++ libgcc_s librt linux-vdso [vdso";
/// The C library's functions, where it is linked in statically.
const SYSTEM_FUNCTIONS: &str = "syscall read readv pread64 write writev pwrite64 open open64 poll \
    ppoll select epoll_wait epoll_pwait nanosleep clock_nanosleep accept accept4 connect recv \
    recvfrom recvmsg send sendto sendmsg waitpid waitid wait4 fsync fdatasync flock";

pub(super) fn starts(text: &str, prefixes: &str) -> bool {
    prefixes.split(' ').any(|prefix| text.starts_with(prefix))
}

fn among(text: &str, words: &str) -> bool {
    words.split(' ').any(|word| text == word)
}

pub(super) fn is_boilerplate(frame: &Frame) -> bool {
    // A script may call its functions `clone` or `start_thread`.
    if frame.kind == FrameKind::Logical {
        return false;
    }
    let name = &*frame.function;
    let shim = |name: &str| starts(name, "core::ops::function:: core::future::future::Future");
    starts(name.trim_start_matches('<'), BOILERPLATE)
        || among(name, BOILERPLATE_EXACTLY)
        || name.starts_with(['s', '<']) && name.ends_with("::new::thread_start")
        || trait_of(name).is_some_and(shim) && is_library(frame)
}

/// Whether a wait is better named by this frame's caller.
pub(super) fn is_library(frame: &Frame) -> bool {
    if matches!(frame.kind, FrameKind::Logical | FrameKind::Jit) {
        return false;
    }
    let name = &*frame.function;
    let Some(owner) = crate_of(name) else {
        return frame.kind == FrameKind::Marker
            || in_system_module(frame)
            || starts(name, "__ _IO_ _int_ _dl_ _Unwind_ pthread_")
            || among(name, SYSTEM_FUNCTIONS)
            || among(name, BOILERPLATE_EXACTLY);
    };
    among(owner, LIBRARIES)
}

/// Whether it is Rust's standard library or the C library.
pub(super) fn is_standard(frame: &Frame) -> bool {
    match crate_of(&frame.function) {
        Some(owner) => among(owner, "std core alloc __rustc hashbrown"),
        None => is_library(frame) && frame.kind != FrameKind::Marker,
    }
}

/// Whether a frame only passes an allocation on. With `broadly`, all the standard library does.
pub(super) fn is_allocator(frame: &Frame, broadly: bool) -> bool {
    const ALLOCATOR: &str = "sprofile::allocator:: __rust_alloc __rust_realloc __rustc::__rust_ \
        __rg_ alloc::alloc:: alloc::raw_vec:: core::alloc::";
    let name = &*frame.function;
    starts(name.trim_start_matches('<'), ALLOCATOR)
        || name.ends_with("::__rust_alloc")
        || name.ends_with("::__rust_realloc")
        || name.ends_with("::__rust_alloc_zeroed")
        || broadly && crate_of(name).is_some_and(|owner| among(owner, "std core alloc hashbrown"))
}

pub(super) fn in_system_module(frame: &Frame) -> bool {
    frame.module.as_ref().is_some_and(|module| starts(&module.name(), SYSTEM_MODULES))
}
