//! Which of a binary's crates are its author's own.
//!
//! Even with no debug information, a Rust binary holds the path of every source file that can
//! panic. Cargo gives the workspace's files relative paths, and keeps each dependency in a folder
//! that tells it for one.

use crate::catalog::{Origin, dependency_of, is_toolchain_file};
use foldhash::{HashMap, HashSet};
use std::sync::Mutex;

#[derive(Default)]
pub(super) struct Crates {
    dependencies: HashSet<String>,
    /// What precedes `/src/` in the workspace's paths. Other text may be stuck to its start.
    folders: HashSet<String>,
    /// What follows `src/` there.
    modules: HashSet<String>,
    /// Whether the workspace's root has a library, which leaves no trace of its name.
    has_root_library: bool,
    known: Mutex<HashMap<String, Origin>>,
}

impl Crates {
    /// `constants` is the binary's `.rodata`.
    pub fn new(constants: &[u8]) -> Self {
        let mut crates = Self::default();
        let runs = constants.split(|byte| !byte.is_ascii_graphic()).filter(|run| run.len() > 7);
        let texts = runs.filter_map(|run| str::from_utf8(run).ok());
        for path in texts.flat_map(|text| text.split_inclusive(".rs")) {
            if path.ends_with(".rs") && !is_toolchain_file(path) {
                crates.add(path);
            }
        }
        crates
    }

    fn add(&mut self, path: &str) {
        let Some((package, inside)) = path.rsplit_once("src/") else { return };
        if let Some(name) = dependency_of(path) {
            self.dependencies.insert(name.replace('-', "_"));
            return;
        }
        match package.strip_suffix('/').and_then(|package| package.rsplit('/').next()) {
            Some(folder) => drop(self.folders.insert(folder.replace('-', "_"))),
            None => self.has_root_library |= inside == "lib.rs",
        }
        self.modules.extend(inside.split(['/', '.']).next().map(String::from));
    }

    /// `symbols` are the binary's, which are searched only for a crate that no folder names.
    pub fn origin<'a>(&self, name: &str, symbols: impl Iterator<Item = &'a str>) -> Origin {
        let mut known = self.known.lock().unwrap();
        *known.entry(name.into()).or_insert_with(|| self.work_out(name, symbols))
    }

    fn work_out<'a>(&self, name: &str, mut symbols: impl Iterator<Item = &'a str>) -> Origin {
        // Both manglings write a path as each part's length and then the part.
        let start = format!("{}{name}", name.len());
        let is_in_our_module = |symbol: &str| {
            let part = symbol.split_once(&start).and_then(|(_, rest)| {
                let (length, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
                rest.get(..length.parse().ok()?)
            });
            part.is_some_and(|part| part == "main" || self.modules.contains(part))
        };
        // `shop_core` is often in a folder `core`.
        let last_word = name.rsplit('_').next();
        let is_its_folder =
            |folder: &String| folder.ends_with(name) || Some(&**folder) == last_word;
        if self.dependencies.contains(name) {
            Origin::Dependency
        } else if self.folders.iter().any(is_its_folder) || symbols.any(is_in_our_module) {
            Origin::Workspace
        } else if self.modules.is_empty() || self.has_root_library {
            Origin::Unknown
        } else {
            Origin::NoTrace
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_in_a_binary_tell_its_crates_apart() {
        let constants =
            b"\0index out of range/home/a/.cargo/registry/src/index-1f/fast-hash-1.2.0/\
            src/lib.rsno rowcrates/store/src/lib.rs\0/rustc/59807616/library/alloc/src/fmt.rs\0\
            engine/src/plan/mod.rs\0/home/a/.cargo/git/checkouts/zip-1f/abc1234/codec/src/io.rs\0";
        let symbols = ["_ZN3cli4main17h0E", "_RNvNtCs1_5query4plan3run", "_ZN4libm4math3sin17h0E"];
        let crates = Crates::new(constants);
        for (name, origin) in [
            ("fast_hash", Origin::Dependency),
            ("codec", Origin::Dependency),
            ("shop_store", Origin::Workspace),
            ("engine", Origin::Workspace),
            ("query", Origin::Workspace),
            ("cli", Origin::Workspace),
            ("libm", Origin::NoTrace),
        ] {
            assert_eq!(crates.origin(name, symbols.into_iter()), origin, "{name}");
        }
        assert_eq!(Crates::new(b"no paths").origin("libm", symbols.into_iter()), Origin::Unknown);
    }
}
