//! Checks JSON and finds the places of its values, without building or unescaping them.
//!
//! An agent sends its whole conversation with each turn, and nearly all of it is strings full of escapes. serde_json
//! stops at each escape, and reads a value again for each level that is looked into. This does neither.

mod reader;
mod string;
#[cfg(test)]
mod tests;

pub use self::reader::{Error, MAX_DEPTH, Reader, Result};
pub use self::string::{end_of as end_of_string, unescape};

/// Calls `visit` with the key and the raw value of each field of the object that `object` starts with.
pub fn each_field<'a>(object: &'a str, mut visit: impl FnMut(&str, &'a str)) -> Result<()> {
    Reader::new(object).each_field(&mut |key, raw| visit(&key, raw))
}

/// Calls `visit` with each raw item of the list that `list` starts with.
pub fn each_item<'a>(list: &'a str, mut visit: impl FnMut(&'a str)) -> Result<()> {
    Reader::new(list).each_item(&mut visit)
}

/// As `each_field`, for an object or for every object in a list.
pub fn each_inner_field<'a>(raw: &'a str, mut visit: impl FnMut(&str, &'a str)) -> Result<()> {
    let (mut reader, visit) = (Reader::new(raw), &mut |key: std::borrow::Cow<str>, raw| visit(&key, raw));
    if reader.peek() != b'[' {
        return reader.each_field(visit);
    }
    reader.enter(b'[')?;
    while reader.has_item()? {
        reader.each_field(visit)?;
    }
    Ok(())
}
