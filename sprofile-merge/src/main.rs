//! The `sprofile-merge` command.

fn main() -> std::process::ExitCode {
    sprofile_merge::cli::main()
}
