//! Why threads were not running, and who kept them waiting.

use super::{Page, Report, Table, Tone};
use crate::analysis::figures::{self, percent, ratio};
use crate::analysis::waits::{KindRow, WaitRow, Waits};
use crate::human;

impl Report for Waits {
    fn render(&self, page: &mut Page) {
        self.scope.render(page);
        let [cpu, ready, wait] = self.times.cells();
        page.prose(
            Tone::Plain,
            &format!("Running {cpu}, waiting for a core {ready}, blocked {wait}"),
        );
        let share = |row: &KindRow| percent(ratio(row.wait_ns, self.times.wait_ns));
        let kinds: Vec<_> =
            self.kinds.iter().map(|k| format!("{} {}", k.kind.name(), share(k))).collect();
        if !kinds.is_empty() {
            page.item(Tone::Plain, "Blocked on: ", &kinds.join(", "));
        }
        for rows in self.rows.chunk_by(|a, b| a.idle == b.idle) {
            let what = if rows[0].idle { "Idle threads, waiting for work" } else { "Waits" };
            page.heading(&format!("{what}: shares of the {wait} blocked"));
            if !self.stacks {
                table(rows).render(page);
                continue;
            }
            for row in rows {
                table(std::slice::from_ref(row)).render(page);
                row.stack.iter().for_each(|name| page.name(Tone::Plain, "    ", name));
                page.gap();
            }
        }
        page.more(self.omitted, "wait");
        self.locks.render(page, self.stacks);
        self.pending.render(page);
        page.caveats(&self.caveats);
    }
}

pub(super) fn table(rows: &[WaitRow]) -> Table {
    let mut table = Table::new("WAIT|SHARE|LONGEST|SEEN|<KIND|<FUNCTION|<CONTEXT".split('|'));
    for row in rows {
        let others =
            (row.distinct_contexts > 1).then(|| format!(" +{}", row.distinct_contexts - 1));
        let context = row.context().unwrap_or_default() + &others.unwrap_or_default();
        let longest = row.longest_ns.map_or("-".into(), human::duration);
        let figures = [human::duration(row.wait_ns), percent(row.share.value), longest];
        let rest = [human::number(row.seen), row.what(), row.function.clone(), context];
        table.row(Tone::Plain, figures.into_iter().chain(rest));
        // Rows that would look alike differ in their stacks.
        let alike = rows.iter().filter(|other| other.function == row.function).count() > 1;
        if alike && !row.callers().is_empty() {
            table.detail(format!("from {}", row.callers()));
        }
    }
    table
}

impl WaitRow {
    /// Such as `pipe (read)`.
    fn what(&self) -> String {
        let kind = self.kind.name();
        match self.syscall.as_deref() {
            Some("futex") if self.kind == crate::WaitKind::Other => "other (futex)".into(),
            None | Some("futex" | "nanosleep" | "clock_nanosleep") => kind.into(),
            Some(call) => format!("{kind} ({call})"),
        }
    }

    /// The function's nearest callers.
    fn callers(&self) -> String {
        let names = self.stack.iter().map(|name| figures::owner(name));
        let callers = names.skip_while(|&name| name != self.function);
        let callers: Vec<_> = callers.filter(|&name| name != self.function).take(3).collect();
        callers.join(" < ")
    }
}
