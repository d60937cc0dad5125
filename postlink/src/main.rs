//! Reads a module from standard input, and writes it rewritten.

use std::error::Error;
use std::io::{self, Read, Write};

fn main() -> Result<(), Box<dyn Error>> {
    let mut module = Vec::new();
    io::stdin().read_to_end(&mut module)?;
    Ok(io::stdout().write_all(&weirgate_postlink::rewrite(&module)?)?)
}
