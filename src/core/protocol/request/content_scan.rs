//! Walks a body's turns and parts, to learn their size and their needs.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use weirgate_translate::{is_seal, is_sealed_item};

use super::json::{Key, each_field, each_item, is_nothing, is_too_deep};
use super::lenient_key::Word;
use super::links::Links;
use super::needs::{Needs, Quirks};
use super::prefixes::PrefixScan;
use super::prompt::Prompt;
use crate::Id;
use crate::protocol::marks::Mark;
use crate::protocol::tier::Service;

/// Each level is scanned again, so this bounds the work. Parts in a tool result in a turn are three deep.
const MAX_RESCANS: u8 = 3;

#[derive(Default)]
pub struct BodyScan<'a> {
    pub prompt: Prompt,
    pub needs: Needs,
    /// The provider holds settings for it, which may be tools or a schema.
    pub has_stored_settings: bool,
    pub names_other_models: bool,
    pub is_too_deep: bool,
    pub is_background: bool,
    pub service: Service,
    pub caches_for_an_hour: bool,
    pub has_cache_marks: bool,
    pub seals: usize,
    pub prefixes: PrefixScan,
    pub links: Links,
    /// The latest value that may be a `Mark`.
    pub mark: Option<&'a str>,
}

impl<'a> BodyScan<'a> {
    /// The size of one turn or part.
    pub fn tokens_in(raw: &str) -> u64 {
        let mut body_scan = BodyScan::default();
        body_scan.add_content(raw, 0);
        body_scan.prompt.tokens()
    }

    /// Adds a top-level field other than the turns in their usual spelling.
    pub fn add_setting(&mut self, quirks: Quirks, spelled: &str, raw: &'a str) {
        let is_text = raw.starts_with(['"', '[', '{']) && !is_nothing(raw);
        if !is_text && raw != "true" {
            return;
        }
        let key = Word::of(spelled);
        match key.get() {
            b"image" | b"images" | b"mask" | b"audio" | b"file" | b"document" | b"video" if quirks.is_general => {
                self.needs.add_any_media();
                return self.prompt.add_long_media(raw);
            }
            _ if is_text => self.prompt.add_text(raw),
            _ => {}
        }
        match key.get() {
            b"promptcachekey" => self.links.session = Some(Id::of(raw)),
            // These change from one turn to the next, and leave the prompt as it is.
            b"metadata" | b"clientmetadata" | b"user" | b"safetyidentifier" | b"servicetier" | b"toolchoice"
            | b"toolconfig" | b"generationconfig" => {}
            _ => self.prefixes.add_setting(spelled, raw),
        }
        match key.get() {
            b"previousresponseid" => self.links.previous_response = serde_json::from_str(raw).ok(),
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
        self.has_cache_marks = self.has_cache_marks || memchr::memmem::find(raw.as_bytes(), b"\"ephemeral\"").is_some();
    }

    fn add_text(&mut self, raw: &str) {
        self.prompt.add_text(raw);
        self.prefixes.add(raw);
    }

    /// Adds a top-level value that is either one turn's text or a list of turns.
    pub fn add_turns(&mut self, raw: &'a str) {
        let (start, before) = (self.prefixes.mark(), self.prompt);
        self.add_value(raw, 0, true);
        if raw.starts_with('"') {
            self.prefixes.end_turn(start, self.prompt - before);
        }
    }

    /// Adds a raw value that may hold turns, parts or token numbers.
    fn add_content(&mut self, raw: &'a str, rescans: u8) {
        self.add_value(raw, rescans, false);
    }

    fn add_value(&mut self, raw: &'a str, rescans: u8, has_turns: bool) {
        if !raw.starts_with(['[', '{']) {
            return self.add_text(raw);
        }
        let before = self.prompt;
        let is_walked = rescans < MAX_RESCANS
            && Walk { body_scan: self, rescans: rescans + 1, has_turns }
                .deserialize(&mut serde_json::Deserializer::from_str(raw))
                .is_ok();
        if !is_walked {
            self.prompt = before;
            self.add_text(raw);
            self.needs.add_any_media();
        }
    }

    fn add_needs_of(&mut self, raw: &'a str, rescans: u8) {
        let before = self.prompt;
        self.add_content(raw, rescans);
        self.prompt = before;
    }

    fn add_field(&mut self, key: &str, raw: &'a str, rescans: u8) {
        match (key, raw) {
            // All that a plain conversation holds.
            ("content" | "parts", _) => self.add_content(raw, rescans),
            ("text", _) | ("role", r#""system""#) => self.add_text(raw),
            // Clients send the same text as a string in one request, and as a list of parts in the next.
            ("role", r#""user""#) | ("type", r#""text""#) => self.prompt.add_text(raw),
            ("role", r#""assistant""# | r#""model""#) => {
                self.prefixes.note_model();
                self.add_text(raw);
            }
            _ if is_nothing(raw) => {}
            _ => self.add_rare_field(&Word::of(key), raw, rescans),
        }
    }

    fn add_rare_field(&mut self, key: &Word, raw: &'a str, rescans: u8) {
        self.needs.add_content(key, raw);
        match key.get() {
            b"content" | b"parts" | b"output" | b"functionresponse" | b"cachecontrol" => {}
            _ => self.prefixes.add(raw),
        }
        match key.get() {
            b"signature" | b"thoughtsignature" | b"encryptedcontent" if is_seal(raw) => self.seals += 1,
            b"id" if is_sealed_item(raw) => self.seals += 1,
            b"signature" | b"thoughtsignature" | b"encryptedcontent" => self.mark = Some(raw),
            b"id" if raw.starts_with("\"rs_") => self.mark = Some(raw),
            b"type" if raw == r#""reasoning""# || raw.ends_with("_call\"") => self.prefixes.note_model(),
            _ => {}
        }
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

    /// With its prefixes.
    pub fn links(&mut self) -> Links {
        let previous = self.links.previous_response.as_ref().map(|id| Mark::of(id.as_bytes()));
        let (mark, prefixes) = (previous.or_else(|| Mark::in_value(self.mark?)), std::mem::take(&mut self.prefixes));
        Links { mark, prefixes: prefixes.finish(), ..std::mem::take(&mut self.links) }
    }

    fn add_typed_media(&mut self, raw: &'a str, rescans: u8) {
        let (mut is_image, mut is_text) = (false, false);
        let read = each_field(raw, |key, value| match Word::of(key).get() {
            b"mediatype" | b"mimetype" => {
                is_image |= value.starts_with("\"image");
                is_text |= value.starts_with("\"text");
            }
            b"type" => is_text |= !matches!(value, "\"base64\"" | "\"url\"" | "\"file\""),
            b"fileid" => self.needs.note_upload_if(!is_nothing(value)),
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
pub struct Walk<'a, 'de> {
    pub body_scan: &'a mut BodyScan<'de>,
    pub rescans: u8,
    /// The value is the list of a conversation's turns.
    pub has_turns: bool,
}

impl<'de> DeserializeSeed<'de> for Walk<'_, 'de> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_, 'de> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of messages")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Walk { body_scan, rescans, has_turns } = self;
        loop {
            let start = has_turns.then(|| (body_scan.prefixes.mark(), body_scan.prompt));
            if items.next_element_seed(Walk { body_scan, rescans, has_turns: false })?.is_none() {
                return Ok(());
            }
            if let Some((start, before)) = start {
                body_scan.prefixes.end_turn(start, body_scan.prompt - before);
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (mut has_id, mut has_more, mut is_sealed, mut is_other_kind) = (false, false, false, false);
        let Needs { server_state, is_bound, has_uploads, .. } = self.body_scan.needs;
        while let Some((Key(key), value)) = map.next_entry::<Key, &RawValue>()? {
            self.body_scan.is_too_deep |= self.rescans == 0 && is_too_deep(value.get());
            let seals = self.body_scan.seals;
            self.body_scan.add_field(&key, value.get(), self.rescans);
            is_sealed |= self.body_scan.seals > seals && value.get().starts_with('"');
            is_other_kind |= key == "type" && !matches!(value.get(), r#""thinking""# | r#""reasoning""#);
            match key.eq_ignore_ascii_case("id") {
                true => has_id = true,
                false => has_more |= value.get() != "null",
            }
        }
        // Reasoning that the gate has sealed ties the request to no provider.
        if is_sealed && !is_other_kind && self.body_scan.needs.has_uploads == has_uploads {
            (self.body_scan.needs.server_state, self.body_scan.needs.is_bound) = (server_state, is_bound);
            return Ok(());
        }
        // A reference to a stored item may leave out its type.
        self.body_scan.needs.bind_if(has_id && !has_more);
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.body_scan.add_text(text);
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
