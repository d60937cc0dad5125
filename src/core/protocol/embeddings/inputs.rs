//! Takes the inputs out of an embedding request, and puts those of several into one.

use super::json::{fields, items, object};
use super::shares::Size;
use crate::protocol::endpoint::Endpoint;
use crate::protocol::{gemini, openai};
use crate::sorted;

/// What OpenAI and Google take in one call.
pub const MAX_INPUTS: u32 = 2048;
const MAX_GEMINI_INPUTS: u32 = 100;
/// OpenAI takes this many tokens in one call, and no token is shorter than a byte.
const MAX_INPUT_BYTES: usize = 300_000;

const SINGLE_METHOD: &str = ":embedContent";
const BATCH_METHOD: &str = ":batchEmbedContents";

/// Requests merge only with their own kind: a list may not mix text and tokens, and each has its own reply.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Form {
    Texts,
    Tokens,
    /// Gemini's `batchEmbedContents`.
    Contents,
    /// Gemini's `embedContent`, whose body is one item of that.
    Content,
}

impl Form {
    pub fn is_openai(self) -> bool {
        matches!(self, Form::Texts | Form::Tokens)
    }
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Inputs {
    /// JSON values, with commas between them.
    pub items: String,
    pub size: Size,
}

/// All of a request's body but its inputs.
#[derive(Debug, Hash, PartialEq)]
pub struct Frame {
    pub(super) form: Form,
    /// In the order of their keys.
    fields: Vec<(String, String)>,
    /// Gemini has its parameters in each item.
    item_settings: Vec<String>,
}

/// The value of `key`, and the other fields in order. `None` if servers could differ on what the object says.
fn part<'a>(object: &'a str, key: &str) -> Option<(&'a str, Vec<(String, &'a str)>)> {
    let mut fields = fields(object)?;
    sorted::sort_by_key(&mut fields, |(name, _)| name.to_ascii_lowercase());
    let is_repeated = fields.array_windows().any(|[one, next]| one.0.eq_ignore_ascii_case(&next.0));
    let is_plain = !is_repeated && fields.iter().all(|(name, _)| name.is_ascii());
    let (_, value) = fields.remove(fields.iter().position(|(name, _)| name == key).filter(|_| is_plain)?);
    Some((value, fields))
}

fn is_text(raw: &str) -> bool {
    raw.starts_with('"') && raw != r#""""#
}

fn count_tokens(raw: &str) -> Option<usize> {
    serde_json::from_str::<Vec<u32>>(raw).ok().map(|tokens| tokens.len()).filter(|count| *count > 0)
}

impl Inputs {
    fn new(items: &[&str], weight: usize) -> Inputs {
        Inputs { items: items.join(","), size: Size { count: items.len() as u32, weight: weight as u32 } }
    }

    /// OpenAI's `input`: a text, a list of tokens, or a list of either.
    fn of_openai(input: &str) -> Option<(Form, Inputs)> {
        let is_one = is_text(input) || count_tokens(input).is_some();
        let items = if is_one { vec![input] } else { items(input)? };
        if items.iter().all(|item| is_text(item)) {
            return Some((Form::Texts, Inputs::new(&items, items.iter().map(|text| text.len() - 2).sum())));
        }
        let tokens = items.iter().map(|item| count_tokens(item)).sum::<Option<usize>>()?;
        Some((Form::Tokens, Inputs::new(&items, tokens)))
    }

    /// Returns their settings too.
    fn of_gemini(items: &[&str]) -> Option<(Inputs, Vec<String>)> {
        let (mut weight, mut settings) = (0, Vec::new());
        for item in items {
            let (content, others) = part(item, "content")?;
            weight += content.len();
            let shared = others.iter().filter(|(key, _)| key != "title");
            settings.push(object(shared.map(|(key, raw)| (key.as_str(), *raw))));
        }
        settings.dedup();
        Some((Inputs::new(items, weight), settings))
    }
}

impl Frame {
    /// `None` for a request that cannot be merged, or that the provider would refuse.
    pub fn cut(endpoint: &Endpoint, body: &[u8]) -> Option<(Frame, Inputs)> {
        let body = str::from_utf8(body).ok().filter(|body| body.len() < MAX_INPUT_BYTES)?;
        let (form, fields, (inputs, item_settings)) = match endpoint.api? {
            api if api == &openai::EMBEDDINGS => {
                let (input, fields) = part(body, "input")?;
                let (form, inputs) = Inputs::of_openai(input)?;
                (form, fields, (inputs, Vec::new()))
            }
            // Vertex has no method that takes several.
            api if api != &gemini::EMBEDDINGS || endpoint.cloud.is_some() => return None,
            _ if endpoint.path.ends_with(BATCH_METHOD) => {
                let (requests, fields) = part(body, "requests")?;
                (Form::Contents, fields, Inputs::of_gemini(&items(requests)?)?)
            }
            _ if endpoint.path.ends_with(SINGLE_METHOD) => {
                let model = serde_json::Value::from(format!("models/{}", endpoint.model()?)).to_string();
                let mut fields = fields(body)?;
                if fields.iter().all(|(key, _)| key != "model") {
                    fields.push(("model".into(), &model));
                }
                let item = object(fields.iter().map(|(key, raw)| (key.as_str(), *raw)));
                (Form::Content, Vec::new(), Inputs::of_gemini(&[&item])?)
            }
            _ => return None,
        };
        // With this, Jina reads all the inputs of a call as one document.
        let has_own_vectors = fields.iter().all(|(key, raw)| key != "late_chunking" || *raw == "false");
        let fields = fields.into_iter().map(|(key, raw)| (key, raw.to_owned())).collect();
        (has_own_vectors && inputs.size.count > 0).then_some((Frame { form, fields, item_settings }, inputs))
    }

    /// Whether the provider takes so much in one call.
    pub fn holds(&self, inputs: u32, bytes: usize) -> bool {
        let most = if self.form.is_openai() { MAX_INPUTS } else { MAX_GEMINI_INPUTS };
        inputs <= most && bytes <= MAX_INPUT_BYTES
    }

    /// The `:path` of a merged call, from that of one of its requests.
    pub fn target(&self, own: &str) -> String {
        if self.form == Form::Content { own.replacen(SINGLE_METHOD, BATCH_METHOD, 1) } else { own.to_owned() }
    }

    pub fn merge<'a>(&self, all: impl IntoIterator<Item = &'a Inputs>) -> String {
        let items: Vec<_> = all.into_iter().map(|inputs| inputs.items.as_str()).collect();
        let list = format!("[{}]", items.join(","));
        let key = if self.form.is_openai() { "input" } else { "requests" };
        object(self.fields.iter().map(|(key, raw)| (key.as_str(), raw.as_str())).chain([(key, list.as_str())]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::headers::Headers;

    fn cut(path: &str, body: &str) -> Option<(Frame, Inputs)> {
        Frame::cut(&Endpoint::of(&Headers::from_iter([(":method", "POST"), (":path", path)])), body.as_bytes())
    }

    fn merged(path: &str, bodies: &[&str]) -> String {
        let (frames, inputs): (Vec<_>, Vec<_>) = bodies.iter().map(|body| cut(path, body).unwrap()).unzip();
        assert!(frames.iter().all(|frame| *frame == frames[0]), "{frames:?}");
        frames[0].merge(&inputs)
    }

    #[test]
    fn one_input_and_lists_of_them_merge_whatever_the_order_of_keys() {
        let texts = [
            r#"{"model":"e","input":"a\"]","dimensions":8}"#,
            r#"{"dimensions": 8, "input": ["b", "c"], "model": "e"}"#,
        ];
        assert_eq!(merged("/v1/embeddings", &texts), r#"{"dimensions":8,"model":"e","input":["a\"]","b","c"]}"#);
        let tokens = [r#"{"input":[1,2]}"#, r#"{"input":[[3],[4,5]]}"#];
        assert_eq!(merged("/v1/embeddings", &tokens), r#"{"input":[[1,2],[3],[4,5]]}"#);
    }

    #[test]
    fn a_single_gemini_request_becomes_an_item_that_names_its_model() {
        let bodies = [r#"{"content":{"parts":[1]}}"#, r#"{"model":"models/e","title":"t","content":{"parts":[2]}}"#];
        assert_eq!(
            merged("/v1beta/models/e:embedContent", &bodies),
            r#"{"requests":[{"content":{"parts":[1]},"model":"models/e"},{"model":"models/e","title":"t","content":{"parts":[2]}}]}"#
        );
    }

    #[test]
    fn doubtful_requests_are_left_alone() {
        for body in [
            r#"{"input":""}"#,
            r#"{"input":[]}"#,
            r#"{"input":["a",[1]]}"#,
            r#"{"input":[[]]}"#,
            r#"{"input":[{"text":"a"}]}"#,
            r#"{"input":"a","input":"b"}"#,
            r#"{"input":"a","\u0049nput":"b"}"#,
            r#"{"input":"a","dimensions":1,"dimensions":2}"#,
            r#"{"input":"a","late_chunking":true}"#,
            r#"{"messages":[]}"#,
        ] {
            assert!(cut("/v1/embeddings", body).is_none(), "{body}");
        }
        let vertex = "/v1/projects/p/locations/l/publishers/google/models/e:embedContent";
        assert!(cut(vertex, r#"{"content":{}}"#).is_none());
    }
}
