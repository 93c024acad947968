//! Looks addresses up in one file.

use super::SourceFrame;
use super::crates::Crates;
use super::elf::{Detail, Elf};
use crate::catalog::{Origin, demangle};
use addr2line::Loader;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;

/// Inlining deeper than this is taken for damage.
const MAX_INLINED: usize = 256;

pub(super) struct DebugInfo {
    dwarf: Option<Mutex<Loader>>,
    functions: Vec<(Range<u64>, String)>,
    crates: Crates,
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
        let (functions, crates) = (elf.functions(), Crates::new(&elf.constants()));
        if Elf::open(&elf.path).is_none_or(|now| now.build_id != elf.build_id) {
            note(format!("{path} changed while it was being read, so its symbols are not used"));
            return None;
        }
        Some(Self { dwarf: dwarf.map(Mutex::new), functions, crates })
    }

    /// The function at `address` and then those inlined into it, outermost first.
    pub fn calls(&self, address: u64) -> Vec<SourceFrame> {
        let dwarf = self.dwarf.as_ref().and_then(|dwarf| look_up(&dwarf.lock().unwrap(), address));
        let mut calls = dwarf.unwrap_or_default();
        // DWARF may have only the last part of a name, and the recorder would use this one.
        if let Some((_, name)) = self.symbols_at(address).first() {
            calls.resize(calls.len().max(1), SourceFrame::default());
            calls[0].symbol = name.into();
        }
        calls
    }

    pub fn merged_functions(&self, address: u64) -> Vec<String> {
        let symbols = self.symbols_at(address).iter().map(|(_, symbol)| symbol);
        // C gives one function several names on purpose, as with `read` and `__read`.
        let mangled = symbols.filter(|symbol| symbol.starts_with("_Z") || symbol.starts_with("_R"));
        let names = BTreeSet::from_iter(mangled.map(|symbol| demangle(symbol)));
        if names.len() > 1 { Vec::from_iter(names) } else { Vec::new() }
    }

    pub fn origin(&self, name: &str) -> Origin {
        self.crates.origin(name, self.functions.iter().map(|(_, symbol)| &**symbol))
    }

    /// The symbols of the function at `address`, best first.
    fn symbols_at(&self, address: u64) -> &[(Range<u64>, String)] {
        let before = &self.functions[..self.functions.partition_point(|f| f.0.start <= address)];
        match before.last().filter(|(range, _)| range.contains(&address)) {
            Some((last, _)) => &before[before.partition_point(|f| f.0.start < last.start)..],
            None => &[],
        }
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
