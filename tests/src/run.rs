//! Runs a program in a folder of its own, under a deadline.

use crate::Recording;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// Far beyond what any host needs, even on a busy machine: it only catches hangs.
const DEADLINE: Duration = Duration::from_secs(180);

/// A program about to run. Its logs go to `logs` in a temporary folder, which is its current one.
pub struct Host {
    /// For anything that the methods do not cover.
    pub command: Command,
    dir: TempDir,
}

/// A host that is running. It is killed when dropped.
pub struct Running {
    child: KilledOnDrop,
    dir: TempDir,
    name: String,
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// What a host left behind.
pub struct Outcome {
    /// How it ended.
    pub status: ExitStatus,
    /// What it printed.
    pub stdout: String,
    /// What it printed as errors.
    pub stderr: String,
    /// Its logs.
    pub log: Recording,
    /// Its folder.
    pub dir: TempDir,
}

impl Host {
    /// It gets none of our `SPROFILE_` variables.
    pub fn new(program: impl AsRef<OsStr>, arguments: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut command = Command::new(program);
        command.args(arguments).current_dir(dir.path()).env_remove("DEBUGINFOD_URLS");
        for (name, _) in std::env::vars_os()
            .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"SPROFILE_"))
        {
            command.env_remove(name);
        }
        let stream = |name| File::create(dir.path().join(name)).unwrap();
        command.stdin(Stdio::null()).stdout(stream("stdout")).stderr(stream("stderr"));
        Self { command, dir }
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Its folder.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Starts it.
    pub fn spawn(mut self) -> Running {
        let start = Instant::now();
        let child = loop {
            match self.command.spawn() {
                // A program just written may still be open in another test's forked child.
                Err(error)
                    if error.raw_os_error() == Some(libc::ETXTBSY)
                        && start.elapsed() < DEADLINE =>
                {
                    sleep(Duration::from_millis(10))
                }
                result => break result.unwrap(),
            }
        };
        Running { child: KilledOnDrop(child), dir: self.dir, name: format!("{:?}", self.command) }
    }

    /// Runs it, and checks that it succeeded in silence and left undamaged logs.
    #[track_caller]
    pub fn run(self) -> Outcome {
        let outcome = self.spawn().wait();
        assert!(
            outcome.status.success() && outcome.stderr.is_empty(),
            "{}\n{}",
            outcome.status,
            outcome.stderr
        );
        assert_eq!(outcome.log.damage, []);
        outcome
    }
}

impl Running {
    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.0.id()
    }

    /// Its folder.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    fn stream(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join(name)).unwrap()).into()
    }

    /// Waits until `ready` holds.
    #[track_caller]
    pub fn until(&mut self, mut ready: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        loop {
            let has_ended = self.child.0.try_wait().unwrap();
            if ready(self) {
                return;
            }
            assert!(
                has_ended.is_none(),
                "{} ended early: {has_ended:?}\n{}",
                self.name,
                self.stream("stderr")
            );
            assert!(start.elapsed() < DEADLINE, "{} hangs\n{}", self.name, self.stream("stderr"));
            sleep(Duration::from_millis(10));
        }
    }

    /// Waits until it has printed `text`.
    #[track_caller]
    pub fn until_printed(&mut self, text: &str) {
        self.until(|host| host.stream("stdout").contains(text));
    }

    /// Waits until its live logs satisfy `ready`.
    #[track_caller]
    pub fn until_logged(&mut self, ready: impl Fn(&Recording) -> bool) {
        self.until(|host| {
            sleep(Duration::from_millis(50));
            ready(&Recording::read(&host.dir().join("logs")))
        });
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: i32) {
        // SAFETY: takes no pointer, and the child has not been reaped, so the id is still its own.
        assert_eq!(unsafe { libc::kill(self.pid() as i32, signal) }, 0);
    }

    /// Waits for it to end, however it does.
    #[track_caller]
    pub fn wait(self) -> Outcome {
        let outcome = self.wait_unread();
        Outcome { log: Recording::read(&outcome.dir.path().join("logs")), ..outcome }
    }

    /// The same with an empty `log`, since deep stacks are slow to read in a debug build.
    #[track_caller]
    pub fn wait_unread(mut self) -> Outcome {
        self.until(|host| host.child.0.try_wait().unwrap().is_some());
        let (status, log) = (self.child.0.wait().unwrap(), Recording::default());
        Outcome {
            status,
            stdout: self.stream("stdout"),
            stderr: self.stream("stderr"),
            log,
            dir: self.dir,
        }
    }
}

impl Outcome {
    /// What the host printed for `name`, each time.
    pub fn facts<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.stdout.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// The first text that the host printed for `name`.
    #[track_caller]
    pub fn text<'a>(&'a self, name: &'a str) -> &'a str {
        self.facts(name).next().unwrap_or_else(|| panic!("no {name} in:\n{}", self.stdout))
    }

    /// The sum of the numbers that the host printed for `name`.
    #[track_caller]
    pub fn number(&self, name: &str) -> f64 {
        self.text(name);
        self.facts(name).map(|text| text.parse::<f64>().unwrap()).sum()
    }
}

/// `sprofile-merge` or an example, which a test run of the whole workspace builds beside `host`.
#[track_caller]
pub fn sibling(host: &str, name: &str) -> PathBuf {
    let path = Path::new(host).with_file_name(name);
    assert!(path.exists(), "{path:?} is missing; run `cargo test --workspace`, or build it first");
    path
}

/// Checks that `value` is within `tolerance` of `truth`.
#[track_caller]
pub fn assert_near(what: &str, value: f64, truth: f64, tolerance: f64) {
    assert!(
        (value - truth).abs() <= tolerance,
        "{what}: {value:.4}, but the truth is {truth:.4} ± {tolerance:.4}"
    );
}

/// Checks a share estimated from `samples` independent samples, to 4.5 standard errors: chance
/// alone fails that less than once in 100,000 runs.
#[track_caller]
pub fn assert_share(what: &str, share: f64, truth: f64, samples: usize) {
    assert!(samples >= 100, "{what}: only {samples} samples");
    assert_near(what, share, truth, 4.5 * (truth * (1.0 - truth) / samples as f64).sqrt());
}

/// The command that was built with `program`. It asks no server for symbols.
pub fn merge_beside(program: &str) -> Command {
    let mut command = Command::new(sibling(program, "sprofile-merge"));
    command.env_remove("DEBUGINFOD_URLS");
    command
}
