//! The tools that exports are for must show what `top` does. `.ci/steps/exports.sh` runs these.

use crate::exports::{ARRAY, awkward, large};
use crate::support::{Folder, assert_has};
use serde_json::Value;
use std::collections::BTreeMap;
use std::process::Command;

/// Each function's self and inclusive nanoseconds.
pub type Functions = BTreeMap<String, [u64; 2]>;

/// What `top` says, and its total.
pub fn top(folder: &Folder, args: &str) -> (Functions, u64) {
    let out = folder.out(&format!("top logs --json --top 0 --boilerplate show {args}"));
    let report: Value = serde_json::from_str(&out).unwrap();
    let row = |row: &Value| {
        let values = ["self", "inclusive"].map(|part| row[part]["value"].as_u64().unwrap());
        (row["name"].as_str().unwrap().to_owned(), values)
    };
    let functions: Functions = report["rows"].as_array().unwrap().iter().map(row).collect();
    let total = functions.values().map(|values| values[0]).sum();
    assert!(total > 0);
    (functions, total)
}

/// Runs a shell command in the folder. `$HERE` is the folder of helper scripts.
pub fn shell(folder: &Folder, script: &str) -> String {
    let mut command = Command::new("sh");
    command.env("HERE", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/consumers"));
    let output = command.args(["-c", script]).current_dir(folder.path("")).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{script}\n{out}\n{err}");
    out
}

/// `top`'s functions as an export spells them.
fn expected(folder: &Folder, args: &str, spell: impl Fn(&str) -> String) -> Functions {
    let spell = |(name, values): (String, _)| (spell(&name.replace('\x1b', r"\u{1b}")), values);
    top(folder, args).0.into_iter().map(spell).collect()
}

fn folded_name(name: &str) -> String {
    name.replace(';', ":").replace("shard 3", "shard_3")
}

#[test]
#[ignore = "needs go"]
fn go_tool_pprof() {
    let folder = awkward();
    folder.out("logs -o p.pb.gz");
    let pprof = |args: &str| shell(&folder, &format!("go tool pprof {args} p.pb.gz"));
    for (theirs, ours) in [
        ("", ""),
        ("-sample_index=ready", "-m ready"),
        ("-sample_index=wait", "-m wait"),
        ("-sample_index=wall", "-m wall"),
        ("-tagfocus=context:file=c.csv", "--context file=c.csv"),
        ("-tagfocus=tag:version=1.4", "--tag version=1.4"),
        ("-tagfocus=thread=io -sample_index=wall", "--thread io* -m wall"),
    ] {
        let out = pprof(&format!("-top -unit=ns -nodefraction=0 {theirs}"));
        let row = |line: &str| {
            let words: Vec<_> = line.split_whitespace().collect();
            (
                words[5..].join(" "),
                [0, 3].map(|at| words[at].trim_end_matches("ns").parse().unwrap()),
            )
        };
        let rows = out.lines().skip_while(|line| !line.contains("flat%")).skip(1);
        assert_eq!(
            rows.map(row).collect::<Functions>(),
            expected(&folder, ours, str::to_owned),
            "{theirs}"
        );
    }
    assert_has(
        &pprof("-top -lines"),
        &["Build ID: abababab", "Total samples = 1000ms", "src/hash.rs:42"],
    );
}

#[test]
#[ignore = "needs go"]
fn go_tool_pprof_on_thinned_and_empty_exports() {
    let folder = large(20_000, 2);
    for (args, total) in [("--max-size 1MB", "200s total"), ("--from 1h", "0 total")] {
        folder.out(&format!("logs -o p.pb.gz {args}"));
        assert_has(&shell(&folder, "go tool pprof -top p.pb.gz"), &[total]);
    }
}

#[test]
#[ignore = "needs flamegraph.pl"]
fn flamegraph_pl() {
    let folder = awkward();
    folder.out("logs -m wall -o p.folded");
    let svg = shell(
        &folder,
        r#"perl "$(command -v flamegraph.pl || echo /usr/share/perl5/Devel/NYTProf/flamegraph.pl)" p.folded"#,
    );
    let shown = svg.split("<title>").skip(1).map(|title| {
        let (name, count) = title.split_once(" samples").unwrap().0.rsplit_once(" (").unwrap();
        (
            name.replace("&quot;", "\"").replace("&amp;", "&"),
            count.replace(',', "").parse::<u64>().unwrap() * 1000,
        )
    });
    // It turns angle brackets into round ones.
    let ours =
        expected(&folder, "-m wall", |name| folded_name(name).replace('<', "(").replace('>', ")"));
    let ours = ours.into_iter().map(|(name, [_, inclusive])| (name, inclusive));
    let all = ("all".to_owned(), top(&folder, "-m wall").1);
    assert_eq!(shown.collect::<BTreeMap<_, _>>(), ours.chain([all]).collect());
}

#[test]
#[ignore = "needs speedscope and Chromium"]
fn speedscope() {
    let folder = awkward();
    let ns = |cell: &str| {
        let figure = cell.split(' ').next().unwrap().replace(',', "");
        let (number, unit) =
            figure.split_at(figure.find(char::is_alphabetic).unwrap_or(figure.len()));
        let units = [("", 1e3), ("ns", 1.0), ("ms", 1e6), ("s", 1e9)];
        (number.parse::<f64>().unwrap() * BTreeMap::from(units)[unit]).round() as u64
    };
    for (file, spell) in
        [("p.folded", folded_name as fn(&str) -> String), ("p.pb.gz", str::to_owned)]
    {
        folder.out(&format!("logs -m wall -o {file}"));
        let out = shell(&folder, &format!(r#"node "$HERE/browser.cjs" speedscope {file}"#));
        let rows: Vec<[String; 3]> = serde_json::from_str(&out).unwrap();
        let shown: Functions =
            rows.into_iter().map(|[all, own, name]| (name, [ns(&own), ns(&all)])).collect();
        assert_eq!(shown, expected(&folder, "-m wall", spell), "{file}");
    }
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_zooms_and_searches_the_svg() {
    let folder = awkward();
    folder.out("logs -o p.svg");
    let page: Value =
        serde_json::from_str(&shell(&folder, r#"node "$HERE/browser.cjs" svg p.svg"#)).unwrap();
    let shows = |when: &str| page[when].as_array().unwrap().contains(&ARRAY.into());
    assert_eq!(["first", "zoomed", "reset"].map(shows), [true, false, true]);
    assert_eq!(page["search"], "90.0% of the width has APP::");
}

/// Each function's time over the first `threads` threads, as the Firefox Profiler adds it up.
fn firefox(folder: &Folder, threads: usize) -> Functions {
    // `load` can give up waiting on a slow machine and still succeed.
    let script = format!(
        "export PROFILER_CLI_SESSION_DIR=$PWD/session PROFILER_CLI_NO_SYMBOLICATE=1
         trap 'profiler-cli stop >&2' EXIT
         profiler-cli load p.json.gz >&2 || sleep 10
         for n in $(seq 0 {}); do
             profiler-cli thread select t-$n >&2 && profiler-cli thread functions --json || exit 1
         done",
        threads - 1
    );
    let (out, mut shown) = (shell(folder, &script), Functions::new());
    for thread in serde_json::Deserializer::from_str(&out).into_iter::<Value>().map(Result::unwrap)
    {
        assert_eq!(thread["weightType"], "tracing-ms");
        for function in thread["functions"].as_array().unwrap() {
            let sums = shown.entry(function["name"].as_str().unwrap().into()).or_default();
            for (sum, key) in sums.iter_mut().zip(["selfSamples", "totalSamples"]) {
                *sum += (function[key].as_f64().unwrap() * 1e3).round() as u64 * 1000;
            }
        }
    }
    shown
}

#[test]
#[ignore = "needs the Firefox Profiler's profiler-cli"]
fn firefox_profiler() {
    for (folder, threads) in [(awkward(), 3), (large(3, 2), 1)] {
        folder.out("logs -o p.json.gz -m wall --max-size 1MB");
        assert_eq!(firefox(&folder, threads), expected(&folder, "-m wall", str::to_owned));
    }
}
