//! One protocol's codec. The input is tried as a request for every other protocol, and as a reply to each.

use serde_json::Value;
use weirgate_core::protocol::reply::{Relay, RelayTerms, Sink, Watch};
use weirgate_core::protocol::{self, Api};
use weirgate_core::translate::{Model, Protocol, ReplyHead, Target, Text, remove_seals, translate};
use weirgate_core::{Headers, Instant, Memory};

/// In the order of `Protocol::ALL`: the API, two models that differ in what they take, and a short request.
static SPOKEN: [(&Api, [&str; 2], &str); 4] = [
    (&protocol::openai::CHAT, ["gpt-5.6", "llama"], r#"{"messages":[{"role":"user","content":"Hi"}]}"#),
    (&protocol::openai::RESPONSES, ["gpt-5.6", "llama"], r#"{"input":"Hi","reasoning":{"summary":"auto"}}"#),
    (
        &protocol::anthropic::MESSAGES,
        ["claude-sonnet-4-5", "claude-opus-5"],
        r#"{"messages":[{"role":"user","content":"Hi"}],"thinking":{"type":"adaptive"}}"#,
    ),
    (&protocol::gemini::GENERATE, ["gemini-3-flash", "gemini-2.5-pro"], r#"{"contents":[{"parts":[{"text":"Hi"}]}]}"#),
];

fn target(protocol: Protocol, variant: usize) -> Target {
    let name = SPOKEN[protocol as usize].1[variant];
    Target {
        protocol,
        name: name.into(),
        model: Model::named(name),
        audience: "a".into(),
        streams: false,
        cap: None,
        cap_field: "max_tokens",
        takes_stream_options: true,
        is_openai: variant == 0,
        is_picky: false,
        is_cloud: variant == 1,
        service_tier: None,
        priority: None,
    }
}

/// serde_json's `Value` takes less than this: no deep nesting, huge exponents or lone surrogates.
fn assert_json(text: &str) {
    assert!(serde_json::from_str::<&serde_json::value::RawValue>(text).is_ok(), "not JSON: {text}");
}

pub fn run(own: Protocol, input: &[u8]) -> bool {
    let others = || Protocol::ALL.into_iter().filter(|other| *other != own);
    remove_seals(own, input, &mut Default::default()).iter().for_each(|body| assert_json(body));
    let mut is_taken = false;
    for target in others().map(|other| target(other, input.len() % 2)) {
        let Ok(translated) = translate(own, input, &target) else { continue };
        assert_json(&translated.body);
        is_taken = true;
    }
    for caller in others() {
        let sink = if input.len().is_multiple_of(3) { Sink::Whole } else { Sink::Events };
        let [whole, cut] = [usize::MAX, 1 + input.len() % 23].map(|size| relay(own, caller, sink, input, size));
        assert_eq!(whole, cut, "where the network cuts a reply makes no difference");
        let Some(text) = whole else { continue };
        match sink {
            Sink::Whole => assert_json(&text),
            _ => text
                .lines()
                .filter_map(|it| it.strip_prefix("data: "))
                .filter(|it| *it != "[DONE]")
                .for_each(assert_json),
        }
        is_taken = true;
    }
    is_taken
}

/// `None` if the reply fails.
fn relay(provider: Protocol, caller: Protocol, sink: Sink, body: &[u8], piece_size: usize) -> Option<String> {
    let ((api, ..), (callers_api, _, request)) = (SPOKEN[provider as usize], SPOKEN[caller as usize]);
    let is_document = body.starts_with(b"{") || body.starts_with(b"[");
    let headers =
        Headers::from_iter([("content-type", if is_document { "application/json" } else { "text/event-stream" })]);
    let mut watch = Watch::new(&api.reply, 200, &headers, false);
    watch.feed(body, true);

    let reply = translate(caller, request.as_bytes(), &target(provider, 0)).expect("any protocol can carry it").reply;
    let terms = RelayTerms { vendor: callers_api.vendor?, sink, translation: Some((reply, api.name)) };
    let head = ReplyHead { nonce: 1, unix_seconds: 1, model: Text::of("m"), streams: terms.streams() };
    let (mut relay, memory) = (Relay::new(terms, head, 200, &headers, Instant::ZERO)?, Memory::default());
    for (piece, is_last) in body.chunks(piece_size).map(|piece| (piece, false)).chain([(&[][..], true)]) {
        relay.feed(piece, is_last, watch.seen(), &memory);
    }
    if let Some((_, error)) = relay.take_failure() {
        assert!(serde_json::from_slice::<Value>(&error).is_ok());
        return None;
    }
    Some(String::from_utf8(relay.take(Instant::ZERO)).expect("a reply is text"))
}
