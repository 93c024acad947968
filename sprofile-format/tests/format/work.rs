//! Requests, tasks and lock waits.

use crate::raw::{chunk, marker, numbers, record};
use sprofile_format::{
    Activity, Batch, ContextId, Ending, EpochId, Event, Item, LockKind, LockWait, Process, Reader,
    Request, RequestEnd, RequestId, Sample, SpanId, StackId, State, TaskSample, TraceId, Writer,
};

fn first_batch(log: &[u8]) -> Batch {
    match Reader::new(log).read().unwrap() {
        Some(Item::Batch(batch)) => batch.clone(),
        _ => panic!("the log does not start with a batch"),
    }
}

#[test]
fn they_round_trip() {
    let mut writer = Writer::new(Vec::new()).unwrap();
    writer.start_epoch(EpochId::default(), &Process::default(), None, 0).unwrap();
    let mut request = Request::default();
    (request.trace, request.span, request.parent) = (TraceId(7 << 100 | 9), SpanId(2), SpanId(1));
    (request.name, request.start_ns, request.remote) = (writer.string("GET /").unwrap(), 123, true);
    let id = writer.request(request).unwrap();
    let mut activity = Activity::default();
    activity.state = State::Sleeping;
    let mut sample = Sample::default();
    (sample.request, sample.activity) = (id, writer.activity(activity).unwrap());
    writer.sample(&sample).unwrap();
    writer.idle(&sample).unwrap();

    let (mut end, mut task, mut wait) =
        (RequestEnd::default(), TaskSample::default(), LockWait::default());
    (end.request, end.duration_ns, end.weight_milli) = (id, 456, 1500);
    (task.start_ns, task.end_ns, task.request, task.context) = (1, 2, id, ContextId::LOST);
    (task.awaiting_ns, task.queued_ns, task.count) = (3, 4, 5);
    (task.name, task.route) = (request.name, request.name);
    (wait.serial, wait.lock, wait.kind, wait.ongoing) = (1, 0x1000, LockKind::Write, true);
    (wait.start_ns, wait.wait_ns, wait.weight_ns) = (6, 7, 8);
    (wait.waiter.request, wait.holder.stack) = (id, StackId::CUT);
    let events = [Event::RequestEnd(end), Event::Task(task), Event::Lock(wait)];
    events.iter().for_each(|event| writer.event(event).unwrap());
    writer.end_epoch(1_000_000_000, Ending::Stopped).unwrap();

    let batch = first_batch(&writer.into_inner());
    assert_eq!(Vec::from_iter(batch.tables.requests()), [(id, &request)]);
    assert_eq!(Vec::from_iter(batch.samples.iter().map(|sample| sample.request)), [id, id]);
    assert_eq!(batch.events, events);
}

#[test]
fn ids_are_stored_as_spelled_and_undefined_ones_read_as_lost() {
    let ids = [&[2, 1][..], &Vec::from_iter(1..=16), &[1], &Vec::from_iter(17..=24)].concat();
    let records = [record(20, &ids), record(21, &numbers(&[1, 3]))];
    let batch = first_batch(&[marker(1), chunk(0, &records)].concat());
    let (_, request) = batch.tables.requests().next().unwrap();
    assert_eq!(request.trace.to_string(), "0102030405060708090a0b0c0d0e0f10");
    assert_eq!(request.span.to_string(), "1112131415161718");
    assert!(matches!(batch.events[..], [Event::RequestEnd(end)] if end.request == RequestId::LOST));
}
