//! One request: what its caller sends, how the provider treats it, and what became of it.

use serde_json::{Value, json};
use weirgate_core::Headers;

use super::{MS, SECOND};
use crate::world::Micros;

#[derive(Clone, Debug)]
pub struct Call {
    pub at: Micros,
    pub worker: Option<usize>,
    pub class: &'static str,
    pub tenant: String,
    pub model: String,
    pub headers: Vec<(&'static str, String)>,
    pub method: &'static str,
    pub path: &'static str,
    pub authorization: &'static str,
    pub streams: bool,
    /// Added to its body.
    pub fields: Value,
    pub input: u64,
    pub output: u64,
    pub cap: Option<u64>,
    /// From its start at the provider to its last token.
    pub lasts: Micros,
    /// The caller hangs up if it has no output by then.
    pub timeout: Option<Micros>,
    /// The caller hangs up then, whatever it has.
    pub hangs_up_after: Option<Micros>,
}

pub fn call(class: &'static str) -> Call {
    Call {
        at: 0,
        worker: None,
        class,
        tenant: "anyone".into(),
        model: "big".into(),
        headers: Vec::new(),
        method: "POST",
        path: "/v1/chat/completions",
        authorization: "Bearer own-key",
        streams: true,
        fields: json!({}),
        input: 20,
        output: 100,
        cap: None,
        lasts: SECOND,
        timeout: None,
        hangs_up_after: None,
    }
}

impl Call {
    pub fn at(self, at: Micros) -> Call {
        Call { at, ..self }
    }

    pub fn of(self, tenant: &str) -> Call {
        Call { tenant: tenant.into(), ..self }
    }

    pub fn on(self, worker: usize) -> Call {
        Call { worker: Some(worker), ..self }
    }

    pub fn lasting(self, lasts: Micros) -> Call {
        Call { lasts, ..self }
    }

    pub fn tokens(self, input: u64, output: u64) -> Call {
        Call { input, output, ..self }
    }

    pub fn to(self, path: &'static str) -> Call {
        Call { path, ..self }
    }

    pub fn naming(self, model: &str) -> Call {
        Call { model: model.into(), ..self }
    }

    pub fn plain(self) -> Call {
        Call { streams: false, ..self }
    }

    pub fn having(mut self, field: &str, value: Value) -> Call {
        self.fields[field] = value;
        self
    }

    /// A turn of the conversation `task`. The first has 1,200 tokens, and each adds 100.
    pub fn turn(self, task: usize, number: u64) -> Call {
        let said = |role, tokens: usize| json!({"role": role, "content": format!("{task:<0$}", 4 * tokens - 2)});
        let later = (0..number).flat_map(|_| [said("assistant", 50), said("user", 50)]);
        Call { input: 1200 + 100 * number, ..self }
            .having("messages", [said("user", 1200)].into_iter().chain(later).collect())
    }

    pub fn capped(self, cap: u64) -> Call {
        Call { cap: Some(cap), ..self }
    }

    pub fn with(mut self, header: &'static str, value: impl ToString) -> Call {
        self.headers.push((header, value.to_string()));
        self
    }

    pub fn head(&self, method: &str, path: &str) -> Headers {
        let usual = [(":method", method), (":path", path), ("authorization", self.authorization)];
        let control = [("x-weirgate-class", self.class), ("x-weirgate-tenant", &self.tenant)];
        usual.into_iter().chain(control).chain(self.headers.iter().map(|(name, value)| (*name, &**value))).collect()
    }

    pub fn body(&self) -> Vec<u8> {
        // With its quotes, the text comes to four bytes for each token.
        let text = "x".repeat((self.input as usize * 4).saturating_sub(2));
        let mut body = json!({"model": self.model, "stream": self.streams, "max_tokens": self.cap, "messages": [{"content": text}]});
        body.as_object_mut().unwrap().extend(self.fields.as_object().unwrap().clone());
        body.to_string().into_bytes()
    }
}

/// What the provider does with one request.
#[derive(Clone, Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub first_output: Micros,
    /// If not, the ending comes in place of the first output.
    pub has_output: bool,
    /// Set if more output follows the first, this far apart.
    pub output_gap: Option<Micros>,
    pub ending: Ending,
    /// If there are any, they are the whole body, each with its time from the headers on.
    pub pieces: Vec<(Micros, String)>,
    /// It takes the request, and sends not even headers.
    pub is_mute: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Whole,
    Reset,
    /// A clean close, with no last event.
    Close,
    /// An error object, as the body or as the last event.
    Error(&'static str),
}

impl Answer {
    pub fn ok() -> Answer {
        Answer {
            status: 200,
            headers: Vec::new(),
            first_output: 50 * MS,
            has_output: true,
            output_gap: None,
            ending: Ending::Whole,
            pieces: Vec::new(),
            is_mute: false,
        }
    }

    pub fn mute() -> Answer {
        Answer { is_mute: true, ..Answer::ok() }
    }

    pub fn in_pieces(pieces: impl IntoIterator<Item = (Micros, impl ToString)>) -> Answer {
        Answer { pieces: pieces.into_iter().map(|(at, text)| (at, text.to_string())).collect(), ..Answer::ok() }
    }

    pub fn saying(body: impl ToString) -> Answer {
        Answer::in_pieces([(0, body)])
    }

    pub fn after(first_output: Micros) -> Answer {
        Answer { first_output, ..Answer::ok() }
    }

    /// A 200 that ends so before any output.
    pub fn empty(ending: Ending) -> Answer {
        Answer { has_output: false, ending, ..Answer::ok() }
    }

    pub fn error(status: u16) -> Answer {
        Answer::failing(status, "{}")
    }

    pub fn failing(status: u16, error: &'static str) -> Answer {
        Answer { status, ending: Ending::Error(error), ..Answer::ok() }
    }

    pub fn with(mut self, header: &'static str, value: impl ToString) -> Answer {
        self.headers.push((header, value.to_string()));
        self
    }
}

pub fn event(data: Value) -> String {
    format!("data: {data}\n\n")
}

#[derive(Clone, Debug)]
pub struct Record {
    pub call: Call,
    pub worker: usize,
    /// The pool and the time of each attempt.
    pub visits: Vec<(String, Micros)>,
    pub is_at_pool: bool,
    pub sent_body: Value,
    /// The pool that it last reached, with the headers that the gate set and removed.
    pub pool: Option<String>,
    pub sent_headers: Vec<(String, String)>,
    pub removed_headers: Vec<String>,
    pub sent_cap: Option<u64>,
    pub sent: Option<Micros>,
    /// When the caller got the reply's headers.
    pub answered: Option<Micros>,
    pub first_output: Option<Micros>,
    pub ended: Option<Micros>,
    pub status: u16,
    pub providers_headers: Vec<(String, String)>,
    /// Those of the reply that the gate wrote.
    pub headers: Vec<(String, String)>,
    pub body: String,
    pub is_whole: bool,
    /// What it left for the access log.
    pub decisions: Vec<Value>,
}

pub fn find<'a>(headers: &'a [(String, String)], name: &str) -> Option<&'a str> {
    headers.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
}

impl Record {
    pub(super) fn new(call: Call, worker: usize) -> Record {
        Record {
            call,
            worker,
            visits: Vec::new(),
            is_at_pool: false,
            sent_body: Value::Null,
            pool: None,
            sent_headers: Vec::new(),
            removed_headers: Vec::new(),
            sent_cap: None,
            sent: None,
            answered: None,
            first_output: None,
            ended: None,
            status: 0,
            providers_headers: Vec::new(),
            headers: Vec::new(),
            body: String::new(),
            is_whole: false,
            decisions: Vec::new(),
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        find(&self.headers, name)
    }

    pub fn pools(&self) -> Vec<&str> {
        self.visits.iter().map(|(pool, _)| pool.as_str()).collect()
    }

    pub fn reason(&self) -> Option<&str> {
        self.header("x-weirgate-reason")
    }

    pub fn retry_after(&self) -> Micros {
        self.header("retry-after-ms").unwrap().parse::<u64>().unwrap() * MS
    }

    pub fn waited(&self) -> Option<Micros> {
        Some(self.sent? - self.call.at)
    }

    /// The provider obeys the cap that it was sent.
    pub fn output(&self) -> u64 {
        self.call.output.min(self.sent_cap.unwrap_or(u64::MAX))
    }

    /// Its time in a slot between `from` and `to`.
    pub fn slot_time(&self, from: Micros, to: Micros) -> Micros {
        self.sent.map_or(0, |sent| self.ended.unwrap_or(to).min(to).saturating_sub(sent.max(from)))
    }
}
