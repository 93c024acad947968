//! The measures of pending tasks, in every view and export.

use crate::support::{Folder, Log, MS, RUNNING, assert_has, columns, lines};
use sprofile_format::{Event, TaskSample};

impl Log {
    /// A task in the current context that was pending for the last `awaiting_ms + queued_ms`.
    pub fn pending(&mut self, stack: &str, awaiting_ms: u64, queued_ms: u64) -> TaskSample {
        let (place, mut task) = (self.sample(stack, RUNNING), TaskSample::default());
        (task.start_ns, task.end_ns) =
            (place.end_ns - (awaiting_ms + queued_ms) * MS, place.end_ns);
        (task.awaiting_ns, task.queued_ns) = (awaiting_ms * MS, queued_ms * MS);
        (task.context, task.count) = (place.context, (awaiting_ms + queued_ms) as u32 / 10);
        (task.stack, task.age_ns) = (place.stack, awaiting_ms * MS);
        task
    }

    pub fn task(&mut self, task: TaskSample) -> &mut Self {
        self.writer.event(&Event::Task(task)).unwrap();
        self
    }
}

/// For 4 s, one task awaits `price_ms` and queues for 1 s, and another awaits for 2 s.
pub fn service(pid: u32, price_ms: u64) -> Vec<u8> {
    let mut log = Log::new("shop", pid);
    log.cpu("main;serve", 10).pass(3900);
    let price = log.context("order;price").pending("shop::price", price_ms, 1000);
    let stock = log.context("order;stock").pending("shop::stock", 2000, 0);
    log.task(price).task(stock).exit()
}

fn total(folder: &Folder, args: &str) -> u64 {
    folder.json(&format!("top {args}"))["total"].as_u64().unwrap() / MS
}

#[test]
fn pending_time_is_a_measure_and_no_part_of_wall_time() {
    let folder = Folder::with(&[("a", &service(1, 3000))]);
    for (args, ms) in [
        ("-m wall", 100),
        ("-m awaiting", 5000),
        ("-m queued", 1000),
        ("-m awaiting --context stock", 2000),
        ("-m awaiting --include stock", 2000),
        ("-m awaiting --to 2s", 1500),
        ("-m awaiting --from 2s", 3500),
        ("-m awaiting --state queued", 0),
        ("-m queued --state queued", 1000),
        ("-m awaiting --thread main", 0),
    ] {
        assert_eq!(total(&folder, &format!("a {args}")), ms, "{args}");
    }
    let rows = |args: &str, fields| columns(&folder.json(args)["rows"], fields);
    let by_state = |measure| rows(&format!("top a --by state -m {measure}"), "/group /self/value");
    assert_eq!(["awaiting", "queued"].map(by_state), [["[awaiting] 5000"], ["[queued] 1000"]]);
    assert_eq!(
        rows("contexts a -m awaiting", "/contexts /awaiting_ns /queued_ns")[..3],
        ["[order] 5000 1000", "[order,price] 3000 1000", "[order,stock] 2000 0"]
    );
    assert_eq!(rows("contexts a", "/contexts"), ["[[no context]]"]);
    assert_eq!(rows("timeline a --step 2s", "/awaiting_ns /queued_ns"), ["1500 500", "3500 500"]);
    assert_eq!(rows("threads a -m queued -n 1", "/thread /queued_ns"), ["[no thread] 1000"]);
    assert_has(&folder.out("a -m awaiting"), &["5.00 s of awaiting time"]);
    assert_has(&folder.out("top a -m awaiting --thread main"), &["on no thread"]);
}

#[test]
fn it_survives_exports_and_compares() {
    let folder = Folder::with(&[("a", &service(1, 1000)), ("b", &service(2, 3000))]);
    let by_context = |log| folder.folded(&format!("{log} -m awaiting --by context"));
    let expected = lines([("order;price;shop::price", 3000), ("order;stock;shop::stock", 2000)]);
    for options in ["", "--context order", "--resolution 1s"] {
        folder.out(&format!("b {options} -o merged.sprof"));
        assert_eq!(by_context("merged.sprof"), expected, "{options}");
    }
    folder.out("b -m queued -o queued.folded");
    assert_eq!(folder.folded("queued.folded -m queued"), lines([("shop::price", 1000)]));
    assert_has(&folder.out("b -m awaiting --format svg"), &["5.00 s"]);
    let verdict = &folder.json("diff a b -m awaiting --by context")["verdict"];
    assert_has(verdict.as_str().unwrap(), &["order > price +200%"]);

    folder.out("b -m awaiting -o b.json.gz");
    let file = flate2::read::GzDecoder::new(std::fs::File::open(folder.path("b.json.gz")).unwrap());
    let profile: serde_json::Value = serde_json::from_reader(file).unwrap();
    let weights = profile["threads"][0]["samples"]["weight"].as_array().unwrap();
    assert_eq!(weights.iter().filter_map(|ms| ms.as_f64()).sum::<f64>().round(), 5000.0);
}

#[test]
fn a_log_without_tasks_says_how_to_get_them() {
    let folder = Folder::with(&[("a", &Log::new("job", 1).cpu("main", 5).exit())]);
    assert_has(&folder.out("top a -m awaiting"), &["no pending task was sampled"]);
}
