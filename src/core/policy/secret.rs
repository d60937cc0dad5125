//! Where a policy says that a key is. It never holds the key itself.

use super::error::PolicyError;
use super::service_account::ServiceAccount;

/// The cluster behind which Envoy reads key files for the filter, which cannot.
pub const FILES_CLUSTER: &str = "weirgate-files";

#[derive(Clone, Debug)]
pub struct Secret {
    /// Where the policy names it, such as `pools.main.credential.env`.
    pub key: String,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    Variable(String),
    File(String),
    /// Google's JSON, which is kept whole.
    ServiceAccountFile(String),
}

impl Source {
    /// That of the variable, or the file's path.
    pub fn name(&self) -> &str {
        let (Source::Variable(name) | Source::File(name) | Source::ServiceAccountFile(name)) = self;
        name
    }

    /// The key in what it holds, or why there is none.
    pub fn key_in(&self, bytes: &[u8]) -> Result<String, &'static str> {
        let text = str::from_utf8(bytes).or(Err("it is not UTF-8 text"))?;
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err("it is empty"),
            json if matches!(self, Source::ServiceAccountFile(_)) => ServiceAccount::parse(json).map(|_| json.into()),
            key if key.contains(char::is_control) => Err("it must hold only the key, on one line"),
            key => Ok(key.into()),
        }
    }
}

impl Secret {
    pub fn name(&self) -> &str {
        self.source.name()
    }

    pub fn variable(&self) -> Option<&str> {
        matches!(self.source, Source::Variable(_)).then(|| self.name())
    }

    pub fn file(&self) -> Option<&str> {
        self.variable().is_none().then(|| self.name())
    }

    /// For one that is in the environment which `variable` reads.
    pub fn read(&self, variable: impl Fn(&str) -> Option<String>) -> Result<String, PolicyError> {
        let name = self.name();
        variable(name).and_then(|text| self.source.key_in(text.as_bytes()).ok()).ok_or_else(|| {
            let fix = "set it for Envoy, and list it under `vm_config.environment_variables.host_env_keys`";
            // Some keys pass for the name of a variable, but none is in capitals.
            let name = if name.contains(char::is_lowercase) { "the variable".into() } else { format!("`{name}`") };
            PolicyError::new(&self.key, format!("{name} holds no key; {fix}"))
        })
    }
}
