//! A comparison of two profiles.

use super::{Page, Report, Table, Tone};
use crate::analysis::diff::{Diff, Side};
use crate::analysis::figures::{self, amount};
use crate::human;

impl Report for Diff {
    fn render(&self, page: &mut Page) {
        for (label, side) in [("Before: ", &self.before), ("After:  ", &self.after)] {
            let samples =
                (!side.scope.folded).then(|| format!("; {}", human::count(side.samples, "sample")));
            page.item(Tone::Plain, label, &(side.scope.describe() + &samples.unwrap_or_default()));
        }
        page.heading(&self.verdict);
        page.gap();
        let title = format!("<{}", self.by.to_uppercase());
        let (per, rates) = if self.all.per_process.is_some() {
            ("P", " /P is per process.")
        } else {
            ("S", " /S is per second of one process.")
        };
        let (before, after) = (format!("BEFORE/{per}"), format!("AFTER/{per}"));
        let titles = ["BEFORE", "AFTER", "DIFF", "CHANGE", &before, &after, "CHANGE", &title];
        let mut table = Table::new(titles);
        for row in [&self.all].into_iter().chain(&self.rows) {
            let (total, judged) = (&row.total, row.on(self.basis));
            let tone = match (judged.significant, judged.difference() > 0.0) {
                (false, _) => Tone::Faint,
                (true, true) => Tone::Alert,
                (true, false) => Tone::Good,
            };
            let value = |value: f64| amount(self.measure, value as u64);
            let sums = [value(total.before), value(total.after), self.signed(total.difference())];
            let rate =
                row.rate().map(|rate| [value(rate.before), value(rate.after), rate.relative()]);
            let rest = [total.relative()].into_iter().chain(rate.unwrap_or_default());
            table.row(tone, sums.into_iter().chain(rest).chain([row.name.clone()]));
        }
        table.render(page);
        page.more(self.omitted, "row");
        let (which, noun) =
            (if self.inclusive { "Inclusive" } else { "Self" }, figures::noun(self.measure));
        let rates = self.all.rate().map_or("", |_| rates);
        let key = format!("{which} {noun}. ~ is within the noise.{rates}");
        page.prose(Tone::Faint, &key);
        let of = |label: &str, side: &Side| {
            Vec::from_iter(side.caveats.iter().map(|c| format!("{label}, {c}")))
        };
        page.caveats(&[of("before", &self.before), of("after", &self.after)].concat());
    }
}
