//! A request, from its first line to its body. What is sent on must obey the policy as another parser reads it.

use serde_json::Value;
use weirgate::unstable::{Action, Fetched};

use crate::message::Message;
use crate::rig::Rig;

/// Longer than a batch gathers, or an embedding is waited for.
const PAUSE: u64 = 600_000;
/// Of every class.
const CAP: f64 = 1000.0;

pub fn run(input: &[u8]) -> bool {
    let (request, mut rig) = (Message::of(input), Rig::usual());
    // The second may follow the first, or be merged with it.
    let mut actions: Vec<_> = [1, 2].into_iter().filter_map(|id| rig.send(id, &request)).collect();
    actions.extend([0, PAUSE].into_iter().flat_map(|pause| rig.poll_after(pause)).map(|(_, action)| action));
    for action in &actions {
        match action {
            Action::Forward { body, .. } => check_sent(&request, &body.apply(request.body)),
            Action::Reply(reply) => assert!(serde_json::from_str::<Value>(&reply.body).is_ok(), "{}", reply.body),
            Action::Release(_) | Action::Flush(_) | Action::Reset => panic!("no reply has begun"),
        }
    }

    rig.end(1);
    rig.end(2);
    // An errand outlives its request, and one may be queued behind another.
    for _ in 0..3 {
        for (id, call) in rig.machine.outbox.take() {
            check_sent(&request, &call.body);
            rig.gate.on_fetched(id, Fetched::default());
        }
        rig.poll_after(PAUSE);
    }
    assert!(rig.gate.is_at_rest(), "something is still held");
    let is_taken = |action: &Action| !matches!(action, Action::Reply(reply) if reply.status >= 400);
    rig.machine.fetches.get() > 0 || actions.iter().any(is_taken)
}

fn check_sent(request: &Message, sent: &[u8]) {
    // serde_json takes less than the gate does: no deep nesting, huge exponents or lone surrogates.
    if serde_json::from_slice::<Value>(request.body).is_err() {
        return;
    }
    let sent: Value = serde_json::from_slice(sent).expect("an edit keeps a body JSON");
    let caps = match request.first_line {
        b"POST /v1/chat/completions" if sent.get("messages").is_some() => &["max_tokens", "max_completion_tokens"][..],
        b"POST /v1/responses" if sent["model"] != "small" => &["max_output_tokens"],
        b"POST /v1/messages" if sent.get("messages").is_some() => &["max_tokens"],
        _ => return,
    };
    assert!(sent["model"] == "big-2" || sent["model"] == "small", "a model of the policy: {sent}");
    let caps: Vec<_> = caps.iter().map(|cap| &sent[cap]).filter(|cap| !cap.is_null()).collect();
    let is_capped = |cap: &&Value| cap.as_f64().is_some_and(|tokens| (0.0..=CAP).contains(&tokens));
    assert!(!caps.is_empty() && caps.iter().all(is_capped), "the class's cap: {sent}");
}
