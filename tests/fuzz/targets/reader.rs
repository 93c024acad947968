//! The log reader, on raw bytes and on the same bytes as records in valid chunks, since random
//! bytes never pass a checksum. `sprofile-format/tests/frozen` is a good first corpus.
#![no_main]

use libfuzzer_sys::fuzz_target;
use sprofile_format::{Batch, Item, Reader, Sample, limits, segments};
use std::cell::RefCell;
use std::hint::black_box;
use std::io::Cursor;
use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new({
        let mut compressor = Compressor::new(-5).unwrap();
        compressor.set_parameter(CParameter::ChecksumFlag(true)).unwrap();
        compressor
    });
}

fuzz_target!(|data: &[u8]| {
    read(data, false);
    if let Ok(segments) = segments(Cursor::new(data)) {
        assert_eq!(segments.iter().map(|segment| segment.bytes).sum::<u64>(), data.len() as u64);
    }
    read(&wrap(data), data.len().is_multiple_of(2));
});

/// 255 ends a chunk and 254 ends a record; neither starts a valid number. A chunk's first byte
/// picks its epoch and sequence, and a record's first byte is its tag.
fn wrap(data: &[u8]) -> Vec<u8> {
    let mut log = Vec::new();
    for (time, chunk) in (0..8).zip(data.split(|&byte| byte == 255)) {
        let Some((&choice, records)) = chunk.split_first() else { continue };
        let mut content =
            [&[1, 12][..], &[0; 8], &[choice >> 7, choice & 7, time * 30, choice >> 6 & 1]]
                .concat();
        for (&tag, body) in records.split(|&byte| byte == 254).filter_map(<[u8]>::split_first) {
            content.extend([tag % 32, 252]);
            content.extend((body.len() as u32).to_le_bytes());
            content.extend(body);
        }
        log.extend(COMPRESSOR.with_borrow_mut(|compressor| compressor.compress(&content)).unwrap());
    }
    log
}

fn read(log: &[u8], following: bool) {
    let (mut reader, mut open) = (Reader::new(log), false);
    for following in [following, false] {
        reader.follow(following);
        loop {
            match reader.read() {
                Ok(Some(Item::Batch(batch))) => {
                    assert_eq!(batch.first, !open, "an epoch has one first batch and one last");
                    open = batch.ending.is_none();
                    batch.samples.iter().for_each(|sample| check(batch, sample));
                }
                Ok(Some(Item::Damage(damage))) => {
                    assert!(damage.offset + damage.bytes <= log.len() as u64)
                }
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(_) => return,
            }
        }
    }
    assert!(!open, "every epoch ends");
}

fn check(Batch { tables, .. }: &Batch, sample: &Sample) {
    assert!(sample.start_ns <= sample.end_ns);
    let names = tables.frames(sample.stack).map(|frame| {
        black_box((
            tables.string(frame.function),
            tables.string(frame.file),
            tables.module(frame.module),
        ))
    });
    assert!(names.take(limits::DEPTH + 1).count() <= limits::DEPTH);
    assert!(tables.values(sample.context).take(limits::DEPTH + 1).count() <= limits::DEPTH);
    black_box(tables.string(tables.thread(sample.thread).name));
    black_box(tables.string(tables.activity(sample.activity).syscall));
}
