//! Lets the viewer open folded stacks, such as a query engine's answer, by making logs of them.

use crate::{Error, Measure};
use sprofile_format::{
    Ending, EpochId, Event, Frame, HeapChange, Process, RunId, Sample, StackId, Writer,
};
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, TempPath};

/// The mode of such a log, which tells the page that it has stacks and nothing else.
pub(crate) const MODE: &str = "folded";
/// Folded stacks have no time, and 0 would mean unknown.
const TIME_NS: u64 = 1_000_000_000;

/// The viewer's inputs, as logs.
pub(crate) struct Inputs {
    pub paths: Vec<PathBuf>,
    _made: Option<TempPath>,
}

impl Inputs {
    /// The values in `.folded` files are taken to be of `measure`.
    pub fn new(paths: &[PathBuf], measure: Measure) -> Result<Self, Error> {
        let is_folded =
            |path: &PathBuf| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("folded"));
        // Among logs, as in `logs/*`, they are earlier exports and are skipped with a note.
        if !paths.iter().all(is_folded) {
            return Ok(Self { paths: paths.to_vec(), _made: None });
        }
        let (file, made) = NamedTempFile::with_prefix("sprofile-")?.into_parts();
        let mut log = Log { writer: Writer::new(BufWriter::new(file))?, runs: 0, measure };
        let mut seen = std::collections::BTreeSet::new();
        for path in paths {
            if seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
                log.convert(path)?;
            }
        }
        log.writer.get_mut().flush()?;
        Ok(Self { paths: vec![made.to_path_buf()], _made: Some(made) })
    }
}

struct Log {
    writer: Writer<BufWriter<File>>,
    runs: u64,
    measure: Measure,
}

impl Log {
    fn convert(&mut self, path: &Path) -> Result<(), Error> {
        let refuse = |why: String| Error::Refused(format!("{}: {why}", path.display()));
        let bytes = fs::read(path).map_err(|error| refuse(format!("cannot be read: {error}")))?;
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_start_matches('\u{feff}');
        if text.trim().is_empty() {
            return Err(refuse("has no stacks; did the query that wrote it find any?".into()));
        }
        self.start(path)?;
        let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim);
        for (number, line) in (1..).zip(lines).filter(|(_, line)| !line.is_empty()) {
            let parts = line.rsplit_once([' ', '\t']);
            let parsed = parts.and_then(|(stack, value)| Some((stack, value.parse().ok()?)));
            let (stack, value) = parsed.ok_or_else(|| {
                refuse(format!(
                    "line {number} is not UTF-8 text that ends in a whole number, as in \
                     `main;parse 1500`"
                ))
            })?;
            let stack = stack.trim_end();
            let last_word = stack.rsplit_once(char::is_whitespace).map(|(_, word)| word);
            if last_word.is_some_and(|word| word.bytes().all(|byte| byte.is_ascii_digit())) {
                return Err(refuse(format!(
                    "line {number} ends in two numbers; give one value, with no spaces in it, and \
                     join a number that ends a name to it, as in `main;worker_2 1500`"
                )));
            }
            let mut added = self.add(stack, value);
            if matches!(added, Err(sprofile_format::Error::Limit(_))) {
                // The tables are full, and another run has empty ones.
                self.writer.end_epoch(TIME_NS, Ending::Stopped)?;
                self.start(path)?;
                added = self.add(stack, value);
            }
            added.map_err(|error| refuse(format!("line {number} cannot be kept: {error}")))?;
        }
        Ok(self.writer.end_epoch(TIME_NS, Ending::Stopped)?)
    }

    fn start(&mut self, path: &Path) -> Result<(), Error> {
        let mut process = Process::default();
        process.service = path.file_name().unwrap_or_default().to_string_lossy().into();
        (process.mode, process.started_ns) = (MODE.into(), TIME_NS);
        self.runs += 1;
        Ok(self.writer.start_epoch(EpochId::new(RunId(self.runs), 0), &process, None, TIME_NS)?)
    }

    fn add(&mut self, names: &str, value: u64) -> Result<(), sprofile_format::Error> {
        let stack = names.split(';').try_fold(StackId::NONE, |caller, name| {
            let mut frame = Frame::default();
            frame.function = self.writer.string(name)?;
            let frame = self.writer.frame(frame)?;
            self.writer.stack(caller, frame)
        })?;
        if !self.measure.is_time() {
            let mut change = HeapChange::default();
            (change.time_ns, change.stack, change.allocated) = (TIME_NS, stack, value);
            change.live = value.try_into().unwrap_or(i64::MAX);
            return self.writer.event(&Event::Heap(change));
        }
        let mut sample = Sample::default();
        (sample.start_ns, sample.end_ns, sample.stack) = (TIME_NS, TIME_NS, stack);
        *match self.measure {
            Measure::Cpu => &mut sample.cpu_ns,
            Measure::Ready => &mut sample.ready_ns,
            _ => &mut sample.wait_ns,
        } = value.saturating_mul(1000);
        self.writer.sample(&sample)
    }
}
