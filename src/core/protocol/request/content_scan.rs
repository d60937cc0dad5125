//! Walks a body's turns and parts, to learn their size and their needs.

use weirgate_json::{Error, Reader, Result, each_field, each_item, unescape};
use weirgate_translate::{is_seal, is_sealed_item};

use super::json::is_nothing;
use super::lenient_key::Word;
use super::links::Links;
use super::needs::{Needs, Quirks};
use super::prefixes::PrefixScan;
use super::prompt::Prompt;
use crate::Id;
use crate::protocol::marks::Mark;
use crate::protocol::tier::Service;

/// A level that is not understood is scanned again, so this bounds the work. Parts in a tool result in a turn are
/// three deep.
const MAX_RESCANS: u8 = 3;
/// Lists within lists are walked by recursion.
const MAX_WALKED_DEPTH: usize = 64;

#[derive(Default)]
pub struct BodyScan<'a> {
    pub prompt: Prompt,
    pub needs: Needs,
    /// The provider holds settings for it, which may be tools or a schema.
    pub has_stored_settings: bool,
    pub names_other_models: bool,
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
    pub fn new(secret: u64) -> Self {
        BodyScan { prefixes: PrefixScan::new(secret), ..BodyScan::default() }
    }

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
    pub fn add_turns(&mut self, input: &mut Reader<'a>) -> Result<&'a str> {
        let (start, before) = (self.prefixes.mark(), self.prompt);
        let raw = self.add_value(input, 0, true)?;
        if raw.starts_with('"') {
            self.prefixes.end_turn(start, self.prompt - before);
        }
        Ok(raw)
    }

    /// The same for one that must be understood.
    pub fn walk_turns(&mut self, input: &mut Reader<'a>) -> Result<()> {
        self.walk(input, 0, true)
    }

    /// Adds a raw value that may hold turns, parts or token numbers.
    fn add_content(&mut self, raw: &'a str, rescans: u8) {
        _ = self.add_value(&mut Reader::new(raw), rescans, false);
    }

    /// Fails only if the value is not JSON.
    fn add_value(&mut self, input: &mut Reader<'a>, rescans: u8, has_turns: bool) -> Result<&'a str> {
        if matches!(input.peek(), b'[' | b'{') {
            let (start, before) = (*input, self.prompt);
            if rescans < MAX_RESCANS && self.walk(input, rescans + 1, has_turns).is_ok() {
                return Ok(input.since(&start));
            }
            (*input, self.prompt) = (start, before);
            self.needs.add_any_media();
        }
        input.value().inspect(|raw| self.add_text(raw))
    }

    /// `has_turns` means that the value is the list of a conversation's turns.
    fn walk(&mut self, input: &mut Reader<'a>, rescans: u8, has_turns: bool) -> Result<()> {
        match input.peek() {
            b'{' => return self.walk_object(input, rescans),
            b'[' if input.depth() < MAX_WALKED_DEPTH => return self.walk_list(input, rescans, has_turns),
            b'"' => self.add_text(&unescape(input.value()?).ok_or(Error::Malformed)?),
            _ => match input.value()? {
                "null" => {}
                // Embeddings take token numbers in place of text.
                raw if raw.bytes().all(|byte| byte.is_ascii_digit()) => self.prompt.add_token(),
                _ => return Err(Error::Malformed),
            },
        }
        Ok(())
    }

    fn walk_list(&mut self, input: &mut Reader<'a>, rescans: u8, has_turns: bool) -> Result<()> {
        input.enter(b'[')?;
        while input.has_item()? {
            let (start, before) = (self.prefixes.mark(), self.prompt);
            self.walk(input, rescans, false)?;
            if has_turns {
                self.prefixes.end_turn(start, self.prompt - before);
            }
        }
        Ok(())
    }

    fn walk_object(&mut self, input: &mut Reader<'a>, rescans: u8) -> Result<()> {
        let (mut has_id, mut has_more, mut is_sealed, mut is_other_kind) = (false, false, false, false);
        let Needs { server_state, is_bound, has_uploads, .. } = self.needs;
        input.enter(b'{')?;
        while let Some(key) = input.key()? {
            let seals = self.seals;
            let raw = match &*key {
                "content" | "parts" if input.peek() != b'"' => self.add_value(input, rescans, false)?,
                _ => input.value_inlined().inspect(|raw| self.add_field(&key, raw, rescans))?,
            };
            is_sealed |= self.seals > seals && raw.starts_with('"');
            is_other_kind |= key == "type" && !matches!(raw, r#""thinking""# | r#""reasoning""#);
            match key.eq_ignore_ascii_case("id") {
                true => has_id = true,
                false => has_more |= raw != "null",
            }
        }
        // Reasoning that the gate has sealed ties the request to no provider.
        if is_sealed && !is_other_kind && self.needs.has_uploads == has_uploads {
            (self.needs.server_state, self.needs.is_bound) = (server_state, is_bound);
            return Ok(());
        }
        // A reference to a stored item may leave out its type.
        self.needs.bind_if(has_id && !has_more);
        Ok(())
    }

    fn add_needs_of(&mut self, raw: &'a str, rescans: u8) {
        let before = self.prompt;
        self.add_content(raw, rescans);
        self.prompt = before;
    }

    fn add_field(&mut self, key: &str, raw: &'a str, rescans: u8) {
        match (key, raw) {
            // All that a plain conversation holds.
            ("content" | "parts" | "text", _) | ("role", r#""system""#) => self.add_text(raw),
            // Clients send the same text as a string in one request, and as a list of parts in the next.
            ("role", r#""user""#) | ("type", r#""text""#) => self.prompt.add_text(raw),
            ("role", r#""assistant""# | r#""model""#) => {
                self.prefixes.note_model();
                self.add_text(raw);
            }
            _ if is_nothing(raw) => {}
            // And most of an agent's.
            ("id", _) if raw.starts_with("\"call_") || raw.starts_with("\"toolu_") => self.add_text(raw),
            ("name" | "input" | "arguments" | "call_id" | "tool_use_id", _) => self.add_text(raw),
            ("tool_calls" | "tool_call_id", _)
            | ("role", r#""tool""#)
            | ("type", r#""tool_use""# | r#""tool_result""#) => {
                self.needs.tools = true;
                self.add_text(raw);
            }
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
        let mark = previous.or_else(|| Mark::in_value(self.mark?));
        Links { mark, prefixes: self.prefixes.finish(), ..std::mem::take(&mut self.links) }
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
