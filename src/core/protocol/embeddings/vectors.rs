//! Cuts the reply to a merged call into one for each request. Vectors are copied as text, and never parsed.

use serde_json::Value;

use super::inputs::{Form, Frame};
use super::json::{fields, items, object};
use super::shares::{Size, shares};

/// The most of a reply that is copied to every request: an error, or all that stands beside the vectors.
pub const MAX_SHARED_BYTES: usize = 16 << 10;

/// OpenAI's items, in the order of their inputs and each without its `index`.
fn in_order<'a>(items: &[&'a str]) -> Option<Vec<Vec<(String, &'a str)>>> {
    let mut ordered = vec![None; items.len()];
    for (place, item) in items.iter().enumerate() {
        let mut fields = fields(item)?;
        let stated = fields.iter().position(|(key, _)| key == "index").map(|at| fields.remove(at).1);
        *ordered.get_mut(stated.map_or(Some(place), |index| index.parse().ok())?)? = Some(fields);
    }
    ordered.into_iter().collect()
}

/// The same object for each request, with its share of every number.
fn share_usage(usage: &Value, sizes: &[Size]) -> Vec<Value> {
    let mut parts = vec![usage.clone(); sizes.len()];
    let mut fill = |shared: Vec<Value>, place: &dyn Fn(&mut Value) -> &mut Value| {
        parts.iter_mut().zip(shared).for_each(|(part, share)| *place(part) = share);
    };
    match usage {
        Value::Object(map) => map.iter().for_each(|(key, it)| fill(share_usage(it, sizes), &|part| &mut part[key])),
        Value::Array(list) => {
            list.iter().enumerate().for_each(|(at, it)| fill(share_usage(it, sizes), &|part| &mut part[at]));
        }
        Value::Number(number) => {
            let whole: f64 = sizes.iter().map(|size| f64::from(size.weight)).sum();
            let of_amount = |size: &Size| number.as_f64().map(|amount| amount * f64::from(size.weight) / whole).into();
            return match number.as_u64() {
                Some(total) => shares(total, sizes).into_iter().map(Value::from).collect(),
                None => sizes.iter().map(of_amount).collect(),
            };
        }
        _ => {}
    }
    parts
}

impl Frame {
    /// `None` unless the reply has exactly one vector for each input, and little else.
    pub fn split(&self, reply: &[u8], sizes: &[Size]) -> Option<Vec<Vec<u8>>> {
        let is_openai = self.form.is_openai();
        let (list_key, usage_key) = if is_openai { ("data", "usage") } else { ("embeddings", "usageMetadata") };
        let fields = fields(str::from_utf8(reply).ok()?)?;
        let field = |name: &str| fields.iter().find(|(key, _)| key == name).map(|(_, raw)| *raw);
        let items = items(field(list_key)?)?;
        let shared = || fields.iter().filter(|(key, _)| key != list_key);
        // Another list may have an item for each input, as when a server repeats the texts.
        if items.len() != sizes.iter().map(|size| size.count as usize).sum::<usize>()
            || shared().count() + 1 != fields.len()
            || shared().any(|(_, raw)| raw.starts_with('[') && *raw != "[]")
            || shared().map(|(key, raw)| key.len() + raw.len()).sum::<usize>() > MAX_SHARED_BYTES
        {
            return None;
        }
        let ordered = if is_openai { in_order(&items)? } else { Vec::new() };
        let usages = share_usage(&serde_json::from_str(field(usage_key).unwrap_or("null")).ok()?, sizes);

        let mut end = 0;
        let reply_for = |(size, usage): (&Size, Value)| {
            let own = end..end + size.count as usize;
            end = own.end;
            let (own_key, vectors) = match self.form {
                Form::Content => ("embedding", items[own].concat()),
                Form::Contents => (list_key, format!("[{}]", items[own].join(","))),
                Form::Texts | Form::Tokens => (list_key, format!("[{}]", renumbered(&ordered[own]))),
            };
            let usage = usage.to_string();
            object(fields.iter().map(|(key, raw)| match key.as_str() {
                key if key == list_key => (own_key, vectors.as_str()),
                key if key == usage_key => (key, usage.as_str()),
                key => (key, *raw),
            }))
        };
        Some(sizes.iter().zip(usages).map(reply_for).map(String::into_bytes).collect())
    }
}

fn renumbered(items: &[Vec<(String, &str)>]) -> String {
    let numbered = items.iter().enumerate().map(|(index, fields)| {
        object(fields.iter().map(|(key, raw)| (key.as_str(), *raw)).chain([("index", &*index.to_string())]))
    });
    numbered.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::headers::Headers;
    use crate::protocol::endpoint::Endpoint;

    const SIZES: [Size; 2] = [Size { count: 1, weight: 1 }, Size { count: 2, weight: 6 }];

    fn split(reply: &str) -> Option<Vec<String>> {
        let endpoint = Endpoint::of(&Headers::from_iter([(":method", "POST"), (":path", "/v1/embeddings")]));
        let parts = Frame::cut(&endpoint, br#"{"input":"a"}"#).unwrap().0.split(reply.as_bytes(), &SIZES)?;
        Some(parts.into_iter().map(|part| String::from_utf8(part).unwrap()).collect())
    }

    #[test]
    fn vectors_follow_their_indices_and_keep_their_spelling() {
        let data =
            r#"[{"index":2,"embedding":"Yw=="},{"index":0,"embedding":[1.10e-2]},{"index":1,"embedding":"Yg=="}]"#;
        let usage = r#"{"prompt_tokens":7,"cost":3.5,"details":[{"kind":"text","tokens":7}]}"#;
        let own = |tokens, cost| {
            format!(r#"{{"cost":{cost},"details":[{{"kind":"text","tokens":{tokens}}}],"prompt_tokens":{tokens}}}"#)
        };
        let parse = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        let parts = split(&format!(r#"{{"model":"e","data":{data},"usage":{usage}}}"#)).unwrap();
        assert!(parts[0].starts_with(r#"{"model":"e","data":[{"embedding":[1.10e-2],"index":0}],"#), "{}", parts[0]);
        assert!(parts[1].contains(r#"[{"embedding":"Yg==","index":0},{"embedding":"Yw==","index":1}]"#));
        assert_eq!(
            [&parse(&parts[0])["usage"], &parse(&parts[1])["usage"]],
            [&parse(&own(1, "0.5")), &parse(&own(6, "3.0"))]
        );
    }

    #[test]
    fn a_reply_that_does_not_match_its_inputs_is_not_split() {
        for indices in [&["0", "1"][..], &["0", "1", "1"], &["0", "1", "3"], &["0", "1", "-2"], &["0", "1", "2", "3"]] {
            let items: Vec<_> = indices.iter().map(|index| format!(r#"{{"index":{index}}}"#)).collect();
            assert_eq!(split(&format!(r#"{{"data":[{}]}}"#, items.join(","))), None, "{indices:?}");
        }
        assert_eq!(split(r#"{"data":[{},{},{}"#), None);
        let beside = |field: &str| split(&format!(r#"{{"data":[{{}},{{}},{{}}],{field}}}"#));
        let long = format!(r#""id":"{}""#, "x".repeat(MAX_SHARED_BYTES));
        assert_eq!([r#""texts":["a","b","c"]"#, r#""data":1"#, &long].map(beside), [None, None, None]);
        assert!(beside(r#""warnings":[]"#).is_some());
    }
}
