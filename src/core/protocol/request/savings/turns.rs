//! Reads a conversation's turns, to tell plain context from what must stay as it is.

use weirgate_json::{each_field, each_inner_field, each_item};

use crate::protocol::request::json::is_nothing;
use crate::protocol::request::lenient_key::Word;

/// A conversation with more turns and parts than this is left alone.
const MAX_ITEMS: usize = 20_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    User,
    Assistant,
    /// Instructions, a tool's result, or an item that is no message.
    Other,
}

pub struct Turn<'a> {
    pub raw: &'a str,
    pub role: Role,
    /// Empty if its content is one string.
    pub parts: Vec<&'a str>,
    /// It holds only text and media, from the user or the assistant.
    pub is_plain: bool,
    pub answers_tool: bool,
}

#[derive(Default)]
pub struct Conversation<'a> {
    pub turns: Vec<Turn<'a>>,
    /// How many turns at the start are cached up to a breakpoint, or are vouched for by signed reasoning.
    pub fixed_turns: usize,
    pub has_breakpoint: bool,
    items: usize,
}

impl<'a> Conversation<'a> {
    pub fn read(list: &'a str) -> Option<Self> {
        let mut conversation = Self::default();
        each_item(list, |raw| conversation.add_turn(raw)).ok()?;
        (conversation.items <= MAX_ITEMS).then_some(conversation)
    }

    fn has_room(&mut self) -> bool {
        self.items += 1;
        self.items <= MAX_ITEMS
    }

    fn add_turn(&mut self, raw: &'a str) {
        if !self.has_room() {
            return;
        }
        let (mut role, mut content, mut is_plain) = (None, None, true);
        let read = each_field(raw, |key, value| match key {
            "role" => is_plain &= role.replace(value).is_none(),
            "content" | "parts" => is_plain &= content.replace((key == "parts", value)).is_none(),
            "type" if value == r#""message""# => {}
            "type" if value == r#""reasoning""# => self.fix_turns(),
            _ if is_nothing(value) => {}
            _ => {
                self.note_mark(&Word::of(key), value);
                is_plain = false;
            }
        });
        let role = match (role, content) {
            // Gemini's turns are the user's unless they say otherwise.
            (Some(r#""user""#), _) | (None, Some((true, _))) => Role::User,
            (Some(r#""assistant""# | r#""model""#), _) => Role::Assistant,
            _ => Role::Other,
        };
        let (mut parts, mut answers_tool) = (Vec::new(), false);
        if let Some((_, content)) = content.filter(|(_, content)| !content.starts_with('"')) {
            let listed = each_item(content, |part| {
                if self.has_room() {
                    is_plain &= self.read_part(part, &mut answers_tool);
                    parts.push(part);
                }
            });
            is_plain &= listed.is_ok();
        }
        is_plain &= read.is_ok() && role != Role::Other;
        self.turns.push(Turn { raw, role, parts, is_plain, answers_tool });
    }

    /// Returns whether it is text or media and nothing more.
    fn read_part(&mut self, raw: &str, answers_tool: &mut bool) -> bool {
        let mut is_plain = true;
        let read = each_field(raw, |key, value| {
            let key = Word::of(key);
            *answers_tool |= matches!(key.get(), b"tooluseid" | b"functionresponse") && !is_nothing(value);
            is_plain &= match key.get() {
                b"type" => matches!(
                    Word::in_value(value).get(),
                    b"text"
                        | b"inputtext"
                        | b"outputtext"
                        | b"image"
                        | b"imageurl"
                        | b"inputimage"
                        | b"inputaudio"
                        | b"document"
                        | b"file"
                        | b"inputfile"
                ),
                // Left by itself, blank text would be empty content.
                b"text" => !value.trim_matches(['"', ' ']).is_empty(),
                b"imageurl" | b"detail" | b"inputaudio" | b"source" | b"title" | b"file" | b"fileid" | b"filedata"
                | b"fileurl" | b"filename" | b"inlinedata" => true,
                _ if is_nothing(value) => true,
                b"content" => {
                    _ = each_inner_field(value, |key, value| self.note_mark(&Word::of(key), value));
                    false
                }
                _ => {
                    self.note_mark(&key, value);
                    false
                }
            };
        });
        is_plain && read.is_ok()
    }

    /// A provider rejects signed reasoning once the turns before it have changed.
    fn note_mark(&mut self, key: &Word, value: &str) {
        match key.get() {
            _ if is_nothing(value) => {}
            b"cachecontrol" | b"promptcachebreakpoint" => {
                self.has_breakpoint = true;
                self.fix_turns();
            }
            // Redacted thinking has only `data`.
            b"signature" | b"thoughtsignature" | b"encryptedcontent" | b"data" => self.fix_turns(),
            _ => {}
        }
    }

    /// Up to and including the turn that is being read.
    fn fix_turns(&mut self) {
        self.fixed_turns = self.turns.len() + 1;
    }
}
