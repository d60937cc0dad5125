//! A provider's reply. The caller's bytes and the charge must not depend on where the network cut it.
//!
//! Its first line has the status, then one byte each for the request, its class and the size of the pieces.

use serde_json::Value;
use weirgate::sim::Head;
use weirgate_core::Duration;

use crate::message::Message;
use crate::rig::{Exchange, Rig};

const REQUESTS: [(&str, &str); 10] = [
    ("/v1/chat/completions", r#"{"model":"big","messages":[]}"#),
    ("/v1/chat/completions", r#"{"model":"big","messages":[],"stream":true}"#),
    ("/v1/responses", r#"{"model":"big","input":"Hi"}"#),
    ("/v1/responses", r#"{"model":"big","input":"Hi","stream":true}"#),
    ("/v1/messages", r#"{"model":"big","messages":[],"max_tokens":9}"#),
    ("/v1/messages", r#"{"model":"big","messages":[],"max_tokens":9,"stream":true}"#),
    ("/v1beta/models/big:generateContent", r#"{"contents":[]}"#),
    ("/v1beta/models/big:streamGenerateContent?alt=sse", r#"{"contents":[]}"#),
    ("/v1beta/models/big:streamGenerateContent", r#"{"contents":[]}"#),
    ("/v1/embeddings", r#"{"model":"big","input":"Hi"}"#),
];
const CLASSES: [&str; 3] = ["class: interactive", "workload: faq", "class: watched"];

pub fn run(input: &[u8]) -> bool {
    let reply = Message::of(input);
    let &[hundreds @ b'2'..=b'5', tens @ b'0'..=b'9', ones @ b'0'..=b'9', b' ', request, class, size] =
        reply.first_line
    else {
        return false;
    };
    let pick = |byte: u8, count: usize| usize::from(byte.wrapping_sub(b'0')) % count;
    let ((path, body), class) = (REQUESTS[pick(request, REQUESTS.len())], CLASSES[pick(class, CLASSES.len())]);
    let request = format!("POST {path}\nx-weirgate-{class}\n\n{body}");
    let status = [hundreds, tens, ones].into_iter().fold(0, |status, digit| status * 10 + u16::from(digit - b'0'));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let headers = reply.headers_after(&[]);
    let head = Head { status, headers: headers.iter().map(|(name, value)| (text(name).into(), text(value))).collect() };

    let play = |piece_size: usize| -> (Vec<u8>, Value) {
        let (request, mut rig) = (Message::of(request.as_bytes()), Rig::usual());
        rig.send(1, &request);
        assert!(rig.calls.of(1).sent.is_some(), "an idle gate starts a request");
        rig.reply(1, head.clone(), reply.body, piece_size);
        rig.hang_up(1);
        let Exchange { body: passed, record, .. } = std::mem::take(rig.calls.of(1));
        let record = record.expect("a request has a record");
        // It meets whatever the reply has left: a kept answer, a pause, or the provider's limits.
        rig.send(2, &request);
        rig.poll_after(Duration::from_millis(100));
        rig.hang_up(2);
        assert!(rig.proxy.gate.is_at_rest(), "something is still held");
        (passed, record)
    };
    let (whole, cut) = (play(usize::MAX), play(1 + pick(size, 256)));
    assert_eq!(String::from_utf8_lossy(&whole.0), String::from_utf8_lossy(&cut.0));
    assert_eq!(whole.1, cut.1);
    whole.1["tokens_estimated"] == false || whole.1["outcome"] == "rate_limited"
}
