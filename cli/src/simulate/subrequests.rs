//! The calls that the filter makes for itself, at the simulated providers and at a store in memory.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use weirgate_config::values::List;
use weirgate_core::host::{Fetch, FetchId, Fetched, Origin};
use weirgate_jobs::MemoryBucket;

use super::reply_stream::ROUND_TRIP;
use super::world::World;
use crate::traffic::{Answer, Ask, CALL_ID_HEADER, Call, End, Output, error_body};

const JSON: &str = "application/json";

/// A call that has not been answered.
struct Subrequest {
    /// The pool at which it holds a slot, and with what.
    slot: Option<(usize, Output)>,
    reply: Fetched,
}

#[derive(Default)]
pub struct Subrequests {
    open: BTreeMap<(Duration, FetchId), Subrequest>,
    store: MemoryBucket,
}

/// A batch of embeddings, or a deferred job.
#[derive(Deserialize)]
struct Sent {
    model: String,
    #[serde(default)]
    input: List<String>,
    #[serde(alias = "max_tokens")]
    max_completion_tokens: Option<u32>,
    #[serde(default)]
    stream: bool,
}

fn fetched(answer: &Answer, kind: &str, body: String) -> Fetched {
    let head = [(":status", answer.status.as_str().as_bytes()), ("content-type", kind.as_bytes())];
    let own = answer.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    Fetched { headers: own.chain(head).collect(), body: body.into(), origin: Origin::Upstream }
}

impl Subrequests {
    /// A merged call takes one slot, for as long as the slowest of its requests would.
    pub fn begin(&mut self, world: &mut World, pool: usize, id: FetchId, fetch: &Fetch) {
        let sent: Sent = serde_json::from_slice(&fetch.body).expect("the filter keeps a body valid");
        let job = fetch.headers.iter().find(|(name, _)| name == CALL_ID_HEADER).and_then(|(_, id)| id.parse().ok());
        let places = sent.input.0.iter().map(|text| Call::place_in(text)).chain(job);
        let calls: Vec<_> = places.map(|place| world.call(place).clone()).collect();
        let ask = Ask {
            call_id: calls[0].id,
            model: &sent.model,
            input_tokens: calls.iter().map(|call| call.input_tokens).sum(),
            prompt: &job.map(|_| calls[0].parts()).unwrap_or_default(),
            signs_thinking: false,
            output_tokens: calls[0].output_tokens,
            max_tokens: sent.max_completion_tokens,
            pace: calls.iter().filter_map(|call| call.pace).max_by_key(|pace| pace.first_output),
        };
        let (answer, timeout) = (world.ask(pool, ask), Duration::from(fetch.timeout));
        let (takes, reply) = match &answer.output {
            None => (ROUND_TRIP, fetched(&answer, JSON, error_body(answer.status))),
            Some(output) if output.end == End::Silence || output.duration() > timeout => (timeout, Fetched::default()),
            Some(output) if output.end == End::Whole => {
                let (kind, body) = match (job, sent.stream) {
                    (None, _) => {
                        (JSON, json!({"data": vec![json!({}); calls.len()], "usage": output.usage()}).to_string())
                    }
                    (Some(_), false) => (JSON, output.plain()),
                    (Some(_), true) => ("text/event-stream", output.text(0..output.chunks()) + &output.ending(true)),
                };
                (output.duration(), fetched(&answer, kind, body))
            }
            Some(output) => (output.duration(), Fetched::default()),
        };
        let slot = answer.output.map(|output| (pool, output));
        self.open.insert((world.now() + takes.max(ROUND_TRIP), id), Subrequest { slot, reply });
    }

    pub fn ask_store(&mut self, fetch: &Fetch, unix_ms: u64) -> Fetched {
        self.store.answer(&fetch.headers.iter().map(|(name, value)| (&**name, value)).collect(), &fetch.body, unix_ms)
    }

    /// For a call that holds no slot.
    pub fn answer_soon(&mut self, now: Duration, id: FetchId, reply: Fetched) {
        self.open.insert((now + ROUND_TRIP, id), Subrequest { slot: None, reply });
    }

    pub fn next_end(&self) -> Option<Duration> {
        self.open.keys().next().map(|(at, _)| *at)
    }

    /// One whose time has come.
    pub fn take_ended(&mut self, world: &mut World) -> Option<(FetchId, Fetched)> {
        let ((_, id), Subrequest { slot, reply }) =
            self.open.first_entry().filter(|next| next.key().0 <= world.now())?.remove_entry();
        slot.into_iter().for_each(|(pool, output)| world.end(pool, &output));
        Some((id, reply))
    }
}
