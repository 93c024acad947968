//! What changed between two profiles, and whether it is more than noise.

use super::caveats;
use super::figures::{self, Scope, amount, ratio};
use super::noise::{Estimate, NoiseLimit};
use super::top::{self, Grouping, Sort};
use crate::{Logs, Measure, Profile, Run, Totals};
use serde::Serialize;
use sprofile_format::Ending;
use std::collections::BTreeMap;

#[derive(Debug, clap::Args)]
#[group(id = "diff")]
pub(crate) struct Options {
    #[command(flatten)]
    pub rows: top::Options,
    /// What to rank and judge by [default: total for whole runs, as many on each side; else rate]
    #[arg(long)]
    basis: Option<Basis>,
    /// Count a change below this percentage as noise, however many samples show it
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = super::tree::parse_percent)]
    threshold: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Basis {
    /// Sums, as for a job that does the same work each time
    Total,
    /// Sums per second that a process was recorded, as for a service
    Rate,
}

#[derive(Debug, Serialize)]
pub(crate) struct Side {
    pub scope: Scope,
    /// The time recorded, summed over processes.
    pub recorded_ns: u64,
    pub samples: u64,
    pub caveats: Vec<String>,
}

impl Side {
    fn new(profile: &Profile, measure: Measure) -> Self {
        Self {
            scope: Scope::new(&profile.overview),
            recorded_ns: figures::recorded_ns(&profile.overview),
            samples: profile.total.samples(measure),
            caveats: caveats::of(profile, measure),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Change {
    pub before: f64,
    pub after: f64,
    /// The greatest difference that would be noise.
    pub noise: f64,
    pub significant: bool,
}

impl Change {
    fn new([before, after]: [Estimate; 2], bar: NoiseLimit) -> Self {
        let (noise, significant) = (bar.margin(before, after), bar.is_cleared(before, after));
        Self { before: before.value, after: after.value, noise, significant }
    }

    pub fn difference(&self) -> f64 {
        self.after - self.before
    }

    /// Such as `+12%`, or `~+3%` within the noise.
    pub fn relative(&self) -> String {
        let mark = if self.significant { "" } else { "~" };
        match (self.before > 0.0, self.after > 0.0) {
            (true, true) => format!("{mark}{:+.0}%", self.difference() / self.before * 100.0),
            (false, true) => format!("{mark}new"),
            (true, false) => format!("{mark}gone"),
            (false, false) => String::new(),
        }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct DiffRow {
    pub name: String,
    pub total: Change,
    pub per_second: Change,
    /// Whether it changed significantly, and by more than everything else did.
    pub stands_out: bool,
}

impl DiffRow {
    pub fn on(&self, basis: Basis) -> &Change {
        if basis == Basis::Total { &self.total } else { &self.per_second }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Diff {
    pub before: Side,
    pub after: Side,
    pub measure: Measure,
    pub unit: &'static str,
    pub by: String,
    pub inclusive: bool,
    pub basis: Basis,
    /// Whether anything changed significantly on that basis.
    pub significant: bool,
    pub verdict: String,
    pub all: DiffRow,
    pub rows: Vec<DiffRow>,
    pub omitted: usize,
}

fn natural_basis(profiles: [&Profile; 2]) -> Basis {
    let whole = |run: &Run| {
        let ended = matches!(run.ending, Ending::Exited | Ending::Stopped);
        ended && run.span().from_ns <= run.process.started_ns
    };
    let [before, after] = profiles.map(|profile| &profile.overview.runs);
    let alike = before.len() == after.len() && before.iter().chain(after).all(whole);
    if alike { Basis::Total } else { Basis::Rate }
}

impl Diff {
    /// The profiles, before and after, must have kept what `grouping` needs.
    pub fn new(
        profiles: [&Profile; 2],
        grouping: &Grouping,
        options: &Options,
        logs: &Logs,
    ) -> Self {
        let (measure, inclusive) = (options.rows.measure, options.rows.sort == Sort::Inclusive);
        let mut sums = BTreeMap::<String, [Totals; 2]>::new();
        for (side, profile) in profiles.into_iter().enumerate() {
            for sum in grouping.add_up(profile, measure) {
                let totals = if inclusive { sum.inclusive } else { sum.own };
                if totals.get(measure) > 0 {
                    sums.entry(sum.title()).or_default()[side] += &totals;
                }
            }
        }
        let sides = profiles.map(|profile| Side::new(profile, measure));
        let basis = options.basis.unwrap_or_else(|| natural_basis(profiles));
        let wholes = profiles.map(|profile| Estimate::new(&profile.total, measure));
        let compare = |name: String, totals: [Totals; 2], bar: NoiseLimit| {
            let mut sums = totals.map(|totals| Estimate::new(&totals, measure));
            // It is what the samples leave of the kernel's count, so it is as noisy as all of them.
            if name.ends_with("[unsampled]") {
                sums = [0, 1].map(|side| sums[side].as_noisy_as(wholes[side]));
            }
            let rates = [0, 1].map(|side| sums[side].per(sides[side].recorded_ns as f64 / 1e9));
            let (total, per_second) = (Change::new(sums, bar), Change::new(rates, bar));
            let mut row = DiffRow { name, total, per_second, stands_out: false };
            let share = Change::new(
                [0, 1].map(|side| sums[side].of(wholes[side])),
                NoiseLimit::new(1, 0.0),
            );
            let agrees = share.significant && share.difference() * row.on(basis).difference() > 0.0;
            row.stands_out = row.on(basis).significant && agrees;
            row
        };
        let all = compare(
            "[all]".into(),
            profiles.map(|p| p.total),
            NoiseLimit::new(1, options.threshold),
        );
        // A row with a handful of samples cannot clear any bar, so it need not raise it.
        let testable = |totals: &&[Totals; 2]| totals.iter().any(|t| t.samples(measure) >= 5);
        let bar = NoiseLimit::new(sums.values().filter(testable).count(), options.threshold);
        let mut rows: Vec<_> =
            sums.into_iter().map(|(name, totals)| compare(name, totals, bar)).collect();
        // A known time has no variance, so a trifling one would otherwise be significant.
        let trifle = 0.005 * all.on(basis).before.max(all.on(basis).after);
        for row in rows.iter_mut().filter(|row| row.on(basis).difference().abs() < trifle) {
            (row.total.significant, row.per_second.significant, row.stands_out) =
                (false, false, false);
        }
        let size = |row: &DiffRow| (row.on(basis).significant, row.on(basis).difference().abs());
        rows.sort_by(|a, b| size(b).partial_cmp(&size(a)).unwrap_or(std::cmp::Ordering::Equal));

        let significant = rows.iter().chain([&all]).any(|row| row.on(basis).significant);
        let [before, after] = sides;
        let mut diff = Self {
            before,
            after,
            measure,
            unit: figures::unit(measure),
            by: grouping.title(),
            inclusive,
            basis,
            significant,
            verdict: String::new(),
            all,
            rows,
            omitted: 0,
        };
        diff.verdict = diff.judge();
        options.rows.select(&mut diff.rows, |row| row.name.clone(), logs);
        diff.omitted = figures::keep_top(&mut diff.rows, options.rows.top);
        diff
    }

    /// What the earlier side's values must be multiplied by to compare with the later's.
    pub fn scale(&self) -> f64 {
        if self.basis == Basis::Rate {
            ratio(self.after.recorded_ns, self.before.recorded_ns)
        } else {
            1.0
        }
    }

    pub fn signed(&self, difference: f64) -> String {
        let sign = if difference < 0.0 { "-" } else { "+" };
        format!("{sign}{}", amount(self.measure, difference.abs() as u64))
    }

    fn judge(&self) -> String {
        let per = if self.basis == Basis::Rate { " per second" } else { "" };
        let (all, noun) = (self.all.on(self.basis), figures::noun(self.measure) + per);
        if !self.significant {
            let least = ratio(all.noise as u64, all.before as u64) * 100.0;
            return format!(
                "No significant change in {noun}; one of {least:.0}% overall would show."
            );
        }
        let overall =
            format!("Overall, {noun} changed by {}", all.relative().trim_start_matches('~'));
        let overall = if all.significant { overall } else { overall + ", within the noise" };
        let culprit = |row: &DiffRow| {
            let (name, change) = (&row.name, row.on(self.basis));
            format!("{name} {} ({}{per})", change.relative(), self.signed(change.difference()))
        };
        let culprits: Vec<_> =
            self.rows.iter().filter(|row| row.stands_out).take(3).map(culprit).collect();
        match &culprits[..] {
            [] if self.rows.len() < 2 => format!("{overall}."),
            [] => format!(
                "{overall}. No {} changed more than the rest, which points to the machine, the \
                 load or the input rather than to the code.",
                self.by
            ),
            _ => format!("Changed: {}. {overall}.", culprits.join(", ")),
        }
    }
}
