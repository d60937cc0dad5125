//! Walks a body's turns and parts, to learn their size and their needs.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::json::{Key, each_field, each_item, is_nothing, is_too_deep};
use super::lenient_key::Word;
use super::needs::{Needs, Quirks};
use super::prompt::Prompt;
use crate::protocol::tier::Service;

/// Each level is scanned again, so this bounds the work. Parts in a tool result in a turn are three deep.
const MAX_RESCANS: u8 = 3;

#[derive(Default)]
pub struct BodyScan {
    pub prompt: Prompt,
    pub needs: Needs,
    /// The provider holds settings for it, which may be tools or a schema.
    pub has_stored_settings: bool,
    pub names_other_models: bool,
    pub is_too_deep: bool,
    pub is_background: bool,
    pub service: Service,
    pub caches_for_an_hour: bool,
}

impl BodyScan {
    /// The size of one turn or part.
    pub fn tokens_in(raw: &str) -> u64 {
        let mut body_scan = BodyScan::default();
        body_scan.add_content(raw, 0);
        body_scan.prompt.tokens()
    }

    /// Adds a top-level field other than the turns in their usual spelling.
    pub fn add_setting(&mut self, quirks: Quirks, key: &str, raw: &str) {
        let is_text = raw.starts_with(['"', '[', '{']) && !is_nothing(raw);
        if !is_text && raw != "true" {
            return;
        }
        let key = Word::of(key);
        match key.get() {
            b"image" | b"images" | b"mask" | b"audio" | b"file" | b"document" | b"video" if quirks.is_general => {
                self.needs.add_any_media();
                return self.prompt.add_long_media(raw);
            }
            _ if is_text => self.prompt.add_text(raw),
            _ => {}
        }
        match key.get() {
            b"background" => self.is_background = !is_text,
            b"servicetier" => self.service.note_tier(Word::in_value(raw).get()),
            b"speed" => self.service.note_speed(Word::in_value(raw).get()),
            b"system" | b"tools" | b"cachecontrol" if quirks.has_cache_marks => self.note_cache_marks(raw),
            b"messages" | b"contents" | b"content" | b"input" | b"requests" => self.add_needs_of(raw, 0),
            b"fallbacks" | b"models" => self.names_other_models = true,
            b"prompt" | b"cachedcontent" => self.has_stored_settings = true,
            _ => {}
        }
        self.needs.add_setting(quirks, &key, raw);
    }

    fn note_cache_marks(&mut self, raw: &str) {
        self.caches_for_an_hour |= memchr::memmem::find(raw.as_bytes(), b"\"1h\"").is_some();
    }

    /// Adds a raw value that may hold turns, parts or token numbers.
    pub fn add_content(&mut self, raw: &str, rescans: u8) {
        if !raw.starts_with(['[', '{']) {
            return self.prompt.add_text(raw);
        }
        let before = self.prompt;
        let is_walked = rescans < MAX_RESCANS
            && Walk { body_scan: self, rescans: rescans + 1 }
                .deserialize(&mut serde_json::Deserializer::from_str(raw))
                .is_ok();
        if !is_walked {
            self.prompt = before;
            self.prompt.add_text(raw);
            self.needs.add_any_media();
        }
    }

    fn add_needs_of(&mut self, raw: &str, rescans: u8) {
        let before = self.prompt;
        self.add_content(raw, rescans);
        self.prompt = before;
    }

    fn add_field(&mut self, key: &str, raw: &str, rescans: u8) {
        match (key, raw) {
            // All that a plain conversation holds.
            ("content" | "parts", _) => self.add_content(raw, rescans),
            ("text", _) | ("role", r#""user""# | r#""assistant""# | r#""system""#) | ("type", r#""text""#) => {
                self.prompt.add_text(raw);
            }
            _ if is_nothing(raw) => {}
            _ => self.add_rare_field(&Word::of(key), raw, rescans),
        }
    }

    fn add_rare_field(&mut self, key: &Word, raw: &str, rescans: u8) {
        self.needs.add_content(key, raw);
        match key.get() {
            b"content" | b"parts" | b"output" | b"functionresponse" => self.add_content(raw, rescans),
            b"cachecontrol" => {
                self.note_cache_marks(raw);
                self.prompt.add_text(raw);
            }
            b"images" => {
                self.needs.images = true;
                _ = each_item(raw, |_| self.prompt.add_image());
            }
            b"imageurl" => self.prompt.add_image(),
            b"inputaudio" | b"file" | b"filedata" | b"fileid" | b"fileurl" => self.prompt.add_long_media(raw),
            b"source" | b"inlinedata" => self.add_typed_media(raw, rescans),
            _ => self.prompt.add_text(raw),
        }
    }

    fn add_typed_media(&mut self, raw: &str, rescans: u8) {
        let (mut is_image, mut is_text) = (false, false);
        let read = each_field(raw, |key, value| match Word::of(key).get() {
            b"mediatype" | b"mimetype" => {
                is_image |= value.starts_with("\"image");
                is_text |= value.starts_with("\"text");
            }
            b"type" => is_text |= !matches!(value, "\"base64\"" | "\"url\"" | "\"file\""),
            b"fileid" => self.needs.server_state |= !is_nothing(value),
            b"content" => self.add_needs_of(value, rescans),
            _ => {}
        });
        if is_text || read.is_err() {
            self.prompt.add_text(raw);
        } else if is_image {
            self.prompt.add_image();
        } else {
            self.prompt.add_long_media(raw);
        }
    }
}

/// Scans a value while it is parsed, so that a long conversation is scanned once.
pub struct Walk<'a> {
    pub body_scan: &'a mut BodyScan,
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
        while items.next_element_seed(Walk { body_scan: self.body_scan, rescans: self.rescans })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (mut has_id, mut has_more) = (false, false);
        while let Some((Key(key), value)) = map.next_entry::<Key, &RawValue>()? {
            self.body_scan.is_too_deep |= self.rescans == 0 && is_too_deep(value.get());
            self.body_scan.add_field(&key, value.get(), self.rescans);
            match key.eq_ignore_ascii_case("id") {
                true => has_id = true,
                false => has_more |= value.get() != "null",
            }
        }
        // A reference to a stored item may leave out its type.
        self.body_scan.needs.server_state |= has_id && !has_more;
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.body_scan.prompt.add_text(text);
        Ok(())
    }

    /// Embeddings take token numbers in place of text.
    fn visit_u64<E>(self, _token: u64) -> Result<(), E> {
        self.body_scan.prompt.add_token();
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }
}
