//! A place in a JSON text, which moves over one value or into one.

use std::borrow::Cow;

use crate::string::{end_of, end_of_short, unescape};

/// A provider's parser may not have stack for more.
pub const MAX_DEPTH: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Error {
    /// It is not JSON, or not of the kind that was asked for.
    Malformed,
    TooDeep,
}

pub type Result<T> = std::result::Result<T, Error>;

/// All that it has passed is valid. A copy goes on from the same place.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
    /// It is just inside a list or an object.
    is_first: bool,
}

/// The next byte that is not white space, with its place. Zero at the end.
#[inline(always)]
fn token(bytes: &[u8], mut at: usize) -> (u8, usize) {
    loop {
        match bytes.get(at) {
            Some(&byte) if byte > b' ' => return (byte, at),
            Some(b' ' | b'\n' | b'\r' | b'\t') => at += 1,
            _ => return (0, at),
        }
    }
}

#[inline(always)]
fn after(bytes: &[u8], at: usize, wanted: u8) -> Result<usize> {
    let (byte, at) = token(bytes, at);
    if byte == wanted { Ok(at + 1) } else { Err(Error::Malformed) }
}

#[inline(always)]
fn after_string(bytes: &[u8], at: usize) -> Result<usize> {
    end_of_short(bytes, at).or_else(|| end_of(bytes, at)).ok_or(Error::Malformed)
}

fn after_digits(bytes: &[u8], at: usize) -> Option<usize> {
    let count = bytes.get(at..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (count > 0).then_some(at + count)
}

/// A number, `true`, `false` or `null`.
#[inline(never)]
fn after_word(bytes: &[u8], mut at: usize) -> Option<usize> {
    match bytes.get(at..)? {
        [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => return Some(at + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => return Some(at + 5),
        [b'-', ..] => at += 1,
        _ => {}
    }
    at = if bytes.get(at) == Some(&b'0') { at + 1 } else { after_digits(bytes, at)? };
    if bytes.get(at) == Some(&b'.') {
        at = after_digits(bytes, at + 1)?;
    }
    match bytes.get(at..)? {
        [b'e' | b'E', b'+' | b'-', ..] => after_digits(bytes, at + 2),
        [b'e' | b'E', ..] => after_digits(bytes, at + 1),
        _ => Some(at),
    }
}

/// `at` is that of a bracket, within which there may be `room` levels.
#[inline(never)]
fn after_nest(bytes: &[u8], mut at: usize, room: usize) -> Result<usize> {
    // One bit for each level, set for an object.
    let (mut levels, mut depth) = ([0u64; MAX_DEPTH.div_ceil(64)], 0);
    let mut wants_key = false;
    loop {
        let (first, start) = token(bytes, at);
        at = match first {
            b'"' => after_string(bytes, start + 1)?,
            _ if wants_key => return Err(Error::Malformed),
            b'[' | b'{' if depth == room => return Err(Error::TooDeep),
            b'[' | b'{' => match token(bytes, start + 1) {
                // Each closing bracket is two after its opening one.
                (next, end) if next == first + 2 => end + 1,
                (_, next) => {
                    wants_key = first == b'{';
                    levels[depth / 64] = levels[depth / 64] << 1 | u64::from(wants_key);
                    (depth, at) = (depth + 1, next);
                    continue;
                }
            },
            _ => after_word(bytes, start).ok_or(Error::Malformed)?,
        };
        if std::mem::take(&mut wants_key) {
            at = after(bytes, at, b':')?;
            continue;
        }
        loop {
            let Some(level) = depth.checked_sub(1) else { return Ok(at) };
            let (is_object, (next, place)) = (levels[level / 64] & 1 == 1, token(bytes, at));
            at = place + 1;
            if next == b',' {
                wants_key = is_object;
                break;
            }
            if next != if is_object { b'}' } else { b']' } {
                return Err(Error::Malformed);
            }
            levels[level / 64] >>= 1;
            depth = level;
        }
    }
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Reader<'a> {
        Reader { text, at: 0, depth: 0, is_first: false }
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    /// The first byte of the next value, or zero.
    #[inline]
    pub fn peek(&mut self) -> u8 {
        let first;
        (first, self.at) = token(self.text.as_bytes(), self.at);
        first
    }

    /// What it has passed since it stood where `earlier` does.
    #[inline(always)]
    pub fn since(&self, earlier: &Reader) -> &'a str {
        self.between(earlier.at, self.at)
    }

    #[inline(always)]
    fn between(&self, start: usize, end: usize) -> &'a str {
        let before = self.text.split_at_checked(end).map_or("", |(before, _)| before);
        before.split_at_checked(start).map_or("", |(_, rest)| rest)
    }

    /// The next value, as it was written.
    #[inline(never)]
    pub fn value(&mut self) -> Result<&'a str> {
        self.value_inlined()
    }

    /// For the one loop that reads nearly every value of a conversation.
    #[inline(always)]
    pub fn value_inlined(&mut self) -> Result<&'a str> {
        let (first, start, bytes) = (self.peek(), *self, self.text.as_bytes());
        self.at = match first {
            b'"' => after_string(bytes, self.at + 1)?,
            b'[' | b'{' => after_nest(bytes, self.at, MAX_DEPTH - self.depth)?,
            _ => after_word(bytes, self.at).ok_or(Error::Malformed)?,
        };
        Ok(self.since(&start))
    }

    /// Moves into the next value, which must start with this bracket.
    #[inline]
    pub fn enter(&mut self, bracket: u8) -> Result<()> {
        self.at = after(self.text.as_bytes(), self.at, bracket)?;
        if self.depth == MAX_DEPTH {
            return Err(Error::TooDeep);
        }
        (self.depth, self.is_first) = (self.depth + 1, true);
        Ok(())
    }

    #[inline(always)]
    fn has_more(&mut self, closing: u8) -> Result<bool> {
        match (self.peek(), std::mem::take(&mut self.is_first)) {
            (next, _) if next == closing => (self.at, self.depth) = (self.at + 1, self.depth.saturating_sub(1)),
            (_, true) => return Ok(true),
            (b',', false) => {
                self.at += 1;
                return Ok(true);
            }
            _ => return Err(Error::Malformed),
        }
        Ok(false)
    }

    /// In a list: whether an item is next. If not, it leaves the list.
    #[inline]
    pub fn has_item(&mut self) -> Result<bool> {
        self.has_more(b']')
    }

    /// In an object: the next key, unescaped, whose value is then next. After the last, it leaves the object.
    #[inline(always)]
    pub fn key(&mut self) -> Result<Option<Cow<'a, str>>> {
        if !self.has_more(b'}')? {
            return Ok(None);
        }
        let bytes = self.text.as_bytes();
        let start = after(bytes, self.at, b'"')?;
        let short = end_of_short(bytes, start);
        let end = short.or_else(|| end_of(bytes, start)).ok_or(Error::Malformed)?;
        self.at = after(bytes, end, b':')?;
        match short {
            Some(_) => Ok(Some(Cow::Borrowed(self.between(start, end - 1)))),
            None => unescape(self.between(start - 1, end)).map(Some).ok_or(Error::Malformed),
        }
    }

    /// Fails unless only white space is left.
    pub fn end(&mut self) -> Result<()> {
        self.peek();
        if self.at == self.text.len() { Ok(()) } else { Err(Error::Malformed) }
    }

    /// Passes an object.
    #[inline(never)]
    pub fn each_field(&mut self, visit: &mut dyn FnMut(Cow<'a, str>, &'a str)) -> Result<()> {
        self.enter(b'{')?;
        while let Some(key) = self.key()? {
            visit(key, self.value_inlined()?);
        }
        Ok(())
    }

    /// Passes a list.
    pub fn each_item(&mut self, visit: &mut dyn FnMut(&'a str)) -> Result<()> {
        self.enter(b'[')?;
        while self.has_item()? {
            visit(self.value()?);
        }
        Ok(())
    }
}
