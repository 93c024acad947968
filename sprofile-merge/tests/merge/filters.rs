//! Filters, shaping and `--by`.

use crate::support::{Folder, Log, PIPE, SLEEP, assert_has, lines};

fn fleet() -> Folder {
    let mut api = Log::with("api", 10, |process| process.tags = vec![("v".into(), "1".into())]);
    api.context("shard 1;file=in/a.csv").starved("m;parse;copy", 2, 5);
    api.thread(2, "io-1").context("shard 10").wait("m;read", PIPE, 100);
    let mut job = Log::with("job", 20, |process| process.host = "web10".into());
    Folder::with(&[("d/a", &api.exit()), ("d/b", &job.cpu("m;sum", 4).exit())])
}

#[test]
fn each_filter_selects_the_same_time_in_a_view_an_export_and_a_merged_log() {
    let folder = fleet();
    for (filter, wall_ms) in [
        ("--service api", 130),
        ("--service api --service j*", 170),
        ("--host web1", 130),
        ("--process 20", 40),
        ("--process api[10]@web1", 130),
        ("--tag v=1", 130),
        ("--thread io-*", 100),
        ("--thread 11", 100),
        ("--state ready", 10),
        ("--state running,sleeping", 160),
        ("--context shard\\_1", 30),
        ("--context file=a.csv", 30),
        ("--context [no\\_context]", 40),
        ("--include parse|sum --exclude ^copy$", 40),
    ] {
        let total = |args: &str| folder.folded(&format!("-m wall {args}")).values().sum::<u64>();
        assert_eq!(total(&format!("d {filter}")), wall_ms, "{filter}");
        assert_eq!(folder.json(&format!("top d -m wall {filter}"))["total"], wall_ms * 1_000_000);
        folder.out(&format!("d {filter} -o cut.sprof"));
        assert_eq!(total("cut.sprof"), wall_ms, "{filter}");
    }
}

#[test]
fn a_long_wait_is_cut_at_times_as_people_type_them() {
    // 23:00 to 03:00 UTC.
    let folder =
        Folder::with(&[("a", &Log::new("job", 1).wait("nap", SLEEP, 4 * 3_600_000).exit())]);
    for (range, minutes) in [
        ("--from 2026-12-25T03:00:00+02:00", 120),
        ("--from 2026-12-24\\_23:30", 210),
        ("--from 2:15", 45),
        ("--from 2026-12-25T03:00[+02:00]", 120),
        ("--from 1,5h", 150),
        ("--from 23:30 --to 01:00", 90),
        ("--from 1h30m --to 2h", 30),
        ("--from -10m", 10),
        ("--from 2026-12-25", 180),
    ] {
        let expected = lines([("nap", minutes * 60_000)]);
        assert_eq!(folder.folded(&format!("a -m wait {range}")), expected, "{range}");
        folder.out(&format!("a {range} -o cut.sprof"));
        assert_eq!(folder.folded("cut.sprof -m wait"), expected, "{range}");
    }
    let output = folder.command("top a -m wait --from 03:45").env("TZ", "CET-1").output().unwrap();
    assert_has(
        &String::from_utf8(output.stdout).unwrap(),
        &["03:45:00 to 04:00:00 CET", "15m 00s"],
    );
}

#[test]
fn adjoining_ranges_add_up_to_the_whole() {
    let folder = fleet();
    let total =
        |range: &str| folder.json(&format!("top d -m wall {range}"))["total"].as_u64().unwrap();
    for at in [10, 15, 33, 40, 77] {
        assert_eq!(total(&format!("--to {at}ms")) + total(&format!("--from {at}ms")), total(""));
    }
}

#[test]
fn a_filter_that_matches_nothing_lists_near_values() {
    let folder = fleet();
    for (filter, hint) in [
        ("--service apj", "the logs have: api, job"),
        ("--context a.cvs", "the logs have: file=in/a.csv"),
        ("--thread io", "io-1"),
        ("--tag v=2", "v=1"),
        ("--include pars3", ": parse"),
        ("--from 5h", "the logs cover 2026-12-24 23:00:00"),
    ] {
        let ran = folder.run(&format!("top d {filter}"));
        assert_eq!(ran.status, 0);
        assert_has(&ran.err, &["no sample matches", hint]);
    }
}

#[test]
fn dimensions_become_root_frames() {
    let folder = fleet();
    assert_eq!(
        folder.folded("d -m wall --by tag:v,state,context:file"),
        lines([
            ("v=1;running;file=in/a.csv;m;parse;copy", 20),
            ("v=1;ready;file=in/a.csv;m;parse;copy", 10),
            ("v=1;sleeping;[no file];m;read", 100),
            ("[no v];running;[no file];m;sum", 40),
        ])
    );
    assert_eq!(
        folder.folded("d --by process,context"),
        lines([
            ("api[10]@web1;shard 1;file=in/a.csv;m;parse;copy", 20),
            ("job[20]@web10;[no context];m;sum", 40),
        ])
    );
}

#[test]
fn shaping_changes_stacks_and_no_total() {
    let folder = fleet();
    let folded = |shape: &str| folder.folded(&format!("d {shape}"));
    assert_eq!(folded("--hide parse"), lines([("m;copy", 20), ("m;sum", 40)]));
    assert_eq!(folded("--hide copy|sum|^m$"), lines([("parse", 20), ("[hidden]", 40)]));
    assert_eq!(folded("--collapse parse"), lines([("m;parse", 20), ("m;sum", 40)]));
    assert_eq!(
        folded("--collapse ^m$ --label text=parse --label bytes=copy --by label"),
        lines([("bytes;m", 20), ("[no label];m", 40)])
    );
}

#[test]
fn the_standard_library_folds_into_its_caller() {
    let mut log = Log::new("job", 1);
    log.cpu("job::sort;core::slice::sort;job::compare", 1).cpu("job::sort;core::slice::sort", 2);
    let folder = Folder::with(&[("a", &log.cpu("core::hint::spin", 3).exit())]);
    assert_eq!(
        folder.folded("a --std fold"),
        lines([
            ("job::sort;core::slice::sort;job::compare", 10),
            ("job::sort", 20),
            ("core::hint::spin", 30)
        ])
    );
}

#[test]
fn boilerplate_is_hidden_in_views_unless_it_was_running() {
    let start = "_start;main;std::rt::lang_start_internal;core::ops::function::FnOnce::call_once";
    let mut log = Log::new("job", 1);
    log.cpu(&format!("{start};_ZN3job4main17h0123456789abcdefE"), 2);
    let folder = Folder::with(&[("a", &log.cpu("start_thread;tokio::runtime::steal", 1).exit())]);
    assert_eq!(
        folder.folded("a --boilerplate hide"),
        lines([("job::main", 20), ("tokio::runtime::steal", 10)])
    );
    assert!(folder.folded("a").contains_key(&format!("{start};job::main")));
    assert!(!folder.out("tree a").contains("FnOnce"));
    assert!(folder.out("tree a --boilerplate show").contains("FnOnce"));
}

#[test]
fn a_result_that_the_measure_empties_says_so() {
    let mut log = Log::new("job", 1);
    let folder = Folder::with(&[("a", &log.cpu("work", 5).wait("nap", SLEEP, 300).exit())]);
    let hint = "have no cpu time; --measure wall shows their 300 ms";
    for view in ["", "top", "tree", "contexts -m cpu", "diff a"] {
        assert_has(&folder.out(&format!("{view} a --state waiting")), &[hint]);
        assert!(!folder.out(&format!("{view} a")).contains("have no"), "{view}");
    }
    for format in ["folded", "svg", "firefox"] {
        assert_has(
            &folder.run(&format!("a --state waiting --format {format} -o out")).err,
            &[hint],
        );
    }
    assert_has(&folder.out("top a --include work -m wait"), &["no wait time", "their 50"]);
    assert_has(&folder.run("a -m alloc --format folded").err, &["sprofile::Allocator"]);
    assert!(!folder.out("top a --thread nobody").contains("--measure"));
}

#[test]
fn an_option_that_would_change_nothing_is_refused_with_the_remedy() {
    let folder = Folder::with(&[("a", &Log::new("job", 1).cpu("work", 5).exit())]);
    let refused = |args: String, remedy| {
        let ran = folder.run(&args);
        assert!(ran.status == 2 && ran.err.contains(remedy), "{args}: {ran:?}");
    };
    for how in ["", "top", "tree", "contexts", "diff a", "-o x.svg", "-o x.json.gz"] {
        refused(format!("{how} a --at 20ms"), "use --from and --to");
        folder.out(&format!("{how} a --at 20ms -m live"));
    }
    for how in ["waits", "timeline", "requests", "info", "dump", "-m live -o x.sprof"] {
        refused(format!("{how} a --at peak"), "--measure live");
    }
    for how in ["hang", "memory", "threads", "-o x.html", "-o x.pb.gz"] {
        folder.out(&format!("{how} a --at 20ms"));
    }
    for how in ["top", "tree", "contexts", "diff a", "-o x.svg"] {
        refused(format!("{how} a --label busy=work"), "--by label");
        folder.out(&format!("{how} a --label busy=work --by label"));
    }
    for name in ["x.sprof", "x.parquet", "x.json.gz"] {
        refused(format!("a -o {name} --by thread"), "--by is for");
    }
    refused("a --max-size 5MB".into(), "add -o FILE");
    refused("a --max-size 5MB -o x.svg".into(), "pprof, Firefox or HTML");
    refused("a --max-size 5 -o x.html".into(), "such as 50MB");
}

#[test]
fn a_time_or_duration_that_could_be_misread_is_refused() {
    let folder = Folder::with(&[("a", &Log::new("job", 1).cpu("work", 5).exit())]);
    for args in [
        "--slower-than 1,500ms",
        "--to 1,500s",
        "--step 1,000ms",
        "--to 2027-01-01T00:00[No/Where]",
    ] {
        assert_eq!(folder.run(&format!("timeline a {args}")).status, 2, "{args}");
    }
}

#[test]
fn a_unix_time_is_read_in_any_usual_unit() {
    let folder = Folder::with(&[("a", &Log::new("api", 1).cpu("main", 300).exit())]);
    for time in [
        "1798153201.5",
        "@1798153201.500",
        "1798153201500",
        "1798153201500000",
        "1798153201500000000",
    ] {
        let found = folder.folded(&format!("a --from {time} --to 1798153202"));
        assert_eq!(found, lines([("main", 500)]), "{time}");
    }
    for other in ["90", "20261224", "202612242300"] {
        assert_eq!(folder.run(&format!("a --from {other}")).status, 2, "{other}");
    }
}

#[test]
fn a_thread_name_that_was_cut_short_is_matched_with_a_note() {
    let mut log = Log::new("api", 1);
    log.thread(1, "tile-area-estim").cpu("cut", 1).thread(2, "tile-area-estimator").cpu("whole", 1);
    let folder = Folder::with(&[("a", &log.exit())]);
    let select = |name| folder.run(&format!("--format folded a --thread {name}"));
    let other = select("tile-area-estimated-other");
    assert_eq!(other.out, "cut 10000\n");
    assert_has(&other.err, &["matched by prefix", "begins with tile-area-estim"]);
    let short = select("tile-area-estim");
    assert!(short.out.lines().count() == 2 && !short.err.contains("prefix"), "{short:?}");
}

#[test]
fn one_row_of_contexts_or_of_waits_can_be_selected() {
    let mut log = Log::new("job", 1);
    log.context("file=a;stage=parse").cpu("job::main;job::parse", 1);
    log.context("file=b;stage=parse").cpu("job::main;job::parse", 2);
    log.context("file=b;stage=parse;row").cpu("job::main;job::parse", 4);
    log.context("retry;file=b").wait("job::main;job::run::{{closure}};read", PIPE, 80);
    log.context("").wait("job::main;job::run;job::fetch;read", PIPE, 160);
    log.wait("job::main;job::run;nanosleep", crate::support::SLEEP, 320);
    let folder = Folder::with(&[("a.sprof", &log.exit())]);
    for (filters, ms) in [
        (r"--nest file=b\_>\_stage=parse", 60),
        ("--nest file=b --nest file=a", 70),
        ("--nest stage=parse", 0),
        (r"--nest [no\_context]", 480),
        ("--nest retry --context b", 80),
        ("--wait pipe", 240),
        ("--wait running,sleep", 390),
        ("--wait running,sleep --state waiting", 320),
        ("--site job::run", 400),
        ("--site job::run --wait pipe", 80),
        ("--site job::run --wait pipe --hide fetch", 240),
    ] {
        assert_eq!(
            folder.folded(&format!(". -m wall {filters}")).values().sum::<u64>(),
            ms,
            "{filters}"
        );
    }
    for (filter, nearest) in
        [("--wait pip", "pipe"), ("--site job::ru", "job::run"), ("--nest retri", "retry")]
    {
        assert_has(&folder.run(&format!("top . {filter}")).err, &["no sample matches", nearest]);
    }
}
