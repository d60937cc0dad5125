//! What is wrong with a policy, where, and how to mend it.

use std::fmt;

/// Why a policy was rejected. It prints as the path, the cause and the likely fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyError {
    path: String,
    message: String,
}

impl PolicyError {
    /// The offending key, such as `classes.critical.deadline`. Empty if the whole document is at fault.
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn new(path: impl Into<String>, message: impl Into<String>) -> Self {
        Self { path: path.into(), message: message.into() }
    }

    /// The same error, for a part that stands at `path` in a larger document.
    pub fn within(self, path: &str) -> Self {
        let steps = [path, &self.path].into_iter().filter(|step| !step.is_empty());
        Self { path: steps.collect::<Vec<_>>().join("."), ..self }
    }

    /// A name that refers to no `kind` in the policy.
    pub fn dangling<'a>(path: &str, kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<_> = known.into_iter().collect();
        let fix = if known.is_empty() { "define it first".to_owned() } else { suggest(name, &known) };
        Self::new(path, format!("there is no {kind} `{}`; {fix}", name.escape_debug()))
    }
}

impl From<serde_path_to_error::Error<serde_json::Error>> for PolicyError {
    fn from(error: serde_path_to_error::Error<serde_json::Error>) -> Self {
        let path = if error.path().iter().len() == 0 { String::new() } else { error.path().to_string() };
        Self { path, message: reword(error.into_inner().to_string()) }
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.path.as_str() {
            "" => write!(out, "{}", self.message),
            path => write!(out, "{path}: {}", self.message),
        }
    }
}

impl std::error::Error for PolicyError {}

/// Turns serde's wording into a policy author's. Serde quotes the name it met, then those it expected.
fn reword(message: String) -> String {
    // Misplaced text may be a URL with a key in it, and errors reach Envoy's log.
    if let Some((_, wanted)) = message.strip_prefix("invalid type: string").and_then(|it| it.rsplit_once(", expected "))
    {
        return format!("found text, expected {wanted}");
    }
    let quoted: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    match (message.split(" `").next(), quoted.as_slice()) {
        // In YAML, `{a: 2,000}` has the keys `a` and `000`.
        (Some("unknown field"), [key, ..]) if key.starts_with(|first: char| first.is_ascii_digit()) => {
            "unknown key; if a comma cut a number in two, write it as 2000 or 0.5".to_owned()
        }
        (Some("unknown field"), [key, known @ ..]) => format!("unknown key; {}", suggest(key, known)),
        (Some("unknown variant"), [value, known @ ..]) => format!("unknown value `{value}`; {}", suggest(value, known)),
        (Some("missing field"), [key]) => format!("`{key}` is missing; add it"),
        _ => message,
    }
}

fn suggest(name: &str, known: &[&str]) -> String {
    let likeness = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.8 => format!("did you mean `{nearest}`?"),
        _ => format!("use one of `{}`", known.join("`, `")),
    }
}
