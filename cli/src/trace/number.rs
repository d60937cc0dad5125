//! Numbers, with either decimal mark.

use anyhow::{Context, Result};
use clap::ValueEnum;

const SPACERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// Of decimals. The other sign may stand between thousands.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Mark {
    Point,
    Comma,
}

impl Mark {
    pub fn read(self, text: &str) -> Result<f64> {
        let number = self.plain(text).and_then(|plain| plain.parse::<f64>().ok());
        number.filter(|number| number.is_finite()).context("that is not a number")
    }

    /// As a program would write it.
    pub fn plain(self, text: &str) -> Option<String> {
        let (mark, other) = match self {
            Self::Point => ('.', ','),
            Self::Comma => (',', '.'),
        };
        let (whole, fraction) = text.split_once(mark).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
        let mut groups = whole.split(|letter| letter == other || SPACERS.contains(&letter));
        let mut plain = groups.next()?.to_owned();
        let may_lead = (1..=3).contains(&plain.len()) && !plain.starts_with('0');
        for group in groups {
            (may_lead && group.len() == 3 && group.bytes().all(|it| it.is_ascii_digit())).then_some(())?;
            plain.push_str(group);
        }
        plain.extend(fraction.into_iter().flat_map(|fraction| [".", fraction]));
        Some(plain)
    }
}
