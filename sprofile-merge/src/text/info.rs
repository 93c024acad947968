//! Who was recorded, and how.

use super::{Page, Report, Tone};
use crate::analysis::figures::{self};
use crate::analysis::info::{Header, Info, NoteRow, RunInfo};
use crate::{Span, human};

impl Report for Info {
    fn render(&self, page: &mut Page) {
        self.scope.render(page);
        self.runs.iter().for_each(|run| run.render(page, self.verbose));
    }
}

impl RunInfo {
    fn render(&self, page: &mut Page, verbose: bool) {
        let Header { tags, interval_ns, mode, arch, cores, recorder, .. } = &self.header;
        page.heading(&format!("{}, run {}", self.name, self.run));
        let mut fact =
            |name: &str, text: &str| page.item(Tone::Plain, &format!("  {name:9}"), text);
        let span = Span::new(self.from.0, self.to.0);
        let (period, length) = (human::period(span), human::duration(span.duration_ns()));
        fact("time", &format!("{period} ({length}), {}", self.ending));
        let machine = [self.host.clone(), arch.clone(), human::count((*cores).into(), "core")];
        let how = [
            recorder.clone(),
            format!("mode {mode}"),
            format!("every {}", human::duration(*interval_ns)),
        ];
        for (name, parts) in [("host", machine), ("recorded", how)] {
            fact(name, &Vec::from_iter(parts.into_iter().filter(|p| !p.is_empty())).join(", "));
        }
        tags.iter().for_each(|(key, value)| fact("tag", &format!("{key}={value}")));
        let [cpu, kernel, own] =
            [self.cpu_ns, self.kernel_cpu_ns, self.profiler_ns].map(human::duration);
        fact(
            "cpu",
            &format!("{cpu} in the samples, {kernel} by the kernel, and {own} for the profiler"),
        );
        self.peak_resident_bytes
            .iter()
            .for_each(|&peak| fact("memory", &format!("{} at most", human::bytes(peak))));
        let (samples, epochs) =
            (human::count(self.samples, "sample"), human::count(self.epochs as u64, "epoch"));
        let missing =
            (self.missing_epochs > 0).then(|| format!(" ({} not read)", self.missing_epochs));
        fact("data", &format!("{samples} in {epochs}{}", missing.unwrap_or_default()));
        self.steps.iter().for_each(|step| fact("merged", step));
        self.notes.iter().for_each(|note| fact("note", &note.describe()));
        self.panics.iter().for_each(|message| fact("panic", message));

        let modules = self.modules.iter().map(|module| {
            let stripped = if module.stripped { " (stripped)" } else { "" };
            format!("{}{stripped} {}", module.path, module.build_id)
        });
        for (name, mut lines) in [("file", self.files.clone()), ("module", modules.collect())] {
            let omitted = figures::keep_top(&mut lines, if verbose { 0 } else { 5 });
            lines.extend((omitted > 0).then(|| format!("and {omitted} more; -v lists them")));
            lines.iter().for_each(|line| fact(name, line));
        }
    }
}

impl NoteRow {
    fn describe(&self) -> String {
        let value = match self.kind {
            "loss" => format!(" of {}", human::count(self.value, "sample")),
            "deleted" => format!(" {}", human::count(self.value, "log")),
            "interval" => format!(" {}", human::duration(self.value)),
            _ => String::new(),
        };
        let line = format!("{} {}{value}: {}", human::date_time(self.time.0), self.kind, self.text);
        line.trim_end_matches([':', ' ']).into()
    }
}
