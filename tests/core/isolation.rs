//! Whatever one tenant sends, and whatever the provider answers it, another tenant's good calls are served.

use fastrand::Rng;
use serde_json::json;

use crate::simulation::failing_seed;
use crate::world::{Answer, Call, Ending, MINUTE, MS, SECOND, World, call, every};

const SLOTS: u64 = 64;
const LONGEST_DELAY: u64 = 2 * SECOND;

fn policy(random: &mut Rng) -> String {
    let mut one_of = |choices: &[&'static str]| *random.choice(choices).unwrap();
    let key = one_of(&["", "credential: {env: KEY},"]);
    let breaker = one_of(&["", "", "breaker: {min_samples: 4, cooldown: 1m},"]);
    let retry = one_of(&["", "retry: {},"]);
    let timeouts = one_of(&["", "first_output_timeout: 3s, stall_timeout: 3s,"]);
    let fallback = one_of(&["", "fallback: [{from: big, to: small}],"]);
    let budget = one_of(&["", "budget: {amount: 1000, per: day}"]);
    format!(
        "pools: {{main: {{{key} {breaker} max_active: {SLOTS}}}, spare: {{max_active: 1}}}}
models: {{big: {{pool: main, price: {{input: 1, output: 1}}}}, small: {{pool: spare, price: {{input: 1}}}}}}
classes: {{interactive: {{{retry} {timeouts} {fallback} max_queue: 50}}}}
tenants: {{'*': {{{budget}}}}}"
    )
}

fn bad_answers() -> Vec<Answer> {
    let errors = [
        (400, r#"{"message":"Unsupported parameter: max_tokens"}"#),
        (400, r#"{"message":"Your credit balance is too low"}"#),
        (401, r#"{"code":"invalid_api_key"}"#),
        (402, r#"{"message":"lower max_tokens"}"#),
        (404, r#"{"code":"model_not_found"}"#),
        (429, r#"{"type":"insufficient_quota"}"#),
        (429, r#"{"message":"Request too large"}"#),
        (529, r#"{"type":"overloaded_error"}"#),
    ];
    let spent =
        |measure: [&'static str; 3]| Answer::ok().with(measure[0], 100).with(measure[1], 0).with(measure[2], "5m");
    let others = [
        Answer::error(429).with("retry-after", 300),
        Answer::error(503).with("retry-after", 300),
        spent(["x-ratelimit-limit-requests", "x-ratelimit-remaining-requests", "x-ratelimit-reset-requests"]),
        spent(["x-ratelimit-limit-tokens", "x-ratelimit-remaining-tokens", "x-ratelimit-reset-tokens"]),
        Answer::empty(Ending::Reset),
        Answer::empty(Ending::Close),
        Answer { ending: Ending::Error(r#"{"type":"server_error"}"#), ..Answer::ok() },
        Answer::saying("not JSON {"),
        Answer::saying(json!({"usage": {"prompt_tokens": 9_000_000, "completion_tokens": 9_000_000}})),
        Answer::after(20 * SECOND),
        Answer::mute(),
    ];
    let plain = [402, 403, 408, 429, 500, 503].map(Answer::error);
    errors.map(|(status, error)| Answer::failing(status, error)).into_iter().chain(plain).chain(others).collect()
}

/// Up to three kinds of trouble. Calls that can hang are fewer than the pool's slots, and a flood's calls are brief.
fn trouble(random: &mut Rng, key: &'static str) -> (Vec<Call>, Vec<Answer>) {
    let answers: Vec<_> = (0..random.usize(1..=3)).map(|_| random.choice(bad_answers()).unwrap()).collect();
    let may_hang = answers.iter().any(|it| it.is_mute || it.first_output > SECOND);
    let count = if may_hang { SLOTS * 3 / 4 } else { random.choice([3, 15, 400]).unwrap() };
    let (start, span) = (random.u64(..5 * SECOND), random.choice([MS, 2 * SECOND, 40 * SECOND]).unwrap());
    let calls = (0..count).map(|_| {
        let it = Call {
            at: start + random.u64(..span),
            authorization: key,
            streams: random.bool(),
            cap: random.choice([None, Some(1), Some(60_000)]).unwrap(),
            hangs_up_after: random.choice([10 * MS, 12 * SECOND, MINUTE, MINUTE]),
            ..call("interactive").of("bad").tokens(random.choice([1, 20, 5000]).unwrap(), 100)
        };
        match random.u8(..8) {
            0 => it.with("x-stainless-retry-count", 1),
            1 => it.with("x-weirgate-timeout", "100ms"),
            2 => it.to("/v1/rerank"),
            _ => it,
        }
    });
    (calls.collect(), answers)
}

fn play(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let policy = policy(&mut random);
    let (world, key) = (World::seeded(&policy, 3, seed), random.choice(["Bearer own-key", "Bearer other"]).unwrap());
    let (calls, answers) = trouble(&mut random, key);
    let (mut luck, described) = (random.fork(), format!("{policy}\n{answers:?}"));
    world.set_provider(move |visit| match &*visit.record.call.tenant {
        "bad" => luck.choice(&answers).unwrap().clone(),
        _ => Answer::ok(),
    });
    world.send_all(calls);
    // A tenant that is there all along, or one that first comes in the middle of the trouble.
    let (start, gap) = (random.choice([0, 6 * SECOND]).unwrap(), random.choice([250 * MS, 7 * SECOND]).unwrap());
    let good = Call { streams: random.bool(), ..call("interactive").of("good").at(start) };
    let good = world.send_all(every(gap, 50 * SECOND / gap, good));
    world.finish();
    for it in good.into_iter().map(|call| world.record(call)) {
        assert!(it.is_whole && it.pools() == ["main"] && it.waited() <= Some(LONGEST_DELAY), "{described}\n{it:?}");
    }
}

#[test]
fn another_tenants_good_calls_are_served() {
    let seeds = std::env::var("WEIRGATE_SEEDS").unwrap_or("0..200".into());
    if let Some((seed, message)) = failing_seed(&seeds, play) {
        panic!("WEIRGATE_SEEDS={seed}..{} fails: {message}", seed + 1);
    }
}
