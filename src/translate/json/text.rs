//! The text of a JSON string.

use std::borrow::Cow;

/// As it stands between the quotes. Two of them join into a third.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Text<'a>(pub(super) Cow<'a, str>);

impl<'a> Text<'a> {
    pub fn of(plain: &'a str) -> Text<'a> {
        if !plain.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
            return Text(plain.into());
        }
        let mut quoted = serde_json::to_string(plain).unwrap_or_default();
        quoted.pop();
        Text(quoted.split_off(1).into())
    }

    pub fn owning(plain: &str) -> Text<'static> {
        Text::of(plain).into_owned()
    }

    pub fn into_owned(self) -> Text<'static> {
        Text(self.0.into_owned().into())
    }

    pub fn borrowed(&self) -> Text<'_> {
        Text(Cow::Borrowed(&self.0))
    }

    pub fn escaped(&self) -> &str {
        &self.0
    }

    /// `None` if it has half of a surrogate pair.
    pub fn plain(&self) -> Option<Cow<'a, str>> {
        match self.0.contains('\\') {
            true => serde_json::from_str::<String>(&["\"", &self.0, "\""].concat()).ok().map(Cow::Owned),
            false => Some(self.0.clone()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_blank(&self) -> bool {
        let mut rest = self.0.trim_start();
        while let Some(after) = ["\\n", "\\r", "\\t"].iter().find_map(|escape| rest.strip_prefix(escape)) {
            rest = after.trim_start();
        }
        rest.is_empty()
    }

    pub fn push(&mut self, more: &Text) {
        self.0.to_mut().push_str(&more.0);
    }

    /// Between two plain texts.
    pub fn between(&self, before: &str, after: &str) -> Text<'static> {
        Text([Text::of(before).escaped(), &self.0, Text::of(after).escaped()].concat().into())
    }

    /// `separator` is no part of any escape.
    pub fn split_once(&self, separator: char) -> Option<(Text<'a>, Text<'a>)> {
        Some(match &self.0 {
            Cow::Borrowed(text) => text.split_once(separator).map(|(a, b)| (Text(a.into()), Text(b.into())))?,
            Cow::Owned(text) => {
                text.split_once(separator).map(|(a, b)| (Text(a.to_owned().into()), Text(b.to_owned().into())))?
            }
        })
    }
}
