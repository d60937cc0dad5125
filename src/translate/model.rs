//! What a model takes, as far as its name tells. Limits belong to models more than to protocols.

use crate::effort::Effort;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Family {
    Gpt,
    Claude,
    Gemini,
    #[default]
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Model {
    pub family: Family,
    /// Zero if the name does not say.
    version: (u32, u32),
    /// The word that tells it from its siblings, if it is one of `VARIANTS`.
    variant: &'static str,
}

/// `o` stands for OpenAI's series from `o1`.
const VARIANTS: [&str; 8] = ["chat", "codex", "pro", "4o", "opus", "haiku", "flash", "o"];

fn number(word: &str) -> Option<u32> {
    word.parse().ok().filter(|_| word.len() <= 2)
}

impl Model {
    /// Takes a host's spelling too, such as `us.anthropic.claude-sonnet-4-5-20250929-v1:0`.
    pub fn named(name: &str) -> Model {
        let name = name.to_ascii_lowercase();
        let words: Vec<_> = name.split(|it: char| !it.is_ascii_alphanumeric()).collect();
        let variant = VARIANTS.into_iter().find(|it| words.contains(it)).unwrap_or_default();
        let version = |from: &[&str]| {
            let at = from.iter().take(2).position(|word| number(word).is_some())?;
            Some((number(from[at])?, from.get(at + 1).and_then(|word| number(word)).unwrap_or(0)))
        };
        for (at, word) in words.iter().enumerate() {
            let rest = &words[at + 1..];
            let (family, version, variant) = match (*word, rest.first().copied()) {
                ("claude", _) => (Family::Claude, version(rest).unwrap_or_default(), variant),
                ("gemini", _) => (Family::Gemini, version(rest).unwrap_or_default(), variant),
                ("gpt", Some("4o")) => (Family::Gpt, (4, 0), variant),
                // Azure's spelling of 3.5.
                ("gpt", Some("35")) => (Family::Gpt, (3, 5), variant),
                ("gpt", Some(next)) if number(next).is_some() => {
                    (Family::Gpt, version(rest).unwrap_or_default(), variant)
                }
                ("o1" | "o3" | "o4", _) if at == 0 || words[at - 1] == "openai" => (Family::Gpt, (5, 0), "o"),
                _ => continue,
            };
            return Model { family, version, variant };
        }
        Model::default()
    }

    /// For a deployment whose own name says nothing, as at Azure.
    pub fn or_named(self, name: &str) -> Model {
        if self.family == Family::Other { Model::named(name) } else { self }
    }

    fn is_from(&self, family: Family, version: (u32, u32)) -> bool {
        self.family == family && self.version >= version
    }

    /// The most output that it can be asked for, where that is known.
    pub fn largest_cap(&self) -> Option<u64> {
        Some(match (self.family, self.version, self.variant) {
            (Family::Gpt, (5, _), "chat") | (Family::Gpt, _, "4o") => 16_384,
            (Family::Claude, (3, 0), _) => 4096,
            (Family::Gpt, (4, 1), _) => 32_768,
            (Family::Gpt, _, "o") => 100_000,
            (Family::Gpt, (5, 0), "pro") => 272_000,
            (Family::Claude, (3, 5), _) | (Family::Gemini, (1, _) | (2, 0), _) => 8192,
            (Family::Claude, (4, 0 | 1), "opus") => 32_000,
            (Family::Claude, (3, 7) | (4, 0..=5), _) => 64_000,
            (Family::Gpt, (5 | 6, _), _) | (Family::Claude, (4 | 5, _), _) => 128_000,
            (Family::Gemini, (2 | 3, _), _) => 65_535,
            _ => return None,
        })
    }

    /// OpenAI's reasoning models refuse sampling settings and stop strings.
    pub(crate) fn is_reasoning_gpt(&self) -> bool {
        self.is_from(Family::Gpt, (5, 0)) && self.variant != "chat"
    }

    pub(crate) fn takes_sampling(&self) -> bool {
        !(self.is_reasoning_gpt() || self.is_from(Family::Claude, (4, 7)) || self.is_from(Family::Gemini, (3, 6)))
    }

    pub(crate) fn takes_forced_tools(&self) -> bool {
        !self.is_from(Family::Claude, (5, 1)) || self.variant == "haiku"
    }

    /// Other models cache without being told where.
    pub(crate) fn takes_cache_marks(&self) -> bool {
        self.family == Family::Claude || self.is_from(Family::Gpt, (5, 6))
    }

    /// Whether it takes a level of effort. The older ones take a budget.
    pub(crate) fn thinks_by_level(&self) -> bool {
        match self.family {
            Family::Gemini => !matches!(self.version, (1 | 2, _)),
            _ => self.is_from(Family::Claude, (4, 6)),
        }
    }

    /// The nearest level that it takes. `None` if it does not reason.
    pub(crate) fn nearest(&self, effort: Effort) -> Option<Effort> {
        use Effort::{ExtraHigh, High, Low, Max, Medium, Minimal};
        let (least, most) = match (self.family, self.version, self.variant) {
            (Family::Gpt, ..) if !self.is_reasoning_gpt() => return None,
            (Family::Claude, (3, 0..=5), _) | (Family::Gemini, (1, _) | (2, 0), _) => return None,
            (Family::Gpt, (5, 0), "pro") => (High, High),
            (Family::Gpt, _, "pro") => (Medium, ExtraHigh),
            (Family::Gpt, _, "o" | "codex") => (Low, High),
            (Family::Gpt, (5, 0), _) => (Minimal, High),
            (Family::Gpt, (5, _), _) if effort == Effort::None => return Some(effort),
            (Family::Gpt, (5, 1), _) => (Low, High),
            (Family::Gpt, ..) => (Low, ExtraHigh),
            (Family::Claude, (4, 6), _) if effort == ExtraHigh => (High, High),
            (Family::Claude, ..) => (Low, Max),
            (Family::Gemini, (3, 0), "pro") if effort == Medium => (High, High),
            (Family::Gemini, (3, 0..=5), "flash") => (Minimal, High),
            _ => (Low, High),
        };
        Some(effort.clamp(least, most))
    }

    /// The budgets that a Gemini model takes. Pro cannot stop thinking.
    pub(crate) fn nearest_budget(&self, tokens: u64) -> u64 {
        if self.variant == "pro" { tokens.clamp(128, 32_768) } else { tokens.min(24_576) }
    }
}
