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
    /// Per million tokens read from the prompt cache. Default: `input`.
    pub cache_read: Option<Amount>,
    /// Per million tokens written to the prompt cache. Default: `input`.
    pub cache_write: Option<Amount>,
    /// Per million tokens written to the prompt cache for an hour. Default: twice `input`.
    pub cache_write_1h: Option<Amount>,
    /// Per million audio tokens in. Default: `input`.
    pub audio_input: Option<Amount>,
    /// Per million audio tokens out. Default: `output`.
    pub audio_output: Option<Amount>,
    /// Per million image tokens out. Default: `output`.
    pub image_output: Option<Amount>,
    /// Per thousand searches that the provider runs. Default: 0.
    pub web_search: Option<Amount>,
    /// Prices for the whole of a call with a long prompt.
    pub long: Option<LongPrice>,
    /// Each service tier multiplies the token prices, except at `vllm` and `sglang`.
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
    /// Per million tokens read from the cache. By default it rises in step with `input`.
    pub cache_read: Option<Amount>,
    /// Per million tokens written to the cache. By default it rises in step with `input`.
    pub cache_write: Option<Amount>,
}

#[derive(Clone, Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "multiples, such as {priority: 1.8, flex: 0.5}")]
pub struct Tiers {
    /// The multiple for the tier `flex`. Default: 0.5.
    pub flex: Option<Multiple>,
    /// The multiple for the tier `priority`. Default: 2.
    pub priority: Option<Multiple>,
    /// The multiple for `speed: fast` and the tier `ultrafast`. Default: 6.
    pub fast: Option<Multiple>,
}
