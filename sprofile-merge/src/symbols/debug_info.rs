//! Looks addresses up in one file.

use super::SourceFrame;
use super::elf::{Detail, Elf};
use addr2line::Loader;
use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;

/// Inlining deeper than this is taken for damage.
const MAX_INLINED: usize = 256;

pub(super) struct DebugInfo {
    dwarf: Option<Mutex<Loader>>,
    functions: Vec<(Range<u64>, String)>,
}

impl DebugInfo {
    pub fn open(elf: &Elf, supplement: Option<&Path>, note: &dyn Fn(String)) -> Option<Self> {
        let path = elf.path.display();
        let dwarf =
            (elf.detail == Detail::Lines).then(|| Loader::new_with_sup(&elf.path, supplement));
        let dwarf = dwarf.transpose().unwrap_or_else(|error| {
            note(format!(
                "{path}: its debug information is unreadable ({error}), so it adds no lines"
            ));
            None
        });
        let functions = elf.functions();
        if Elf::open(&elf.path).is_none_or(|now| now.build_id != elf.build_id) {
            note(format!("{path} changed while it was being read, so its symbols are not used"));
            return None;
        }
        Some(Self { dwarf: dwarf.map(Mutex::new), functions })
    }

    /// The function at `address` and then those inlined into it, outermost first.
    pub fn calls(&self, address: u64) -> Vec<SourceFrame> {
        let dwarf = self.dwarf.as_ref().and_then(|dwarf| look_up(&dwarf.lock().unwrap(), address));
        let mut calls = dwarf.unwrap_or_default();
        // DWARF may have only the last part of a name, and the recorder would use this one.
        if let Some(name) = self.name(address) {
            calls.resize(calls.len().max(1), SourceFrame::default());
            calls[0].symbol = name.into();
        }
        calls
    }

    /// The symbol table's name for the function at `address`.
    fn name(&self, address: u64) -> Option<&str> {
        let after = self.functions.partition_point(|(range, _)| range.start <= address);
        let (range, name) = &self.functions[after.checked_sub(1)?];
        range.contains(&address).then_some(name)
    }
}

fn look_up(dwarf: &Loader, address: u64) -> Option<Vec<SourceFrame>> {
    let (mut frames, mut found) = (dwarf.find_frames(address).ok()?, Vec::new());
    while let Some(frame) = frames.next().ok()? {
        if found.len() > MAX_INLINED {
            return None;
        }
        let function = frame.function.as_ref().and_then(|name| name.raw_name().ok());
        let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
        found.push(SourceFrame {
            symbol: function.unwrap_or_default().into_owned(),
            file: file.unwrap_or_default().to_owned(),
            line: line.unwrap_or(0),
        });
    }
    found.reverse();
    Some(found)
}
