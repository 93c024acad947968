//! The numbered tables that export formats are made of.

use foldhash::HashMap;
use std::borrow::Borrow;
use std::hash::Hash;

/// Numbers distinct values from 0, in the order first seen.
pub(super) struct Interner<T> {
    ids: HashMap<T, usize>,
    pub values: Vec<T>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { ids: HashMap::default(), values: Vec::new() }
    }
}

impl<T: Hash + Eq> Interner<T> {
    pub fn id<Q: Hash + Eq + ToOwned<Owned = T> + ?Sized>(&mut self, value: &Q) -> usize
    where
        T: Borrow<Q>,
    {
        self.ids.get(value).copied().unwrap_or_else(|| {
            self.ids.insert(value.to_owned(), self.values.len());
            self.values.push(value.to_owned());
            self.values.len() - 1
        })
    }
}
