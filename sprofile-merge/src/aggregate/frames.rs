//! From a recorded frame to the calls that it stands for: symbolized, then demangled.

use crate::catalog::{Origin, defining_crate, demangle, demangle_in_full, qualify};
use crate::{Catalog, Frame, FrameRef, Module, Query, Symbols};
use foldhash::{HashMap, HashSet};
use sprofile_format::{FrameId, FrameKind, Tables};
use std::sync::Arc;

/// Frames share their strings and modules, through the sets here.
#[derive(Default)]
pub(super) struct Frames {
    symbols: Option<Arc<Symbols>>,
    instances: bool,
    /// Whether they have added anything.
    pub enriched: bool,
    strings: HashSet<Arc<str>>,
    modules: HashSet<Arc<Module>>,
    /// Symbols, demangled.
    functions: HashMap<Arc<str>, Arc<str>>,
}

impl Frames {
    pub fn new(query: &Query) -> Self {
        Self { symbols: query.symbols.clone(), instances: query.shape.instances, ..Self::default() }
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
            offset: frame.offset,
            origin: Origin::Unknown,
        };
        let calls = self.symbolize(recorded).into_iter();
        let complete =
            |call| Frame { function: self.name(&call), origin: self.origin(&call), ..call };
        calls.map(complete).map(|call| catalog.add_frame(call)).collect()
    }

    fn origin(&self, frame: &Frame) -> Origin {
        let (Some(symbols), Some(module)) = (&self.symbols, &frame.module) else {
            return Origin::Unknown;
        };
        defining_crate(&frame.symbol).map_or(Origin::Unknown, |name| symbols.origin(module, &name))
    }

    /// The compiler keeps one copy of functions whose code is the same, so any of them may have run.
    fn with_aliases(&self, name: Arc<str>, frame: &Frame) -> Arc<str> {
        let (Some(symbols), Some(module), FrameKind::Native) =
            (&self.symbols, &frame.module, frame.kind)
        else {
            return name;
        };
        let mut others = symbols.merged_functions(module, frame.address);
        let own = demangle(&frame.symbol);
        others.retain(|other| *other != own);
        match &others[..] {
            [] => name,
            [other] => format!("{name} or {other}").into(),
            _ => format!("{name} or {} others", others.len()).into(),
        }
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
        let Frame { symbol, module, .. } = frame;
        let address = frame.address.saturating_sub(frame.offset.into());
        if frame.kind == FrameKind::Inlined
            && let Some(name) = qualify(symbol, &frame.file)
        {
            let arguments = symbol.find('<').filter(|_| self.instances).map(|at| &symbol[at..]);
            return self.shared(&(name + arguments.unwrap_or_default()));
        }
        if frame.kind == FrameKind::Logical {
            return symbol.clone();
        }
        if !symbol.is_empty() {
            let name = self.functions.entry(symbol.clone());
            let spell = if self.instances { demangle_in_full } else { demangle };
            let name = name.or_insert_with(|| spell(symbol).into()).clone();
            return self.with_aliases(name, frame);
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
