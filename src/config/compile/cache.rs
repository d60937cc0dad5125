//! A class's cache.

use weirgate_core::Duration;
use weirgate_core::policy::{Cache, Model, ModelIndex, Semantic, TiVec, Workloads};
use weirgate_core::protocol::Protocol;

use super::common::{MIB, Result, fail, lower_case, model_named};
use crate::document as written;

/// Chosen from the figures in docs/benchmarks.md.
const SIMILARITY: f64 = 0.9;
const LEAST_BYTES: u64 = 1024;

pub fn cache(path: &str, written: written::Cache, models: &TiVec<ModelIndex, Model>) -> Result<Cache> {
    let max_bytes = written.max_bytes.map_or(64 * MIB, |size| size.0);
    if max_bytes < LEAST_BYTES {
        return fail(format!("{path}.max_bytes"), "no reply would fit; give a unit, as in 64MiB");
    }
    Ok(Cache {
        ttl: written.ttl.map_or(Duration::from_mins(5), |span| span.0),
        max_bytes,
        only_when_scarce: written.only_when_scarce.unwrap_or(false),
        workloads: Workloads(written.workloads.map(lower_case)),
        ignored_headers: written.ignored_headers.unwrap_or_default().0.into_iter().map(|name| name.0).collect(),
        semantic: written.semantic.map(|it| semantic(&format!("{path}.semantic.model"), it, models)).transpose()?,
    })
}

fn semantic(path: &str, written: written::Semantic, models: &TiVec<ModelIndex, Model>) -> Result<Semantic> {
    let name = written.model.0;
    let model = &models[model_named(path, &name, models)?];
    if model.abilities.protocols.as_ref().is_some_and(|spoken| !spoken.contains(&Protocol::Embeddings)) {
        return fail(path, "its `protocols` lack `embeddings`; name an embedding model");
    }
    Ok(Semantic {
        model: name,
        similarity: written.similarity.map_or(SIMILARITY, |similarity| similarity.0),
        timeout: written.timeout.map_or(Duration::from_millis(500), |span| span.0),
    })
}
