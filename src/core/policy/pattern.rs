//! Names that may end in `*`.

use serde::Serialize;

use super::error::PolicyError;

#[derive(Clone, Debug, Serialize)]
pub struct Pattern(String);

impl Pattern {
    pub fn new(path: &str, text: String) -> Result<Self, PolicyError> {
        if text.strip_suffix('*').unwrap_or(&text).contains('*') {
            return Err(PolicyError::new(path, "`*` may only come last; write the start of the name, then `*`"));
        }
        Ok(Self(text))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_exact(&self) -> bool {
        !self.0.ends_with('*')
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.strip_suffix('*').map_or(self.0 == name, |start| name.starts_with(start))
    }

    /// Some providers take a model's name in any case.
    pub fn matches_in_any_case(&self, name: &str) -> bool {
        let own = self.0.strip_suffix('*').unwrap_or(&self.0);
        let compared = if self.is_exact() { Some(name) } else { name.get(..own.len()) };
        compared.is_some_and(|name| name.eq_ignore_ascii_case(own))
    }
}

/// Those for which something is approved. `None` is all of them.
#[derive(Clone, Debug, Serialize)]
pub struct Workloads(pub Option<Vec<String>>);

impl Workloads {
    pub fn include(&self, workload: Option<&str>) -> bool {
        self.0.as_ref().is_none_or(|listed| listed.iter().any(|name| name == "*" || Some(name.as_str()) == workload))
    }
}
