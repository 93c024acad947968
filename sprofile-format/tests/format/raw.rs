//! Builds logs byte by byte from `SPEC.md`, to make what the writer never would.

use zstd::zstd_safe::CParameter;

pub fn number(value: u64) -> Vec<u8> {
    let (lead, len) = match value {
        0..251 => return vec![value as u8],
        251..0x1_0000 => (251, 2),
        0x1_0000..0x1_0000_0000 => (252, 4),
        _ => (253, 8),
    };
    [&[lead], &value.to_le_bytes()[..len]].concat()
}

pub fn take_number(input: &mut &[u8]) -> u64 {
    let len = match *input.split_off_first().unwrap() {
        lead @ ..251 => return lead.into(),
        lead => 2 << (lead - 251),
    };
    let bytes = input.split_off(..len).unwrap();
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

pub fn numbers(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|&value| number(value)).collect()
}

pub fn text(bytes: &[u8]) -> Vec<u8> {
    [&number(bytes.len() as u64), bytes].concat()
}

pub fn record(tag: u64, body: &[u8]) -> Vec<u8> {
    [number(tag), text(body)].concat()
}

/// A column of `rows` copies of a value.
pub fn column(rows: usize, value: &[u8]) -> Vec<u8> {
    [number(rows as u64), value.repeat(rows)].concat()
}

pub fn marker(version: u16) -> Vec<u8> {
    let magic = b"\x5B\x2A\x4D\x18\x1B\0\0\0\x89sprof\r\n";
    let body = [&magic[..], &version.to_le_bytes(), &[9; 8], &[0; 5]].concat();
    let step = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    [&body[..], &body.iter().fold(0x811C_9DC5, step).to_le_bytes()].concat()
}

pub fn compress(content: &[u8]) -> Vec<u8> {
    let mut compressor = zstd::bulk::Compressor::new(1).unwrap();
    compressor.set_parameter(CParameter::ChecksumFlag(true)).unwrap();
    compressor.compress(content).unwrap()
}

/// A chunk of the epoch that [`marker`] opens, recorded up to second `sequence + 1`.
pub fn chunk(sequence: u64, records: &[Vec<u8>]) -> Vec<u8> {
    let header = [vec![9; 8], numbers(&[0, sequence, (sequence + 1) * 1000])].concat();
    compress(&[record(1, &header), records.concat()].concat())
}

/// Stacks from id `first`, one for each frame, with these rows of `skip` and `up`.
pub fn stacks(first: u64, frames: &[u8], branches: &[[u64; 2]]) -> Vec<u8> {
    let column = |at: usize| {
        let values = branches.iter().flat_map(|branch| number(branch[at]));
        Vec::from_iter(number(branches.len() as u64).into_iter().chain(values))
    };
    record(7, &[number(first), text(frames), vec![0, 0], column(0), column(1)].concat())
}

/// One sample of `cpu_ns` in `stack`.
pub fn sample(stack: u64, cpu_ns: u64) -> Vec<u8> {
    record(11, &numbers(&[1, 1, 0, 0, 0, 1, stack, 0, 1, cpu_ns]))
}
