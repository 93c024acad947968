//! One thread's tables: its samples, their stacks, and its contexts as markers.

use super::document::Clock;
use super::gather::{Piece, RUNNING, What};
use crate::export::Interner;
use crate::{Catalog, ContextRef, FrameRef, Span, StackRef, human};
use foldhash::HashMap;
use serde::Serialize;
use serde_json::{Value, json};

/// The large tables are typed; a `Value` for each sample would take several times the memory.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Samples {
    length: usize,
    weight_type: &'static str,
    stack: Vec<Option<usize>>,
    time: Vec<f64>,
    weight: Vec<f64>,
    /// Microseconds on a core since the sample before, which is what a track's height shows.
    #[serde(rename = "threadCPUDelta", skip_serializing_if = "Option::is_none")]
    cpu: Option<Vec<u64>>,
}

#[derive(Serialize)]
pub(super) struct Track {
    samples: Samples,
    #[serde(flatten)]
    pub rest: Value,
}

/// A name, a file, and a module's name.
type Function = (usize, Option<usize>, Option<usize>);

#[derive(Default)]
struct Builder {
    strings: Interner<String>,
    resources: Interner<usize>,
    functions: Interner<Function>,
    /// A function, a line and a category.
    frames: Interner<(usize, u32, u8)>,
    /// A caller and a frame.
    stacks: Interner<(Option<usize>, usize)>,
    known_frames: HashMap<FrameRef, (usize, u32)>,
    known_stacks: HashMap<(StackRef, u8), Option<usize>>,
}

/// `pieces` are one thread's, in order of time.
pub(super) fn track(pieces: &[(What, Piece)], catalog: &Catalog, clock: &Clock) -> Track {
    let mut builder = Builder::default();
    let (samples, markers) =
        (builder.samples(pieces, catalog, clock), builder.markers(pieces, catalog, clock));
    let mut rest = builder.tables();
    rest["markers"] = markers;
    Track { samples, rest }
}

fn column<T, U: Serialize>(rows: &[T], get: impl Fn(&T) -> U) -> Value {
    json!(rows.iter().map(get).collect::<Vec<_>>())
}

impl Builder {
    fn string(&mut self, text: &str) -> usize {
        self.strings.id(&*human::escape(text))
    }

    /// A frame's function and line.
    fn frame(&mut self, id: FrameRef, catalog: &Catalog) -> (usize, u32) {
        if let Some(&known) = self.known_frames.get(&id) {
            return known;
        }
        let frame = catalog.frame(id);
        let file = (!frame.file.is_empty()).then(|| self.string(&frame.file));
        let module = frame.module.as_ref().map(|module| self.string(&module.name()));
        let function = (self.string(&frame.function), file, module.map(|m| self.resources.id(&m)));
        *self.known_frames.entry(id).or_insert((self.functions.id(&function), frame.line))
    }

    fn stack(&mut self, What { stack, category, .. }: What, catalog: &Catalog) -> Option<usize> {
        if let Some(&known) = self.known_stacks.get(&(stack, category)) {
            return known;
        }
        let frames: Vec<_> = catalog.frame_refs(stack).collect();
        let id = frames.into_iter().rev().fold(None, |caller, frame| {
            let (function, line) = self.frame(frame, catalog);
            Some(self.stacks.id(&(caller, self.frames.id(&(function, line, category)))))
        });
        *self.known_stacks.entry((stack, category)).or_insert(id)
    }

    /// A sample is a point in this format, so a long one becomes a row of them. Otherwise a wait
    /// would be missing from most of the ranges that it lasted through.
    fn samples(&mut self, pieces: &[(What, Piece)], catalog: &Catalog, clock: &Clock) -> Samples {
        let mut points = Vec::new();
        for &(what, Piece { span, weight }) in pieces {
            let span = clock.clip(span);
            let (stack, parts) =
                (self.stack(what, catalog), (span.duration_ns() / clock.step_ns).max(1));
            let until =
                |part: u64| (u128::from(weight) * u128::from(part) / u128::from(parts)) as u64;
            let time = |part: u64| span.from_ns + span.duration_ns() / parts * (part + 1);
            let running = what.category == RUNNING;
            points.extend(
                (0..parts).map(|part| (time(part), stack, until(part + 1) - until(part), running)),
            );
        }
        points.sort_by_key(|point| point.0);
        let (weight_type, unit) =
            if clock.weighs_time { ("tracing-ms", 1e6) } else { ("bytes", 1.0) };
        Samples {
            length: points.len(),
            cpu: clock
                .has_cpu
                .then(|| points.iter().map(|point| point.2 / 1000 * u64::from(point.3)).collect()),
            weight_type,
            time: points.iter().map(|point| clock.ms(point.0)).collect(),
            stack: points.iter().map(|point| point.1).collect(),
            weight: points.iter().map(|point| point.2 as f64 / unit).collect(),
        }
    }

    /// One marker for each value of a context, for as long as one sample after another has it.
    fn markers(&mut self, pieces: &[(What, Piece)], catalog: &Catalog, clock: &Clock) -> Value {
        let mut markers: Vec<((&str, &str), Span)> = Vec::new();
        let mut open: Vec<usize> = Vec::new();
        let (mut context, mut values) = (ContextRef::default(), Vec::new());
        for (what, Piece { span, .. }) in pieces {
            if std::mem::replace(&mut context, what.context) != context {
                values = catalog.values(context);
            }
            let goes_on = open.iter().zip(&values).take_while(|&(&at, value)| {
                markers[at].0 == *value
                    && span.from_ns.saturating_sub(markers[at].1.to_ns) <= 2 * clock.step_ns
            });
            open.truncate(goes_on.count());
            open.iter().for_each(|&at| markers[at].1.to_ns = markers[at].1.to_ns.max(span.to_ns));
            for &value in &values[open.len()..] {
                open.push(markers.len());
                markers.push((value, *span));
            }
        }
        let names: Vec<_> = markers
            .iter()
            .map(|((key, _), _)| self.string(if key.is_empty() { "context" } else { key }))
            .collect();
        json!({
            "length": markers.len(),
            "name": names,
            "data": column(&markers, |((_, value), _)| json!({"type": "Context", "value": human::escape(value)})),
            "startTime": column(&markers, |(_, span)| clock.ms(span.from_ns)),
            "endTime": column(&markers, |(_, span)| clock.ms(span.to_ns)),
            // An interval.
            "phase": column(&markers, |_| 1),
            "category": column(&markers, |_| 0),
        })
    }

    fn tables(self) -> Value {
        let (stacks, frames) = (&self.stacks.values, &self.frames.values);
        let (functions, resources) = (&self.functions.values, &self.resources.values);
        json!({
            "stringArray": self.strings.values,
            "stackTable": {
                "length": stacks.len(),
                "prefix": column(stacks, |stack| stack.0),
                "frame": column(stacks, |stack| stack.1),
            },
            "frameTable": {
                "length": frames.len(),
                "func": column(frames, |frame| frame.0),
                "line": column(frames, |frame| (frame.1 > 0).then_some(frame.1)),
                "category": column(frames, |frame| frame.2),
                "subcategory": column(frames, |_| 0),
                "address": column(frames, |_| -1),
                "inlineDepth": column(frames, |_| 0),
                "innerWindowID": column(frames, |_| 0),
                "nativeSymbol": column(frames, |_| ()),
                "column": column(frames, |_| ()),
            },
            "funcTable": {
                "length": functions.len(),
                "name": column(functions, |function| function.0),
                "fileName": column(functions, |function| function.1),
                "resource": column(functions, |function| function.2.map_or(-1, |at| at as i64)),
                "isJS": column(functions, |_| false),
                "relevantForJS": column(functions, |_| false),
                "lineNumber": column(functions, |_| ()),
                "columnNumber": column(functions, |_| ()),
            },
            "resourceTable": {
                "length": resources.len(),
                "name": resources,
                // Of unknown type: a library's would have the profiler ask a server for symbols.
                "type": column(resources, |_| 0),
                "lib": column(resources, |_| ()),
                "host": column(resources, |_| ()),
            },
            "nativeSymbols": {"length": 0, "address": [], "functionSize": [], "libIndex": [], "name": []},
        })
    }
}
