//! A comparison of two profiles.

use super::{Page, Report, Table, Tone};
use crate::analysis::diff::{Diff, Side};
use crate::analysis::figures::{self, amount};
use crate::human;

impl Report for Diff {
    fn render(&self, page: &mut Page) {
        for (label, side) in [("Before: ", &self.before), ("After:  ", &self.after)] {
            let samples = human::count(side.samples, "sample");
            page.item(Tone::Plain, label, &format!("{}; {samples}", side.scope.describe()));
        }
        page.heading(&self.verdict);
        page.gap();
        let title = format!("<{}", self.by.to_uppercase());
        let titles = ["BEFORE", "AFTER", "DIFF", "CHANGE", "BEFORE/S", "AFTER/S", "CHANGE", &title];
        let mut table = Table::new(titles);
        for row in [&self.all].into_iter().chain(&self.rows) {
            let (total, rate, judged) = (&row.total, &row.per_second, row.on(self.basis));
            let tone = match (judged.significant, judged.difference() > 0.0) {
                (false, _) => Tone::Faint,
                (true, true) => Tone::Alert,
                (true, false) => Tone::Good,
            };
            let value = |value: f64| amount(self.measure, value as u64);
            let sums = [value(total.before), value(total.after), self.signed(total.difference())];
            let rates = [total.relative(), value(rate.before), value(rate.after), rate.relative()];
            table.row(tone, sums.into_iter().chain(rates).chain([row.name.clone()]));
        }
        table.render(page);
        page.more(self.omitted, "row");
        let (which, noun) =
            (if self.inclusive { "Inclusive" } else { "Self" }, figures::noun(self.measure));
        let key =
            format!("{which} {noun}. ~ is within the noise. /S is per second of one process.");
        page.prose(Tone::Faint, &key);
        let of = |label: &str, side: &Side| {
            Vec::from_iter(side.caveats.iter().map(|c| format!("{label}, {c}")))
        };
        page.caveats(&[of("before", &self.before), of("after", &self.after)].concat());
    }
}
