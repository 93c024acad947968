//! The merged log. Each epoch keeps its id, so that it is known again beside its source.

use super::Export;
use crate::aggregate::{Resolution, Rollup};
use crate::load::Part;
use crate::{Epoch, Error, FrameRef, Merge, Module, Sink, Span, StackRef};
use foldhash::HashMap;
use sprofile_format::{self as format, Ending, Event, Sample, Tick, Writer};
use std::io::Write;

type Written<T = ()> = Result<T, format::Error>;

pub(crate) fn write(export: &Export<'_>, out: &mut (dyn Write + Send)) -> Result<(), Error> {
    let Export { logs, query, .. } = *export;
    let range = query.filter.range(logs)?.span;
    let mut exact = query.filter.clone();
    // What `-10m` means depends on the logs, and the steps must tell different cuts apart.
    exact.from = exact.from.map(|_| crate::Moment::from_unix_ns(range.from_ns));
    exact.to = exact.to.map(|_| crate::Moment::from_unix_ns(range.to_ns));
    let cuts = if exact.cuts_epochs() { exact.steps() } else { Vec::new() };
    let mut steps = [cuts, query.shape.steps()].concat();
    let partial = !steps.is_empty();
    steps.extend(export.resolution.map(Resolution::step));
    if steps.is_empty() || query.symbols.is_some() {
        let scan = query.scan(logs, || Discard { stacks: query.symbols.is_some() })?;
        steps.extend(scan.enriched.then(|| SYMBOLIZED.into()));
        if steps.is_empty() {
            return copy(scan.parts, out);
        }
    }
    let (writer, ids) = (Writer::new(out)?, Ids::default());
    let rewriter = Rewriter { writer, steps, partial, range, ids, result: Ok(()) };
    let scan = query.scan_in_order(logs, Rollup::new(rewriter, export.resolution, false))?;
    Ok(scan.sink.inner.result?)
}

const SYMBOLIZED: &str = "symbols added";

/// Reads the logs only to check them, to choose among them, and to see if symbols would be added.
struct Discard {
    stacks: bool,
}

impl Sink for Discard {
    fn sample(&mut self, sample: &Sample, epoch: &mut Epoch<'_>) {
        if self.stacks {
            epoch.stack(sample.stack);
        }
    }

    fn heap(&mut self, heap: &crate::HeapSample, epoch: &mut Epoch<'_>) {
        self.sample(&heap.sample, epoch);
    }

    fn event(&mut self, event: &Event, epoch: &mut Epoch<'_>) {
        if let (Event::Task(task), true) = (event, self.stacks) {
            epoch.stack(task.stack);
        }
    }
}

impl Merge for Discard {
    fn merge(&mut self, _: Self) {}
}

/// Copies whole epochs undecoded, which keeps even the records that this version cannot read,
/// and the evidence of any damage.
fn copy(mut parts: Vec<Part>, out: &mut dyn Write) -> Result<(), Error> {
    parts.sort_by_key(|part| (part.segment.epoch, part.source.name.clone(), part.segment.offset));
    parts.dedup_by(|a, b| a.segment == b.segment && a.source.name == b.source.name);
    for part in parts {
        let gone = |error| Error::Refused(format!("{}: cannot be read: {error}", part.source.name));
        format::copy_segment(part.open().map_err(gone)?, &mut *out)?;
    }
    Ok(())
}

/// The new epoch's ids.
#[derive(Default)]
struct Ids {
    /// Whether the new epoch has been started. One that lies outside the range never is.
    open: bool,
    modules: HashMap<Module, format::ModuleId>,
    frames: HashMap<FrameRef, format::FrameId>,
    stacks: HashMap<StackRef, format::StackId>,
    contexts: HashMap<format::ContextId, format::ContextId>,
    threads: HashMap<format::ThreadId, format::ThreadId>,
    activities: HashMap<format::ActivityId, format::ActivityId>,
    /// Notes from before the range, which apply if the epoch reaches it.
    held: Vec<Event>,
}

struct Rewriter<W> {
    writer: Writer<W>,
    steps: Vec<String>,
    partial: bool,
    range: Span,
    ids: Ids,
    result: Written,
}

impl<W: Write> Rewriter<W> {
    /// Runs `write` in the open epoch, unless something has failed already.
    fn put(
        &mut self,
        epoch: &mut Epoch<'_>,
        write: impl FnOnce(&mut Self, &mut Epoch<'_>) -> Written,
    ) {
        if self.result.is_ok() {
            self.result = self.open(epoch).and_then(|()| write(self, epoch));
        }
    }

    fn open(&mut self, epoch: &Epoch<'_>) -> Written {
        if std::mem::replace(&mut self.ids.open, true) {
            return Ok(());
        }
        let batch = epoch.batch();
        let mut derivation = batch.derivation.clone().unwrap_or_default();
        derivation.sources.push(epoch.source().rsplit('/').next().unwrap_or_default().into());
        let new = self.steps.iter().filter(|step| !derivation.steps.contains(step));
        derivation.steps.extend(new.cloned().collect::<Vec<_>>());
        derivation.partial |= self.partial;
        let time_ns = batch.time_ns.min(self.range.to_ns);
        self.writer.start_epoch(batch.epoch, &batch.process, Some(&derivation), time_ns)?;
        std::mem::take(&mut self.ids.held).iter().try_for_each(|note| self.writer.event(note))
    }

    fn modules(&mut self, epoch: &Epoch<'_>) -> Written {
        for (_, module) in epoch.batch().tables.modules() {
            self.ids.modules.insert(Module::of(module), self.writer.module(module)?);
        }
        Ok(())
    }

    fn frame(&mut self, id: FrameRef, epoch: &Epoch<'_>) -> Written<format::FrameId> {
        if let Some(&known) = self.ids.frames.get(&id) {
            return Ok(known);
        }
        let (source, mut frame) = (epoch.catalog().frame(id), format::Frame::default());
        if let Some(module) = source.module.as_deref() {
            if !self.ids.modules.contains_key(module) {
                self.modules(epoch)?;
            }
            frame.module = self.ids.modules.get(module).copied().unwrap_or_default();
        }
        frame.function = self.writer.string(&source.symbol)?;
        frame.file = self.writer.string(&source.file)?;
        (frame.address, frame.kind, frame.line) = (source.address, source.kind, source.line);
        frame.offset = source.offset;
        Ok(*self.ids.frames.entry(id).or_insert(self.writer.frame(frame)?))
    }

    fn stack(&mut self, id: format::StackId, epoch: &mut Epoch<'_>) -> Written<format::StackId> {
        let source = epoch.stack(id);
        if let Some(&known) = self.ids.stacks.get(&source) {
            return Ok(known);
        }
        let frames: Vec<_> = epoch.catalog().frame_refs(source).collect();
        let mut stack = format::StackId::NONE;
        for &frame in frames.iter().rev().filter(|_| id != format::StackId::NONE) {
            let frame = self.frame(frame, epoch)?;
            stack = self.writer.stack(stack, frame)?;
        }
        Ok(*self.ids.stacks.entry(source).or_insert(stack))
    }

    fn context(&mut self, id: format::ContextId, epoch: &Epoch<'_>) -> Written<format::ContextId> {
        if let Some(&known) = self.ids.contexts.get(&id) {
            return Ok(known);
        }
        let values: Vec<_> = epoch.batch().tables.values(id).collect();
        let mut context = format::ContextId::NONE;
        for (key, value) in values.into_iter().rev() {
            let (key, value) = (self.writer.string(key)?, self.writer.string(value)?);
            context = self.writer.context(context, key, value)?;
        }
        Ok(*self.ids.contexts.entry(id).or_insert(context))
    }

    fn thread(&mut self, id: format::ThreadId, epoch: &Epoch<'_>) -> Written<format::ThreadId> {
        if let Some(&known) = self.ids.threads.get(&id) {
            return Ok(known);
        }
        let tables = &epoch.batch().tables;
        let mut thread = *tables.thread(id);
        thread.name = self.writer.string(tables.string(thread.name))?;
        Ok(*self.ids.threads.entry(id).or_insert(self.writer.thread(thread)?))
    }

    fn activity(
        &mut self,
        id: format::ActivityId,
        epoch: &Epoch<'_>,
    ) -> Written<format::ActivityId> {
        if let Some(&known) = self.ids.activities.get(&id) {
            return Ok(known);
        }
        let tables = &epoch.batch().tables;
        let mut activity = *tables.activity(id);
        activity.syscall = self.writer.string(tables.string(activity.syscall))?;
        Ok(*self.ids.activities.entry(id).or_insert(self.writer.activity(activity)?))
    }

    fn request(&mut self, id: format::RequestId, epoch: &Epoch<'_>) -> Written<format::RequestId> {
        if id == format::RequestId::NONE {
            return Ok(id);
        }
        let tables = &epoch.batch().tables;
        let mut request = *tables.request(id);
        request.name = self.writer.string(tables.string(request.name))?;
        self.writer.request(request)
    }

    fn party(&mut self, party: &mut format::Party, epoch: &mut Epoch<'_>) -> Written {
        party.thread = self.thread(party.thread, epoch)?;
        party.stack = self.stack(party.stack, epoch)?;
        party.context = self.context(party.context, epoch)?;
        party.request = self.request(party.request, epoch)?;
        Ok(())
    }

    /// The sample, with the new epoch's ids.
    fn translate(&mut self, mut sample: Sample, epoch: &mut Epoch<'_>) -> Written<Sample> {
        sample.stack = self.stack(sample.stack, epoch)?;
        sample.context = self.context(sample.context, epoch)?;
        sample.thread = self.thread(sample.thread, epoch)?;
        sample.activity = self.activity(sample.activity, epoch)?;
        sample.request = self.request(sample.request, epoch)?;
        Ok(sample)
    }
}

impl<W: Write + Send> Sink for Rewriter<W> {
    fn begin(&mut self, _: &mut Epoch<'_>) {
        self.ids = Ids::default();
    }

    fn sample(&mut self, sample: &Sample, epoch: &mut Epoch<'_>) {
        self.put(epoch, |this, epoch| {
            let sample = this.translate(*sample, epoch)?;
            this.writer.sample(&sample)
        });
    }

    fn tick(&mut self, tick: &Tick, epoch: &mut Epoch<'_>) {
        self.put(epoch, |this, _| this.writer.tick(tick));
    }

    fn event(&mut self, event: &Event, epoch: &mut Epoch<'_>) {
        let mut event = event.clone();
        if !self.ids.open
            && matches!(&event, Event::Note(note) if note.time_ns < self.range.from_ns)
        {
            return self.ids.held.push(event);
        }
        self.put(epoch, |this, epoch| {
            match &mut event {
                Event::Snapshot(snapshot) => {
                    for thread in &mut snapshot.threads {
                        *thread = this.translate(*thread, epoch)?;
                    }
                }
                Event::Heap(change) => {
                    change.stack = this.stack(change.stack, epoch)?;
                    change.context = this.context(change.context, epoch)?;
                    change.request = this.request(change.request, epoch)?;
                    change.thread = this.thread(change.thread, epoch)?;
                }
                Event::RequestEnd(end) => end.request = this.request(end.request, epoch)?,
                Event::RequestCount(count) => {
                    count.name = this.writer.string(epoch.batch().tables.string(count.name))?;
                }
                Event::Task(task) => {
                    task.context = this.context(task.context, epoch)?;
                    task.request = this.request(task.request, epoch)?;
                    for name in [&mut task.name, &mut task.route] {
                        *name = this.writer.string(epoch.batch().tables.string(*name))?;
                    }
                    (task.stack, task.beside) =
                        (this.stack(task.stack, epoch)?, this.stack(task.beside, epoch)?);
                    this.party(&mut task.waker, epoch)?;
                }
                Event::Lock(wait) => {
                    this.party(&mut wait.waiter, epoch)?;
                    this.party(&mut wait.holder, epoch)?;
                }
                Event::Thread(update) => update.thread = this.thread(update.thread, epoch)?,
                Event::Note(_) => {}
            }
            this.writer.event(&event)
        });
    }

    fn end(&mut self, ending: Ending, epoch: &mut Epoch<'_>) {
        let time_ns = epoch.batch().time_ns;
        if self.ids.open || self.range.contains(time_ns) {
            self.put(epoch, |this, epoch| {
                this.modules(epoch)?;
                let ending = if time_ns > this.range.to_ns { Ending::Continued } else { ending };
                this.writer.end_epoch(time_ns.min(this.range.to_ns), ending)
            });
        }
    }

    fn is_done(&self) -> bool {
        self.result.is_err()
    }
}
