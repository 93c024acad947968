//! Logs from a later release.

use crate::raw::{self, chunk, marker, numbers, record, text};
use crate::view::view;
use sprofile_format::{Ending, Error, Reader, segments};

#[test]
fn unknown_records_columns_fields_and_codes_are_passed_over() {
    let later = [200; 40];
    let process = [text(b"api"), text(b"h"), numbers(&[1, 0, 2, 3, 0, 0, 4, 0]), vec![0; 40]];
    let records = [
        record(2, &process.concat()),
        record(100_000, &later),
        record(4, &[&[4, 1][..], &text(b"main"), &later].concat()),
        record(6, &[&numbers(&[4, 1, 4, 0, 0, 1, 99, 0, 0])[..], &[0; 40], &later].concat()),
        record(7, &[&numbers(&[4, 1, 4, 0, 0, 1, 0, 1, 4])[..], &later].concat()),
        raw::sample(4, 7),
        record(19, &[&[2][..], &later].concat()),
    ];
    let read = view(&[marker(1), chunk(0, &records)].concat());
    let (_, process, _, ending) = &read.epochs[0];
    assert_eq!((&*process.service, process.cores, *ending), ("api", 4, Ending::Stopped));
    assert_eq!((&read.samples[0].frames[..], read.total(0)), (&["main".to_owned()][..], 7));
    assert_eq!(read.damage, []);
}

#[test]
fn missing_fields_and_columns_have_their_defaults() {
    let read =
        view(&[marker(1), chunk(0, &[record(2, &text(b"api")), record(11, &[1, 1, 0])])].concat());
    assert_eq!((&*read.epochs[0].1.service, read.epochs[0].1.pid), ("api", 0));
    assert_eq!((read.samples[0].count, read.samples[0].end_ns), (1, 1_000_000_000));
}

#[test]
fn a_newer_version_is_refused_for_good() {
    let log = [marker(2), chunk(0, &[raw::sample(2, 1)])].concat();
    let mut reader = Reader::new(&log[..]);
    for _ in 0..2 {
        assert!(matches!(reader.read(), Err(Error::NewerVersion(2))));
    }
    let joined = std::io::Cursor::new([marker(1), chunk(0, &[]), log].concat());
    assert!(matches!(segments(joined), Err(Error::NewerVersion(2))));
}
