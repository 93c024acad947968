//! The command: the only code that prints or chooses an exit status.

mod args;
mod console;
mod merge;

use crate::Error;
use clap::Parser;
use console::Console;
use std::io::ErrorKind;
use std::process::ExitCode;

/// Combines sprofile logs and says where the time went.
#[derive(Parser, Debug)]
#[command(name = "sprofile-merge", version, max_term_width = 100, arg_required_else_help = true)]
struct Cli {
    #[command(flatten)]
    merge: merge::Merge,
}

/// Runs the command on the process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let mut console = Console::default();
    let result = cli.merge.run(&mut console);
    if let Err(Error::NoLogs(notices)) = &result {
        console.add(notices.iter().cloned());
    }
    let damaged = console.finish();
    match result {
        // The reader has all that it wants.
        Err(Error::Io(error)) if error.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            console::say("error", &error.to_string());
            ExitCode::from(if matches!(error, Error::Usage(_)) { 2 } else { 1 })
        }
        Ok(()) if damaged => ExitCode::from(3),
        Ok(()) => ExitCode::SUCCESS,
    }
}
