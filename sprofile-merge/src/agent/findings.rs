//! The summary's findings for each service, for `/metrics`.

use super::metrics::Findings;
use super::{Shared, lock, now_ns};
use crate::analysis::summary::Summary;
use crate::{Measure, Moment, Span};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// How far back they look.
const WINDOW: Duration = Duration::from_secs(600);
/// They are the costliest thing that the agent works out, so they are kept for so many rounds.
const ROUNDS: u32 = 10;

pub(super) struct Recent {
    life: Duration,
    found: Option<(Instant, Findings)>,
}

impl Recent {
    pub fn new(every: Duration) -> Self {
        Self { life: every * ROUNDS, found: None }
    }

    pub fn get(&mut self, shared: &Shared) -> &Findings {
        self.found.take_if(|(since, _)| since.elapsed() > self.life);
        &self.found.get_or_insert_with(|| (Instant::now(), find(shared))).1
    }
}

fn find(shared: &Shared) -> Findings {
    let range = Span::new(now_ns().saturating_sub(WINDOW.as_nanos() as u64), u64::MAX);
    let mut query = shared.query();
    query.filter.from = Some(Moment::from_unix_ns(range.from_ns));
    (query.shape.hide_boilerplate, query.shape.fold_std) = (true, true);
    let mut folder = lock(&shared.folder);
    folder.refresh();
    let processes = folder.epochs.values().filter_map(|epoch| epoch.process.as_ref());
    let services = BTreeSet::from_iter(processes.map(|process| process.service.clone()));
    let each = Vec::from_iter(services.into_iter().filter_map(|service| {
        let logs = folder
            .logs(range, |epoch| epoch.process.as_ref().is_some_and(|it| it.service == service));
        Some((service, logs?))
    }));
    drop(folder);

    let mut findings = Findings::new();
    for (service, logs) in each {
        // It fails only where the logs have just been deleted.
        let Ok(summary) = Summary::new(&logs, &query, Measure::Cpu) else { continue };
        let label = lock(&shared.metrics).label(&service);
        for finding in summary.findings {
            *findings.entry((label.into(), finding.kind)).or_default() += 1;
        }
    }
    findings
}
