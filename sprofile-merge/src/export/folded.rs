//! Folded stacks: `root;caller;callee value`, as flame graph tools read them.

use super::Export;
use crate::{Dimension, Error, Keep, Measure, Profile, human};
use std::collections::BTreeMap;
use std::io::Write;

pub(crate) fn write(export: &Export<'_>, out: &mut dyn Write) -> Result<(), Error> {
    let profile = export.query.profile(export.logs, Keep::STACK | Dimension::keep(export.by))?;
    export.explain_if_empty(&profile);
    for (stack, value) in fold(&profile, export.by, export.measure) {
        match export.measure.folded(value) {
            // Folded input may have had fractions.
            _ if profile.overview.is_folded() && export.measure.is_time() => {
                writeln!(out, "{stack} {}", value as f64 / 1e3)?
            }
            0 => {}
            value => writeln!(out, "{stack} {value}")?,
        }
    }
    Ok(())
}

/// Each distinct line's frames, escaped and joined by `;`, with its value in the measure's own
/// unit. The profile must have kept stacks and [`Dimension::keep`].
pub(crate) fn fold(profile: &Profile, by: &[Dimension], measure: Measure) -> BTreeMap<String, u64> {
    let mut lines = BTreeMap::<String, u64>::new();
    let mut frames = Vec::new();
    profile.group(by, |roots, row, totals| {
        if totals.get(measure) == 0 {
            return;
        }
        frames.extend(profile.catalog.frames(row.stack).map(|frame| &*frame.function));
        let mut line = String::new();
        for name in roots.iter().map(String::as_str).chain(frames.drain(..).rev()) {
            // The format has no escapes, and `[u8; 32]` must stay one frame.
            line += &human::escape(name).replace(';', ":");
            line.push(';');
        }
        line.pop();
        // A number that ends a line's last frame would be read as a first value.
        let stem = line.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        if stem.ends_with(' ') {
            line.replace_range(stem.len() - 1..stem.len(), "_");
        }
        let sum = lines.entry(line).or_default();
        *sum = sum.saturating_add(totals.get(measure));
    });
    lines
}
