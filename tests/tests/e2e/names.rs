//! The names and owners of functions in an optimised Rust program, under both manglings.

use crate::HOST;
use crate::record::record;
use serde_json::Value;
use sprofile_tests::{Outcome, merge_beside};
use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

/// Builds `tests/programs/names` as cargo would, and records it.
fn recorded(out: &Path, flags: &[&str]) -> Outcome {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("programs/names");
    let mixer = sources.join("vendor/mixer/src/lib.rs");
    for (name, kind, source, uses) in [
        ("mixer", "lib", mixer.to_str().unwrap(), None),
        ("engine", "lib", "engine/src/lib.rs", Some("--extern=mixer")),
        ("names", "bin", "src/main.rs", Some("--extern=engine")),
    ] {
        let mut rustc = Command::new("rustc");
        rustc.current_dir(&sources).args([source, "--crate-name", name, "--crate-type", kind]);
        rustc.args(["--edition=2024", "-O", "-Dwarnings", "-Cstrip=debuginfo"]).args(flags);
        rustc.args(uses).arg("-L").arg(out).arg("--out-dir").arg(out);
        assert!(rustc.status().unwrap().success());
    }
    record(&["--interval", "2ms"], &[out.join("names").to_str().unwrap()]).spawn().wait()
}

pub fn merge(outcome: &Outcome, arguments: &str) -> Value {
    let mut command = merge_beside(HOST);
    command.args(arguments.split(' ')).args(["logs", "--json"]).current_dir(&outcome.dir);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

pub fn names(rows: &Value) -> Vec<String> {
    rows.as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap().into()).collect()
}

#[test]
fn functions_have_one_name_and_the_right_owner_under_both_manglings() {
    let callers = [&[][..], &["-Csymbol-mangling-version=v0"]].map(|flags| {
        let out = tempfile::tempdir().unwrap();
        let outcome = &recorded(out.path(), flags);
        let summary = |options: &str| merge(outcome, &format!("--no-symbols --thread {options}"));
        let hottest = |options: &str| names(&summary(options)["functions"]).remove(0);
        assert_eq!(hottest("grid"), "names::Grid::checksum");
        assert_eq!(hottest("waves"), "names::waves");
        assert!(outcome.stderr.contains("names::waves") && !outcome.stderr.contains("libm"));
        let merged = names(&merge(outcome, "top --thread merged")["rows"]);
        assert_eq!(merged[0], "engine::count_cats or engine::count_dogs");

        let instances = names(&summary("grid --instances")["functions"]);
        assert!(instances[..2].iter().all(|name| name.contains("::checksum")), "{instances:?}");

        let blamed = |options: &str| {
            let contexts = merge(outcome, &format!("contexts --thread engine{options}"));
            contexts["rows"][0]["hottest_function"].as_str().expect("a hottest function").to_owned()
        };
        assert_eq!(blamed(""), "engine::stir");
        assert_eq!(blamed(" --own ^mixer::"), "mixer::mix");
        assert_eq!(blamed(" --not-own ^(engine|names)::"), "mixer::mix");

        let advises = |thread| summary(thread)["caveats"].to_string().contains("`debug = 1`");
        assert!(advises("boxed") && !advises("grid") && !advises("waves") && !advises("engine"));

        let top = "top --no-symbols --thread grid --include checksum --boilerplate show -n 0";
        BTreeSet::from_iter(names(&merge(outcome, top)["rows"]))
    });
    assert_eq!(callers[0], callers[1]);
    assert!(callers[0].contains("core::ops::function::FnOnce::call_once{{vtable.shim}}"));
}
