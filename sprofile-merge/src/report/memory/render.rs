//! The memory view as text.

use super::{Memory, ProcessRow};
use crate::report::figures::{self, ratio};
use crate::report::{Page, Report, Table, Tone, caveats};
use crate::text;

/// In whichever unit of time makes it a readable amount.
pub(super) fn rate(bytes_per_second: f64) -> String {
    let (scale, unit) = if bytes_per_second >= 65536.0 { (1.0, "s") } else { (3600.0, "h") };
    format!("{}/{unit}", text::bytes((bytes_per_second * scale) as u64))
}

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
    format!("{}{}", if bytes < 0 { "-" } else { "" }, text::bytes(bytes.unsigned_abs()))
}

impl Memory {
    fn render_processes(&self, page: &mut Page) {
        if self.processes.is_empty() {
            return;
        }
        page.heading("Resident memory: its peak, and its parts at the end");
        let mut table = Table::new("<PROCESS|PEAK|AT END|HEAP|FILES|UNEXPLAINED|LIMIT".split('|'));
        for row in &self.processes {
            let ProcessRow { cgroup_used_bytes: used, cgroup_limit_bytes: limit, .. } = *row;
            let cells = [
                Some(row.name.clone()),
                Some(text::bytes(row.peak_resident_bytes)),
                Some(text::bytes(row.resident_bytes)),
                row.heap_bytes.map(text::bytes),
                (row.file_backed_bytes > 0).then(|| text::bytes(row.file_backed_bytes)),
                row.unexplained_bytes.map(signed),
                used.zip(limit).map(|(used, limit)| {
                    format!(
                        "{:.0}% of {}",
                        (100.0 * ratio(used, limit)).floor(),
                        text::bytes(limit)
                    )
                }),
            ];
            let tone = if row.ending == "abrupt" { Tone::Alert } else { Tone::Plain };
            table.row(tone, cells.map(Option::unwrap_or_default));
        }
        table.render(page);
        figures::more(page, self.omitted_processes, "process");
    }

    fn render_curve(&self, page: &mut Page) {
        const BAR: f64 = 16.0;
        let Some(most) = self.curve.iter().map(|row| row.resident_bytes).max() else { return };
        let key = if self.allocated.bytes > 0 { ": █ heap, ░ the rest" } else { "" };
        page.heading(&format!("The most in each {}{key}", text::duration(self.step_ns)));
        let mut table =
            Table::new("TIME|RESIDENT|HEAP|OF LIMIT|ALLOCATING|FAULTS|ON DISK|<".split('|'));
        for row in &self.curve {
            let [heap, all] = [row.heap_bytes.min(row.resident_bytes), row.resident_bytes]
                .map(|bytes| (BAR * ratio(bytes, most)).round() as usize);
            let some = |value: u64, show: fn(u64) -> String| (value > 0).then(|| show(value));
            let cells = [
                Some(row.from.brief(self.scope.span())),
                some(row.resident_bytes, text::bytes),
                some(row.heap_bytes, text::bytes),
                (row.share_of_limit > 0.0)
                    .then(|| format!("{:.0}%", (100.0 * row.share_of_limit).floor())),
                some(row.alloc_bytes_per_second as u64, |bytes| text::bytes(bytes) + "/s"),
                some(row.minor_faults.saturating_add(row.major_faults), text::number),
                some(row.major_faults, text::number),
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
            let figures = [
                text::bytes(row.growth_bytes),
                rate(row.bytes_per_second),
                sparkline(&row.live_bytes),
            ];
            table.row(
                Tone::Plain,
                figures.into_iter().chain([
                    row.function.clone(),
                    figures::path(&row.context),
                    process,
                ]),
            );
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
            .render(&format!("Allocated, at {}", rate(self.alloc_bytes_per_second)), page);
        caveats::render(&self.caveats, page);
    }
}
