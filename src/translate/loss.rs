//! What a translation could not carry: the fields that it left out, or why it could not be made at all.

use std::fmt;

/// Why something cannot be translated. It reads on from "because", and never quotes a prompt.
#[derive(Clone, Debug, PartialEq)]
pub struct Cause(pub String);

pub type Result<T> = std::result::Result<T, Cause>;

pub fn refuse<T>(cause: &str) -> Result<T> {
    Err(Cause(cause.into()))
}

impl Cause {
    /// `word` comes from the network, so only a short and plain part of it is shown, in place of `{}`.
    pub fn naming(sentence: &str, word: &str) -> Cause {
        let is_plain = |it: &char| it.is_ascii_alphanumeric() || "_-.$/".contains(*it);
        Cause(sentence.replace("{}", &format!("`{}`", word.chars().take(48).filter(is_plain).collect::<String>())))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0)
    }
}

/// The names of the fields that were left out, each once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dropped(pub Vec<&'static str>);

impl fmt::Display for Dropped {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.0.join(","))
    }
}

impl Dropped {
    pub fn note(&mut self, name: &'static str) {
        if !self.0.contains(&name) {
            self.0.push(name);
        }
    }

    pub fn note_if(&mut self, holds: bool, name: &'static str) {
        if holds {
            self.note(name);
        }
    }
}
