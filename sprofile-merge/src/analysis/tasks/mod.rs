//! Async tasks that are on no thread: where they wait, for how long, and whether they are stuck.

pub(crate) mod last;
pub(crate) mod pending;
pub(crate) mod routes;
pub(crate) mod stuck;

use crate::catalog::span_of;
use crate::{Catalog, FrameKind, StackRef};
use serde::Serialize;
use std::fmt;

/// What names a place in a task.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub(crate) struct Site {
    /// The innermost of the user's functions that has a frame; with no span either, a library's.
    pub function: Option<String>,
    /// The innermost span, if no function has its name.
    pub span: Option<String>,
}

impl Site {
    /// `chain` is a chain of awaits.
    pub fn of(catalog: &Catalog, chain: StackRef) -> Self {
        let mut own = catalog.recorded_frames(chain).filter(|it| it.1).map(|it| it.0).peekable();
        let span = own.next_if(|frame| span_of(&frame.function).is_some());
        let function = match span {
            // An address adds nothing to a span's name.
            Some(_) => own.next().filter(|frame| !frame.symbol.is_empty()),
            None => Some(catalog.frame(catalog.blame(chain))),
        };
        let function = function.filter(|frame| frame.kind != FrameKind::Marker);
        Self {
            function: function.map(|frame| super::figures::owner(&frame.function).into()),
            span: span.and_then(|frame| span_of(&frame.function)).map(Into::into),
        }
    }

    pub fn is_known(&self) -> bool {
        *self != Self::default()
    }

    /// Such as `awaiting a timer in app::save`.
    pub fn after(&self, doing: &str) -> String {
        if self.is_known() { format!("{doing} in {self}") } else { doing.into() }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.span, &self.function) {
            (Some(span), Some(function)) => write!(f, "{span} (in {function})"),
            (Some(name), None) | (None, Some(name)) => f.write_str(name),
            (None, None) => f.write_str("[no stack]"),
        }
    }
}
