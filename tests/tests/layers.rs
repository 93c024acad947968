//! Imports point one way: each top-level module of a crate uses only those that its row lists.

use proc_macro2::{TokenStream, TokenTree};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each module, and those that it may import. A row names only earlier rows, so there is no cycle.
type Layers = &'static [(&'static str, &'static str)];

const COMMAND: Layers = &[
    ("common", ""),
    ("net", "common"),
    ("catalog", "common"),
    ("symbols", "common net catalog"),
    ("load", "common catalog"),
    ("filter", "common catalog load"),
    ("remote", "common net catalog load filter"),
    ("aggregate", "common catalog symbols load filter"),
    ("analysis", "common catalog load filter aggregate"),
    ("text", "common catalog aggregate analysis"),
    ("export", "common catalog load filter aggregate analysis"),
    ("viewer", "common net catalog load filter aggregate analysis"),
    ("live", "common catalog symbols load filter aggregate analysis text export"),
    ("agent", "common net catalog symbols load filter remote aggregate analysis text export"),
    (
        "cli",
        "common catalog symbols load filter remote aggregate analysis text export viewer live agent",
    ),
];

const RECORDER: Layers = &[
    ("model", ""),
    ("os", "model"),
    ("unwind", "model"),
    ("annotate", "model os unwind"),
    ("capture", "model os unwind annotate"),
    ("account", "model"),
    ("writer", "model os"),
    ("session", "model os unwind annotate capture account writer"),
    ("fuzz", "model os unwind writer"),
];

#[test]
fn the_recorder_keeps_to_its_layers() {
    check("sprofile", RECORDER);
}

#[test]
fn the_accounts_never_reach_the_system() {
    let mut pending = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("../sprofile/src/account")];
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        for Mention { segments, .. } in mentions_in(&path) {
            let name = segments.join("::");
            let system =
                ["libc", "std::time", "std::thread", "std::fs", "std::process", "std::env"];
            assert!(!system.iter().any(|start| name.starts_with(start)), "{path:?} uses {name}");
        }
    }
}

#[test]
fn the_command_keeps_to_its_layers() {
    check("sprofile-merge", COMMAND);
}

fn check(package: &str, layers: Layers) {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(package).join("src");
    let faults = faults(&src, layers);
    assert!(faults.is_empty(), "in {package}/src:\n{}", Vec::from_iter(faults).join("\n"));
}

/// A path in the code, with one name from each pair of braces.
struct Mention {
    segments: Vec<String>,
    /// What `use` would call it.
    name: String,
    /// How many `mod` blocks it is in.
    depth: usize,
}

/// Finds the paths in some tokens. Those in `a::{…}` have `a` as their `prefix`.
fn mentions(tokens: TokenStream, prefix: &[String], depth: usize, found: &mut Vec<Mention>) {
    let tokens = Vec::from_iter(tokens);
    let text = |at: usize| match tokens.get(at) {
        None | Some(TokenTree::Group(_)) => String::new(),
        Some(token) => token.to_string(),
    };
    let mut segments = prefix.to_vec();
    for (at, token) in tokens.iter().enumerate() {
        let [earlier, before] = [2, 1].map(|back| text(at.wrapping_sub(back)));
        if let TokenTree::Group(group) = token {
            mentions(group.stream(), &segments, depth + usize::from(earlier == "mod"), found);
            segments = prefix.to_vec();
        } else if matches!(token, TokenTree::Ident(_)) || text(at) == "*" {
            // A macro's `$crate::` is written out in its caller.
            segments.push(if before == "$" { before } else { text(at) });
            if text(at + 1) + &text(at + 2) != "::" {
                let name = text(if text(at + 1) == "as" { at + 2 } else { at });
                let segments = std::mem::replace(&mut segments, prefix.to_vec());
                found.push(Mention { segments, name, depth });
            }
        }
    }
}

fn mentions_in(file: &Path) -> Vec<Mention> {
    let mut found = Vec::new();
    mentions(fs::read_to_string(file).unwrap().parse().unwrap(), &[], 0, &mut found);
    found
}

fn faults(src: &Path, layers: Layers) -> BTreeSet<String> {
    let mut faults = BTreeSet::new();
    // The module behind each name at the crate's root. Another crate's items are in none.
    let mut homes = BTreeMap::new();
    for &(layer, imports) in layers {
        let late = imports.split_whitespace().filter(|&import| !homes.contains_key(import));
        faults.extend(late.map(|import| format!("{layer} lists {import}, not an earlier row")));
        homes.insert(layer.to_owned(), Some(layer));
    }
    for Mention { segments, name, depth } in mentions_in(&src.join("lib.rs")) {
        let mut path = segments.iter().skip_while(|&word| word == "crate" || word == "self");
        if let (Some(first), Some(_), 0) = (path.next(), path.next(), depth) {
            let layer = layers.iter().map(|row| row.0).find(|layer| layer == first);
            let home = homes.entry(name).or_default();
            *home = home.or(layer);
        }
    }

    let mut pending = vec![src.to_owned()];
    while let Some(path) = pending.pop() {
        pending.extend(path.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()));
        let file = path.strip_prefix(src).unwrap().to_str().unwrap().replace('\\', "/");
        let Some(module) = file.strip_suffix(".rs").filter(|&m| m != "lib" && m != "main") else {
            continue;
        };
        let module = Vec::from_iter(module.trim_end_matches("/mod").split('/'));
        // A test may take the truth from anywhere.
        if module.contains(&"tests") {
            continue;
        }
        let Some(&(layer, imports)) = layers.iter().find(|row| row.0 == module[0]) else {
            faults.insert(format!("{file} is in no layer"));
            continue;
        };
        for Mention { segments, depth, .. } in mentions_in(&path) {
            let ups = segments.iter().take_while(|&word| word == "super").count();
            let name = match &segments[..] {
                [first, name, ..] if first == "crate" => name,
                path if ups == module.len() + depth && ups < path.len() => &path[ups],
                _ => continue,
            };
            let fault = match homes.get(name) {
                None => "which is in no layer".to_owned(),
                Some(&Some(home)) if home != layer && !imports.split(' ').any(|i| i == home) => {
                    format!("from {home}")
                }
                Some(_) => continue,
            };
            faults.insert(format!("{file} uses {name}, {fault}"));
        }
    }
    faults
}

#[test]
fn a_wrong_import_is_found_however_it_is_written() {
    let faults_with = |file: &str, code: &str, layers| {
        let src = tempfile::tempdir().unwrap();
        fs::create_dir(src.path().join("low")).unwrap();
        let root = "mod low; mod high; pub use high::{Top, a::B as C}; use low::Low; use x::Other;";
        for (file, code) in [("lib.rs", root), ("high.rs", "use crate::Low;"), (file, code)] {
            fs::write(src.path().join(file), code).unwrap();
        }
        Vec::from_iter(faults(src.path(), layers)).join("\n")
    };
    for (file, code, fault) in [
        ("low/mod.rs", "use crate::high::Top;", "low/mod.rs uses high, from high"),
        ("low/mod.rs", "use crate::{Low, Top};", "low/mod.rs uses Top, from high"),
        ("low/mod.rs", "fn f(c: crate::C) { g() }", "low/mod.rs uses C, from high"),
        ("low/a.rs", "fn f() { super::super::high::g() }", "low/a.rs uses high, from high"),
        ("low/mod.rs", "mod t { use super::super::Top; }", "low/mod.rs uses Top, from high"),
        ("low/mod.rs", "use crate::*;", "low/mod.rs uses *, which is in no layer"),
        ("new.rs", "", "new.rs is in no layer"),
        ("low/a.rs", "use {super::high, crate::Other}; // crate::Top", ""),
    ] {
        assert_eq!(faults_with(file, code, &[("low", ""), ("high", "low")]), fault, "{code}");
    }
    let cycle = faults_with("low/mod.rs", "", &[("low", "high"), ("high", "low")]);
    assert_eq!(cycle, "low lists high, not an earlier row");
}
