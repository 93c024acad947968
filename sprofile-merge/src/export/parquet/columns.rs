//! Turns rows into a Parquet file, a bounded group of them at a time.

use crate::export::Interner;
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use std::io::Write;

/// A group is written once it holds about this many bytes.
const GROUP_BYTES: usize = 48 << 20;
/// Rows go to the encoder in batches of about this many values.
const BATCH: usize = 4096;

/// One leaf of the schema. Text is held as indexes into the group's strings.
#[derive(Default)]
struct Column {
    values: Vec<i64>,
    /// 0 for a null or an empty list, else 1. A required column's are not written.
    defined: Vec<i16>,
    /// 0 where a row starts, else 1.
    repeated: Vec<i16>,
}

pub(super) struct Columns<W: Write + Send> {
    writer: SerializedFileWriter<W>,
    columns: Vec<Column>,
    strings: Interner<String>,
    /// The column that gets the next value.
    next: usize,
    bytes: usize,
}

impl<W: Write + Send> Columns<W> {
    pub fn new(out: W, schema: &str) -> Result<Self> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(3)?))
            .set_statistics_enabled(EnabledStatistics::Chunk);
        let writer = SerializedFileWriter::new(
            out,
            parse_message_type(schema)?.into(),
            properties.build().into(),
        )?;
        let columns = writer.schema_descr().columns().iter().map(|_| Column::default()).collect();
        Ok(Self { writer, columns, strings: Interner::default(), next: 0, bytes: 0 })
    }

    /// Gives the next column its values for this row: one, none for a null, or a list's.
    pub fn numbers(&mut self, values: impl IntoIterator<Item = u64>) {
        let values = values.into_iter().map(|value| value.try_into().unwrap_or(i64::MAX));
        self.bytes += self.columns[self.next].add_row(values);
        self.next += 1;
    }

    /// As [`numbers`](Self::numbers).
    pub fn texts<'a>(&mut self, values: impl IntoIterator<Item = &'a str>) {
        let known = self.strings.values.len();
        let values = values.into_iter().map(|text| self.strings.id(text) as i64);
        self.bytes += self.columns[self.next].add_row(values);
        // Each is held by the interner twice, and once more while it is written.
        self.bytes +=
            self.strings.values[known..].iter().map(|text| 3 * (text.len() + 48)).sum::<usize>();
        self.next += 1;
    }

    pub fn end_row(&mut self) -> Result<()> {
        assert_eq!(std::mem::take(&mut self.next), self.columns.len(), "a row fills the schema");
        if self.bytes >= GROUP_BYTES { self.write_group() } else { Ok(()) }
    }

    fn write_group(&mut self) -> Result<()> {
        let strings = std::mem::take(&mut self.strings).values.into_iter();
        let strings: Vec<_> = strings.map(|text| ByteArray::from(text.into_bytes())).collect();
        let mut group = self.writer.next_row_group()?;
        for column in &mut self.columns {
            let mut writer = group.next_column()?.expect("one for each leaf of the schema");
            std::mem::take(column).write(writer.untyped(), &strings)?;
            writer.close()?;
        }
        self.bytes = 0;
        group.close().map(drop)
    }

    pub fn finish(mut self, metadata: Vec<KeyValue>) -> Result<W> {
        if self.bytes > 0 {
            self.write_group()?;
        }
        metadata.into_iter().for_each(|pair| self.writer.append_key_value_metadata(pair));
        self.writer.into_inner()
    }
}

impl Column {
    /// Gives the bytes added.
    fn add_row(&mut self, values: impl Iterator<Item = i64>) -> usize {
        let before = self.values.len();
        self.values.extend(values);
        let added = self.values.len() - before;
        self.defined.push(i16::from(added > 0));
        self.repeated.push(0);
        let more = std::iter::repeat_n(1, added.saturating_sub(1));
        self.defined.extend(more.clone());
        self.repeated.extend(more);
        12 * added.max(1)
    }

    fn write(&self, writer: &mut ColumnWriter<'_>, strings: &[ByteArray]) -> Result<()> {
        let (mut from, mut values) = (0, &self.values[..]);
        while from < self.defined.len() {
            // A batch must end where a row does.
            let to = (from + BATCH..self.repeated.len()).find(|&at| self.repeated[at] == 0);
            let levels = from..to.unwrap_or(self.repeated.len());
            from = levels.end;
            let (defined, repeated) = (&self.defined[levels.clone()], &self.repeated[levels]);
            let batch;
            (batch, values) = values.split_at(defined.iter().filter(|&&level| level == 1).count());
            let (defined, repeated) = (Some(defined), Some(repeated));
            match writer {
                ColumnWriter::Int64ColumnWriter(writer) => {
                    writer.write_batch(batch, defined, repeated)?
                }
                ColumnWriter::ByteArrayColumnWriter(writer) => {
                    let texts: Vec<_> =
                        batch.iter().map(|&id| strings[id as usize].clone()).collect();
                    writer.write_batch(&texts, defined, repeated)?
                }
                _ => unreachable!("the schemas have only numbers and text"),
            };
        }
        Ok(())
    }
}
