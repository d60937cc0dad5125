//! HTTP headers as bytes, since a value need not be UTF-8.

use std::borrow::Cow;
use std::ops::Range;

/// The headers of one message, in one buffer. Names are in lower case.
#[derive(Clone, Debug, Default)]
pub struct Headers {
    bytes: Vec<u8>,
    pairs: Vec<(Range<usize>, Range<usize>)>,
}

impl Headers {
    /// `pairs` gives the place of each name and value in `bytes`.
    pub fn new(bytes: Vec<u8>, pairs: Vec<(Range<usize>, Range<usize>)>) -> Self {
        Self { bytes, pairs }
    }

    #[expect(clippy::len_without_is_empty, reason = "a message always has some")]
    pub fn len(&self) -> usize {
        self.pairs.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.pairs.iter().filter_map(|(name, value)| self.bytes.get(name.clone()).zip(self.bytes.get(value.clone())))
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let named = self.pairs.iter().filter(move |(other, _)| {
            other.len() == name.len() && self.bytes.get(other.clone()) == Some(name.as_bytes())
        });
        named.filter_map(|(_, value)| self.bytes.get(value.clone()))
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.all(name).next()
    }

    /// The first value, if it is UTF-8.
    pub fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.get(name)?).ok()
    }
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let mut bytes = Vec::new();
        let mut append = |part: &[u8]| {
            bytes.extend_from_slice(part);
            bytes.len() - part.len()..bytes.len()
        };
        let pairs = pairs.into_iter().map(|(name, value)| (append(name.as_ref()), append(value.as_ref()))).collect();
        Self { bytes, pairs }
    }
}

/// Headers to write, each replacing any of the same name.
pub type HeaderList = Vec<(Cow<'static, str>, String)>;
