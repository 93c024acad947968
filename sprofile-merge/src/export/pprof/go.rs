//! Profiles with the sample types of Go's runtime, which scrapers and Pyroscope know by name.

use super::messages::{Label, Profile as Message, Sample, ValueType};
use super::{Tables, signed};
use crate::{Measure, Profile, Row, Span, Totals};
use prost::Message as _;
use std::collections::BTreeMap;

/// A name, a unit, and where the value comes from.
type Column = (&'static str, &'static str, fn(&Totals) -> u64);

const SAMPLES: Column = ("samples", "count", |totals| totals.samples(Measure::Cpu));
const CPU: Column = ("cpu", "nanoseconds", |totals| totals.get(Measure::Cpu));
const DELAY: Column = ("delay", "nanoseconds", |totals| totals.get(Measure::Wait));
const ALLOCATED: Column = ("alloc_space", "bytes", |totals| totals.get(Measure::Alloc));
const IN_USE: Column = ("inuse_space", "bytes", |totals| totals.get(Measure::Live));

/// Go also counts objects and contentions. The logs do not, so those columns are left out.
pub(crate) struct Layout {
    /// Pyroscope's name for it.
    pub name: &'static str,
    columns: &'static [Column],
    default: Column,
    period: [&'static str; 2],
}

impl Layout {
    pub const CPU: Self = Self {
        name: "process_cpu",
        columns: &[SAMPLES, CPU],
        default: CPU,
        period: ["cpu", "nanoseconds"],
    };
    pub const BLOCK: Self =
        Self { name: "block", columns: &[DELAY], default: DELAY, period: ["contentions", "count"] };
    pub const HEAP: Self = Self {
        name: "memory",
        columns: &[ALLOCATED, IN_USE],
        default: IN_USE,
        period: ["space", "bytes"],
    };
    pub const ALLOCS: Self = Self { default: ALLOCATED, ..Self::HEAP };
    pub const ONLY_ALLOCATED: Self = Self { columns: &[ALLOCATED], ..Self::ALLOCS };
    pub const ONLY_IN_USE: Self = Self { columns: &[IN_USE], ..Self::HEAP };

    /// The rows that have any of its values.
    pub fn rows<'a>(&self, profile: &'a Profile) -> Vec<&'a Row> {
        let has_any = |row: &&Row| self.columns.iter().any(|column| column.2(&row.totals) > 0);
        profile.rows.iter().filter(has_any).collect()
    }

    /// Not compressed. Rows whose stacks and labels are alike become one sample.
    pub fn encode(
        &self,
        (profile, rows): (&Profile, &[&Row]),
        (span, interval_ns): (Span, u64),
        labels: impl Fn(&Row) -> Vec<(String, String)>,
    ) -> Vec<u8> {
        let (mut tables, mut samples) = (Tables::new(), BTreeMap::new());
        for row in rows {
            let labels = labels(row).into_iter().map(|(k, v)| [k, v].map(|s| tables.string(&s)));
            let labels = Vec::from_iter(labels);
            let stack = tables.locations(&[], row, &profile.catalog);
            let sum: &mut Totals = samples.entry((stack, labels)).or_default();
            *sum += &row.totals;
        }
        let samples = samples.into_iter().map(|((location_id, labels), totals)| Sample {
            location_id,
            value: self.columns.iter().map(|column| signed(column.2(&totals))).collect(),
            label: labels.into_iter().map(|[key, text]| Label { key, text }).collect(),
        });
        let mut kind = |[name, unit]: [&str; 2]| ValueType {
            name: tables.string(name),
            unit: tables.string(unit),
        };
        let mut message = Message {
            sample_type: self.columns.iter().map(|&(name, unit, _)| kind([name, unit])).collect(),
            sample: samples.collect(),
            period_type: Some(kind(self.period)),
            period: if self.name == Self::CPU.name { signed(interval_ns) } else { 1 },
            time_nanos: signed(span.from_ns),
            duration_nanos: signed(span.duration_ns()),
            default_sample_type: tables.string(self.default.0),
            ..Message::default()
        };
        tables.define_code(profile, &mut message);
        message.string_table = tables.strings.values;
        message.encode_to_vec()
    }
}
