//! Self and inclusive time, as a table.

use super::figures::interval;
use super::{Page, Report, Table, Tone};
use crate::Measure;
use crate::analysis::figures::{amount, percent};
use crate::analysis::top::{Part, Top, TopRow};

impl Report for Top {
    fn render(&self, page: &mut Page) {
        self.scope.render(page);
        let whole = self.scope.whole(self.measure, self.total, self.samples);
        page.heading(&format!("Shares of {whole}"));
        table(&self.rows, self.measure, &self.by).render(page);
        page.more(self.omitted, "row");
        page.caveats(&self.caveats);
    }
}

pub(super) fn table(rows: &[TopRow], measure: Measure, title: &str) -> Table {
    let title = format!("<{}", title.to_uppercase());
    let mut table = Table::new(["SELF", "SHARE", "95%", "INCLUSIVE", "SHARE", "95%", &title]);
    for row in rows {
        let cells = |part: &Part| match part.value {
            0 => ["0".into(), String::new(), String::new()],
            value => [amount(measure, value), percent(part.share.value), interval(part.share)],
        };
        let inclusive = if row.name.is_some() { cells(&row.inclusive) } else { <_>::default() };
        table.row(
            Tone::Plain,
            cells(&row.own).into_iter().chain(inclusive).chain([row.title.clone()]),
        );
    }
    table
}
