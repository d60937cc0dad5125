//! Random requests and mishaps. A failure names its seed; `WEIRGATE_SEEDS=0..10000` runs more.

use std::cell::Cell;

use fastrand::Rng;
use serde_json::{Value, json};

use super::semantic::{angle_of, at_angle, embed};
use super::world_with;
use crate::simulation::failing_seed;
use crate::world::{Answer, Call, Chaos, Ending, MS, Record, SECOND, World, call, fetched};

const PATHS: [&str; 7] = [
    "/v1/chat/completions",
    "/v1/chat/completions?api-version=1",
    "/v1/chat/completions?api-version=2",
    "/v1/messages",
    "/v1/messages?beta=true",
    "/v1/responses",
    "/openai/deployments/one/chat/completions",
];
const FIELDS: [&str; 8] =
    ["temperature", "seed", "system", "stop", "metadata", "user", "logit_bias", "not_invented_yet"];
const HEADERS_THAT_MATTER: [&str; 9] = [
    "anthropic-version",
    "anthropic-beta",
    "openai-beta",
    "openai-organization",
    "openai-project",
    "x-api-key",
    "cookie",
    "x-forwarded-client-cert",
    "x-not-invented-yet",
];
const HEADERS_THAT_DO_NOT: [&str; 7] =
    ["x-request-id", "traceparent", "user-agent", "x-stainless-os", "x-forwarded-for", "x-weirgate-app", "x-listed"];

fn for_each_seed(quick: &str, play: impl Fn(u64)) {
    if let Some((seed, message)) = failing_seed(&std::env::var("WEIRGATE_SEEDS").unwrap_or(quick.into()), play) {
        panic!("WEIRGATE_SEEDS={seed}..{} fails: {message}", seed + 1);
    }
}

fn random_value(random: &mut Rng, depth: u8) -> Value {
    let count = random.usize(..4);
    match random.u8(..if depth == 0 { 4 } else { 6 }) {
        0 => json!(random.bool()),
        1 => json!(random.u8(..3)),
        2 => json!(random.f64()),
        3 => {
            (0..count).map(|_| random.choice([' ', '"', '\\', 'a', 'é', '\n', ',']).unwrap()).collect::<String>().into()
        }
        4 => (0..count).map(|_| random_value(random, depth - 1)).collect(),
        _ => (0..count).map(|at| (format!("k{at}"), random_value(random, depth - 1))).collect(),
    }
}

/// Changes one thing, at any depth.
fn disturb(value: &mut Value, random: &mut Rng) {
    match value {
        Value::Array(items) if !items.is_empty() && random.u8(..4) > 0 => {
            disturb(random.choice(items.iter_mut()).unwrap(), random)
        }
        Value::Object(map) if !map.is_empty() && random.u8(..4) > 0 => {
            disturb(random.choice(map.values_mut()).unwrap(), random)
        }
        Value::Array(items) => items.push(json!({})),
        Value::Object(map) => _ = map.insert("more".into(), Value::Null),
        Value::String(text) => text.insert(0, ' '),
        other => *other = other.to_string().into(),
    }
}

fn random_request(random: &mut Rng) -> Call {
    let turns = json!([{"role": "user", "content": "first"}, {"role": "assistant", "content": "ok"}, {"role": "user", "content": "last"}]);
    let mut it = Call { path: random.choice(PATHS).unwrap(), streams: random.bool(), ..call("only") };
    it = it.having("messages", turns).lasting(MS);
    for _ in 0..4 {
        it = it.having(random.choice(FIELDS).unwrap(), random_value(random, 3));
    }
    let mut names = HEADERS_THAT_MATTER;
    random.shuffle(&mut names);
    names[..3].iter().fold(it, |it, name| it.with(name, random.u8(..)))
}

/// `it` with one change that could reach the answer. The text of its last turn stays.
fn changed(mut it: Call, random: &mut Rng) -> Call {
    match random.u8(..12) {
        0 => it.tenant.push('2'),
        1 => it.authorization = "Bearer other-key",
        2 => it.model.push('2'),
        3 => it.streams ^= true,
        4 => it.cap = Some(random.u64(100..200)),
        5 => it.path = PATHS.into_iter().filter(|path| *path != it.path).nth(random.usize(..6)).unwrap(),
        6 => it.headers.push((random.choice(HEADERS_THAT_MATTER).unwrap(), String::new())),
        7 => it.headers[random.usize(..3)].1.push('0'),
        8 => disturb(&mut it.fields["messages"][random.usize(..2)], random),
        9 => it.fields["messages"][2]["name"] = "someone".into(),
        _ => disturb(&mut it.fields[random.choice(FIELDS).unwrap()], random),
    }
    it
}

#[test]
fn any_change_that_matters_misses_and_no_other_does() {
    let semantic = "ignored_headers: [x-listed, cookie], semantic: {model: embedder}";
    for_each_seed("0..300", |seed| {
        let mut random = Rng::with_seed(seed);
        let (world, original) = (world_with(semantic), random_request(&mut random));
        // All questions mean the same, so only the rest of a request can keep two apart.
        world.serve("main", |_, _| (MS, fetched(200, r#"{"data":[{"embedding":[1]}]}"#)));
        assert_eq!(world.ask(original.clone()).action(), "served");

        let mut same = original.clone().with(random.choice(HEADERS_THAT_DO_NOT).unwrap(), random.u32(..));
        random.shuffle(&mut same.headers);
        let repeat = world.ask(same.clone());
        assert_eq!((repeat.action(), repeat.header("x-weirgate-similarity")), ("cached", None));
        let other = changed(original, &mut random);
        assert_eq!(world.ask(other.clone()).action(), "served", "{other:?}");
        same.fields["messages"][2]["content"] = "Last.".into();
        let is_compared = same.path != "/v1/responses";
        assert_eq!(world.ask(same).header("x-weirgate-similarity"), is_compared.then_some("1.000"));
    });
}

const TTL: u64 = 3 * SECOND;
const MAX_BYTES: u64 = 4000;

fn storm_policy(random: &mut Rng) -> String {
    let mut maybe = |text: &str| if random.bool() { text.to_owned() } else { String::new() };
    let class =
        [maybe("retry: {budget: 50%},"), maybe("first_output_timeout: 1s,"), maybe("max_wait: 300ms,")].concat();
    let cache = [maybe("only_when_scarce: true,"), maybe("semantic: {model: embedder},")].concat();
    format!(
        "pools: {{main: {{max_active: 4, trusted_for: [secret], breaker: {{min_samples: 4, cooldown: 1s, ramp: 1s}}}}, spare: {{max_active: 2}}, vectors: {{max_active: 2}}}}
models: {{big: {{pool: main}}, small: {{pool: spare}}, embedder: {{pool: vectors}}}}
classes:
  only: {{{class} deadline: 6s, fallback: [{{from: big, to: small, spill_after: 200ms}}], cache: {{{cache} ttl: 3s, max_bytes: {MAX_BYTES}}}}}"
    )
}

/// Its `output` is its number. Questions are 90 degrees apart, or one.
fn storm_call(number: u64, random: &mut Rng) -> Call {
    let mut it = at_angle((90 * random.u8(..3) + random.u8(..2)).into())
        .of(random.choice(["a", "b"]).unwrap())
        .tokens(1, number);
    it = it.at(random.u64(..100) * 100 * MS).lasting(random.u64(1..10) * 100 * MS - MS).on(random.usize(..8));
    it.hangs_up_after = (random.u8(..6) == 0).then(|| random.u64(..10) * 100 * MS);
    let rare = [
        ("x-weirgate-sensitivity", "secret"),
        ("x-weirgate-timeout", "700ms"),
        ("cache-control", "no-cache"),
        ("cache-control", "no-store"),
    ];
    rare.into_iter().filter(|_| random.u8(..12) == 0).fold(it, |it, (name, value)| it.with(name, value))
}

fn check_replay(it: &Record, origin: &Record) {
    let has = |it: &Record, value: &str| it.call.headers.iter().any(|(_, other)| other == value);
    let angle = |it: &Record| angle_of(&it.call.fields["messages"][0]["content"]);
    let allowed = usize::from(it.header("x-weirgate-similarity").is_some());
    let is_right = origin.call.tenant == it.call.tenant
        && angle(origin).abs_diff(angle(it)) <= allowed
        && (origin.is_whole, origin.action(), &origin.body) == (true, "served", &it.body)
        && it.ended.unwrap() < origin.ended.unwrap() + TTL + 5 * MS
        && it.visits.len() == it.header("x-weirgate-attempts").unwrap().parse::<usize>().unwrap()
        && ![it, origin].iter().any(|it| has(it, "secret") || has(it, "no-store"))
        && !has(it, "no-cache");
    assert!(is_right, "{it:?}\ngot the reply to {origin:?}");
}

#[test]
fn under_any_mishap_a_replay_is_the_right_one_and_nothing_stays_behind() {
    let replays = Cell::new(0);
    for_each_seed("0..60", |seed| {
        let mut random = Rng::with_seed(seed);
        let (policy, workers, mut dice) = (storm_policy(&mut random), random.usize(1..6), random.fork());
        let mut world = World::seeded(&policy, workers, seed);
        world.set_chaos(Chaos {
            interleavings: random.f64() * 0.5,
            lost_swaps: random.f64() * 0.3,
            ..Chaos::default()
        });
        world.serve("vectors", embed);
        world.set_provider(move |_| match dice.u8(..20) {
            0 => Answer::error(503),
            1 => Answer { ending: Ending::Reset, ..Answer::ok() },
            2 => Answer { ending: Ending::Close, ..Answer::ok() },
            3 => Answer::after(60 * SECOND),
            _ => Answer { first_output: 0, ..Answer::ok() },
        });
        world.send_all((0..200).map(|number| storm_call(number, &mut random)).collect::<Vec<_>>());
        let mut has_deaths = false;
        for tenth in 1..=160 {
            match random.u8(..100) {
                0 => {
                    world.kill(random.usize(..workers));
                    has_deaths = true;
                }
                1 => world.reload(&policy),
                _ => {}
            }
            world.run_until(tenth * 100 * MS);
            assert!(world.replies_held() as u64 * 490 <= MAX_BYTES, "over the limit");
        }
        world.finish();
        assert_eq!((world.replies_held(), world.metric("cache_bytes", &[])), (0, 0));
        let records = world.records();
        for it in records.iter() {
            assert!(it.ended.unwrap() <= it.call.at + 6 * SECOND + 20 * MS, "{it:?}");
            assert!(has_deaths || it.decisions.len() == 1, "{it:?}");
            assert!(has_deaths || it.status != 0 || it.call.hangs_up_after.is_some(), "{it:?}");
            if it.is_cached() {
                check_replay(it, &records[it.origin() as usize]);
                replays.update(|count| count + 1);
            }
        }
    });
    assert!(replays.get() > 0);
}
