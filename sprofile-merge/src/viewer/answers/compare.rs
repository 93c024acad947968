//! `diff`'s verdict, with a flame graph in which its rule has judged every frame.

use super::{Engine, Question, options};
use crate::analysis::diff::{Diff, DiffRow, Options};
use crate::analysis::noise::{Estimate, Pair};
use crate::analysis::side::{self, Side};
use crate::analysis::top::Grouping;
use crate::{Error, Overview, Profile};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// A frame with less than this share of both sides together is left out.
const LEAST_SHARE: f64 = 0.002;

/// What there is to compare.
#[derive(Serialize)]
pub(in crate::viewer) struct Sides {
    /// The start, middle and end, in Unix milliseconds.
    pub halves: [u64; 3],
    /// The tags that have two values or more, in the order of versions.
    pub tags: BTreeMap<String, Vec<String>>,
}

impl Sides {
    pub fn new(overview: &Overview, halves: [u64; 3]) -> Self {
        let mut tags = BTreeMap::<_, BTreeSet<_>>::new();
        for (key, value) in overview.runs.iter().flat_map(|run| &run.process.tags) {
            let parts = value.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
            let rank =
                |part: &[u8]| (part.len() * usize::from(part[0].is_ascii_digit()), part.to_vec());
            tags.entry(key.clone()).or_default().insert((Vec::from_iter(parts.map(rank)), value));
        }
        let tags = tags.into_iter().filter(|(_, values)| values.len() > 1);
        let tags = tags.map(|(key, all)| (key, all.into_iter().map(|v| v.1.clone()).collect()));
        Self { halves, tags: tags.collect() }
    }
}

/// A frame's depth, name, two values and whether they differ by more than the noise.
type Frame<'a> = (usize, &'a str, u64, u64, bool);

/// Each frame comes before its callees. The earlier side is scaled to the later.
fn graph<'a>(profiles: &'a [Profile; 2], diff: &Diff, inverted: bool) -> Vec<Frame<'a>> {
    let mut stacks = Vec::<(Vec<&str>, Pair)>::new();
    for (side, profile) in profiles.iter().enumerate() {
        for row in profile.rows.iter().filter(|row| row.totals.get(diff.measure) > 0) {
            let mut names = Vec::from_iter(profile.catalog.frames(row.stack).map(|f| &*f.function));
            if !inverted {
                names.reverse();
            }
            let mut pair = Pair::default();
            pair[side] = Estimate::new(&row.totals, diff.measure).times([diff.scale, 1.0][side]);
            stacks.push((names, pair));
        }
    }
    stacks.sort_by(|a, b| a.0.cmp(&b.0));
    let sum = |stacks: &[(Vec<&str>, Pair)]| {
        stacks.iter().fold(Pair::default(), |sum, (_, pair)| [sum[0] + pair[0], sum[1] + pair[1]])
    };
    let width = |pair: Pair| pair[0].value + pair[1].value;
    let least = LEAST_SHARE * width(sum(&stacks));
    let (mut frames, mut pending) = (Vec::new(), vec![(0, "all", &stacks[..])]);
    while let Some((depth, name, stacks)) = pending.pop() {
        let pair = sum(stacks);
        if width(pair) < least {
            continue;
        }
        let noise = if depth == 0 { diff.noise.of_whole() } else { diff.noise };
        let [before, after] = pair.map(|side| side.value.round() as u64);
        frames.push((depth, name, before, after, noise.is_exceeded(pair)));
        let callees = stacks.chunk_by(|a, b| a.0.get(depth) == b.0.get(depth));
        pending.extend(callees.filter_map(|all| Some((depth + 1, *all[0].0.get(depth)?, all))));
    }
    frames
}

/// The options that say how to compare, and those that say what.
fn split(question: &Question) -> (Vec<(String, String)>, Question) {
    let is_own = |(option, _): &(String, String)| option == "measure" || option == "basis";
    let (own, sides) = question.0.iter().cloned().partition(is_own);
    (own, Question(sides))
}

impl Engine<'_> {
    /// Whether it can answer without reading the logs again.
    pub(super) fn has_read(&self, question: &Question) -> bool {
        self.compared.as_ref().is_some_and(|(sides, _)| *sides == split(question).1)
    }

    pub(super) fn compare(&mut self, question: &Question) -> Result<Value, Error> {
        let ((own, sides), grouping) = (split(question), Grouping::FUNCTIONS);
        let words = Vec::from_iter(own.iter().map(|(option, value)| format!("--{option}={value}")));
        let options: Options = options(&Vec::from_iter(words.iter().map(String::as_str)))?;
        let profiles = match self.compared.take().filter(|(known, _)| *known == sides) {
            Some((_, profiles)) => profiles,
            None => {
                self.readings += 2;
                let query = self.query(&self.subject.brief, &sides)?;
                let read = |option| {
                    let side: Side = sides.get(option).unwrap_or_default().parse()?;
                    side::profile(self.logs, &query, Some(&side), grouping.keep())
                };
                [read("before")?, read("after")?]
            }
        };
        let profiles = &self.compared.insert((sides, profiles)).1;
        let diff = Diff::new(profiles.each_ref(), &grouping, &options, self.logs);
        let row = |row: &DiffRow| {
            let change = row.on(diff.basis);
            json!({
                "name": row.name, "before": change.before, "after": change.after,
                "relative": change.relative(),
            })
        };
        let changed = diff.rows.iter().filter(|row| row.on(diff.basis).significant);
        Ok(json!({
            "verdict": diff.verdict,
            "per": diff.per(),
            "scale": diff.scale,
            "all": row(&diff.all),
            "changed": Vec::from_iter(changed.map(row)),
            "caveats": BTreeSet::from_iter(diff.before.caveats.iter().chain(&diff.after.caveats)),
            "graph": graph(profiles, &diff, false),
            "inverted": graph(profiles, &diff, true),
        }))
    }
}
