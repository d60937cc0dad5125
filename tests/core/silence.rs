//! A pool that gives no first output, or stops in the middle.

use crate::world::{Answer, Call, Ending, MINUTE, MS, Record, SECOND, World, assert_within, call};

fn ask(answer: Answer, request: Call) -> Record {
    let world = World::new(
        "pools: {main: {max_active: 4}}\nclasses: {only: {deadline: 1m, first_output_timeout: 2s, stall_timeout: 3s}}",
    );
    world.set_provider(move |_| answer.clone());
    let it = world.ask(request);
    world.finish();
    it
}

#[test]
fn an_opener_is_not_output_and_the_refusal_is_whole() {
    let it = ask(Answer::after(MINUTE), call("only"));
    assert_eq!((it.refusal(), it.body.contains("assistant")), ((504, "upstream_stalled"), false));
    assert_within(it.ended.unwrap(), 2 * SECOND..2 * SECOND + 5 * MS);
}

#[test]
fn a_stall_gets_an_error_event_but_a_long_stream_does_not() {
    let it = ask(Answer::ok(), call("only").lasting(20 * SECOND));
    assert!(
        it.status == 200 && !it.is_whole && it.body.contains("event: error") && it.body.contains("upstream_stalled")
    );
    assert_within(it.ended.unwrap() - it.first_output.unwrap(), 3 * SECOND..3 * SECOND + 10 * MS);
    assert!(ask(Answer { output_gap: Some(2900 * MS), ..Answer::ok() }, call("only").lasting(20 * SECOND)).is_whole);
}

#[test]
fn a_stream_that_closes_early_gets_an_error_event() {
    let it = ask(Answer { ending: Ending::Close, ..Answer::ok() }, call("only"));
    assert!(it.body.contains("word") && it.body.contains("event: error"), "{it:?}");
}

#[test]
fn a_plain_reply_has_time_to_write_its_cap() {
    let plain = call("only").plain().lasting(20 * SECOND);
    assert!(ask(Answer::ok(), plain.clone()).is_whole && ask(Answer::ok(), plain.clone().capped(200)).is_whole);
    let it = ask(Answer::ok(), plain.capped(10));
    assert_eq!((it.refusal(), it.ended.unwrap() / (10 * MS)), ((504, "upstream_stalled"), 300));
}
