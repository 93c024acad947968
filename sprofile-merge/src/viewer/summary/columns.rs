//! The summary's bytes, which `web/summary.js` reads: gzip of a line of JSON and then columns of
//! variable-length integers. Both ends are in one binary, so the layout is free to change.

use flate2::{Compression, write::GzEncoder};
use serde::Serialize;
use std::io::{self, Write};

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Coding {
    /// As it is.
    Plain,
    /// The difference from the one before, zigzagged.
    Delta,
    /// A byte for the number of trailing zeros, and then the digits before them.
    Decimal,
}

#[derive(Default)]
pub(super) struct Columns {
    layout: Vec<(String, Coding, usize)>,
    bytes: Vec<u8>,
}

impl Columns {
    fn put(&mut self, name: &str, coding: Coding, numbers: impl IntoIterator<Item = u64>) {
        let mut count = 0;
        for mut number in numbers {
            while number >= 0x80 {
                self.bytes.push(number as u8 | 0x80);
                number >>= 7;
            }
            self.bytes.push(number as u8);
            count += 1;
        }
        self.layout.push((name.into(), coding, count));
    }

    pub fn ids(&mut self, name: &str, ids: impl IntoIterator<Item = u32>) {
        self.put(name, Coding::Plain, ids.into_iter().map(u64::from));
    }

    /// For ids that are mostly near the one before.
    pub fn sorted(&mut self, name: &str, ids: impl IntoIterator<Item = u32>) {
        let steps = ids.into_iter().scan(0, |last, id| {
            let step = i64::from(id) - std::mem::replace(last, id.into());
            Some(((step << 1) ^ (step >> 63)) as u64)
        });
        self.put(name, Coding::Delta, steps);
    }

    /// For amounts, which are often round.
    pub fn amounts(&mut self, name: &str, amounts: impl IntoIterator<Item = u64>) {
        let split = |mut digits: u64| {
            let mut zeros = 0;
            while digits != 0 && digits.is_multiple_of(10) {
                (zeros, digits) = (zeros + 1, digits / 10);
            }
            [zeros, digits]
        };
        self.put(name, Coding::Decimal, amounts.into_iter().flat_map(split));
    }

    pub fn encode(&self, head: &impl Serialize) -> io::Result<Vec<u8>> {
        let mut json = serde_json::to_vec(&(head, &self.layout))?;
        json.push(b'\n');
        let mut gzip = GzEncoder::new(Vec::new(), Compression::new(4));
        gzip.write_all(&json)?;
        gzip.write_all(&self.bytes)?;
        gzip.finish()
    }
}
