//! How large a prompt is, from its text, tools and media.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::json::{Key, each_field};
use crate::protocol::BYTES_PER_TOKEN;

/// Providers scale images down, so one costs about this much whatever its size in bytes.
const IMAGE_TOKENS: u64 = 1_600;
/// Audio and documents grow with their length: base64 bytes per token, and the most that one is taken to cost.
const MEDIA_BYTES_PER_TOKEN: u64 = 200;
const MAX_MEDIA_TOKENS: u64 = 100_000;
/// How far a provider's count for media may lie above ours.
const MEDIA_MARGIN: u64 = 4;
/// Each level is scanned again, so this bounds the work. Parts in a tool result in a turn are three deep.
const MAX_RESCANS: u8 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prompt {
    text_bytes: u64,
    media_tokens: u64,
}

impl Prompt {
    pub fn tokens(&self) -> u64 {
        self.text_bytes.div_ceil(BYTES_PER_TOKEN) + self.media_tokens
    }

    /// No tokenizer makes more than one token of a byte.
    pub fn tokens_at_worst(&self) -> u64 {
        self.text_bytes + MEDIA_MARGIN * self.media_tokens
    }

    pub(super) fn add_text(&mut self, raw: &str) {
        self.text_bytes += raw.len() as u64;
    }

    /// Adds a raw value that may hold turns, parts or token numbers.
    pub(super) fn add_content(&mut self, raw: &str, rescans: u8) {
        let before = *self;
        let is_walked = rescans < MAX_RESCANS
            && raw.starts_with(['[', '{'])
            && Walk { prompt: self, rescans: rescans + 1 }
                .deserialize(&mut serde_json::Deserializer::from_str(raw))
                .is_ok();
        if !is_walked {
            *self = before;
            self.add_text(raw);
        }
    }

    fn add_field(&mut self, key: &str, raw: &str, rescans: u8) {
        match key {
            "content" | "parts" | "output" | "functionResponse" | "function_response" => self.add_content(raw, rescans),
            _ if raw == "null" => {}
            "image_url" => self.media_tokens += IMAGE_TOKENS,
            "input_audio" | "file" | "file_data" | "fileData" | "file_id" | "file_url" => self.add_long_media(raw),
            "source" | "inlineData" | "inline_data" => self.add_typed_media(raw),
            _ => self.add_text(raw),
        }
    }

    fn add_long_media(&mut self, raw: &str) {
        self.media_tokens += (IMAGE_TOKENS + raw.len() as u64 / MEDIA_BYTES_PER_TOKEN).min(MAX_MEDIA_TOKENS);
    }

    fn add_typed_media(&mut self, raw: &str) {
        let (mut is_image, mut is_text) = (false, false);
        let read = each_field(raw, |key, value| match key {
            "media_type" | "mimeType" | "mime_type" => {
                is_image |= value.starts_with("\"image");
                is_text |= value.starts_with("\"text");
            }
            "type" => is_text |= !matches!(value, "\"base64\"" | "\"url\"" | "\"file\""),
            _ => {}
        });
        if is_text || read.is_err() {
            self.add_text(raw);
        } else if is_image {
            self.media_tokens += IMAGE_TOKENS;
        } else {
            self.add_long_media(raw);
        }
    }
}

/// Measures a value while it is parsed, so that a long conversation is scanned once.
pub(super) struct Walk<'a> {
    pub prompt: &'a mut Prompt,
    pub rescans: u8,
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of messages")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Walk { prompt: self.prompt, rescans: self.rescans })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((Key(key), value)) = map.next_entry::<Key, &RawValue>()? {
            self.prompt.add_field(&key, value.get(), self.rescans);
        }
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.prompt.add_text(text);
        Ok(())
    }

    /// Embeddings take token numbers in place of text.
    fn visit_u64<E>(self, _token: u64) -> Result<(), E> {
        self.prompt.text_bytes += BYTES_PER_TOKEN;
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
