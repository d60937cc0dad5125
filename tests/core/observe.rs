//! Observe mode says what would have happened, and changes nothing.

use crate::world::{Answer, Call, Ending, MINUTE, MS, Record, SECOND, World, call, every, find};

const POLICY: &str =
    "pools: {main: {max_active: 1, credential: {env: MAIN}, breaker: {min_samples: 2}}, spare: {max_active: 9}}
models: {big: {pool: main}, small: {pool: spare}}
classes:
  background: {preemptible: true}
  interactive:
    deadline: 5s
    max_wait: 2s
    max_queue: 1
    max_output_tokens: 50
    first_output_timeout: 1s
    fallback: [{from: big, to: small}]";

fn observing() -> World {
    World::new(&format!("mode: observe\n{POLICY}"))
}

/// What the record says in the end, which may be more than was known when the reply began.
fn would(it: &Record) -> (&str, Option<&str>) {
    (it.decisions[0]["would"].as_str().unwrap(), it.decisions[0]["would_reason"].as_str())
}

#[track_caller]
fn assert_untouched(it: &Record) {
    let is_own = |name: &String| name.starts_with("x-weirgate-") || name == "authorization";
    assert!(
        it.sent_headers.iter().chain(&it.headers).map(|(name, _)| name).chain(&it.removed_headers).all(is_own),
        "{it:?}"
    );
    assert_eq!((it.waited(), it.pools(), it.sent_cap), (Some(0), vec!["main"], it.call.cap));
    assert!(it.sent_body.get("stream_options").is_none() && !it.body.contains("Weirgate"), "{it:?}");
}

#[test]
fn an_overload_is_reported_but_nothing_waits() {
    let world = observing();
    let calls = world.send_all(every(MS, 3, call("interactive").lasting(3 * SECOND).with("accept-encoding", "gzip")));
    world.finish();
    let seen: Vec<_> = calls.into_iter().map(|call| world.record(call)).collect();
    seen.iter().for_each(assert_untouched);
    let told: Vec<_> = seen.iter().map(|it| it.header("x-weirgate-would").unwrap()).collect();
    assert_eq!(told, ["capped", "queued", "refused"]);
    let in_the_end = [("capped", None), ("refused", Some("queue_timeout")), ("refused", Some("queue_full"))];
    assert_eq!(seen.iter().map(would).collect::<Vec<_>>(), in_the_end);
    assert_eq!(
        (
            world.metric("observed_total", &[("action", "refused")]),
            world.metric("requests_total", &[("action", "served")])
        ),
        (2, 3)
    );
    assert_eq!(world.metric("tokens_total", &[("kind", "output")]), 300);
}

#[test]
fn nothing_is_cut_or_rerouted() {
    let closes = Answer { ending: Ending::Close, ..Answer::ok() };
    for (answer, lasts, expected) in [
        (Answer::after(2 * SECOND), SECOND, ("refused", Some("upstream_stalled"))),
        (Answer::ok(), MINUTE, ("refused", Some("deadline_exceeded"))),
        (closes, SECOND, ("served", None)),
    ] {
        let world = observing();
        world.set_provider(move |_| answer.clone());
        let it = world.ask(call("interactive").capped(10).lasting(lasts));
        world.finish();
        assert_untouched(&it);
        assert_eq!(would(&it), expected);
    }
    let world = observing();
    world.set_provider(|_| Answer::error(503));
    let seen = [(); 3].map(|()| world.ask(call("interactive").capped(10)));
    seen.iter().for_each(assert_untouched);
    assert_eq!(would(&seen[2]), ("rerouted", None));
    world.finish();
}

#[test]
fn what_the_policy_denies_passes_without_the_pools_credential() {
    let world = observing();
    let secret = call("interactive").with("x-weirgate-sensitivity", "secret");
    for (request, reason) in [(secret, "policy_denied"), (call("gold"), "invalid_request")] {
        let it = world.ask(request);
        assert_untouched(&it);
        assert_eq!((would(&it), find(&it.sent_headers, "authorization")), (("refused", Some(reason)), None));
    }
    assert!(find(&world.ask(call("interactive")).sent_headers, "authorization").is_some());
}

#[test]
fn one_observed_class_neither_preempts_nor_escapes_the_rest_of_the_policy() {
    let world = World::new(&POLICY.replace("deadline: 5s", "mode: observe"));
    let background = world.send_all(every(MS, 2, call("background").lasting(10 * SECOND)));
    assert_untouched(&world.ask(call("interactive").at(SECOND).lasting(3 * SECOND)));
    assert_eq!(world.ask(Call { model: "huge".into(), ..call("interactive") }).refusal(), (403, "policy_denied"));
    world.finish();
    assert!(world.record(background[0]).is_whole && world.record(background[1]).waited() > Some(9 * SECOND));
}
