//! Carries a model's signed reasoning through a caller of another protocol, in that protocol's own opaque field.
//!
//! A seal is not secret, and not trusted: it holds nothing that a caller could not have sent to the provider itself.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::json::{Json, Text, Value, document, list};

/// It is valid base64, since Google's SDKs decode the field and encode it again.
pub const TAG: &str = "weirgate";
/// Starts the id of a reasoning item, which some clients send back with nothing else.
pub const ITEM_TAG: &str = "rs_weirgate";

/// What a model must be given back of its reasoning.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Proof {
    /// Only this target can use it.
    pub audience: Text<'static>,
    /// What else its provider needs: the reasoning's own text or, for Responses, the id of the item that followed it.
    pub text: Text<'static>,
    pub signature: Text<'static>,
    pub id: Text<'static>,
}

/// `raw` is a JSON value.
pub fn is_seal(raw: &str) -> bool {
    raw.strip_prefix('"').is_some_and(|text| text.starts_with(TAG))
}

/// `raw_id` is a JSON value.
pub fn is_sealed_item(raw_id: &str) -> bool {
    raw_id.strip_prefix('"').is_some_and(|text| text.starts_with(ITEM_TAG))
}

pub fn seal(proofs: &[Proof]) -> Text<'static> {
    let fields = proofs.iter().flat_map(|it| [&it.audience, &it.text, &it.signature, &it.id]);
    Text::owning(&[TAG, &STANDARD.encode(list(fields.map(Value::from)).to_json(0))].concat())
}

/// Empty for a provider's own signature, and for a damaged seal.
pub fn open(seal: &Text) -> Vec<Proof> {
    let read = || {
        let encoded = seal.plain()?.strip_prefix(TAG)?.replace('-', "+").replace('_', "/");
        let json = STANDARD.decode(encoded).ok()?;
        let texts = Json::parse(document(&json).ok()?)?.items()?.into_iter().map(|it| it.text().map(Text::into_owned));
        let texts: Vec<_> = texts.collect::<Option<_>>()?;
        let proofs = texts.as_chunks().0.iter().cloned();
        Some(proofs.map(|[audience, text, signature, id]| Proof { audience, text, signature, id }).collect())
    };
    read().unwrap_or_default()
}
