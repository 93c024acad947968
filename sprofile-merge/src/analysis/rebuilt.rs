//! Code without names that was rebuilt between the two sides of a comparison.
//!
//! Its functions are known only by address, and one address is not the same function in both builds.

use crate::Profile;
use std::collections::{BTreeMap, BTreeSet};

/// The names of the modules.
pub(super) struct Rebuilt(Vec<String>);

impl Rebuilt {
    pub fn between(profiles: [&Profile; 2]) -> Self {
        let [before, after] = profiles.map(|profile| {
            let mut builds = BTreeMap::<String, BTreeSet<&[u8]>>::new();
            let unnamed = profile.catalog.all_frames().filter(|frame| frame.symbol.is_empty());
            for module in unnamed.filter_map(|frame| frame.module.as_ref()) {
                builds.entry(module.name()).or_default().insert(&module.build_id);
            }
            builds
        });
        let differs = |(name, ids)| after.get(&name).filter(|&then| *then != ids).map(|_| name);
        Self(before.into_iter().filter_map(differs).collect())
    }

    /// One title for all the rows of such a module, if this is one of them.
    pub fn title(&self, title: &str) -> Option<String> {
        self.0.iter().find_map(|module| {
            let (head, tail) = title.split_once(&format!("{module}+0x"))?;
            let tail = tail.trim_start_matches(|digit: char| digit.is_ascii_hexdigit());
            Some(format!("{head}{module} [rebuilt, no symbols]{tail}"))
        })
    }
}
