//! Memory by process, over time and by function.

use super::{Page, Report, Table, Tone};
use crate::analysis::figures::{self, percent, ratio};
use crate::analysis::memory::ranks::{ContextRow, FunctionRow, Ranking};
use crate::analysis::memory::{Memory, ProcessRow};
use crate::human;

fn sparkline(values: &[u64]) -> String {
    let (least, most) =
        values.iter().fold((u64::MAX, 0), |(least, most), &v| (v.min(least), v.max(most)));
    let bars = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    values
        .iter()
        .step_by(2)
        .map(|value| bars[(7.0 * ratio(value - least, most - least)).round() as usize])
        .collect()
}

fn signed(bytes: i64) -> String {
    format!("{}{}", if bytes < 0 { "-" } else { "" }, human::bytes(bytes.unsigned_abs()))
}

impl Memory {
    fn render_processes(&self, page: &mut Page) {
        if self.processes.is_empty() {
            return;
        }
        page.heading("Resident memory: its peak, and its parts at the end");
        let mut table = Table::new("<PROCESS|PEAK|AT END|HEAP|FILES|UNEXPLAINED|LIMIT".split('|'));
        let of_limit = |(used, limit)| {
            format!("{:.0}% of {}", (100.0 * ratio(used, limit)).floor(), human::bytes(limit))
        };
        for row in &self.processes {
            let ProcessRow { cgroup_used_bytes: used, cgroup_limit_bytes: limit, .. } = *row;
            let cells = [
                Some(row.name.clone()),
                Some(human::bytes(row.peak_resident_bytes)),
                Some(human::bytes(row.resident_bytes)),
                row.heap_bytes.map(human::bytes),
                (row.file_backed_bytes > 0).then(|| human::bytes(row.file_backed_bytes)),
                row.unexplained_bytes.map(signed),
                used.zip(limit).map(of_limit),
            ];
            let tone = if row.ending == "abrupt" { Tone::Alert } else { Tone::Plain };
            table.row(tone, cells.map(Option::unwrap_or_default));
        }
        table.render(page);
        page.more(self.omitted_processes, "process");
    }

    fn render_curve(&self, page: &mut Page) {
        const BAR: f64 = 16.0;
        let Some(most) = self.curve.iter().map(|row| row.resident_bytes).max() else { return };
        let key = if self.allocated.bytes > 0 { ": █ heap, ░ the rest" } else { "" };
        page.heading(&format!("The most in each {}{key}", human::duration(self.step_ns)));
        let mut table =
            Table::new("TIME|RESIDENT|HEAP|OF LIMIT|ALLOCATING|FAULTS|ON DISK|<".split('|'));
        for row in &self.curve {
            let [heap, all] = [row.heap_bytes.min(row.resident_bytes), row.resident_bytes]
                .map(|bytes| (BAR * ratio(bytes, most)).round() as usize);
            let some = |value: u64, show: fn(u64) -> String| (value > 0).then(|| show(value));
            let cells = [
                Some(row.from.brief(self.scope.span())),
                some(row.resident_bytes, human::bytes),
                some(row.heap_bytes, human::bytes),
                (row.share_of_limit > 0.0)
                    .then(|| format!("{:.0}%", (100.0 * row.share_of_limit).floor())),
                some(row.alloc_bytes_per_second as u64, |bytes| human::bytes(bytes) + "/s"),
                some(row.minor_faults.saturating_add(row.major_faults), human::number),
                some(row.major_faults, human::number),
                Some("█".repeat(heap) + &"░".repeat(all - heap)),
            ];
            table.row(Tone::Plain, cells.map(Option::unwrap_or_default));
        }
        table.render(page);
    }

    fn render_suspects(&self, page: &mut Page) {
        if self.suspects.is_empty() {
            return;
        }
        page.heading("Grew steadily, as a leak would");
        let mut table = Table::new("GROWTH|RATE|TREND|<FUNCTION|<MOSTLY ON|<PROCESS".split('|'));
        for row in &self.suspects {
            let process =
                if self.scope.processes > 1 { row.process.clone() } else { String::new() };
            let figures = [human::bytes(row.growth_bytes), human::rate(row.bytes_per_second)];
            let (trend, context) = (sparkline(&row.live_bytes), figures::path(&row.context));
            let rest = [trend, row.function.clone(), context, process];
            table.row(Tone::Plain, figures.into_iter().chain(rest));
        }
        table.render(page);
    }
}

impl Report for Memory {
    fn render(&self, page: &mut Page) {
        self.scope.render(page);
        page.gap();
        self.findings.iter().for_each(|finding| page.item(Tone::Alert, "! ", &finding.text));
        self.render_processes(page);
        self.render_curve(page);
        self.render_suspects(page);
        self.held.render(
            &format!("Held at {} {}", if self.at == "time" { "that" } else { "the" }, self.at),
            page,
        );
        self.held_at_peak.iter().for_each(|peak| peak.render("Held at the peak", page));
        self.allocated
            .render(&format!("Allocated, at {}", human::rate(self.alloc_bytes_per_second)), page);
        page.caveats(&self.caveats);
    }
}

impl Ranking {
    pub(super) fn render(&self, title: &str, page: &mut Page) {
        if self.bytes == 0 {
            return;
        }
        let (bytes, samples) = (human::bytes(self.bytes), human::count(self.samples, "sample"));
        page.heading(&format!("{title}: {bytes} ({samples})"));
        let mut table = Table::new(["BYTES", "SHARE", "<FUNCTION", "<MOSTLY ON"]);
        for FunctionRow { function, bytes, share, context } in &self.functions {
            let (bytes, share) = (human::bytes(*bytes), percent(share.value));
            table.row(Tone::Plain, [bytes, share, function.clone(), figures::path(context)]);
        }
        table.render(page);
        page.gap();
        let mut table = Table::new(["BYTES", "SHARE", "<CONTEXT"]);
        for ContextRow { context, bytes, share } in &self.contexts {
            table.row(Tone::Plain, [human::bytes(*bytes), percent(share.value), context.clone()]);
        }
        table.render(page);
    }
}
