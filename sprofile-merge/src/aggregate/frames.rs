//! From a recorded frame to the calls that it stands for: symbolized, then demangled.

use crate::catalog::{demangle, qualify};
use crate::{Catalog, Frame, FrameRef, Module, Symbols};
use foldhash::{HashMap, HashSet};
use sprofile_format::{FrameId, FrameKind, Tables};
use std::sync::Arc;

/// Frames share their strings and modules, through the sets here.
#[derive(Default)]
pub(super) struct Frames {
    symbols: Option<Arc<Symbols>>,
    /// Whether they have added anything.
    pub enriched: bool,
    strings: HashSet<Arc<str>>,
    modules: HashSet<Arc<Module>>,
    /// Symbols, demangled.
    functions: HashMap<Arc<str>, Arc<str>>,
}

impl Frames {
    pub fn new(symbols: Option<Arc<Symbols>>) -> Self {
        Self { symbols, ..Self::default() }
    }

    /// Outermost first.
    pub fn calls(&mut self, id: FrameId, tables: &Tables, catalog: &Catalog) -> Box<[FrameRef]> {
        let frame = tables.frame(id);
        let recorded = Frame {
            function: Arc::default(),
            symbol: self.shared(tables.string(frame.function)),
            module: self.module(tables.module(frame.module)),
            address: frame.address,
            kind: frame.kind,
            file: self.shared(tables.string(frame.file)),
            line: frame.line,
        };
        let calls = self.symbolize(recorded).into_iter();
        calls.map(|call| catalog.add_frame(Frame { function: self.name(&call), ..call })).collect()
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
            call.file = self.shared(if unplaced { "?" } else { &source.file });
            if depth > 0 || frame.symbol.is_empty() {
                call.symbol = self.shared(&source.symbol);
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
            return self.shared(&name);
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

    fn shared(&mut self, text: &str) -> Arc<str> {
        self.strings.get(text).cloned().unwrap_or_else(|| {
            let text = Arc::<str>::from(text);
            self.strings.insert(text.clone());
            text
        })
    }

    fn module(&mut self, loaded: &sprofile_format::Module) -> Option<Arc<Module>> {
        (!loaded.path.is_empty() || loaded.end != 0).then(|| {
            let module = Arc::new(Module::of(loaded));
            self.modules.get(&module).cloned().unwrap_or_else(|| {
                self.modules.insert(module.clone());
                module
            })
        })
    }
}
