//! An interpreter whose script functions appear in the profile, among its own.
//!
//! ```text
//! cargo run --bin interpreter [SCRIPT]
//! sprofile-merge logs/ --service interpreter --hide '^interpreter::call$' -o flame.svg
//! ```

mod parse;

use parse::{Action, Definition};
use std::hint::black_box;
use std::process::ExitCode;
use std::time::Duration;

const DEEPEST: usize = 2000;
/// A few milliseconds' work.
const BLOCK: u64 = if cfg!(debug_assertions) { 400_000 } else { 5_000_000 };

fn call(program: &[Definition], index: usize, depth: usize) -> Result<(), String> {
    let Definition { name, function, line, body } = &program[index];
    if depth > DEEPEST {
        return Err(format!("calls are nested too deeply in {name}"));
    }
    // These two lines that use `frame` are all that the profiler needs.
    let mut frame = function.enter(*line);
    for (line, action) in body {
        frame.set_line(*line);
        match *action {
            Action::Call(callee, times) => {
                for _ in 0..times {
                    call(program, callee, depth + 1)?;
                }
            }
            Action::Checksum(blocks) => checksum(blocks),
            Action::Sleep(ms) => std::thread::sleep(Duration::from_millis(ms.into())),
        }
    }
    Ok(())
}

#[inline(never)]
fn checksum(blocks: u32) {
    let mut sum = 0u64;
    for word in 0..u64::from(blocks) * BLOCK {
        sum = black_box(sum.rotate_left(5) ^ word);
    }
}

fn run() -> Result<(), String> {
    let program = match std::env::args().nth(1) {
        Some(path) => {
            let source = std::fs::read_to_string(&path).map_err(|cause| format!("{path}: {cause}"));
            parse::parse(&source?, &path)?
        }
        None => parse::parse(include_str!("game.script"), "game.script")?,
    };
    let main = program.iter().position(|definition| definition.name == "main");
    sprofile::start(Duration::from_millis(2));
    call(&program, main.ok_or("the script needs a `def main`")?, 0)
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
