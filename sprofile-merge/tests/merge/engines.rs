//! Query engines must find in Parquet what `top` does, with the queries and the job in
//! `examples/fleet`. `.ci/steps/fleet.sh` runs the first test, and `.ci/spark.sh` the second.
#![cfg(feature = "parquet")]

use crate::consumers::{Functions, shell, top};
use crate::exports::ARRAY;
use crate::rollup::across_midnight;
use crate::support::{Folder, Log, assert_has};
use serde_json::{Value, json};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/fleet");

/// Three like hosts and an odd one; with a copy, a damaged log and a file that is no log.
fn fleet() -> Folder {
    let mut odd = Log::with("api", 9, |process| process.host = "odd".into());
    odd.context("file=slow.csv").cpu("main;app::retry;app::retry", 300).starved(
        "main;shard 3",
        2,
        700_000,
    );
    let other = Log::new("007/é=x y", 10).cpu(&format!("main;{ARRAY}"), 5).exit();
    let (first, mut damaged) = (across_midnight("api", 1), across_midnight("api", 3));
    let middle = damaged.len() / 2;
    damaged[middle] ^= 1;
    Folder::with(&[
        ("logs/web1/a.sprof", &first),
        ("logs/web2/a.sprof", &across_midnight("api", 2)),
        ("logs/web3/damaged.sprof", &damaged),
        ("logs/odd.sprof", &odd.exit()),
        ("logs/other.sprof", &other),
        ("logs/x/copy.sprof", &first),
        ("logs/z/junk.sprof", b"junk"),
    ])
}

fn duckdb(folder: &Folder, sql: &str) -> Value {
    std::fs::write(folder.path("query.sql"), sql).unwrap();
    serde_json::from_str(&shell(folder, r#"python3 "$HERE/query.py" < query.sql"#)).unwrap()
}

#[test]
#[ignore = "needs python3 with duckdb"]
fn duckdb_agrees_with_top() {
    let folder = fleet();
    for args in ["-o all.parquet", "-o lake/ --resolution 1m", "-o lake/ --table memory"] {
        folder.out(&format!("logs {args}"));
    }
    let totals = ["cpu", "ready", "wait", "wall"].map(|m| top(&folder, &format!("-m {m}")).1);
    for table in ["all.parquet", "lake/samples/**/*.parquet"] {
        let sums =
            format!("SELECT sum(cpu_ns), sum(ready_ns), sum(wait_ns), sum(wall_ns) FROM '{table}'");
        assert_eq!(duckdb(&folder, &sums), json!([totals]));
        let names = format!("SELECT DISTINCT service, tags['version'] FROM '{table}' ORDER BY ALL");
        assert_eq!(
            duckdb(&folder, &names).as_array().unwrap()[..2],
            [json!(["007/é=x y", null]), json!(["api", "1.4"])]
        );
    }
    let memory =
        "SELECT max(resident_bytes) FROM 'lake/memory/**/*.parquet' WHERE date = '2026-12-25'";
    assert_eq!(duckdb(&folder, memory), json!([[8 << 20]]));

    let example =
        |name| duckdb(&folder, &std::fs::read_to_string(format!("{EXAMPLES}/{name}.sql")).unwrap());
    let functions: Vec<(String, f64, f64)> = serde_json::from_value(example("functions")).unwrap();
    let in_ns =
        |(name, own, all): (_, f64, f64)| (name, [own, all].map(|s| (s * 1e9).round() as u64));
    assert_eq!(functions.into_iter().map(in_ns).collect::<Functions>(), top(&folder, "").0);
    assert_eq!(
        example("inputs")[0].as_array().unwrap()[..6],
        [
            "file".into(),
            "slow.csv".into(),
            "odd".into(),
            json!(1403.02),
            json!(3.02),
            json!(1400.0)
        ]
    );
    assert_eq!(example("hosts")[0], json!(["api", "odd", "app::retry", 300, 99.3, 0.0]));
}

#[test]
#[ignore = "needs Spark"]
fn spark_agrees_with_top() {
    let (folder, program) = (fleet(), env!("CARGO_BIN_EXE_sprofile-merge"));
    let out = shell(
        &folder,
        &format!(
            "spark-submit --master 'local-cluster[2,1,1024]' --conf spark.ui.enabled=false \
         --conf spark.scheduler.minRegisteredResourcesRatio=1 --conf spark.cores.max=2 \
         '{EXAMPLES}/spark_job.py' --logs logs --lake lake --folded fleet.folded --measure wall \
         --program '{program}' 2>&1"
        ),
    );
    assert_has(
        &out,
        &[
            "damaged.sprof: skipped",
            "junk.sprof: not an sprofile log",
            "(executor 0)",
            "(executor 1)",
        ],
    );
    let (functions, total) = top(&folder, "-m wall");
    let own = functions.iter().filter(|(_, values)| values[0] > 0);
    let mut expected: Vec<_> = own.map(|(name, values)| (values[0], name.as_str())).collect();
    expected.sort_by_key(|&(value, name)| (std::cmp::Reverse(value), name));
    expected.insert(0, (total, "in all (wall_ns)"));
    let shown = out.lines().filter_map(|line| line.split_once('\t'));
    assert_eq!(
        shown.filter_map(|(n, name)| Some((n.parse().ok()?, name))).collect::<Vec<_>>(),
        expected
    );
    let folded = std::fs::read_to_string(folder.path("fleet.folded")).unwrap();
    assert_eq!(folded, folder.out("logs --format folded -m wall"));
}
