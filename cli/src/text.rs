//! The encoding of the files that users write.

use std::borrow::Cow;

use anyhow::{Result, bail};

/// A byte-order mark may say that it is UTF-16.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, encoding, has_errors) = encoding_rs::UTF_8.decode(bytes);
    let line_of = |letter: char| text.split(letter).next().unwrap_or_default().split('\n').count();
    if text.contains('\0') {
        bail!("line {}: it has a zero byte, as UTF-16 or a packed file has; save it as UTF-8 text", line_of('\0'));
    }
    if has_errors {
        bail!(
            "line {}: it is not {} text, and may be in a Windows code page such as 1252; save the file as UTF-8",
            line_of(char::REPLACEMENT_CHARACTER),
            encoding.name()
        );
    }
    Ok(text)
}

/// For a file whose bytes are passed on as they are.
pub fn require_utf8(bytes: &[u8]) -> Result<()> {
    decode(bytes)?;
    if str::from_utf8(bytes).is_err() {
        bail!("it is UTF-16 text; save the file as UTF-8");
    }
    Ok(())
}
