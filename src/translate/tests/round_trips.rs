//! What a codec writes, it reads back the same; and a stream says what its plain form does.

use std::borrow::Cow;

use fastrand::Rng;

use super::*;
use crate::codecs::codec;
use crate::json::Object;
use crate::reply::{Answer, Block, Kind, Stop};
use crate::request::{Call, Content, Format, Media, Part, Request, Role, Tool, ToolChoice, ToolResult};

const SEEDS: u64 = 300;
const SCHEMA: &str = r#"{"type":"object","properties":{"z":{"type":"string"},"a":{"type":"number"}},"required":["z","a"],"additionalProperties":false}"#;

fn words(random: &mut Rng) -> String {
    let pieces = ["a", " ", "\"", "\\", "\n", "\t", "é", "😀", "{", "}", "[DONE]", "data:", "\u{1}", "/"];
    (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).chain(["x"]).collect()
}

fn text(random: &mut Rng) -> Text<'static> {
    Text::owning(&words(random))
}

/// Its keys are out of order, and its number is too long for a float.
fn arguments(random: &mut Rng) -> String {
    format!(r#"{{"z":{},"a":123456789012345678901234567890}}"#, Value::from(words(random)))
}

/// Uses only what every protocol has.
fn some_request(random: &mut Rng) -> Request<'static> {
    let mut request = Request { cap: Some(random.u64(16..9000)), ..Request::default() };
    if random.bool() {
        request.push(Role::System, Content::Text(text(random)));
    }
    let mut calls = Vec::<Call>::new();
    for turn in (0..random.usize(1..5)).rev() {
        for Call { id, name, .. } in calls.iter().cloned() {
            let parts = vec![Content::Text(text(random)).into()];
            request.push(Role::User, Content::Result(ToolResult { id, name, parts, is_error: false }));
        }
        if calls.is_empty() || random.bool() {
            request.push(Role::User, Content::Text(text(random)));
        }
        if let Some(kind) = random.choice([None, None, Some("image/png"), Some("application/pdf")]).flatten() {
            request.push(Role::User, Content::Media(Media::inline(&Text::of(kind), Text::of("AA+/AA==")).unwrap()));
        }
        calls.clear();
        if turn > 0 {
            request.push(Role::Assistant, Content::Text(text(random)));
            calls.extend((0..random.usize(..3)).map(|at| Call {
                id: Text::owning(&format!("call_{turn}_{at}")),
                name: Text::of("look"),
                arguments: arguments(random).into(),
            }));
            calls.iter().for_each(|call| request.push(Role::Assistant, Content::Call(call.clone())));
        }
    }
    if random.bool() {
        request.tools.push(Tool { schema: SCHEMA.into(), ..Tool::new(Text::of("look"), Some(text(random)), None) });
        let choices = [ToolChoice::Auto, ToolChoice::None, ToolChoice::Any, ToolChoice::Named(Text::of("look"))];
        request.tool_choice = random.choice(choices);
    }
    request.format =
        random.bool().then_some(Format::Schema { name: None, schema: Cow::Borrowed(SCHEMA), is_strict: true });
    request
}

fn write(request: &Request, protocol: Protocol) -> String {
    (codec(protocol).write_request)(request, &target(protocol, "any"), &mut Default::default()).unwrap().to_json(0)
}

#[test]
fn a_request_survives_any_two_protocols() {
    for seed in 0..SEEDS {
        let request = some_request(&mut Rng::with_seed(seed));
        for (first, second) in Protocol::ALL.into_iter().flat_map(|it| Protocol::ALL.map(|other| (it, other))) {
            let body = translate(first, write(&request, first).as_bytes(), &target(second, "any")).unwrap().body;
            let mut read = (codec(second).read_request)(Object::parse(&body).unwrap()).unwrap();
            crate::request::history::repair(&mut read, &target(second, "any")).unwrap();
            if let Some(Format::Schema { name, .. }) = &mut read.format {
                *name = None;
            }
            let read = Request { caches_unmarked: false, hides_usage: false, dropped: Default::default(), ..read };
            assert_eq!(read, request, "seed {seed}, {first:?} to {second:?}");
        }
    }
}

#[test]
fn a_longer_history_starts_with_the_bytes_of_a_shorter_one() {
    for (seed, provider) in (0..SEEDS).flat_map(|seed| Protocol::ALL.map(|it| (seed, it))) {
        let mut request = some_request(&mut Rng::with_seed(seed));
        let turns = |request: &Request| {
            // These ids fit no protocol, and repeat.
            let body = write(request, Chat).replace("call_2_", "call:1:").replace("call_1_", "call:1:");
            let body = translate(Chat, body.as_bytes(), &usual(provider)).unwrap().body;
            let fields = Object::parse(&body).unwrap();
            ["messages", "input", "contents"].iter().find_map(|name| fields.get(name)).unwrap().raw().to_owned()
        };
        let shorter = turns(&request);
        for role in [Role::Assistant, Role::User] {
            request.push(role, Part::from(Content::Text(Text::of("More"))));
        }
        assert!(turns(&request).starts_with(shorter.trim_end_matches(']')), "seed {seed}, {provider:?}");
    }
}

/// Has a protocol's writer say the blocks, in pieces of any size.
fn say(protocol: Protocol, blocks: &[Block], stop: &Stop, streams: bool, random: &mut Rng) -> Vec<String> {
    let head = ReplyHead { nonce: 1, unix_seconds: 1, model: Text::of("m"), streams };
    let mut answer = Answer::new(terms(protocol, Chat), head, codec(protocol).reply_writer);
    for (Block { kind, text, .. }, key) in blocks.iter().zip(0..) {
        let letters: Vec<_> = text.plain().unwrap().chars().collect();
        for piece in letters.chunks(random.usize(1..9)).map(|piece| Text::owning(&piece.iter().collect::<String>())) {
            match kind {
                Kind::Call { id, name } => {
                    answer.call(key, Some(id.clone()), name.clone()).and(answer.arguments(key, &piece))
                }
                _ => answer.text(&piece),
            }
            .unwrap();
        }
    }
    answer.stop = Some(stop.clone());
    answer.finish(Some(USAGE)).unwrap();
    answer.out.events.into_iter().map(|event| event.data).collect()
}

fn hear(protocol: Protocol, events: &[String], streams: bool) -> (Vec<Block>, Option<Stop>) {
    let head = ReplyHead { nonce: 1, unix_seconds: 1, model: Text::of("m"), streams: false };
    let mut answer = Answer::new(terms(Chat, protocol), head, codec(Chat).reply_writer);
    let read = if streams { codec(protocol).read_event } else { codec(protocol).read_reply };
    events.iter().filter_map(|event| Object::parse(event)).for_each(|event| read(event, &mut answer).unwrap());
    let stop = answer.stop.clone().filter(Stop::is_cut_short);
    answer.finish(None).unwrap();
    (answer.out.blocks, stop)
}

#[test]
fn a_reply_survives_any_two_protocols_whether_or_not_it_is_streamed() {
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let mut blocks =
            Vec::from_iter(random.bool().then(|| Block { kind: Kind::Text, text: text(random), seal: None }));
        blocks.extend((0..random.usize(..4)).map(|at| Block {
            kind: Kind::Call { id: Text::owning(&format!("call_number_{at}")), name: Text::of("look") },
            text: Text::owning(&arguments(random)),
            seal: None,
        }));
        let stop = random.choice([Stop::Finished, Stop::Cap, Stop::Blocked]).unwrap();
        for (provider, caller) in Protocol::ALL.into_iter().flat_map(|it| Protocol::ALL.map(|other| (it, other))) {
            let (streams, to_stream) = (random.bool(), random.bool());
            let (said, mut translator) =
                (say(provider, &blocks, &stop, streams, random), translator(terms(caller, provider), to_stream));
            let read = if streams { ReplyTranslator::read_event } else { ReplyTranslator::read_whole };
            said.iter().for_each(|event| read(&mut translator, event.as_bytes()).unwrap());
            translator.finish(Some(USAGE)).unwrap();
            let events: Vec<_> = translator.take_events().into_iter().map(|event| event.data).collect();
            let expected = (blocks.clone(), Some(stop.clone()).filter(Stop::is_cut_short));
            assert_eq!(hear(caller, &events, to_stream), expected, "seed {seed}, {provider:?} to {caller:?}");
        }
    }
}

#[test]
fn a_stream_that_is_cut_before_its_reason_never_ends_normally() {
    let blocks = [Block { kind: Kind::Text, text: Text::of("Half an answer"), seal: None }];
    for (provider, caller) in Protocol::ALL.into_iter().flat_map(|it| Protocol::ALL.map(|other| (it, other))) {
        let said = say(provider, &blocks, &Stop::Finished, true, &mut Rng::with_seed(1));
        // Chat's usage and its `[DONE]` follow its reason.
        for length in 0..said.len() - if provider == Chat { 2 } else { 0 } {
            assert!(relay(terms(caller, provider), &said[..length], true).is_err(), "{provider:?} after {length}");
        }
    }
}
