//! The cells of the requests that the page lists: all of one's or none, so that its sums are exact.

use super::cells::Cell;
use foldhash::HashMap;
use sprofile_format::TraceId;

#[derive(Clone)]
struct Own {
    most: usize,
    /// One more than `most` means that there were too many.
    cells: Vec<(Cell, u64)>,
}

#[derive(Clone)]
pub(super) struct Traced(HashMap<TraceId, Own>);

impl Traced {
    /// The slowest may have `limit` cells, and the nth an nth of that: a few thousand then hold
    /// under ten times `limit`, and what is kept does not depend on the order of reading.
    pub fn new(slowest: impl Iterator<Item = TraceId>, limit: usize) -> Self {
        let own = |(id, nth)| (id, Own { most: limit / nth, cells: Vec::new() });
        Self(slowest.zip(1_usize..).map(own).collect())
    }

    pub fn lists(&self, trace: TraceId) -> bool {
        self.0.contains_key(&trace)
    }

    pub fn add(&mut self, trace: TraceId, more: impl IntoIterator<Item = (Cell, u64)>) {
        if let Some(Own { most, cells }) = self.0.get_mut(&trace) {
            cells.extend(more.into_iter().take(*most + 1 - cells.len()));
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(trace, own)| self.add(trace, own.cells));
    }

    pub fn of(&self, trace: TraceId) -> Option<&[(Cell, u64)]> {
        self.0.get(&trace).filter(|own| own.cells.len() <= own.most).map(|own| &own.cells[..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_keeps_all_of_its_cells_or_none_in_bounded_memory() {
        let empty = Traced::new((1..=3).map(TraceId), 12);
        let mut all = empty.clone();
        for counts in [[6, 4, 1000, 1000], [6, 3, 1000, 1000]] {
            let mut part = empty.clone();
            for (trace, count) in (1..).zip(counts) {
                part.add(TraceId(trace), vec![(Cell::default(), 1); count]);
            }
            all.merge(part);
        }
        let kept = [1, 2, 3, 4].map(|trace| all.of(TraceId(trace)).map(<[_]>::len));
        assert_eq!(kept, [Some(12), None, None, None]);
        assert_eq!(all.0.values().map(|own| own.cells.len()).sum::<usize>(), 12 + 7 + 5);
    }
}
