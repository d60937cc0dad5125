//! The fields of a body that the gate acts on, each with its place.

use weirgate_json::each_field;

use super::json::Place;
use crate::Refusal;

pub const MAX_CHOICES: u64 = 1024;
/// Far above any model's output, and low enough for sums to stay exact.
const MAX_COUNT: f64 = 1e12;

/// The accepted spellings of one field. The first is used to add it.
pub type Name = &'static [&'static str];

pub const MODEL: Name = &["model"];
pub const STREAM: Name = &["stream"];
pub const MAX_TOKENS: Name = &["max_tokens"];
pub const SERVICE_TIER: Name = &["service_tier"];
/// As vLLM and SGLang read it.
pub const PRIORITY: Name = &["priority"];

/// The wanted fields of one object.
pub struct Fields<'a> {
    body: &'a str,
    object: &'a str,
    wanted: &'static [Name],
    found: Vec<(Name, &'a str)>,
    /// A field that a server might read differently than the gate does.
    ambiguous: Option<Name>,
}

impl<'a> Fields<'a> {
    pub fn new(body: &'a str, object: &'a str, wanted: &'static [Name]) -> Self {
        Self { body, object, wanted, found: Vec::new(), ambiguous: None }
    }

    /// Returns whether the field is wanted.
    pub fn offer(&mut self, key: &str, raw: &'a str) -> bool {
        // Servers written in Go match keys in any case, and even fold `ſ` to `s` and `K` to `k`.
        let folded = (!key.is_ascii()).then(|| key.to_uppercase().to_lowercase());
        let is_spelling = |spelling: &&str| spelling.eq_ignore_ascii_case(folded.as_deref().unwrap_or(key));
        let Some(&name) = self.wanted.iter().find(|name| name.iter().any(is_spelling)) else { return false };
        if name.contains(&key) && self.raw(name).is_none() {
            self.found.push((name, raw));
        } else {
            self.ambiguous = Some(name);
        }
        true
    }

    pub fn checked(self) -> Result<Self, Refusal> {
        match self.ambiguous {
            Some(name) => Err(bad_field(name, "given once, in its usual spelling")),
            None => Ok(self),
        }
    }

    pub fn raw(&self, name: Name) -> Option<&'a str> {
        self.found.iter().find(|(other, _)| *other == name).map(|(_, raw)| *raw)
    }

    pub fn value(&self, name: Name) -> Option<&'a str> {
        self.raw(name).filter(|raw| *raw != "null")
    }

    pub fn place(&self, name: Name) -> Place {
        match self.raw(name) {
            Some(raw) => Place::of(self.body, raw),
            None => Place::new_field(self.body, self.object, spelling(name)),
        }
    }

    pub fn nested(&self, name: Name, wanted: &'static [Name]) -> Result<Option<Fields<'a>>, Refusal> {
        self.value(name).map(|object| self.within(name, object, wanted)).transpose()
    }

    pub fn within(&self, name: Name, object: &'a str, wanted: &'static [Name]) -> Result<Fields<'a>, Refusal> {
        let mut fields = Fields::new(self.body, object, wanted);
        each_field(object, |key, raw| _ = fields.offer(key, raw)).map_err(|_| bad_field(name, "an object"))?;
        fields.checked()
    }

    pub fn flag(&self, name: Name) -> Result<bool, Refusal> {
        match self.value(name) {
            None | Some("false") => Ok(false),
            Some("true") => Ok(true),
            Some(_) => Err(bad_field(name, "true or false")),
        }
    }

    /// Servers take `1e3` and `"1000"` too, and some read a negative count as no limit.
    pub fn count(&self, name: Name) -> Result<Option<u64>, Refusal> {
        let Some(raw) = self.value(name) else { return Ok(None) };
        let number = raw.trim_matches('"').parse::<f64>().ok().filter(|number| !number.is_nan());
        let number = number.ok_or_else(|| bad_field(name, "a number"))?;
        Ok((number >= 0.0).then(|| number.min(MAX_COUNT).ceil() as u64))
    }

    pub fn cap(&self, name: Name) -> Result<(Place, Option<u64>), Refusal> {
        Ok((self.place(name), self.count(name)?))
    }

    /// The cap `inner`, within the object `outer`, which may be missing.
    pub fn nested_cap(&self, outer: Name, inner: &'static [Name; 1]) -> Result<(Place, Option<u64>), Refusal> {
        let missing = || Ok((self.place(outer).wrapping(spelling(inner[0])), None));
        self.nested(outer, inner)?.map_or_else(missing, |fields| fields.cap(inner[0]))
    }

    /// `None` if it is missing, or is spelled with escapes.
    pub fn key_place(&self, name: Name) -> Option<Place> {
        Place::of_key(self.body, spelling(name), self.raw(name)?)
    }

    pub fn given_caps(&self, names: &[Name]) -> Result<Vec<(Place, Option<u64>)>, Refusal> {
        names.iter().filter(|name| self.value(name).is_some()).map(|name| self.cap(name)).collect()
    }

    pub fn choices(&self, name: Name) -> Result<u64, Refusal> {
        match self.count(name)?.unwrap_or(1) {
            choices @ ..=MAX_CHOICES => Ok(choices.max(1)),
            _ => Err(bad_field(name, "at most 1024")),
        }
    }
}

pub fn spelling(name: Name) -> &'static str {
    name.first().copied().unwrap_or_default()
}

pub fn bad_field(name: Name, expected: &str) -> Refusal {
    Refusal::invalid(format!("The body's `{}` must be {expected}.", spelling(name)))
}
