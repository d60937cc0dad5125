//! Finds where a string ends, a block of bytes at a time, and checks its escapes on the way.

use std::borrow::Cow;

use wide::u8x16;

const BLOCK: usize = 64;
const EVEN_BITS: u64 = 0x5555_5555_5555_5555;
/// Keys, roles and ids are within this many pieces of 16 bytes.
const SHORT_PIECES: usize = 2;

#[inline(always)]
fn is(piece: u8x16, byte: u8) -> u8x16 {
    piece.simd_eq(u8x16::splat(byte))
}

/// A quote, or a control byte, which no string may hold.
#[inline(always)]
fn is_end(piece: u8x16) -> u8x16 {
    is(piece, b'"') | is(piece & u8x16::splat(0xe0), 0)
}

/// One bit for each byte of a block.
#[inline(always)]
fn bits(block: &[u8; BLOCK], test: impl Fn(u8x16) -> u8x16) -> u64 {
    let of = |at: usize| u64::from(test(u8x16::from_array(block.as_chunks().0[at])).to_bitmask()) << (16 * at);
    of(0) | of(1) | of(2) | of(3)
}

/// Of a block's backslashes, those that escape the byte after them.
#[inline(always)]
fn escaping(backslashes: u64) -> u64 {
    let starts = backslashes & !(backslashes << 1);
    // Adding a run's first bit to it clears the run, which tells the runs that start at an even place from the others.
    let in_odd_runs = backslashes & backslashes.wrapping_add(starts & EVEN_BITS);
    backslashes & (in_odd_runs ^ EVEN_BITS)
}

/// For the rarer ones. `rest` follows a backslash.
#[inline(always)]
fn is_escape(rest: &[u8]) -> bool {
    match rest {
        [b'u', a, b, c, d, ..] => [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit),
        _ => matches!(rest, [b'r' | b'/' | b'b' | b'f', ..]),
    }
}

/// As `end_of`, for a string that is short and has no escapes.
#[inline(always)]
pub fn end_of_short(bytes: &[u8], at: usize) -> Option<usize> {
    for start in (0..SHORT_PIECES).map(|count| at + 16 * count) {
        let piece = u8x16::from_array(*bytes.get(start..)?.first_chunk()?);
        let stops = (is_end(piece) | is(piece, b'\\')).to_bitmask();
        if stops != 0 {
            return (stops & stops.wrapping_neg() & is(piece, b'"').to_bitmask() != 0)
                .then(|| start + stops.trailing_zeros() as usize + 1);
        }
    }
    None
}

/// `at` is just after a string's opening quote. If the string is valid, returns the place after it.
#[inline(never)]
pub fn end_of(bytes: &[u8], mut at: usize) -> Option<usize> {
    let mut carry = 0;
    loop {
        let rest = bytes.get(at..)?;
        let mut padded;
        let mut blocks = rest.as_chunks().0;
        if blocks.is_empty() {
            padded = [[0; BLOCK]];
            padded[0][..rest.len()].copy_from_slice(rest);
            blocks = &padded;
        }
        // It makes no call, so that V8 keeps all in registers.
        for block in blocks {
            let (mut ends, backslashes) = (bits(block, is_end), bits(block, |piece| is(piece, b'\\')));
            if backslashes | carry != 0 {
                let escaping = escaping(backslashes & !carry);
                let escaped = escaping << 1 | carry;
                let usual = backslashes | bits(block, |piece| is(piece, b'"') | is(piece, b'n') | is(piece, b't'));
                (ends, carry) = (ends & !escaped, escaping >> (BLOCK - 1));
                let mut unusual = escaped & !usual & ends.wrapping_sub(1) & !ends;
                while unusual != 0 {
                    is_escape(bytes.get(at + unusual.trailing_zeros() as usize..)?).then_some(())?;
                    unusual &= unusual - 1;
                }
            }
            if ends != 0 {
                let end = at + ends.trailing_zeros() as usize;
                return (bytes.get(end) == Some(&b'"')).then_some(end + 1);
            }
            at += BLOCK;
        }
    }
}

/// The text of a valid raw string. `None` for any other value, and for a string with half of a surrogate pair.
pub fn unescape(raw: &str) -> Option<Cow<'_, str>> {
    let text = raw.strip_prefix('"')?.strip_suffix('"')?;
    if text.bytes().any(|byte| byte == b'\\') {
        serde_json::from_str(raw).ok().map(Cow::Owned)
    } else {
        Some(text.into())
    }
}
