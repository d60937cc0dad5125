//! What a `POST` to a path that the gate does not know in full is for, as far as the path's words tell.

use std::ops::Range;

use crate::protocol::api::{PathMatch, Purpose};

/// A path with one of these words stores what it is sent, which may be far larger than a call.
const STORES: &str = "batches blobs files upload uploads";
/// One with any of these manages the account or the server. It may name a model, but is no call to it.
const MANAGES: &str = "admin assistants asyncbatchembedcontent batchgeneratecontent batchpredictionjobs \
    cachedcontents cancel config containers conversations copy create delete evals fine-tunes fine_tuning key keys \
    load load_lora_adapter organization organizations pull push realtime show team threads tunedmodels tuningjobs \
    unload unload_lora_adapter update user users vector_stores";
/// These two are for a path's last word.
const COUNTS: &str = "computetokens count-tokens count_tokens detokenize tokenize";
const CALLS: &str = "chat classify compact completion converse converse-stream edits embed embedding generate \
    generate_stream generations infill interactions invocations invoke invoke-with-response-stream messages \
    moderations ocr pooling predict predictlongrunning rawpredict rerank reranking score speech streamrawpredict \
    transcriptions translations variations videos";

/// Such as `v4` or `v1beta`.
pub fn is_version(segment: &str) -> bool {
    segment.strip_prefix('v').is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
}

/// Clouds name the model after one of a few words.
fn model_in(path: &str) -> Option<Range<usize>> {
    let after = |word: &str| path.find(word).map(|at| (at + word.len(), &path[at + word.len()..]));
    let segment = |(start, rest): (usize, &str)| Some(start..start + rest.find('/')?);
    // Bedrock's names can hold a slash.
    let of_bedrock = || after("/model/").and_then(|(start, rest)| Some(start..start + rest.rfind('/')?));
    let of_google = || after("/models/").and_then(|(start, rest)| Some(start..start + rest.rfind(':')?));
    let found = after("/deployments/").or_else(|| after("/engines/")).and_then(segment);
    found.or_else(of_bedrock).or_else(of_google).filter(|at| !at.is_empty())
}

/// `None` if its body is not to be read. `path` is in lower case.
pub fn read(path: &str) -> Option<PathMatch> {
    let model_at = model_in(path);
    // What comes before the model or the API's version is the operator's own prefix.
    let start = model_at.as_ref().map(|at| at.end).or_else(|| path.rfind("/v1/")).unwrap_or(0);
    let words = || path.get(start..).unwrap_or_default().split(['/', ':']);
    let is_in = |list: &str, word: &str| list.split(' ').any(|listed| listed == word);
    let purpose = match words().next_back().unwrap_or_default() {
        _ if words().any(|word| is_in(STORES, word)) => return None,
        _ if words().any(|word| is_in(MANAGES, word)) => Purpose::Manage,
        last if is_in(COUNTS, last) => Purpose::Count,
        last if is_in(CALLS, last) => Purpose::Call,
        // Servers keep their own controls, such as `/sleep`, outside any version of their API.
        _ if model_at.is_some() || path.split('/').any(is_version) => Purpose::Unfamiliar,
        _ => Purpose::Manage,
    };
    Some(PathMatch { purpose, model_at })
}
