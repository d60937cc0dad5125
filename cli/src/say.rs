//! Messages of a command that runs for long.

use std::io::{self, Write};

/// Unlike `eprintln!`, this survives a reader that has gone.
pub fn say(message: &str) {
    _ = io::stderr().write_all(format!("{message}\n").as_bytes());
}
