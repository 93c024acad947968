//! Safe wrappers over the operating system and the processor. They decide nothing.

#[cfg(recorder)]
#[allow(unsafe_code)]
mod linux;
#[cfg(not(recorder))]
mod unsupported;

#[cfg(recorder)]
pub(crate) use linux::*;
#[cfg(not(recorder))]
pub(crate) use unsupported::*;

/// Tells the operator on stderr, once for each distinct text. Unlike `eprintln!`, it survives a
/// closed stream. It is for the host's threads; ours use `stderr::warn`.
pub(crate) fn warn(text: &str) {
    if let Some(line) = first_time(text) {
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }
}

fn first_time(text: &str) -> Option<String> {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    static SAID: [AtomicU64; 16] = [const { AtomicU64::new(0) }; 16];
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(text) | 1;
    let new = SAID.iter().find_map(|said| match said.compare_exchange(0, hash, Relaxed, Relaxed) {
        Ok(_) => Some(true),
        Err(other) => (other == hash).then_some(false),
    });
    new?.then(|| format!("sprofile: {text}\n"))
}
