//! What the parts of the compiler share.

use weirgate_core::SortedMap;
use weirgate_core::policy::{
    Budget, Class, ClassIndex, Model, ModelIndex, PolicyError, Pool, PoolIndex, Rate, Secret, Source, TiVec,
};

use crate::document as written;
use crate::values::{List, PerMinute, Positive, Text, VariableName};

pub type Result<T> = std::result::Result<T, PolicyError>;

pub const MIB: u64 = 1 << 20;
pub const MAX_NAME_BYTES: usize = 256;

pub fn fail<T>(path: impl Into<String>, message: impl Into<String>) -> Result<T> {
    Err(PolicyError::new(path, message))
}

/// Compiles each entry of a map whose keys are names.
pub fn each<W, T>(
    section: &str,
    entries: SortedMap<String, W>,
    compile: impl Fn(&str, String, W) -> Result<T>,
) -> Result<Vec<T>> {
    let compile_entry = |(name, written): (String, W)| {
        let path = format!("{section}.{}", name.escape_debug());
        if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) || name.trim() != name {
            return fail(path, format!("a name is 1 to {MAX_NAME_BYTES} bytes on one line, with no space around it"));
        }
        compile(&path, name, written)
    };
    entries.into_iter().map(compile_entry).collect()
}

fn position<'a, I: From<usize>>(
    path: &str,
    kind: &str,
    name: &str,
    known: impl Iterator<Item = &'a str> + Clone,
) -> Result<I> {
    known
        .clone()
        .position(|other| other == name)
        .map(I::from)
        .ok_or_else(|| PolicyError::dangling(path, kind, name, known))
}

pub fn pool_named(path: &str, name: &str, pools: &TiVec<PoolIndex, Pool>) -> Result<PoolIndex> {
    position(path, "pool", name, pools.iter().map(|pool| pool.name.as_str()))
}

/// The entry that serves a model to which requests are sent.
pub fn model_named(path: &str, name: &str, models: &TiVec<ModelIndex, Model>) -> Result<ModelIndex> {
    match models.position(|model| model.name.matches(name)) {
        None => Err(PolicyError::dangling(path, "model", name, models.iter().map(|model| model.name.as_str()))),
        Some(_) if name.contains('*') => fail(path, "a request cannot be sent to a pattern; name one model"),
        Some(at) => Ok(at),
    }
}

pub fn class_named(path: &str, name: &str, classes: &TiVec<ClassIndex, Class>) -> Result<ClassIndex> {
    position(path, "class", name, classes.iter().map(|class| class.name.as_str()))
}

pub fn lower_case(list: List<Text>) -> Vec<String> {
    list.0.iter().map(|text| text.0.to_ascii_lowercase()).collect()
}

pub fn request_rate(path: &str, per_minute: Option<PerMinute>, burst: Option<Positive>) -> Result<Option<Rate>> {
    match (per_minute, burst) {
        (None, None) => Ok(None),
        (None, Some(_)) => fail(format!("{path}.burst"), "a burst needs a rate; add `requests_per_minute`"),
        (Some(PerMinute(per_minute)), burst) => {
            let one_second = (per_minute / 60.0).floor().max(1.0);
            Ok(Some(Rate { per_minute, burst: burst.map_or(one_second, |burst| burst.0.into()) }))
        }
    }
}

/// Providers let a whole minute's tokens go at once, and one request may need most of them.
pub fn token_rate(PerMinute(per_minute): PerMinute) -> Rate {
    Rate { per_minute, burst: per_minute }
}

pub fn budget(written: written::Budget) -> Budget {
    Budget { amount: written.amount.0, per: written.per }
}

pub fn check_prices(models: &TiVec<ModelIndex, Model>, budget: &str) -> Result<()> {
    match models.iter().find(|model| model.deployments.iter().any(|it| it.price.is_none())) {
        Some(model) => fail(
            format!("models.{}.price", model.name.as_str()),
            format!("`{budget}` cannot be kept without it; add a price such as {{input: 3, output: 15}}"),
        ),
        None => Ok(()),
    }
}

/// The one of `STEMenv` and `STEMfile` that is given, if any is.
pub fn secret(stem: &str, variable: Option<VariableName>, file: Option<Text>) -> Result<Option<Secret>> {
    Ok(match (variable, file) {
        (Some(name), None) => Some(Secret { key: format!("{stem}env"), source: Source::Variable(name.0) }),
        (None, Some(path)) => Some(Secret { key: format!("{stem}file"), source: Source::File(path.0) }),
        (None, None) => None,
        (Some(_), Some(_)) => return fail(format!("{stem}file"), "a variable is named too; give only one of them"),
    })
}
