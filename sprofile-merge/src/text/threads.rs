//! Time by thread or pool.

use super::{Page, Report, Table, Tone};
use crate::analysis::threads::Threads;
use crate::human;

impl Report for Threads {
    fn render(&self, page: &mut Page) {
        self.scope.render(page);
        page.gap();
        let titles = "<PROCESS|<THREAD|TID|THREADS|AWAITING|QUEUED|CPU|READY|WAIT|ALLOC|LIVE|\
             WORST READY|SWITCHES|PREEMPTED";
        let mut table = Table::new(titles.split('|').chain(["<START FUNCTION"]));
        for row in &self.rows {
            let ([cpu, ready, wait], switches) = (row.times.cells(), row.switches);
            let cells = [
                (self.scope.processes > 1).then(|| row.process.clone()),
                Some(row.name.clone()),
                row.tid.map(|tid| tid.to_string()),
                (row.tid.is_none() && row.threads > 0).then(|| human::number(row.threads)),
                row.pending.map(|pending| human::duration(pending.awaiting_ns)),
                row.pending.map(|pending| human::duration(pending.queued_ns)),
                Some(cpu),
                Some(ready),
                Some(wait),
                row.times.alloc_bytes.map(human::bytes),
                row.times.live_bytes.map(human::bytes),
                row.worst_ready_ns.map(human::duration),
                switches
                    .map(|count| human::number(count.voluntary.saturating_add(count.involuntary))),
                switches.map(|count| human::number(count.involuntary)),
                row.start_function.clone(),
            ];
            table.row(Tone::Plain, cells.map(Option::unwrap_or_default));
        }
        table.render(page);
        page.more(self.omitted, "row");
        page.caveats(&self.caveats);
    }
}
