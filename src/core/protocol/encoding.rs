//! Unpacks a request body that was sent compressed.

use std::io::{self, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use ruzstd::decoding::StreamingDecoder;

use crate::{Headers, Reason, Refusal};

/// Clients write one. Each costs the set-up of a decoder.
const MAX_ZSTD_FRAMES: usize = 1024;
/// The most that RFC 9659 allows in HTTP. A decoder fills its window before it gives a byte.
const MAX_ZSTD_WINDOW: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coding {
    Gzip,
    Deflate,
    Zstd,
}

impl Coding {
    /// `None` if the body is not compressed.
    pub fn of(headers: &Headers) -> Result<Option<Coding>, Refusal> {
        let named = headers.all("content-encoding").flat_map(|list| list.split(|byte| *byte == b','));
        let mut named = named
            .map(|name| name.trim_ascii().to_ascii_lowercase())
            .filter(|name| name != b"identity" && !name.is_empty());
        match (named.next().as_deref(), named.next()) {
            (None, _) => Ok(None),
            (Some(b"gzip" | b"x-gzip"), None) => Ok(Some(Coding::Gzip)),
            (Some(b"deflate"), None) => Ok(Some(Coding::Deflate)),
            (Some(b"zstd"), None) => Ok(Some(Coding::Zstd)),
            _ => Err(Refusal::invalid("The body's `Content-Encoding` must be one of gzip, deflate and zstd, or none.")),
        }
    }

    /// It stops as soon as the body has grown past `limit`.
    pub fn unpack(self, mut packed: &[u8], limit: u64) -> Result<Vec<u8>, Refusal> {
        let mut body = Vec::new();
        let mut append = |decoder: &mut dyn Read| {
            decoder
                .take((limit + 1).saturating_sub(body.len() as u64))
                .read_to_end(&mut body)
                .map(|_| body.len() as u64)
        };
        let unpacked = match self {
            Coding::Gzip => append(&mut MultiGzDecoder::new(packed)),
            Coding::Deflate => append(&mut ZlibDecoder::new(packed)),
            Coding::Zstd => (1..)
                .find_map(|frames| {
                    let length = StreamingDecoder::new_with_max_window_size(&mut packed, MAX_ZSTD_WINDOW)
                        .map_err(io::Error::other)
                        .and_then(|mut it| append(&mut it));
                    match length {
                        Ok(length) if length <= limit && !packed.is_empty() => {
                            (frames >= MAX_ZSTD_FRAMES).then(|| Err(io::ErrorKind::InvalidData.into()))
                        }
                        done => Some(done),
                    }
                })
                .unwrap_or(Ok(0)),
        };
        match unpacked {
            Ok(length) if length <= limit => Ok(body),
            Ok(_) => Err(Refusal::new(
                Reason::TooLarge,
                format!("The body is over {limit} bytes once unpacked; send less, or use file uploads."),
            )),
            Err(_) => Err(Refusal::invalid("The body is damaged, or not compressed as its `Content-Encoding` says.")),
        }
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::bufread::{GzEncoder, ZlibEncoder};
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    fn packed(coding: Coding, text: &[u8]) -> Vec<u8> {
        let mut packed = Vec::new();
        match coding {
            Coding::Gzip => _ = GzEncoder::new(text, Compression::fast()).read_to_end(&mut packed),
            Coding::Deflate => _ = ZlibEncoder::new(text, Compression::fast()).read_to_end(&mut packed),
            Coding::Zstd => packed = compress_to_vec(text, CompressionLevel::Fastest),
        }
        packed
    }

    #[test]
    fn a_body_is_unpacked_up_to_the_limit_and_damage_is_named() {
        let text = b"word ".repeat(2000);
        for coding in [Coding::Gzip, Coding::Deflate, Coding::Zstd] {
            let packed = packed(coding, &text);
            assert_eq!(coding.unpack(&packed, 10_000).unwrap(), text);
            assert_eq!(coding.unpack(&packed, 9_999).unwrap_err().reason, Reason::TooLarge);
            assert_eq!(coding.unpack(&packed[..packed.len() / 2], 10_000).unwrap_err().reason, Reason::InvalidRequest);
            assert_eq!(coding.unpack(&text, 10_000).unwrap_err().reason, Reason::InvalidRequest);
        }
    }

    #[test]
    fn any_body_comes_back_as_it_was_packed() {
        let mut random = fastrand::Rng::with_seed(1);
        for coding in [Coding::Gzip, Coding::Deflate, Coding::Zstd].repeat(100) {
            let (length, letters) = (random.usize(..5000), random.u8(..));
            let body: Vec<_> = (0..length).map(|_| random.u8(..=letters)).collect();
            assert_eq!(coding.unpack(&packed(coding, &body), length as u64).unwrap(), body);
        }
    }

    #[test]
    fn several_frames_make_one_body() {
        for coding in [Coding::Gzip, Coding::Zstd] {
            assert_eq!(coding.unpack(&[packed(coding, b"ab"), packed(coding, b"cd")].concat(), 9).unwrap(), b"abcd");
        }
        assert!(Coding::Zstd.unpack(&packed(Coding::Zstd, b"").repeat(2000), 9).is_err());
    }

    #[test]
    fn scrambled_bytes_never_panic() {
        let (text, mut random) = (include_bytes!("encoding.rs"), fastrand::Rng::with_seed(1));
        for coding in [Coding::Gzip, Coding::Deflate, Coding::Zstd] {
            let sound = packed(coding, text);
            for _ in 0..2000 {
                let mut packed = sound.clone();
                (0..random.usize(1..4)).for_each(|_| packed[random.usize(..sound.len())] = random.u8(..));
                assert!(coding.unpack(&packed, 20_000).ok().is_none_or(|body| body.len() <= 20_000));
            }
        }
    }
}
