//! The call tree.

use super::figures::interval;
use super::{Page, Report, Table, Tone};
use crate::analysis::figures::{amount, percent};
use crate::analysis::tree::Tree;

impl Report for Tree {
    fn render(&self, page: &mut Page) {
        /// Past this depth the indentation starts again, after the depth as a number.
        const WRAP: usize = 20;
        self.scope.render(page);
        page.heading(&format!(
            "Shares of {}",
            self.scope.whole(self.measure, self.total, self.samples)
        ));
        let title = if self.bottom_up { "<FUNCTION, THEN ITS CALLERS" } else { "<FUNCTION" };
        let mut table = Table::new(["INCLUSIVE", "SHARE", "95%", "SELF", title]);
        for row in &self.rows {
            let own = (row.own > 0 && !self.bottom_up).then(|| amount(self.measure, row.own));
            let level = (row.depth >= WRAP).then(|| format!("[{}] ", row.depth));
            let indent = "  ".repeat(row.depth % WRAP) + &level.unwrap_or_default();
            let (value, share) = (amount(self.measure, row.value), percent(row.share.value));
            let name = indent + &row.name;
            table.row(
                Tone::Plain,
                [value, share, interval(row.share), own.unwrap_or_default(), name],
            );
        }
        table.render(page);
        if self.omitted > 0 {
            let note = format!("branches left out: {}; see --min and --depth", self.omitted);
            page.prose(Tone::Faint, &note);
        }
        page.caveats(&self.caveats);
    }
}
