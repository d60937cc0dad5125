//! The `weirgate` command. Exit status: 0 good, 1 failed, 2 bad usage.

use std::process::ExitCode;

use clap::Parser;
use weirgate_cli::command::{Command, run};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Command::parse()).await {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
