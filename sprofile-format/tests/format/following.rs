//! Reading a log as it grows.

use crate::model::{self, MS, Model, START};
use crate::view::{View, view};
use sprofile_format::{Ending, Reader};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Read};

struct Growing<'a>(&'a RefCell<VecDeque<u8>>);

impl Read for Growing<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.borrow_mut().read(buffer)
    }
}

#[test]
fn byte_by_byte_gives_each_chunk_once_it_is_whole() {
    let (model, bytes, mut read) = (Model::new(8, 4), RefCell::default(), View::default());
    let mut reader = Reader::new(Growing(&bytes));
    reader.follow(true);
    for (at, &byte) in model.log.iter().enumerate() {
        bytes.borrow_mut().push_back(byte);
        read.drain(&mut reader);
        assert_eq!(read.observed(), model.within(at + 1));
    }
    let whole = view(&model.log);
    assert_eq!(
        (read.total(2), &read.epochs, read.damage.len()),
        (whole.total(2), &whole.epochs, 0)
    );
}

#[test]
fn an_open_wait_is_reported_as_it_lengthens() {
    let (mut writer, bytes, mut read) = (model::open(), RefCell::default(), View::default());
    let mut reader = Reader::new(Growing(&bytes));
    reader.follow(true);
    let wait = model::wait(&mut writer, 1, START);
    writer.idle(&wait).unwrap();
    for ms in [10, 30] {
        writer.finish_chunk(START + ms * MS).unwrap();
        bytes.borrow_mut().extend(writer.get_mut().drain(..));
        read.drain(&mut reader);
    }
    let waits: Vec<_> = read.samples.iter().map(|s| (s.stuck_ns / MS, s.weights[2] / MS)).collect();
    assert_eq!((waits, read.epochs.len()), (vec![(0, 10), (10, 20)], 0));
    reader.follow(false);
    read.drain(&mut reader);
    assert_eq!((read.total(2), read.epochs[0].3), (30 * MS, Ending::Abrupt));
}
