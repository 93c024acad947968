//! One thing has one name and one meaning in the views' JSON, in `dump` and in Parquet.

use crate::support::{Folder, Log, MS, PIPE, RUNNING};
use serde_json::{Value, json};
use sprofile_format::{Event, HeapChange, Request, SpanId, TraceId};

/// Within one request: 10 ms of CPU, an allocation, and a wait that the log ends in.
fn logs() -> Folder {
    let mut log = Log::new("api", 7);
    let mut request = Request::default();
    (request.trace, request.span) = (TraceId(0xABC), SpanId(0xD));
    (request.name, request.start_ns) =
        (log.writer.string("get").unwrap(), log.now_ms * MS + 250_000);
    let request = log.writer.request(request).unwrap();
    let mut sample = log.context("batch;file=a").pass(10).sample("main;parse", RUNNING);
    (sample.cpu_ns, sample.request) = (10 * MS, request);
    log.writer.sample(&sample).unwrap();
    let mut change = HeapChange::default();
    (change.time_ns, change.thread, change.context) =
        (sample.end_ns, sample.thread, sample.context);
    change.stack = log.sample("main;keep;alloc::raw_vec::finish_grow", RUNNING).stack;
    (change.request, change.allocated, change.samples) = (request, 64, 1);
    log.writer.event(&Event::Heap(change)).unwrap();
    Folder::with(&[("a", &log.block("main;fetch", PIPE).pass(100).flushed())])
}

fn dumped(folder: &Folder, r#type: &str) -> Vec<Value> {
    let out = folder.out("dump a");
    let lines = out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter(|line| line["type"] == r#type).collect()
}

#[track_caller]
fn assert_fields(object: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(object.get(name), Some(value), "{name} in {object}");
    }
}

#[test]
fn dump_and_the_views_agree() {
    let (folder, id) = (logs(), format!("{:032x}", 0xABC));
    let (samples, heap) = (dumped(&folder, "sample"), &dumped(&folder, "heap")[0]);
    let start = "2026-12-24T23:00:00.000250Z";
    let request = json!({"request_id": id, "span_id": "000000000000000d", "request_name": "get",
        "request_started": start});
    assert_fields(&samples[0], request.clone());
    assert_fields(heap, request);
    assert_fields(heap, json!({"stack": ["main", "keep"], "alloc_bytes": 64, "samples": 1}));
    let times =
        json!({"time": "2026-12-24T23:00:00.000000Z", "end_time": "2026-12-24T23:00:00.010000Z"});
    assert_fields(&samples[0], times);

    let wait = json!({"wait_kind": "pipe", "syscall": "read", "stack": ["main", "fetch"]});
    let (waits, hang) = (folder.json("waits a"), folder.json("hang a"));
    let group = &hang["processes"][0]["groups"][0];
    for row in [&samples[1], &waits["rows"][0], group] {
        assert_fields(row, wait.clone());
    }
    assert_eq!(group["frames"][1]["function"], "fetch");
    for row in [&waits["rows"][0], &group["threads"][0], &folder.json("contexts a")["rows"][1]] {
        assert_fields(row, json!({"contexts": ["batch", "file=a"]}));
    }
    for row in [&samples[0], &group["threads"][0], &folder.json("threads a")["rows"][0]] {
        assert_fields(row, json!({"thread": "main", "tid": 7}));
    }
    for (view, rows) in [("", "processes"), ("memory", "processes"), ("info", "runs")] {
        assert_fields(&folder.json(&format!("{view} a"))[rows][0], json!({"process": "api[7]"}));
    }
    for row in [&dumped(&folder, "epoch")[0], &folder.json("info a")["runs"][0]] {
        assert_fields(row, json!({"run_id": "323190ecd1e84493", "host": "web1", "cores": 2}));
    }
    let slowest = &folder.json("requests a")["slowest"][0];
    assert_fields(slowest, json!({"request_id": id, "request_name": "get", "time": start}));
}

#[cfg(feature = "parquet")]
#[test]
fn dump_has_the_columns_of_parquet() {
    use parquet::file::reader::SerializedFileReader;
    use parquet::record::Field;

    fn as_json(field: &Field) -> Value {
        match field {
            Field::Null => Value::Null,
            Field::Long(number) => json!(number),
            Field::Str(text) => json!(text),
            Field::TimestampMicros(us) => {
                json!(format!("{:.6}", jiff::Timestamp::from_microsecond(*us).unwrap()))
            }
            Field::ListInternal(list) => list.elements().iter().map(as_json).collect(),
            Field::Group(row) => {
                row.get_column_iter().map(|(name, field)| (name.clone(), as_json(field))).collect()
            }
            other => panic!("{other:?}"),
        }
    }

    let folder = logs();
    for (table, r#type) in [("samples", "sample"), ("memory", "tick")] {
        folder.out(&format!("a -o out.parquet --table {table}"));
        let file = SerializedFileReader::try_from(folder.path("out.parquet").as_path()).unwrap();
        let rows = file.into_iter().map(|row| {
            let row = row.unwrap();
            // In `dump`, these are on the lines of epochs, of the heap and of tasks.
            let elsewhere =
                ["tags", "alloc_bytes", "live_bytes", "awaiting_ns", "queued_ns", "await_kind"];
            let columns = row.get_column_iter().filter(|(name, _)| !elsewhere.contains(&&***name));
            Value::from_iter(columns.map(|(name, field)| (name.clone(), as_json(field))))
        });
        let rows = Vec::from_iter(rows.filter(|row| row["wall_ns"] != 0));
        let lines = dumped(&folder, r#type);
        assert!(rows.len() == lines.len() && rows.len() >= 3, "{rows:?}");
        lines.iter().zip(rows).for_each(|(line, row)| assert_fields(line, row));
    }
}
