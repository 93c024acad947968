//! Functions whose live bytes grew steadily, and the contexts that they grew in.

use super::gather::{History, Level, POINTS};
use super::ranks::common_context;
use crate::analysis::figures::{Tally, owner, ratio};
use crate::{Catalog, ContextRef, Overview, RunId};
use serde::Serialize;
use std::collections::BTreeMap;

type Curve = [Level; POINTS + 1];

#[derive(Debug, Serialize)]
pub(crate) struct Suspect {
    #[serde(skip)]
    pub run: RunId,
    pub process: String,
    pub function: String,
    /// The values that most of the growth has in common, outermost first.
    #[serde(rename = "contexts")]
    pub context: Vec<String>,
    /// The name of the requests that most of it was allocated in.
    pub request_name: Option<String>,
    pub growth_bytes: u64,
    pub bytes_per_second: f64,
    /// At evenly spaced times from the process's start in the range to its end.
    #[serde(rename = "trend")]
    pub live_bytes: Vec<u64>,
}

/// The growth, if the least held in each quarter of the time keeps rising by more than sampling
/// explains. Using the least ignores bursts; a cache that fills early and stays full has too few rises.
fn steady_growth(curve: &Curve) -> Option<u64> {
    let floor = |points: &[Level]| points.iter().copied().min_by_key(|level| level.bytes);
    let floors: Vec<Level> = curve.chunks(POINTS / 4).filter_map(floor).collect();
    let (first, last) = (floors[0], floors[3]);
    let growth = last.bytes.saturating_sub(first.bytes);
    let noise = last.bytes as f64 / (last.blocks.max(1) as f64).sqrt();
    // A few large blocks, such as one vector that doubles, are known exactly.
    let least = if last.blocks <= 8 { 8.0 * f64::from(1 << 20) } else { 2.5 * noise };
    let steady = is_steady(&Vec::from_iter(floors.iter().map(|floor| floor.bytes)));
    (growth as f64 >= least.max(f64::from(1 << 20)) && steady)
        .then(|| floors[4].bytes.saturating_sub(curve[0].bytes).max(growth) as u64)
}

/// Whether four or more successive floors rise at least three times, and never fall by much.
pub(crate) fn is_steady(floors: &[i64]) -> bool {
    let growth = floors[3].saturating_sub(floors[0]);
    let steps = || floors.windows(2).map(|pair| pair[1].saturating_sub(pair[0]));
    // Noise can lift the floors after a warm-up, but not by much.
    let goes_on = floors[3].saturating_sub(floors[1]) >= growth / 5 * 2;
    goes_on
        && steps().filter(|&step| step > growth / 16).count() >= 3
        && steps().all(|step| step >= -growth / 16)
}

/// The greatest first.
pub(super) fn find(history: &History<'_>, catalog: &Catalog, overview: &Overview) -> Vec<Suspect> {
    let mut functions = BTreeMap::<_, (Curve, Vec<(ContextRef, i64)>)>::new();
    for (&(site, point), &step) in &history.steps {
        let key =
            (catalog.process(site.process).run, owner(&catalog.frame(site.function).function));
        let (curve, contexts) = functions.entry(key).or_default();
        curve[point..].iter_mut().for_each(|level| level.add(step));
        // What it took on at the start is no part of the leak.
        contexts.extend((point > POINTS / 8).then_some((site.context, step.bytes)));
    }
    let suspect = |((run, function), (curve, contexts)): ((_, &str), (Curve, Vec<_>))| {
        let (growth_bytes, run) = (steady_growth(&curve)?, overview.run(run)?);
        let mut names = Tally::default();
        for (&(process, frame, name), &bytes) in &history.routes {
            let is_here = catalog.process(process).run == run.process.run
                && owner(&catalog.frame(frame).function) == function;
            names.add(&*catalog.request(name).name, if is_here { bytes } else { 0 });
        }
        Some(Suspect {
            request_name: names
                .greatest()
                .map(|(name, _)| name.to_string())
                .filter(|name| !name.is_empty()),
            run: run.process.run,
            process: run.name.clone(),
            function: function.into(),
            context: common_context(&contexts, catalog),
            growth_bytes,
            bytes_per_second: 1e9 * ratio(growth_bytes, run.span().duration_ns()),
            live_bytes: curve.iter().map(|level| level.bytes.max(0) as u64).collect(),
        })
    };
    let mut suspects: Vec<_> = functions.into_iter().filter_map(suspect).collect();
    suspects.sort_by_key(|suspect| std::cmp::Reverse(suspect.growth_bytes));
    suspects
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `mib` gives what is held at each point; `exact` makes it one block.
    fn is_suspect(exact: bool, mib: fn(i64) -> i64) -> bool {
        let level = |mib: i64| Level { bytes: mib << 20, blocks: if exact { 1 } else { 2 * mib } };
        steady_growth(&std::array::from_fn(|point| level(mib(point as i64)))).is_some()
    }

    #[test]
    fn only_steady_growth_is_suspect() {
        assert!(is_suspect(false, |t| t));
        assert!(is_suspect(false, |t| 500 + 20 * t + t % 2 * 900), "under bursts");
        assert!(is_suspect(true, |t| (t as u64 * 5).next_power_of_two() as i64), "one vector");
        assert!(!is_suspect(false, |t| 20 * t.min(10)), "a cache that fills");
        assert!(!is_suspect(false, |t| (100 * t).min(600 + 10 * t)), "and then creeps");
        assert!(!is_suspect(false, |t| 100 * (t % 5)), "a sawtooth");
        assert!(!is_suspect(false, |t| if t > 20 { 900 } else { 1 }), "a burst at the end");
        assert!(!is_suspect(false, |t| 500 + t), "within the noise");
    }
}
