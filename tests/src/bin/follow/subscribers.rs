//! Our layer in each of the usual ways to build a `tracing` subscriber.

use sprofile::tracing::layer;
use sprofile::{Contexts, ctx};
use std::cell::Cell;
use std::io::Write;
use tracing::level_filters::LevelFilter;
use tracing::{Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, registry};

thread_local! {
    static LINES: Cell<usize> = const { Cell::new(0) };
}

struct Counter;

impl Write for Counter {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        LINES.set(LINES.get() + 1);
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[derive(Debug, PartialEq)]
struct Effects {
    lines: usize,
    evaluated: Vec<&'static str>,
}

/// What the host does under `subscriber`, and whether a span at `INFO` and at `DEBUG` is a context.
fn effects(subscriber: impl Subscriber + Send + Sync) -> (Effects, [bool; 2]) {
    let _default = tracing::subscriber::set_default(subscriber);
    let (mut evaluated, mut is_context) = (Vec::new(), [false; 2]);
    let mut note = |what| evaluated.push(what);
    let has_context =
        || format!("{:?}", Contexts::current()) != format!("{:?}", Contexts::default());
    // The first use of a call site differs from the rest.
    for _ in 0..2 {
        tracing::trace!("{:?}", note("trace"));
        tracing::debug!("{:?}", note("debug"));
        tracing::info!("{:?}", note("info"));
        tracing::warn!("{:?}", note("warn"));
        let _ = tracing::enabled!(Level::INFO);
        is_context[0] = tracing::info_span!("info").in_scope(has_context);
        is_context[1] = tracing::debug_span!("debug", a = ?note("span")).in_scope(has_context);
    }
    (Effects { lines: LINES.take(), evaluated }, is_context)
}

pub fn beside_other_layers() {
    drop(ctx!("claims this thread's buffer"));
    macro_rules! log {
        () => {
            fmt::layer().with_writer(|| Counter)
        };
    }
    macro_rules! same {
        ($without:expr => $($with:expr),+) => {$(
            let expected = (effects($without).0, [true, false]);
            assert_eq!(effects($with), expected, "{}", stringify!($with));
        )+};
    }
    same!(registry().with(log!()) =>
        registry().with(log!()).with(layer()),
        registry().with(layer()).with(log!()),
        registry().with(log!().and_then(layer())),
        registry().with(vec![log!().boxed(), layer().boxed()]));
    for level in [LevelFilter::WARN, LevelFilter::INFO, LevelFilter::DEBUG] {
        let filter = || Targets::new().with_default(level).with_target("other", Level::TRACE);
        same!(registry().with(log!().with_filter(filter())) =>
            registry().with(log!().with_filter(filter())).with(layer()),
            registry().with(layer()).with(log!().with_filter(filter())),
            registry().with(log!().with_filter(filter())).with(Some(layer())),
            registry().with(log!().with_filter(filter()).and_then(layer())));
    }
    same!(registry().with(log!()).with(LevelFilter::INFO) =>
        registry().with(log!()).with(LevelFilter::INFO).with(layer()),
        registry().with(layer()).with(log!()).with(LevelFilter::INFO));
    same!(fmt().with_writer(|| Counter).finish() =>
        fmt().with_writer(|| Counter).finish().with(layer()));

    assert_eq!(effects(registry().with(layer())).0.evaluated, [""; 0]);
    assert_eq!(effects(registry().with(layer().level(Level::DEBUG))).1, [true, true]);
    // The `log` crate's macros go by this alone.
    let subscriber = registry().with(layer()).with(log!().with_filter(LevelFilter::WARN));
    assert_eq!(subscriber.max_level_hint(), Some(LevelFilter::INFO));
}
