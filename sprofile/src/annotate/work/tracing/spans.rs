//! Keeps a thread's contexts in step with the spans that it has entered.

#[cfg(recorder)]
use super::pending;
use crate::ContextGuard;
use std::cell::RefCell;
use std::fmt::{self, Write};
use tracing_core::field::{Field, Visit};
use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{LevelFilter, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::{LookupSpan, SpanRef};

/// Spans that a thread has entered and never left must not pile up.
const MOST_ENTERED: usize = 512;

#[derive(Clone, Debug, Default)]
pub(super) struct Spans {
    pub fields: Vec<String>,
}

/// The chosen fields of one span.
#[derive(Default)]
struct Values(Vec<(&'static str, String)>);

struct Visitor<'a>(&'a Spans, Values);

impl Visit for Visitor<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if self.0.fields.iter().any(|name| name == field.name()) {
            let mut text = String::new();
            let _ = write!(text, "{value:?}");
            self.1.0.push((field.name(), text));
        }
    }
}

/// A span whose contexts are in force on this thread.
struct Entered {
    span: Id,
    /// The span whose entry brought it in: itself, or one below it.
    by: Id,
    fields: Vec<ContextGuard>,
    name: Option<ContextGuard>,
}

thread_local! {
    static ENTERED: RefCell<Vec<Entered>> = const { RefCell::new(Vec::new()) };
}

/// Does nothing in a thread's last moments.
fn with_entered(body: impl FnOnce(&mut Vec<Entered>)) {
    let _ = ENTERED.try_with(|entered| entered.try_borrow_mut().map(|mut all| body(&mut all)));
}

fn guards(values: Option<&Values>) -> Vec<ContextGuard> {
    let values = values.iter().flat_map(|values| &values.0);
    values.map(|(key, value)| ContextGuard::__new().__with(key, value)).collect()
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Spans {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut visitor = Visitor(self, Values::default());
        if !self.fields.is_empty() {
            attributes.record(&mut visitor);
        }
        if let Some(span) = (!visitor.1.0.is_empty()).then(|| context.span(id)).flatten() {
            span.extensions_mut().replace(visitor.1);
        }
        #[cfg(recorder)]
        pending::made(id);
    }

    fn on_record(&self, id: &Id, record: &Record<'_>, context: Context<'_, S>) {
        let mut visitor = Visitor(self, Values::default());
        record.record(&mut visitor);
        let Visitor(_, Values(new)) = visitor;
        let Some(span) = context.span(id).filter(|_| !new.is_empty()) else { return };
        let mut extensions = span.extensions_mut();
        let mut values = extensions.remove::<Values>().unwrap_or_default();
        values.0.retain(|(key, _)| new.iter().all(|(other, _)| key != other));
        values.0.extend(new);
        with_entered(|all| {
            if let Some(top) = all.last_mut().filter(|top| top.span == *id && top.name.is_some()) {
                top.fields.clear();
                top.fields = guards(Some(&values));
            }
        });
        extensions.insert(values);
    }
}

impl Spans {
    /// Leaves out the spans below `level`.
    pub fn enter<S: Subscriber + for<'a> LookupSpan<'a>>(
        &self,
        id: &Id,
        level: LevelFilter,
        context: &Context<'_, S>,
    ) {
        let is_wanted = |span: &SpanRef<'_, S>| *span.metadata().level() <= level;
        let Some(span) = context.span(id).filter(is_wanted) else { return };
        with_entered(|all| {
            let is_in = |all: &[Entered], span: &Id| all.iter().any(|has| has.span == *span);
            if all.len() >= MOST_ENTERED {
                return;
            }
            #[cfg(recorder)]
            pending::entered(id, &span);
            if is_in(all, id) {
                let (span, by) = (id.clone(), id.clone());
                return all.push(Entered { span, by, fields: Vec::new(), name: None });
            }
            // A spawned task enters only its innermost span, so the parents are entered here.
            let parents = std::iter::successors(span.parent(), SpanRef::parent);
            let parents = parents.take_while(|parent| !is_in(all, &parent.id())).filter(is_wanted);
            for span in Vec::from_iter(parents).iter().rev().chain([&span]) {
                let name = Some(ContextGuard::__new().__with("", span.name()));
                let fields = if self.fields.is_empty() {
                    Vec::new()
                } else {
                    guards(span.extensions().get())
                };
                all.push(Entered { span: span.id(), by: id.clone(), fields, name });
            }
        });
    }
}

pub(super) fn exit<S: Subscriber + for<'a> LookupSpan<'a>>(id: &Id, _context: &Context<'_, S>) {
    with_entered(|all| {
        let own = all.iter().rposition(|has| has.span == *id && has.by == *id);
        let Some(mut at) = own else { return };
        #[cfg(recorder)]
        pending::left(id, _context);
        loop {
            // Innermost first is the order that costs least.
            all.remove(at).fields.drain(..).rev().for_each(drop);
            match at.checked_sub(1).filter(|&up| all[up].by == *id && all[up].span != *id) {
                Some(parent) => at = parent,
                None => break,
            }
        }
    });
}
