//! Adds up the exact counts of requests.

use crate::aggregate::Resolution;
use crate::{Epoch, Merge, ProcessRef, Sink};
use foldhash::{HashMap, HashSet};
use sprofile_format::{Band, Ending, Event, Sample, StringId};
use std::collections::BTreeMap;

/// Some requests, by length.
#[derive(Clone, Debug, Default)]
pub(crate) struct Lengths {
    pub count: u64,
    pub errors: u64,
    bands: BTreeMap<Band, u64>,
}

impl Lengths {
    /// The length that this many in a hundred do not exceed, to within its band.
    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let (wanted, mut below) = (u128::from(self.count) * u128::from(percent), 0);
        let found = self.bands.iter().find(|&(_, &count)| {
            below += 100 * u128::from(count);
            below >= wanted
        });
        found.map(|(band, _)| band.middle_ns())
    }

    pub fn mean_ns(&self) -> Option<u64> {
        let each = self.bands.iter().map(|(band, &count)| band.middle_ns() as f64 * count as f64);
        (self.count > 0).then(|| (each.sum::<f64>() / self.count as f64) as u64)
    }
}

impl Merge for Lengths {
    fn merge(&mut self, other: Self) {
        self.count.merge(other.count);
        self.errors.merge(other.errors);
        other
            .bands
            .into_iter()
            .for_each(|(band, more)| self.bands.entry(band).or_default().merge(more));
    }
}

#[derive(Debug, Default)]
pub(crate) struct Counts {
    every: Option<Resolution>,
    /// By service, name and the start of the period, which without periods is 0.
    pub sums: HashMap<(String, String, u64), Lengths>,
    /// The names that each process counted, in the range or not.
    pub counted: HashSet<(ProcessRef, String)>,
    /// The same two for the open epoch.
    open_sums: HashMap<(StringId, u64), Lengths>,
    open_names: HashSet<StringId>,
}

impl Counts {
    pub fn new(every: Option<Resolution>) -> Self {
        Self { every, ..Self::default() }
    }

    /// By service and name, over all periods.
    pub fn by_name(&self) -> HashMap<(&str, &str), Lengths> {
        let mut all = HashMap::<_, Lengths>::default();
        for ((service, name, _), lengths) in &self.sums {
            all.entry((&**service, &**name)).or_default().merge(lengths.clone());
        }
        all
    }
}

impl Sink for Counts {
    fn begin(&mut self, _: &mut Epoch<'_>) {
        (self.open_sums, self.open_names) = Default::default();
    }

    fn samples(&mut self, _: &[Sample], epoch: &mut Epoch<'_>) {
        for event in &epoch.batch().events {
            if let Event::RequestCount(row) = event {
                self.open_names.insert(row.name);
            }
        }
    }

    fn event(&mut self, event: &Event, _: &mut Epoch<'_>) {
        let Event::RequestCount(row) = event else { return };
        let period = self.every.map_or(0, |every| every.bucket(row.time_ns).from_ns);
        let sum = self.open_sums.entry((row.name, period)).or_default();
        sum.count.merge(row.count);
        sum.errors.merge(row.errors);
        sum.bands.entry(row.band).or_default().merge(row.count);
    }

    fn end(&mut self, _: Ending, epoch: &mut Epoch<'_>) {
        let batch = epoch.batch();
        let text = |name| batch.tables.string(name).to_owned();
        self.counted.extend(self.open_names.drain().map(|name| (epoch.process(), text(name))));
        for ((name, period), lengths) in self.open_sums.drain() {
            let key = (batch.process.service.clone(), text(name), period);
            self.sums.entry(key).or_default().merge(lengths);
        }
    }
}

impl Merge for Counts {
    fn merge(&mut self, other: Self) {
        self.sums.merge(other.sums);
        self.counted.extend(other.counted);
    }
}
