//! How fast `sprofile-merge` reads, on generated logs.

use crate::{merge_command, row};
use sprofile_format::{
    Activity, Ending, EpochId, Frame, Process, RunId, Sample, StackId, State, Thread, Writer,
};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const MS: u64 = 1_000_000;
const START: u64 = 1_800_000_000_000 * MS;

/// A log of 16 threads, whose stacks are 5 to 35 calls deep among 2,000 functions. It uses each of
/// `stacks` once, and then the first ones most often.
fn generate(
    path: &Path,
    run: u64,
    stacks: usize,
    samples: u64,
) -> Result<(), sprofile_format::Error> {
    const EPOCH_SAMPLES: u64 = 1_440_000;
    let (mut writer, mut rng) = (Writer::new(File::create(path)?)?, fastrand::Rng::with_seed(run));
    let mut process = Process::default();
    (process.service, process.pid, process.started_ns, process.interval_ns) =
        ("api".into(), run as u32, START, 10 * MS);
    let time = |sample: u64| START + (sample / 16 + 1) * 10 * MS;
    for first in (0..samples).step_by(EPOCH_SAMPLES as usize) {
        writer.start_epoch(
            EpochId::new(RunId(run), (first / EPOCH_SAMPLES) as u32),
            &process,
            None,
            time(first),
        )?;
        let (mut shape, mut path, mut ids) = (fastrand::Rng::with_seed(0), Vec::new(), Vec::new());
        for _ in 0..stacks {
            let depth = shape.usize(5..=35);
            path.truncate(depth.min(path.len()).saturating_sub(shape.usize(1..4)));
            while path.len() < depth {
                let (mut frame, function) = (Frame::default(), shape.u64(..2000));
                (frame.function, frame.address) = (
                    writer.string(&format!("app::module{}::function{function}", function % 50))?,
                    16 * function,
                );
                let frame = writer.frame(frame)?;
                path.push(writer.stack(path.last().copied().unwrap_or(StackId::NONE), frame)?);
            }
            ids.extend(path.last());
        }
        let (mut sample, mut activity, mut threads) =
            (Sample::default(), Activity::default(), Vec::new());
        activity.state = State::Running;
        sample.activity = writer.activity(activity)?;
        for serial in 1..=16 {
            let mut thread = Thread::default();
            (thread.tid, thread.serial, thread.name) = (serial, serial, writer.string("worker")?);
            threads.push(writer.thread(thread)?);
        }
        let end = samples.min(first + EPOCH_SAMPLES);
        for n in first..end {
            sample.stack =
                *ids.get(n as usize).unwrap_or(&ids[(rng.f64().powi(3) * stacks as f64) as usize]);
            (sample.thread, sample.end_ns, sample.cpu_ns) =
                (threads[n as usize % 16], time(n), rng.u64(16..24) * MS / 2);
            writer.sample(&sample)?;
            if n % 1280 == 1279 {
                writer.finish_chunk(time(n))?;
            }
        }
        writer.end_epoch(
            time(end),
            if end == samples { Ending::Exited } else { Ending::Continued },
        )?;
    }
    Ok(())
}

/// Seconds of CPU time, and peak MiB. GNU time starts the command, since a child of this process
/// would inherit its peak.
fn cost(program: &Path, arguments: &[&str], files: &[PathBuf]) -> (f64, f64) {
    let mut command = Command::new("time");
    command.args(["-f", "%U %S %M"]).arg(program).args(arguments).args(files).stdout(Stdio::null());
    let output = command.env("RAYON_NUM_THREADS", "1").output().expect("GNU time is not installed");
    let report = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{report}");
    let numbers: Vec<f64> =
        report.lines().last().unwrap().split(' ').map(|word| word.parse().unwrap()).collect();
    (numbers[0] + numbers[1], numbers[2] / 1024.0)
}

pub fn top() {
    let dir = tempfile::tempdir().unwrap();
    let [small, large] = [5_000_000, 50_000_000].map(|samples| {
        let path = dir.path().join("log.sprof");
        generate(&path, 1, 5000, samples).unwrap();
        let tries = [(); 3].map(|()| cost(&merge_command(), &["top"], std::slice::from_ref(&path)));
        tries.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
    });
    row(
        "`top` over 50 million samples",
        format!("{:.1} million a second", 50.0 / large.0),
        "20 million",
        large.0 <= 2.5,
    );
    let result =
        format!("{:.1} times the time; {:.0} MiB, then {:.0}", large.0 / small.0, small.1, large.1);
    row(
        "Ten times the samples",
        result,
        "10 times; the same memory",
        large.0 <= 10.0 * small.0 && large.1 <= 1.1 * small.1,
    );
}

pub fn many_logs() {
    let dir = tempfile::tempdir().unwrap();
    let paths = |extension| {
        (0..1000).map(|run| dir.path().join(format!("{run}.{extension}"))).collect::<Vec<_>>()
    };
    let (logs, profiles) = (paths("sprof"), paths("pb.gz"));
    for (run, (log, profile)) in (1..).zip(logs.iter().zip(&profiles)) {
        generate(log, run, 3600, 3600).unwrap();
        assert!(
            Command::new(merge_command())
                .arg(log)
                .arg("-o")
                .arg(profile)
                .stderr(Stdio::null())
                .status()
                .unwrap()
                .success()
        );
    }
    let ours = cost(&merge_command(), &["top"], &logs);
    // The first run compiles the tool.
    let arguments = ["tool", "pprof", "-top", "-symbolize=none"];
    cost(Path::new("go"), &arguments, &profiles[..1]);
    let theirs = cost(Path::new("go"), &arguments, &profiles);
    row(
        "`top` over 1,000 logs of 3,600 stacks",
        format!(
            "{:.2} s, {:.0} MiB; `go tool pprof` {:.1} s, {:.0} MiB",
            ours.0, ours.1, theirs.0, theirs.1
        ),
        "20 times faster, in a tenth",
        theirs.0 >= 20.0 * ours.0 && theirs.1 >= 10.0 * ours.1,
    );
}
