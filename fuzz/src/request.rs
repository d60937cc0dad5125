//! A request, from its first line to its body. What is sent on must obey the policy as another parser reads it.

use serde_json::Value;
use weirgate_core::Duration;
use weirgate_core::host::Fetched;

use crate::message::Message;
use crate::rig::Rig;

/// Longer than a batch gathers, or an embedding is waited for.
const PAUSE: Duration = Duration::from_millis(600);
/// Of every class.
const CAP: f64 = 1000.0;

pub fn run(input: &[u8]) -> bool {
    let (request, mut rig) = (Message::of(input), Rig::usual());
    // The second may follow the first, or be merged with it.
    [1, 2].into_iter().for_each(|call| rig.send(call, &request));
    [Duration::ZERO, PAUSE].into_iter().for_each(|pause| rig.poll_after(pause));
    let mut is_taken = false;
    for call in [1, 2] {
        let exchange = rig.calls.of(call);
        exchange.sent.iter().for_each(|(_, body)| check_sent(&request, body));
        if let Some(head) = exchange.head.as_ref().filter(|_| !exchange.body.is_empty()) {
            assert!(serde_json::from_slice::<Value>(&exchange.body).is_ok(), "the body of a {}", head.status);
        }
        is_taken |= exchange.sent.is_some() || exchange.head.as_ref().is_some_and(|head| head.status < 400);
        rig.hang_up(call);
    }

    // A subrequest outlives its request, and one may be queued behind another.
    for _ in 0..3 {
        for (id, call) in rig.host.outbox.take() {
            check_sent(&request, &call.body);
            rig.proxy.gate.on_fetched(id, Fetched::default());
        }
        rig.poll_after(PAUSE);
    }
    assert!(rig.proxy.gate.is_at_rest(), "something is still held");
    is_taken || rig.host.last_fetch.get() > 0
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
