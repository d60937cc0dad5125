//! Reads JSON one level at a time. A field is taken out of its object, so that what is left is what nobody knew.

use std::borrow::Cow;

use weirgate_json::{Reader, each_item};

use super::text::Text;
use crate::loss::{Cause, Dropped, Result, refuse};

/// Each takes up to a few hundred bytes while it is translated. A long conversation has about 20,000.
const MAX_VALUES: usize = 500_000;
/// The keys of the lists that hold nearly all of a request.
const TURNS_AND_PARTS: [&str; 5] = ["content", "parts", "messages", "contents", "input"];

/// The text of a whole body, once it is known to be of a size that can be read.
pub fn document(bytes: &[u8]) -> Result<&str> {
    let (mut is_in_text, mut is_escaped) = (false, false);
    let starts_value = |byte: &&u8| {
        is_in_text ^= **byte == b'"' && !is_escaped;
        is_escaped = **byte == b'\\' && !is_escaped;
        !is_in_text && b",{[".contains(byte)
    };
    if bytes.len() > 2 * MAX_VALUES && bytes.iter().filter(starts_value).nth(MAX_VALUES).is_some() {
        return refuse("it has over 500,000 values");
    }
    simdutf8::compat::from_utf8(bytes)
        .map(|text| text.trim_start_matches('\u{feff}'))
        .or_else(|_| refuse("it is not UTF-8"))
}

/// One valid value, as it was written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Json<'a>(pub(super) &'a str);

impl<'a> Json<'a> {
    pub const EMPTY_OBJECT: Json<'static> = Json("{}");

    pub fn parse(text: &'a str) -> Option<Json<'a>> {
        let mut input = Reader::new(text);
        input.value().ok().filter(|_| input.end().is_ok()).map(Json)
    }

    pub fn raw(self) -> &'a str {
        self.0
    }

    pub fn text(self) -> Option<Text<'a>> {
        self.word().map(|text| Text(text.into()))
    }

    /// A string that is compared with fixed words, so that its escapes do not matter.
    pub fn word(self) -> Option<&'a str> {
        if matches!(self.0.as_bytes(), [b'"', .., b'"']) { self.0.get(1..self.0.len() - 1) } else { None }
    }

    pub fn number(self) -> Option<f64> {
        serde_json::from_str(self.0).ok()
    }

    pub fn object(self) -> Option<Object<'a>> {
        Object::parse(self.0)
    }

    pub fn items(self) -> Option<Vec<Json<'a>>> {
        let mut items = Vec::new();
        each_item(self.0, |raw| items.push(Json(raw))).ok().map(|()| items)
    }

    pub fn objects(self) -> Option<Vec<Object<'a>>> {
        Object::read_list(&mut Reader::new(self.0), 0)
    }

    /// Whether it asks for no more than its absence would.
    pub fn is_nothing(self) -> bool {
        let is_empty = |open| self.0.strip_prefix(open).is_some_and(|rest| rest.trim_start().len() == 1);
        matches!(self.0, "null" | "false" | "0" | "\"\"") || is_empty('[') || is_empty('{')
    }

    /// With no white space outside its strings.
    pub fn compact(self) -> String {
        let (mut compact, mut is_in_text, mut is_escaped) = (self.0.to_owned(), false, false);
        compact.retain(|it| {
            is_in_text ^= it == '"' && !is_escaped;
            is_escaped = it == '\\' && !is_escaped;
            is_in_text || !it.is_ascii_whitespace()
        });
        compact
    }
}

#[derive(Clone, Debug, Default)]
pub struct Object<'a>(pub Vec<(Cow<'a, str>, Json<'a>)>, Option<ReadAhead<'a>>);

/// One of an object's values, with the objects that it lists.
type ReadAhead<'a> = (Json<'a>, Vec<Object<'a>>);

fn no_object() -> Cause {
    Cause("it is not a JSON object".into())
}

fn misshapen(name: &str) -> Cause {
    Cause::naming("its field {} is missing, or has the wrong type", name)
}

impl<'a> Object<'a> {
    pub fn in_document(bytes: &'a [u8]) -> Result<Object<'a>> {
        Object::whole(document(bytes)?, 0).ok_or_else(no_object)
    }

    /// The same for a request. Its turns and their parts are read on the way, and so only once.
    pub fn in_request(bytes: &'a [u8]) -> Result<Object<'a>> {
        Object::whole(document(bytes)?, 2).ok_or_else(no_object)
    }

    pub fn parse(text: &'a str) -> Option<Object<'a>> {
        Object::whole(text, 0)
    }

    fn whole(text: &'a str, levels_ahead: u8) -> Option<Object<'a>> {
        let mut input = Reader::new(text);
        Object::read(&mut input, levels_ahead).filter(|_| input.end().is_ok())
    }

    fn read(input: &mut Reader<'a>, levels_ahead: u8) -> Option<Object<'a>> {
        let mut object = Object(Vec::with_capacity(4), None);
        input.enter(b'{').ok()?;
        while let Some(key) = input.key().ok()? {
            let is_ahead = levels_ahead > 0 && input.peek() == b'[' && TURNS_AND_PARTS.contains(&&*key);
            let mut end = *input;
            let value = match is_ahead.then(|| Object::read_list(&mut end, levels_ahead - 1)).flatten() {
                Some(objects) => object.1.insert((Json(end.since(&std::mem::replace(input, end))), objects)).0,
                None => Json(input.value().ok()?),
            };
            object.0.push((key, value));
        }
        Some(object)
    }

    fn read_list(input: &mut Reader<'a>, levels_ahead: u8) -> Option<Vec<Object<'a>>> {
        let mut objects = Vec::new();
        input.enter(b'[').ok()?;
        while input.has_item().ok()? {
            objects.push(Object::read(input, levels_ahead)?);
        }
        Some(objects)
    }

    /// Google reads `top_p` as `topP`.
    pub fn in_camel_case(mut self) -> Object<'a> {
        for (key, _) in self.0.iter_mut().filter(|(key, _)| key.contains('_')) {
            let mut words = key.split('_');
            let mut camel = words.next().unwrap_or_default().to_owned();
            for mut letters in words.map(str::chars) {
                camel.extend(letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters));
            }
            *key = camel.into();
        }
        self
    }

    pub fn get(&self, name: &str) -> Option<Json<'a>> {
        self.0.iter().find(|(key, value)| key == name && value.0 != "null").map(|(_, value)| *value)
    }

    /// A field that is `null` counts as missing.
    pub fn take(&mut self, name: &str) -> Option<Json<'a>> {
        let at = self.0.iter().position(|(key, _)| key == name)?;
        Some(self.0.remove(at).1).filter(|value| value.0 != "null")
    }

    fn typed<T>(&mut self, name: &str, read: fn(Json<'a>) -> Option<T>) -> Result<Option<T>> {
        self.take(name).map(|value| read(value).ok_or_else(|| misshapen(name))).transpose()
    }

    pub fn text(&mut self, name: &str) -> Result<Option<Text<'a>>> {
        self.typed(name, Json::text)
    }

    pub fn required_text(&mut self, name: &str) -> Result<Text<'a>> {
        self.text(name)?.ok_or_else(|| misshapen(name))
    }

    /// Empty if it is missing.
    pub fn word(&mut self, name: &str) -> Result<&'a str> {
        Ok(self.typed(name, Json::word)?.unwrap_or_default())
    }

    pub fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.typed(name, |value| value.0.parse().ok())
    }

    pub fn number(&mut self, name: &str) -> Result<Option<Json<'a>>> {
        self.typed(name, |value| value.number().map(|_| value))
    }

    pub fn count(&mut self, name: &str) -> Result<Option<u64>> {
        self.typed(name, |value| value.number().filter(|it| *it >= 0.0).map(|it| it as u64))
    }

    /// An object that is carried as it is.
    pub fn opaque(&mut self, name: &str) -> Result<Option<Json<'a>>> {
        self.typed(name, |value| value.0.starts_with('{').then_some(value))
    }

    pub fn object(&mut self, name: &str) -> Result<Option<Object<'a>>> {
        self.typed(name, Json::object)
    }

    /// Empty if it is missing.
    pub fn inner(&mut self, name: &str) -> Result<Object<'a>> {
        Ok(self.object(name)?.unwrap_or_default())
    }

    pub fn objects(&mut self, name: &str) -> Result<Vec<Object<'a>>> {
        self.take(name).map_or(Ok(Vec::new()), |value| self.objects_in(value).ok_or_else(|| misshapen(name)))
    }

    fn objects_in(&mut self, value: Json<'a>) -> Option<Vec<Object<'a>>> {
        match self.1.take_if(|(list, _)| std::ptr::eq(list.0, value.0)) {
            Some((_, objects)) => Some(objects),
            None => value.objects(),
        }
    }

    /// A list of strings, or one.
    pub fn texts(&mut self, name: &str) -> Result<Vec<Text<'a>>> {
        let read = |value: Json<'a>| value.items().unwrap_or(vec![value]).into_iter().map(Json::text).collect();
        Ok(self.typed(name, read)?.unwrap_or_default())
    }

    /// A list of parts. A string stands for one part that has only `text`.
    pub fn parts(&mut self, name: &str) -> Result<Vec<Object<'a>>> {
        match self.take(name) {
            None => Ok(Vec::new()),
            Some(value) if value.word().is_some() => Ok(vec![Object(vec![("text".into(), value)], None)]),
            Some(value) => self.objects_in(value).ok_or_else(|| misshapen(name)),
        }
    }

    /// For fields that mean nothing to a model.
    pub fn ignore(&mut self, names: &[&str]) {
        self.0.retain(|(key, _)| !names.contains(&&**key));
    }

    /// For fields without which the task stays the same.
    pub fn drop(&mut self, names: &[&'static str], dropped: &mut Dropped) {
        for name in names {
            dropped.note_if(self.take(name).is_some_and(|value| !value.is_nothing()), name);
        }
    }

    /// For fields without which it would be another task. `sentence` is as for `Cause::naming`.
    pub fn refuse(&mut self, names: &[&str], sentence: &str) -> Result<()> {
        match names.iter().find(|name| self.take(name).is_some_and(|value| !value.is_nothing())) {
            Some(name) => Err(Cause::naming(sentence, name)),
            None => Ok(()),
        }
    }

    /// Fails if a field has not been taken.
    pub fn finish(self) -> Result<()> {
        match self.0.iter().find(|(_, value)| value.0 != "null") {
            Some((key, _)) => Err(Cause::naming("its field {} has no known counterpart", key)),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The raw fields of each part of each turn.
    fn parts(top: Result<Object>, name: &str) -> Result<String> {
        let turns = top?.objects(name)?.into_iter().map(|mut turn| turn.parts("content"));
        Ok(format!("{:?}", Vec::from_iter(turns.collect::<Result<Vec<_>>>()?.iter().flatten().map(|part| &part.0))))
    }

    #[test]
    fn reading_ahead_changes_no_result() {
        for (body, is_read) in [
            (r#"{"messages": [ {"content": [ {"a":1}, {"content":[{"b":2}]} ]}, {"content":"x"} ] }"#, true),
            (r#"{"messages":[{"content":[{"a":1}],"parts":[{"b":2}]}],"input":[{"content":"other"}]}"#, true),
            (r#"{"messages":[{"content":[{"a":1}],"content":[{"b":2}]}],"input":[{},7]}"#, true),
            (r#"{"messages":[{"content":[{"a":1},"x"]}]}"#, false),
            (r#"{"messages":[{"content":[{"a":}]}]}"#, false),
        ] {
            let [ahead, plain] =
                [Object::in_request, Object::in_document].map(|it| parts(it(body.as_bytes()), "messages"));
            assert!(ahead == plain && ahead.is_ok() == is_read, "{body}: {ahead:?}, {plain:?}");
        }
    }
}
