//! A model's `price`, as it is written.

use serde::Deserialize;

use crate::values::*;

#[derive(Clone, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "prices per million tokens, such as {input: 3, output: 15}")]
pub struct Price {
    /// Per million input tokens.
    pub input: Amount,
    /// Per million output tokens. Default: 0.
    pub output: Option<Amount>,
    /// Per million tokens read from a cache. Default: `input`.
    pub cache_read: Option<Amount>,
    /// Per million tokens written to a cache. Default: `input`.
    pub cache_write: Option<Amount>,
    /// Per million tokens written to a cache for an hour. Default: twice `input`.
    pub cache_write_1h: Option<Amount>,
    /// Per million tokens of audio in the prompt. Default: `input`.
    pub audio_input: Option<Amount>,
    /// Per million tokens of audio in the answer. Default: `output`.
    pub audio_output: Option<Amount>,
    /// Per million tokens of images in the answer. Default: `output`.
    pub image_output: Option<Amount>,
    /// Per thousand searches that the provider runs. Default: 0.
    pub web_search: Option<Amount>,
    /// The prices of a call with a long prompt.
    pub long: Option<LongPrice>,
    /// What each service tier multiplies the prices of tokens by.
    pub tiers: Option<Tiers>,
}

#[derive(Clone, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a map such as {above: 200000, input: 6, output: 22.5}")]
pub struct LongPrice {
    /// A prompt of more tokens than this is long.
    pub above: Tokens,
    /// Per million input tokens.
    pub input: Amount,
    /// Per million output tokens. Default: the usual price.
    pub output: Option<Amount>,
    /// Default: the usual price, raised as `input` is.
    pub cache_read: Option<Amount>,
    /// Default: the usual price, raised as `input` is.
    pub cache_write: Option<Amount>,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "multiples, such as {priority: 1.8, flex: 0.5}")]
pub struct Tiers {
    /// Default: 0.5.
    pub flex: Option<Multiple>,
    /// Default: 2.
    pub priority: Option<Multiple>,
    /// For `speed: fast` and the tier `ultrafast`. Default: 6.
    pub fast: Option<Multiple>,
}
