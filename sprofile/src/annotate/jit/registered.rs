//! The code that the program has named itself.

use crate::model::code_names::Ranges;
use crate::model::time::SECOND;
use crate::os::files::File;
use crate::os::locked::Locked;
use crate::os::{perf_map, time};
use std::collections::VecDeque;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

/// Samples reach the writer up to a second late, by when their code may have been replaced.
const MOST_RETIRED: usize = 4096;

struct Registered {
    ranges: Ranges,
    /// Names that were replaced, each with the time, oldest first.
    retired: VecDeque<(u64, Range<u64>, Arc<str>)>,
    /// The time of the last one that had to be forgotten.
    forgotten: u64,
    /// The process that writes a perf map; 0 for none.
    mirrored_in: u32,
}

static REGISTERED: Locked<Registered> = Locked::new(Registered {
    ranges: Ranges::new(),
    retired: VecDeque::new(),
    forgotten: 0,
    mirrored_in: 0,
});

pub(super) fn set(code: Range<u64>, name: Option<&str>) {
    REGISTERED.with(|all| set_in(all, code, name));
}

fn set_in(all: &mut Registered, code: Range<u64>, name: Option<&str>) {
    all.ranges.set(code.clone(), name, |range, old| {
        if all.retired.len() == MOST_RETIRED {
            all.forgotten = all.retired.pop_front().map_or(0, |(time, ..)| time);
        }
        all.retired.push_back((time::monotonic(), range, old));
    });
    if all.mirrored_in != 0 && all.mirrored_in == std::process::id() {
        // A map that has become unwritable must not stop the program compiling.
        let _ = name.map(|name| open_map().and_then(|(file, _)| append(&file, &line(code, name))));
    }
}

/// `time` is that of the tick that collected the sample, so code that was freed just before it
/// keeps its name unless other code has taken its place.
pub(crate) fn name(address: u64, time: u64) -> Option<Arc<str>> {
    REGISTERED.with(|all| {
        let then = all.retired.partition_point(|&(until, ..)| until < time);
        let covers = |(_, range, _): &&(u64, Range<u64>, _)| range.contains(&address);
        let name = |(.., name): &(_, _, Arc<str>)| name.clone();
        let just_freed = || {
            all.retired
                .range(..then)
                .rev()
                .take_while(|entry| entry.0 + 2 * SECOND > time)
                .find(covers)
        };
        (all.forgotten < time).then_some(())?;
        (all.retired.range(then..).find(covers).map(name))
            .or_else(|| all.ranges.get(address).cloned())
            .or_else(|| just_freed().map(name))
    })
}

pub(crate) fn has_overflowed() -> bool {
    REGISTERED.with(|all| all.ranges.has_overflowed)
}

/// Opened for each write, so that the host's descriptors are all its own to close.
fn open_map() -> io::Result<(File, std::fs::Metadata)> {
    perf_map::open(&perf_map::path(), libc::O_WRONLY | libc::O_APPEND | libc::O_CREAT)
}

fn append(file: &File, bytes: &[u8]) -> io::Result<()> {
    file.with(|mut file| file.write_all(bytes))
}

fn line(code: Range<u64>, name: &str) -> Vec<u8> {
    let (size, name) = (code.end.saturating_sub(code.start), name.replace(char::is_control, " "));
    format!("{:x} {size:x} {name}\n", code.start).into()
}

pub(super) fn write_perf_map() -> io::Result<()> {
    REGISTERED.with(start_mirroring)
}

fn start_mirroring(all: &mut Registered) -> io::Result<()> {
    if all.mirrored_in != std::process::id() {
        let (file, about) = open_map()?;
        if perf_map::is_stale(&about, perf_map::process_start()) {
            file.with(|file| file.set_len(0))?;
        }
        append(
            &file,
            &Vec::from_iter(all.ranges.iter().flat_map(|(code, name)| line(code, name))),
        )?;
        all.mirrored_in = std::process::id();
    }
    Ok(())
}
