//! Suggests what a name that matched nothing may have meant.

use crate::human;
use std::collections::BTreeSet;

/// The few values most like the typed one, as the end of a sentence.
pub(crate) fn suggest(typed: &str, values: impl IntoIterator<Item = String>) -> String {
    const SHOWN: usize = 5;
    let typed = typed.to_lowercase();
    let likeness = |value: &str| {
        let value = value.to_lowercase();
        let tail = value.rsplit(['/', ':', '=']).next().unwrap_or_default();
        let alike = |text| strsim::sorensen_dice(&typed, text);
        f64::from(u8::from(value.contains(&typed))) + alike(&value).max(alike(tail))
    };
    let distinct: BTreeSet<_> = values.into_iter().collect();
    let mut ranked: Vec<_> = distinct.into_iter().map(|value| (likeness(&value), value)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let nearest: Vec<_> = ranked.iter().take(SHOWN).map(|(_, value)| value.as_str()).collect();
    match ranked.len() {
        0 => "the logs have none".into(),
        1..=SHOWN => format!("the logs have: {}", nearest.join(", ")),
        all => format!("the nearest of {}: {}", human::number(all as u64), nearest.join(", ")),
    }
}
