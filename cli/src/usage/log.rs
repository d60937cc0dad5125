//! Reads a log as a stream of lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use super::record::{self, Record};

const GZIP: [u8; 2] = [0x1f, 0x8b];
const MAX_LINE_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct Findings {
    pub has_text: bool,
    pub damaged: u64,
    /// Its line, and what is wrong with it.
    pub first_damaged: Option<(u64, &'static str)>,
}

pub fn read(path: &Path, visit: &mut dyn FnMut(Record) -> Result<()>) -> Result<Findings> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut source = BufReader::new(source);
    let bytes: Box<dyn Read> =
        if source.fill_buf()?.starts_with(&GZIP) { Box::new(MultiGzDecoder::new(source)) } else { Box::new(source) };
    let mut text = BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes));
    let (mut findings, mut line) = (Findings::default(), Vec::new());
    for number in 1.. {
        line.clear();
        let length = text.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
        if length == 0 {
            break;
        }
        ensure!((length as u64) < MAX_LINE_BYTES, "line {number} is over {} MiB long", MAX_LINE_BYTES >> 20);
        findings.has_text |= !line.trim_ascii().is_empty();
        for found in record::find(&line) {
            match found {
                Ok(record) => visit(record)?,
                Err(cause) => {
                    findings.damaged += 1;
                    findings.first_damaged.get_or_insert((number, cause));
                }
            }
        }
    }
    Ok(findings)
}
