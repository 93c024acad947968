//! Interning: each distinct value is defined once per epoch, in the chunk that first needs it.

use super::{Writer, put_record};
use crate::records::{ContextRow, StringRow, tag};
use crate::stacks::{StackRow, put_stacks};
use crate::tables::{BUILT_IN, built_in_frame};
use crate::wire::{Columns, Wire, clip};
use crate::{
    Activity, ActivityId, Context, ContextId, Error, Frame, FrameId, Module, ModuleId, Request,
    RequestId, Stack, StackId, StringId, Thread, ThreadId, limits,
};
use foldhash::HashMap;
use std::hash::Hash;
use std::io::Write;

struct Interner<K, R> {
    ids: HashMap<K, u32>,
    next: u32,
    /// The definitions that no chunk has yet.
    rows: Vec<R>,
    limit: usize,
    name: &'static str,
}

impl<K: Hash + Eq, R> Interner<K, R> {
    fn new(name: &'static str, limit: usize, built_in: impl IntoIterator<Item = K>) -> Self {
        let ids: HashMap<K, u32> = built_in.into_iter().zip(0..).collect();
        Self { next: ids.len().max(2) as u32, ids, rows: Vec::new(), limit, name }
    }

    fn add(&mut self, key: K, row: R) -> Result<u32, Error> {
        if self.next as usize >= self.limit {
            return Err(Error::Limit(self.name));
        }
        self.ids.insert(key, self.next);
        self.rows.push(row);
        self.next += 1;
        Ok(self.next - 1)
    }

    fn put(&mut self, tag: u32, out: &mut Vec<u8>)
    where
        R: Columns,
    {
        self.put_with(tag, out, R::put_rows);
    }

    fn put_with(&mut self, tag: u32, out: &mut Vec<u8>, put_rows: fn(&[R], &mut Vec<u8>)) {
        if !self.rows.is_empty() {
            put_record(tag, out, |body| {
                (self.next - self.rows.len() as u32).put(body);
                put_rows(&self.rows, body);
            });
            self.rows = Vec::new();
        }
    }
}

impl<K: Hash + Eq + Clone + Columns> Interner<K, K> {
    /// The key's id, and whether it is new.
    fn intern(&mut self, key: &K) -> Result<(u32, bool), Error> {
        match self.ids.get(key) {
            Some(&id) => Ok((id, false)),
            None => Ok((self.add(key.clone(), key.clone())?, true)),
        }
    }
}

pub(super) struct Definitions {
    strings: Interner<Box<str>, StringRow>,
    modules: Interner<Module, Module>,
    frames: Interner<Frame, Frame>,
    stacks: Interner<Stack, StackRow>,
    contexts: Interner<Context, ContextRow>,
    threads: Interner<Thread, Thread>,
    activities: Interner<Activity, Activity>,
    requests: Interner<Request, Request>,
    stack_depths: Vec<u16>,
    context_depths: Vec<u16>,
    text_bytes: usize,
}

impl Default for Definitions {
    fn default() -> Self {
        let stack = |id| Stack { parent: StackId::NONE, frame: FrameId(id) };
        Self {
            strings: Interner::new("strings", limits::ENTRIES, BUILT_IN.map(Into::into)),
            modules: Interner::new("modules", limits::MODULES, [Module::default()]),
            frames: Interner::new("frames", limits::ENTRIES, (0..4).map(built_in_frame)),
            stacks: Interner::new("stacks", limits::STACKS, (0..4).map(stack)),
            contexts: Interner::new("contexts", limits::ENTRIES, []),
            threads: Interner::new("threads", limits::ENTRIES, [Thread::default()]),
            activities: Interner::new("activities", limits::ENTRIES, [Activity::default()]),
            requests: Interner::new("requests", limits::REQUESTS, [Request::default()]),
            stack_depths: vec![0, 1, 1, 1],
            context_depths: vec![0, 1],
            text_bytes: BUILT_IN.concat().len(),
        }
    }
}

impl Definitions {
    pub fn put(&mut self, out: &mut Vec<u8>) {
        self.strings.put(tag::STRINGS, out);
        self.modules.put(tag::MODULES, out);
        self.frames.put(tag::FRAMES, out);
        self.stacks.put_with(tag::STACKS, out, put_stacks);
        self.contexts.put(tag::CONTEXTS, out);
        self.threads.put(tag::THREADS, out);
        self.activities.put(tag::ACTIVITIES, out);
        self.requests.put(tag::REQUESTS, out);
    }

    fn add_text(&mut self, bytes: usize) -> Result<(), Error> {
        if self.text_bytes + bytes > limits::TEXT_BYTES {
            return Err(Error::Limit("text in an epoch"));
        }
        self.text_bytes += bytes;
        Ok(())
    }
}

fn deeper(depths: &[u16], parent: usize) -> Result<u16, Error> {
    depths.get(parent).and_then(|depth| depth.checked_add(1)).ok_or(Error::Limit("depth"))
}

/// Each of these gives a value's id in the open epoch, and defines it if it is new. They fail when
/// a table is at its [limit](crate::limits), or when a full chunk cannot be written.
impl<W: Write> Writer<W> {
    /// Interns a string, cut to [`limits::STRING_BYTES`].
    pub fn string(&mut self, text: &str) -> Result<StringId, Error> {
        let text = clip(text);
        if let Some(&id) = self.definitions.strings.ids.get(text) {
            return Ok(StringId(id));
        }
        self.reserve(1, text.len())?;
        self.definitions.add_text(text.len())?;
        self.definitions.strings.add(text.into(), StringRow { text: text.into() }).map(StringId)
    }

    /// Interns a module.
    pub fn module(&mut self, module: &Module) -> Result<ModuleId, Error> {
        let bytes = module.path.len() + module.build_id.len();
        if !self.definitions.modules.ids.contains_key(module) {
            self.reserve(1, bytes)?;
            self.definitions.add_text(bytes)?;
        }
        self.definitions.modules.intern(module).map(|(id, _)| ModuleId(id))
    }

    /// Interns a frame.
    pub fn frame(&mut self, frame: Frame) -> Result<FrameId, Error> {
        let (id, new) = self.definitions.frames.intern(&frame)?;
        self.reserve(new.into(), 0).map(|()| FrameId(id))
    }

    /// Interns the stack in which `parent` called `frame`.
    pub fn stack(&mut self, parent: StackId, frame: FrameId) -> Result<StackId, Error> {
        let key = Stack { parent, frame };
        if let Some(&id) = self.definitions.stacks.ids.get(&key) {
            return Ok(StackId(id));
        }
        self.reserve(1, 0)?;
        let Definitions { stacks, stack_depths, .. } = &mut self.definitions;
        let depth = deeper(stack_depths, parent.index())?;
        let id = stacks.add(key, StackRow { up: stacks.next - parent.0, frame })?;
        stack_depths.push(depth);
        Ok(StackId(id))
    }

    /// Interns the context that adds a value to `parent`. `key` may be [`StringId::NONE`].
    pub fn context(
        &mut self,
        parent: ContextId,
        key: StringId,
        value: StringId,
    ) -> Result<ContextId, Error> {
        let context = Context { parent, key, value };
        if let Some(&id) = self.definitions.contexts.ids.get(&context) {
            return Ok(ContextId(id));
        }
        self.reserve(1, 0)?;
        let Definitions { contexts, context_depths, .. } = &mut self.definitions;
        let depth = deeper(context_depths, parent.index())?;
        let id = contexts.add(context, ContextRow { parent, key, value })?;
        context_depths.push(depth);
        Ok(ContextId(id))
    }

    /// Interns a thread.
    pub fn thread(&mut self, thread: Thread) -> Result<ThreadId, Error> {
        let (id, new) = self.definitions.threads.intern(&thread)?;
        self.reserve(new.into(), 0).map(|()| ThreadId(id))
    }

    /// Interns an activity.
    pub fn activity(&mut self, activity: Activity) -> Result<ActivityId, Error> {
        let (id, new) = self.definitions.activities.intern(&activity)?;
        self.reserve(new.into(), 0).map(|()| ActivityId(id))
    }

    /// Interns a request.
    pub fn request(&mut self, request: Request) -> Result<RequestId, Error> {
        let (id, new) = self.definitions.requests.intern(&request)?;
        self.reserve(new.into(), 0).map(|()| RequestId(id))
    }

    /// Roughly how much memory the epoch's definitions take. Starting a new epoch frees it.
    pub fn table_bytes(&self) -> usize {
        let all = &self.definitions;
        let others = [all.strings.next, all.contexts.next, all.threads.next, all.activities.next];
        let entries = all.stacks.next + 2 * (all.frames.next + others.iter().sum::<u32>());
        all.text_bytes + entries as usize * 24 + all.requests.next as usize * 96
    }
}
