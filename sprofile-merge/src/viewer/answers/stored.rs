//! The answers that a report carries, since it has nobody to ask.

use super::{Engine, Question};
use crate::viewer::Subject;
use crate::viewer::summary::Draft;
use crate::{Logs, Measure};
use foldhash::HashMap;
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// Beyond the first answers, so many samples and bytes of log are read again for each byte that the
/// report may take. For the usual size, that is a second or two's work.
const WORK_PER_BYTE: u64 = 3;
/// What a reading of the smallest log counts as.
const LEAST_WORK: u64 = 250_000;
/// The most instants that have their threads, and services or processes that have their findings.
const INSTANTS: u64 = 31;
const PARTS: usize = 8;

/// JSON in which each distinct value is kept once. Answers repeat their names and stacks further
/// apart than compression looks.
#[derive(Default)]
struct Values {
    /// An array or an object holds the places of its members, which come before it.
    list: Vec<Value>,
    places: HashMap<Value, usize>,
    bytes: u64,
}

impl Values {
    fn add(&mut self, value: Value) -> usize {
        let flat: Value = match value {
            Value::Array(items) => items.into_iter().map(|item| self.add(item)).collect(),
            Value::Object(fields) => fields.into_iter().map(|(k, v)| (k, self.add(v))).collect(),
            plain => plain,
        };
        *self.places.entry(flat).or_insert_with_key(|flat| {
            self.bytes += flat.to_string().len() as u64;
            self.list.push(flat.clone());
            self.list.len() - 1
        })
    }

    /// Adds it only if all that is kept then fits.
    fn add_within(&mut self, value: Value, max_bytes: u64) -> Option<usize> {
        let (count, bytes) = (self.list.len(), self.bytes);
        let place = self.add(value);
        if self.bytes <= max_bytes {
            return Some(place);
        }
        self.list.truncate(count);
        self.places.retain(|_, place| *place < count);
        self.bytes = bytes;
        None
    }
}

/// As JavaScript writes a time.
fn iso(ms: u64) -> String {
    format!("{:.3}", jiff::Timestamp::from_millisecond(ms as i64).unwrap_or_default())
}

/// Of each tag's last two values, and of the two halves, in every measure.
fn comparisons(within: &Question, draft: &Draft, measures: &[Measure]) -> Vec<Question> {
    let sides = draft.sides();
    let [from, middle, to] = sides.halves.map(iso);
    let tags = sides.tags.iter().take(PARTS);
    let tags = tags.map(|(key, all)| [2, 1].map(|back| format!("{key}={}", all[all.len() - back])));
    let pairs = tags.chain([[format!("{from}..{middle}"), format!("{middle}..{to}")]]);
    let in_each = |[before, after]: [String; 2]| {
        let sides = within.clone().with("before", before).with("after", after);
        measures.iter().map(move |measure| sides.clone().with("measure", measure.name()))
    };
    pairs.flat_map(in_each).collect()
}

/// What is always answered, and what else is likely to be asked, likeliest first.
fn questions(subject: &Subject, draft: &Draft) -> [Vec<Question>; 2] {
    let (runs, measures) = (&draft.overview().runs, draft.measures(subject.measure));
    let mut first = vec![Question::new("summary"), Question::new("hang")];
    if runs.iter().any(|run| !run.panics.is_empty()) {
        first.push(Question::new("hang").with("snapshot", ""));
    }
    first.extend(draft.has_wakers().then(|| Question::new("waits")));

    let mut more = comparisons(&Question::new("diff"), draft, &measures);
    more.extend(draft.instants(INSTANTS).map(|ms| Question::new("hang").with("at", iso(ms))));
    if (2..=PARTS).contains(&runs.len()) {
        more.extend(
            runs.iter().map(|run| Question::new("summary").with("process", run.process.run)),
        );
    }
    let services = BTreeSet::from_iter(runs.iter().map(|run| &run.process.service));
    for service in services.iter().filter(|_| (2..=PARTS).contains(&services.len())) {
        more.push(Question::new("summary").with("service", service));
        more.extend(comparisons(&Question::new("diff").with("service", service), draft, &measures));
    }
    [first, more]
}

/// The questions, each with the place of its answer among the values.
pub(in crate::viewer) fn store(logs: &Logs, subject: &Subject, draft: &Draft) -> Value {
    let (mut values, mut answered) = (Values::default(), Vec::new());
    if !logs.is_folded() {
        let mut engine = Engine::new(logs, subject, draft);
        let [first, more] = questions(subject, draft);
        let readings =
            WORK_PER_BYTE * draft.max_bytes / (logs.bytes() + draft.samples()).max(LEAST_WORK);
        let sure = first.len();
        for (at, question) in first.into_iter().chain(more).enumerate() {
            if at >= sure
                && engine.readings >= sure as u64 + readings
                && !engine.has_read(&question)
            {
                break;
            }
            match values.add_within(engine.answer(&question), draft.max_bytes / 3) {
                Some(place) => answered.push((question, place)),
                None if at >= sure => break,
                None => {}
            }
        }
    }
    json!({ "questions": answered, "values": values.list })
}
