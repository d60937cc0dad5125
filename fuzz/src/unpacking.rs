//! A compressed body. The input is unpacked as it is, and also packed and unpacked again.

use std::io::Read;

use flate2::Compression;
use flate2::bufread::{GzEncoder, ZlibEncoder};
use weirgate_core::protocol::Coding;

const LIMIT: u64 = 64 << 10;

pub fn run(input: &[u8]) -> bool {
    let (mut packed, level) = (Vec::new(), Compression::new(input.len() as u32 % 3));
    let (coding, read) = match input.len() % 2 {
        0 => (Coding::Gzip, GzEncoder::new(input, level).read_to_end(&mut packed)),
        _ => (Coding::Deflate, ZlibEncoder::new(input, level).read_to_end(&mut packed)),
    };
    assert!(read.is_ok() && coding.unpack(&packed, input.len() as u64).as_deref() == Ok(input));

    let bodies = [Coding::Gzip, Coding::Deflate, Coding::Zstd].map(|coding| coding.unpack(input, LIMIT));
    assert!(bodies.iter().flatten().all(|body| body.len() as u64 <= LIMIT));
    bodies.iter().any(Result::is_ok)
}
