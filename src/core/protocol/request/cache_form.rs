//! A body as a cache compares it: without what no server can see, and with its question picked out.

use weirgate_json::{each_field, each_item, end_of_string};

use super::conversation::ConversationFormat;
use super::json::object_in;
use super::lenient_key::Word;

/// No API has nearly so many, and each is sorted.
const MAX_FIELDS: usize = 256;

pub struct Wording<'a> {
    fields: Vec<(String, &'a str)>,
}

impl<'a> Wording<'a> {
    pub fn of(bytes: &'a [u8]) -> Option<Self> {
        let mut fields = Vec::new();
        let add = |key: &str, raw| fields.extend((fields.len() <= MAX_FIELDS).then(|| (key.to_owned(), raw)));
        each_field(object_in(simdutf8::basic::from_utf8(bytes).ok()?), add).ok()?;
        // Fields that a server may take for one keep their order. So do inner ones: a schema's order shapes the answer.
        crate::sorted::sort_by(&mut fields, |(one, _), (other, _)| Word::of(one).get().cmp(Word::of(other).get()));
        (fields.len() <= MAX_FIELDS).then_some(Wording { fields })
    }

    fn field(&self, name: &str) -> Option<&'a str> {
        self.fields.iter().rfind(|(key, _)| key == name).map(|(_, raw)| *raw)
    }

    /// Whether it tells the provider to keep the exchange.
    pub fn asks_to_store(&self) -> bool {
        self.field("store") == Some("true")
    }

    /// Whether a later request can go on from its answer's id.
    pub fn may_be_continued(&self, format: &ConversationFormat) -> bool {
        format.is_stored && self.field("store") != Some("false")
    }

    /// Gives `write` the same bytes for two bodies only if they say the same. `holes` are strings to leave out.
    pub fn spell(&self, holes: &[&str], mut write: impl FnMut(&[u8])) {
        // No UTF-8 text holds these.
        const END: &[u8] = &[0xff];
        const HOLE: &[u8] = &[0xfe];
        let mut holes = holes.iter().peekable();
        for (key, raw) in &self.fields {
            write(key.as_bytes());
            write(END);
            // Most bodies have no spacing, and are written in one piece.
            let (bytes, mut written, mut at) = (raw.as_bytes(), 0, 0);
            while let Some(first) = bytes.get(at) {
                let end = if *first == b'"' { end_of_string(bytes, at + 1).unwrap_or(bytes.len()) } else { at + 1 };
                let is_hole = holes.next_if(|hole| std::ptr::eq(hole.as_ptr(), first)).is_some();
                if is_hole || first.is_ascii_whitespace() {
                    write(&bytes[written..at]);
                    write(if is_hole { HOLE } else { &[] });
                    written = end;
                }
                at = end;
            }
            write(&bytes[written..]);
            write(END);
        }
    }

    /// The JSON strings that hold the text of the last user turn, in their order.
    pub fn question(&self, format: &ConversationFormat) -> Vec<&'a str> {
        let (turns, content) = (self.field(format.turns), format.content);
        let mut said = turns.filter(|turns| is_string(turns));
        _ = each_item(turns.unwrap_or_default(), |turn| {
            if inner(turn, "role").map_or(format.has_implied_user, |role| role == "\"user\"") {
                said = inner(turn, content);
            }
        });
        let mut texts = Vec::from_iter(said.filter(|said| is_string(said)));
        _ = each_item(said.unwrap_or_default(), |part| {
            texts.extend(inner(part, "text").filter(|text| is_string(text)))
        });
        texts
    }
}

fn is_string(raw: &str) -> bool {
    raw.starts_with('"')
}

fn inner<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    let mut found = None;
    each_field(object, |key, raw| found = (key == name).then_some(raw).or(found)).ok().and(found)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Api, anthropic, gemini, openai};

    fn question<'a>(wording: &Wording<'a>, api: &Api) -> Vec<&'a str> {
        api.request.conversation.iter().flat_map(|format| wording.question(format)).collect()
    }

    fn spelled(body: &str, api: Option<&Api>) -> Vec<u8> {
        let (wording, mut bytes) = (Wording::of(body.as_bytes()).unwrap(), Vec::new());
        wording.spell(&api.map(|api| question(&wording, api)).unwrap_or_default(), |part| bytes.extend(part));
        bytes
    }

    #[test]
    fn only_spacing_and_the_order_of_the_outer_fields_are_lost() {
        for (left, right, is_same) in [
            (r#"{"a":[1,{"b":"\\"}],"c":2}"#, "\u{feff} {\"c\" : 2,\r\n\t\"a\": [ 1, { \"b\": \"\\\\\" } ] }", true),
            (r#"{"a":{"b":1,"c":2}}"#, r#"{"a":{"c":2,"b":1}}"#, false),
            (r#"{"a":"\" x"}"#, r#"{"a":"\"x"}"#, false),
            (r#"{"top_p":1,"TOP_P":0}"#, r#"{"TOP_P":0,"top_p":1}"#, false),
            (r#"{"a":1,"b":2}"#, r#"{"a1b":2}"#, false),
        ] {
            assert_eq!(spelled(left, None) == spelled(right, None), is_same, "{left} and {right}");
        }
    }

    #[test]
    fn the_question_is_the_text_of_the_last_user_turn() {
        let turns = r#"[{"role":"user","content":"old"},{"role":"user","content":"Q"},{"role":"tool","content":"t"}]"#;
        let parts = r#"[{"role":"user","content":[{"type":"text","text":"Q"},{"image_url":"u"},{"text":"Q"}]}]"#;
        for (api, body, count) in [
            (&openai::CHAT, format!(r#"{{"messages":{turns}}}"#), 1),
            (&anthropic::MESSAGES, format!(r#"{{"system":"s","messages":{parts}}}"#), 2),
            (&openai::RESPONSES, format!(r#"{{"input":{parts}}}"#), 2),
            (&openai::RESPONSES, r#"{"input":"Q"}"#.into(), 1),
            (
                &gemini::GENERATE,
                r#"{"contents":[{"parts":[{"text":"Q"}]},{"role":"model","parts":[{"text":"a"}]}]}"#.into(),
                1,
            ),
            (&openai::EMBEDDINGS, r#"{"input":"a"}"#.into(), 0),
            (
                &openai::CHAT,
                r#"{"messages":[{"role":"user","content":"a"},{"role":"user","content":null},7]}"#.into(),
                0,
            ),
        ] {
            assert_eq!(question(&Wording::of(body.as_bytes()).unwrap(), api), ["\"Q\""].repeat(count), "{body}");
            assert_eq!(spelled(&body, Some(api)), spelled(&body.replace('Q', "other"), Some(api)));
        }
    }
}
