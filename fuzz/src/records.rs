//! What the gate wrote and reads back: shared data, etcd's records and the store's. Also its subrequests' replies.
//!
//! Two workers play one story with a fleet, a cache, a batch and a job. The input says what is damaged on the way.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};
use weirgate::sim::{Head, MemoryHost};
use weirgate_cli::policy_file::PolicyFile;
use weirgate_core::Duration;
use weirgate_core::host::{Fetch, Fetched, Host, Origin};
use weirgate_jobs::MemoryBucket;

use crate::etcd::Etcd;
use crate::message::Message;
use crate::rig::{Rig, new_host, usual_policy};

const STEPS: usize = 64;
const STEP: Duration = Duration::from_millis(100);
const ANSWER: &str = r#"{"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":3,"completion_tokens":2}}"#;
const VECTOR: &str = r#"{"index":0,"embedding":[0.5,1]}"#;
const CHAT: &str = r#"{"model":"big","messages":[{"role":"user","content":"Hi"}]}"#;
const PAUSE: &str = r#"{"pause":"watched","for":"2300ms","reason":"a story"}"#;

/// The step at which each request comes, its first line and headers, and its body.
const STORY: [(usize, &str, &str); 9] = [
    (5, "POST /weirgate/v1/overrides\nauthorization: Bearer secret", PAUSE),
    (6, "POST /v1/chat/completions\nx-weirgate-workload: faq", CHAT),
    (6, "POST /v1/chat/completions\nx-weirgate-workload: faq", CHAT),
    (12, "POST /v1/chat/completions\nx-weirgate-class: similar", CHAT),
    (14, "POST /v1/embeddings\nx-weirgate-class: background", r#"{"model":"big","input":"One"}"#),
    (14, "POST /v1/embeddings\nx-weirgate-class: background", r#"{"model":"big","input":"Two"}"#),
    (
        20,
        "POST /v1/chat/completions\nx-weirgate-class: similar",
        r#"{"model":"big","messages":[{"role":"user","content":"hi"}]}"#,
    ),
    (
        21,
        "POST /v1/chat/completions\nx-weirgate-class: watched\nprefer: respond-async, wait=0\nidempotency-key: 1",
        CHAT,
    ),
    (
        58,
        "POST /v1/chat/completions\nx-weirgate-class: watched\nprefer: respond-async, wait=0\nidempotency-key: 1",
        CHAT,
    ),
];

thread_local! {
    static POLICY: PolicyFile = usual_policy()
        .edit(|policy| {
            policy["fleet"] = json!({"etcd": {"url": "http://etcd.test"}});
            policy["store"] = json!({"s3": {"url": "http://store.test", "bucket": "jobs"}});
            policy["classes"]["watched"]["defer"] = json!({});
            policy["pools"]["main"]["max_active"] = json!(8);
        })
        .unwrap();
}

#[derive(Clone, Copy)]
enum Source {
    Shared,
    EtcdReply,
    EtcdRecord,
    Store,
    Provider,
}

const SOURCES: usize = 5;

/// Each 12 bytes of the input: a source, which of its values, where in that, how much to cut, and what to put there.
struct Damage<'a> {
    input: &'a [u8],
    seen: [usize; SOURCES],
}

impl Damage<'_> {
    fn touch(&mut self, source: Source, value: &mut Vec<u8>) -> bool {
        let nth = self.seen[source as usize];
        self.seen[source as usize] += 1;
        let mut is_changed = false;
        for &[kind, which, at_high, at_low, sizes, ref with @ ..] in self.input.as_chunks::<12>().0 {
            let (kind, which) = (usize::from(kind), usize::from(which));
            let turn = if kind % SOURCES == Source::Shared as usize { which + kind / SOURCES % 5 * 256 } else { which };
            if (kind % SOURCES, turn) == (source as usize, nth) {
                let start = usize::from(u16::from_be_bytes([at_high, at_low])) % (value.len() + 1);
                let end = value.len().min(start + usize::from(sizes >> 3));
                value.splice(start..end, with[..usize::from(sizes & 7)].iter().copied());
                is_changed = true;
            }
        }
        is_changed
    }

    fn touch_shared(&mut self, host: &MemoryHost) {
        let mut store = host.shared.borrow_mut();
        let mut entries: Vec<_> = store.iter_mut().collect();
        entries.sort();
        for (_, (value, version)) in entries {
            *version += u32::from(self.touch(Source::Shared, value));
        }
    }

    fn touch_etcd(&mut self, reply: &[u8]) -> Vec<u8> {
        let mut reply: Value = serde_json::from_slice(reply).unwrap();
        let ranges = reply["responses"].as_array_mut().unwrap().iter_mut();
        for entry in ranges.flat_map(|range| range["response_range"]["kvs"].as_array_mut().unwrap()) {
            let mut record = BASE64.decode(entry["value"].as_str().unwrap()).unwrap();
            self.touch(Source::EtcdRecord, &mut record);
            entry["value"] = BASE64.encode(record).into();
        }
        let mut reply = reply.to_string().into_bytes();
        self.touch(Source::EtcdReply, &mut reply);
        reply
    }
}

struct Outside<'a> {
    etcd: Etcd,
    bucket: MemoryBucket,
    damage: Damage<'a>,
}

fn ok(body: Vec<u8>) -> Fetched {
    let headers = [(":status", "200"), ("content-type", "application/json")].into_iter().collect();
    Fetched { headers, body, origin: Origin::Upstream }
}

impl Outside<'_> {
    fn answer(&mut self, call: &Fetch, unix_ms: u64) -> Fetched {
        if call.cluster.contains("etcd") {
            return ok(self.damage.touch_etcd(&self.etcd.transact(&call.body)));
        }
        if call.cluster.contains("store") {
            let headers = call.headers.iter().map(|(name, value)| (name.as_bytes(), value)).collect();
            let mut reply = self.bucket.answer(&headers, &call.body, unix_ms);
            self.damage.touch(Source::Store, &mut reply.body);
            return reply;
        }
        let input = serde_json::from_slice::<Value>(&call.body).unwrap_or_default()["input"].clone();
        let vectors =
            (0..input.as_array().map_or(1, Vec::len)).map(|index| VECTOR.replacen('0', &index.to_string(), 1));
        let vectors =
            format!(r#"{{"data":[{}],"usage":{{"prompt_tokens":2}}}}"#, vectors.collect::<Vec<_>>().join(","));
        let mut body = if input.is_null() { ANSWER.into() } else { vectors.into_bytes() };
        self.damage.touch(Source::Provider, &mut body);
        ok(body)
    }
}

pub fn run(input: &[u8]) -> bool {
    let host = new_host();
    let mut workers = POLICY.with(|file| [1, 2].map(|seed| Rig::new(file.policy(), host.clone(), seed)));
    let damage = Damage { input, seen: [0; SOURCES] };
    let mut outside = Outside { etcd: Etcd::default(), bucket: MemoryBucket::default(), damage };
    let head = Head { status: 200, headers: vec![("content-type".into(), "application/json".into())] };

    for step in 0..STEPS {
        host.time.update(|now| now + STEP);
        for (turn, worker) in workers.iter_mut().enumerate() {
            for (call, (_, head, body)) in STORY.iter().enumerate().filter(|(at, it)| it.0 == step && at % 2 == turn) {
                worker.send(call, &Message::of(format!("{head}\n\n{body}").as_bytes()));
            }
            worker.poll_after(Duration::ZERO);
            (0..STORY.len()).for_each(|call| worker.reply(call, head.clone(), ANSWER.as_bytes(), usize::MAX));
            for (id, call) in host.outbox.take() {
                worker.proxy.gate.on_fetched(id, outside.answer(&call, host.unix_ms()));
            }
        }
        outside.damage.touch_shared(&host);
    }
    let mut told = String::new();
    for call in 0..STORY.len() {
        workers[call % 2].hang_up(call);
        let exchange = workers[call % 2].calls.of(call);
        told += &format!("{:?} {}", exchange.head, String::from_utf8_lossy(&exchange.body));
    }
    ["cached", "x-weirgate-similarity", "batched", "deferred", "done"].iter().all(|sign| told.contains(sign))
}
