//! From a recorded frame to the calls that it stands for: symbolized, then demangled.
//!
//! Each reading thread remembers its answers, so it takes the catalog's locks only for code that
//! it has not met in any epoch.

use super::epoch::Memo;
use crate::catalog::{demangle, qualify};
use crate::{Catalog, Frame, FrameRef, Module, StackRef, Symbols};
use foldhash::HashMap;
use sprofile_format::{FrameId, FrameKind, ModuleId, StringId, Tables};
use std::sync::Arc;

/// A recorded frame, with this thread's numbers for its strings and module.
#[derive(PartialEq, Eq, Hash)]
struct Recorded {
    symbol: u32,
    file: u32,
    module: Option<u32>,
    address: u64,
    line: u32,
    kind: FrameKind,
}

#[derive(Default)]
pub(super) struct Frames {
    symbols: Option<Arc<Symbols>>,
    /// Whether they have added anything.
    pub enriched: bool,
    strings: HashMap<Arc<str>, u32>,
    /// Symbols, demangled.
    functions: HashMap<Arc<str>, Arc<str>>,
    modules: HashMap<Arc<Module>, u32>,
    /// Each recorded frame's place in `calls`.
    recorded: HashMap<Recorded, u32>,
    /// The calls that it stands for, outermost first.
    calls: Vec<Box<[FrameRef]>>,
    /// By a caller's stack: the first recorded frame met below it, and the stack that they make.
    /// Most stacks have only one callee, so most of a walk down the tree needs no hashing.
    first_callees: Memo<(u32, StackRef)>,
    other_callees: HashMap<(StackRef, u32), StackRef>,
    epoch_strings: Memo<u32>,
    epoch_modules: Memo<u32>,
    epoch_frames: Memo<u32>,
}

impl Frames {
    pub fn new(symbols: Option<Arc<Symbols>>) -> Self {
        Self { symbols, ..Self::default() }
    }

    pub fn start_epoch(&mut self) {
        (self.epoch_strings, self.epoch_modules, self.epoch_frames) = Default::default();
    }

    /// The stack in which `caller` called the frame.
    #[inline]
    pub fn call(
        &mut self,
        caller: StackRef,
        id: FrameId,
        tables: &Tables,
        catalog: &Catalog,
    ) -> StackRef {
        let frame = self.epoch_frames.get(id.index()).unwrap_or_else(|| {
            let frame = self.number(id, tables, catalog);
            self.epoch_frames.set(id.index(), frame)
        });
        let add = || {
            let calls = self.calls[frame as usize].iter();
            calls.fold(caller, |caller, &call| catalog.add_stack(caller, call))
        };
        match self.first_callees.get_or(caller.index(), || (frame, add())) {
            (first, stack) if first == frame => stack,
            _ => *self.other_callees.entry((caller, frame)).or_insert_with(add),
        }
    }

    /// The frame's place in `calls`.
    fn number(&mut self, id: FrameId, tables: &Tables, catalog: &Catalog) -> u32 {
        let frame = tables.frame(id);
        let key = Recorded {
            symbol: self.string(frame.function, tables),
            file: self.string(frame.file, tables),
            module: self.module(frame.module, tables),
            address: frame.address,
            line: frame.line,
            kind: frame.kind,
        };
        if let Some(&known) = self.recorded.get(&key) {
            return known;
        }
        let module = key.module.and_then(|_| {
            let known = self.modules.get_key_value(&Module::of(tables.module(frame.module)));
            known.map(|(module, _)| module.clone())
        });
        let recorded = Frame {
            function: Arc::default(),
            symbol: self.shared(tables.string(frame.function)).0,
            module,
            address: frame.address,
            kind: frame.kind,
            file: self.shared(tables.string(frame.file)).0,
            line: frame.line,
        };
        let calls = self.symbolize(recorded).into_iter();
        let calls =
            calls.map(|call| catalog.add_frame(Frame { function: self.name(&call), ..call }));
        let calls = calls.collect();
        self.calls.push(calls);
        *self.recorded.entry(key).or_insert(self.calls.len() as u32 - 1)
    }

    /// A frame that already has a file was symbolized before, by the recorder or an earlier merge.
    fn symbolize(&mut self, frame: Frame) -> Vec<Frame> {
        let found = match (&self.symbols, &frame.module) {
            (Some(symbols), Some(module))
                if frame.kind == FrameKind::Native && frame.file.is_empty() =>
            {
                symbols.resolve(module, frame.address)
            }
            _ => Vec::new(),
        };
        let mut calls = Vec::new();
        for (depth, source) in found.iter().enumerate() {
            let mut call = Frame { line: source.line, ..frame.clone() };
            // The file is what keeps a merged log's inlined calls from being added again.
            let unplaced = source.file.is_empty() && depth == 0 && found.len() > 1;
            call.file = self.shared(if unplaced { "?" } else { &source.file }).0;
            if depth > 0 || frame.symbol.is_empty() {
                call.symbol = self.shared(&source.symbol).0;
            }
            if depth > 0 {
                call.kind = FrameKind::Inlined;
            }
            calls.push(call);
        }
        self.enriched |= calls.iter().any(|call| *call != frame);
        if calls.is_empty() { vec![frame] } else { calls }
    }

    fn name(&mut self, frame: &Frame) -> Arc<str> {
        let Frame { symbol, module, address, .. } = frame;
        if frame.kind == FrameKind::Inlined
            && let Some(name) = qualify(symbol, &frame.file)
        {
            return self.shared(&name).0;
        }
        if frame.kind == FrameKind::Logical {
            return symbol.clone();
        }
        if !symbol.is_empty() {
            let name = self.functions.entry(symbol.clone());
            return name.or_insert_with(|| demangle(symbol).into()).clone();
        }
        match module {
            Some(module) => format!("{}+{address:#x}", module.name()).into(),
            None => format!("{address:#x}").into(),
        }
    }

    fn shared(&mut self, text: &str) -> (Arc<str>, u32) {
        if let Some((text, &number)) = self.strings.get_key_value(text) {
            return (text.clone(), number);
        }
        let (text, number) = (Arc::<str>::from(text), self.strings.len() as u32);
        self.strings.insert(text.clone(), number);
        (text, number)
    }

    fn string(&mut self, id: StringId, tables: &Tables) -> u32 {
        self.epoch_strings.get(id.index()).unwrap_or_else(|| {
            let text = tables.string(id);
            let number = self.strings.get(text).copied().unwrap_or_else(|| self.shared(text).1);
            self.epoch_strings.set(id.index(), number)
        })
    }

    fn module(&mut self, id: ModuleId, tables: &Tables) -> Option<u32> {
        let loaded = tables.module(id);
        (!loaded.path.is_empty() || loaded.end != 0).then(|| {
            self.epoch_modules.get_or(id.index(), || {
                let next = self.modules.len() as u32;
                *self.modules.entry(Module::of(loaded).into()).or_insert(next)
            })
        })
    }
}
