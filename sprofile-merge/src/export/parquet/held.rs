//! How much of its epoch a file in a folder holds, so that replacing it never loses a row.

use crate::export::Export;
use crate::{Epoch, Error, Filter, Span};
use parquet::file::metadata::{KeyValue, ParquetMetaDataReader};
use std::collections::BTreeSet;
use std::path::Path;

/// The keys in a file's metadata.
pub(super) const AMOUNT_KEY: &str = "sprofile.held";
const FILTER_KEY: &str = "sprofile.filter";

#[derive(Clone, Default)]
pub(super) struct Held {
    /// The time and bytes in its rows.
    pub amount: u64,
    /// The conditions that its rows passed, other than the range.
    conditions: BTreeSet<String>,
    /// The range, if there was one.
    range: Option<Span>,
    /// The part of the epoch that had been read when its last row was written.
    first_ns: u64,
    pub last_ns: u64,
}

impl Held {
    pub fn asked(export: &Export<'_>) -> Result<Self, Error> {
        let filter = &export.query.filter;
        let range = Some(filter.range(export.logs)?.span).filter(|&range| range != Span::ALWAYS);
        let conditions = Filter { from: None, to: None, ..filter.within_epochs() }.steps();
        Ok(Self { conditions: conditions.into_iter().collect(), range, ..Self::default() })
    }

    pub fn of_epoch(&self, epoch: &Epoch<'_>) -> Self {
        let mut held = Self { first_ns: epoch.start_ns(), ..self.clone() };
        let cut = epoch.batch().derivation.iter().filter(|derivation| derivation.partial);
        held.conditions.extend(cut.flat_map(|derivation| derivation.steps.clone()));
        held
    }

    pub fn is_whole(&self) -> bool {
        self.conditions.is_empty() && self.range.is_none()
    }

    pub fn has_all_of(&self, other: &Self) -> bool {
        let theirs =
            Span::new(other.first_ns, other.last_ns).within(other.range.unwrap_or(Span::ALWAYS));
        self.amount >= other.amount
            && (self.conditions.is_empty() || self.conditions == other.conditions)
            && self.range.is_none_or(|range| theirs.within(range) == theirs)
    }

    pub fn metadata(&self) -> KeyValue {
        let range = self.range.map(|range| (range.from_ns, range.to_ns));
        let json = serde_json::json!([self.conditions, range, self.first_ns, self.last_ns]);
        KeyValue::new(FILTER_KEY.into(), json.to_string())
    }

    pub fn read(path: &Path) -> Option<Self> {
        let file = std::fs::File::open(path).ok()?;
        let metadata = ParquetMetaDataReader::new().parse_and_finish(&file).ok()?;
        let pairs = metadata.file_metadata().key_value_metadata()?;
        let value = |key| pairs.iter().find(|pair| pair.key == key)?.value.as_ref();
        let filter = value(FILTER_KEY).and_then(|json| serde_json::from_str(json).ok());
        let (conditions, range, first_ns, last_ns): (_, Option<(u64, u64)>, _, _) =
            filter.unwrap_or_default();
        let range = range.map(|(from_ns, to_ns)| Span::new(from_ns, to_ns));
        Some(Self {
            amount: value(AMOUNT_KEY)?.parse().ok()?,
            conditions,
            range,
            first_ns,
            last_ns,
        })
    }
}
