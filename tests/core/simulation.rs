//! Random policies, traffic and mishaps, with the design's promises checked at every step.
//!
//! `WEIRGATE_SEEDS=0..10000 cargo test --release simulation` runs more seeds, or the one that failed.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

use crate::world::{Answer, Call, Chaos, Ending, MAX_WAKE_DELAY, MINUTE, MS, Record, SECOND, World, call, find};

const QUICK_SEEDS: &str = "0..150";
const CLASSES: [&str; 3] = ["critical", "interactive", "background"];
const TENANTS: [&str; 4] = ["limited", "heavy", "a", "b"];
const DEADLINE: u64 = 6 * SECOND;
/// Timers fire on whole milliseconds, and a cut stream is given a few more for its error event.
const SLACK: u64 = 20 * MS;
/// After this long a silent worker may be taken for dead, and its slots given to others.
const SUSPICION: u64 = 2 * SECOND;

#[derive(Debug)]
struct Plan {
    main: usize,
    spare: usize,
    /// The slots of the model's second pool, or zero if it has none.
    second: usize,
    /// With none of the following, a free slot and a waiter may never exist together.
    is_plain: bool,
    tenant_slots: usize,
    per_minute: u64,
    burst: u64,
    /// In tokens, each of which costs one unit.
    budget: u64,
    policy: String,
}

fn plan(random: &mut Rng) -> Plan {
    let (main, spare, is_plain) = (random.usize(1..8), random.usize(1..4), random.u8(..3) == 0);
    let (tenant_slots, per_minute, burst, budget) =
        (random.usize(1..4), random.u64(60..1200), random.u64(1..10), random.u64(500..20_000));
    let mut maybe = |text: &str| if !is_plain && random.bool() { text.to_owned() } else { String::new() };
    let pool = [maybe("adaptive: {min_active: 1},"), maybe("tokens_per_minute: 30000,")].concat();
    let (reserve, share, preemptible) = (maybe("reserve: 30%,"), maybe("min_share: 20%,"), maybe("preemptible: true,"));
    let slowdown = maybe("slowdown: {first_output: 100ms, min_samples: 2, sustain: 300ms},");
    let stress = [
        maybe("retry: {max_attempts: 3, budget: 50%},"),
        maybe("first_output_timeout: 1s,"),
        maybe("stall_timeout: 1s,"),
    ]
    .concat();
    let (reduce, spill) = (maybe("reduce: {max_output_tokens: 20},"), maybe("spill_after: 100ms,"));
    let (rate, limited) = match is_plain {
        true => (String::new(), String::new()),
        false => (
            format!("requests_per_minute: {per_minute}, burst: {burst},"),
            format!(
                "max_active: {tenant_slots}, budget: {{amount: {budget}, per: month}}, {}",
                maybe("requests_per_minute: 120,")
            ),
        ),
    };
    let (price, queue) = ("price: {input: 1000000, output: 1000000}", random.u32(0..40));
    let (second, overflow) = (random.usize(..8).saturating_sub(3), random.u8(..3) == 0);
    let (second_pool, pools) = match second {
        0 => (String::new(), "pool: main".into()),
        _ => (
            format!("second: {{max_active: {second}, breaker: {{min_samples: 4, cooldown: 1s, ramp: 2s}}}}"),
            format!("pools: [main, {{pool: second, overflow: {overflow}}}]"),
        ),
    };
    let policy = format!(
        "pools:
  main: {{{pool} {slowdown} {rate} max_active: {main}, trusted_for: [secret], breaker: {{min_samples: 4, cooldown: 1s, ramp: 2s}}}}
  spare: {{max_active: {spare}, credential: {{env: SPARE}}}}
  {second_pool}
models: {{big: {{{pools},  {price}}}, small: {{pool: spare, {price}}}}}
classes:
  critical: {{{reserve} {stress} deadline: 6s, max_wait: 2s, max_queue: {queue}}}
  interactive: {{{reserve} {stress} {reduce} deadline: 6s, max_wait: 500ms, max_queue: {queue}, fallback: [{{{spill} from: big, to: small, workloads: [chat]}}]}}
  background: {{{share} {preemptible} deadline: 6s, max_wait: 5s, max_queue: {queue}, max_queued_bytes: 8000}}
tenants: {{limited: {{{limited} weight: 1}}, heavy: {{weight: 3}}}}"
    );
    Plan { main, spare, second, is_plain, tenant_slots, per_minute, burst, budget, policy }
}

fn random_call(random: &mut Rng) -> Call {
    let mut it = call(CLASSES[random.usize(..3)]).of(TENANTS[random.usize(..4)]).capped(random.u64(1..300));
    // Whole tenths of a second, so that many events fall together and race.
    it = it
        .at(random.u64(..100) * 100 * MS)
        .lasting(random.u64(1..20) * 100 * MS - MS)
        .tokens(random.u64(1..100), random.u64(1..300));
    it.worker = Some(random.usize(..8));
    it.hangs_up_after = (random.u8(..6) == 0).then(|| random.u64(..15) * 100 * MS);
    for (header, value) in
        [("x-weirgate-workload", "chat"), ("x-weirgate-sensitivity", "secret"), ("x-weirgate-timeout", "700ms")]
    {
        if random.u8(..3) == 0 {
            it = it.with(header, value);
        }
    }
    if random.u8(..10) == 0 {
        it = it.with("idempotency-key", "once").tokens(1, 1).capped(1);
    }
    it
}

/// Which promises a run's mishaps leave intact.
#[derive(Default)]
struct Mishaps {
    longest_stall: u64,
    has_deaths: bool,
}

fn simulate(seed: u64, planted: Chaos) {
    let mut random = Rng::with_seed(seed);
    let (plan, workers) = (plan(&mut random), random.usize(1..6));
    let mut world = World::seeded(&plan.policy, workers, seed);
    world.set_chaos(Chaos { interleavings: random.f64() * 0.5, lost_swaps: random.f64() * 0.3, ..planted });
    let (mut dice, outage) = (random.fork(), random.u64(..10 * SECOND));
    let fails = if plan.is_plain { 0..0 } else { outage..outage + 3 * SECOND };
    let spares_second = random.bool();
    world.set_provider(move |visit| match dice.u8(..14) {
        _ if visit.pool == "spare" || spares_second && visit.pool == "second" || !fails.contains(&visit.now) => {
            Answer { first_output: 0, ..Answer::ok() }
        }
        0 => Answer::error(429).with("retry-after", 1),
        1 => Answer { ending: Ending::Reset, ..Answer::ok() },
        2 => Answer { ending: Ending::Error(r#"{"type":"overloaded_error"}"#), ..Answer::ok() },
        3 => Answer { first_output: MINUTE, ..Answer::ok() },
        4 => Answer::error(400),
        5 => Answer::empty(Ending::Reset),
        6 => Answer::empty(Ending::Close),
        7..=10 => Answer::after(300 * MS),
        _ => Answer::error(503),
    });
    world.send_all((0..random.usize(20..200)).map(|_| random_call(&mut random)).collect::<Vec<_>>());
    // A turn may rightly wait beside a free slot, so a plain run has none.
    for task in 0..if plan.is_plain || plan.second == 0 { 0 } else { random.usize(..12) } {
        let first = random_call(&mut random);
        let (gap, sends) = (random.u64(1..20) * 100 * MS, first.headers.iter().all(|it| it.0 != "idempotency-key"));
        let turn = |turn: u64| Call { worker: None, ..first.clone().at(first.at / 2 + turn * gap).turn(task, turn) };
        world.send_all((0..4).filter(|_| sends).map(turn));
    }

    let (mut mishaps, mut idle_since) = (Mishaps::default(), None);
    for tenth in 1..=200 {
        match random.u8(..100) {
            0 if !plan.is_plain => {
                world.kill(random.usize(..workers));
                mishaps.has_deaths = true;
            }
            1 if !plan.is_plain => {
                let span = if random.bool() { random.u64(..500 * MS) } else { random.u64(..5 * SECOND) };
                world.stall(random.usize(..workers), span);
                mishaps.longest_stall += span;
            }
            2 => world.reload(&plan.policy),
            3 => world.step_wall_clock(random.i64(-3_600_000..3_600_000)),
            _ => {}
        }
        while world.step(tenth * 100 * MS) {
            check_step(&world, &plan, &mishaps, &mut idle_since);
        }
    }
    world.finish();
    check_outcome(&world, &plan, &mishaps);
}

fn check_step(world: &World, plan: &Plan, mishaps: &Mishaps, idle_since: &mut Option<u64>) {
    let records = world.records();
    if mishaps.longest_stall < SUSPICION {
        assert!(
            [("main", plan.main), ("second", plan.second), ("spare", plan.spare)]
                .iter()
                .all(|(pool, limit)| world.in_flight(pool) <= *limit),
            "a pool is over its limit"
        );
        let is_running = |it: &&Record| it.is_at_pool && it.call.tenant == "limited";
        assert!(
            plan.is_plain || records.iter().filter(is_running).count() <= plan.tenant_slots,
            "a tenant is over its limit"
        );
    }
    let is_waiting = |it: &Record| it.call.at < world.now() && it.sent.is_none() && it.ended.is_none();
    let has_slot = |it: &Record| {
        let is_secret = it.call.headers.iter().any(|(name, _)| *name == "x-weirgate-sensitivity");
        world.in_flight("main") < plan.main || !is_secret && world.in_flight("second") < plan.second
    };
    let is_wasteful = plan.is_plain && records.iter().any(|it| is_waiting(it) && has_slot(it));
    if let Some(since) = *idle_since {
        assert!(world.now() - since < SLACK + MAX_WAKE_DELAY, "a waiter was not woken for a free slot");
    }
    *idle_since = is_wasteful.then(|| idle_since.unwrap_or(world.now()));
}

fn check_outcome(world: &World, plan: &Plan, mishaps: &Mishaps) {
    let records = world.records();
    let late = SLACK + mishaps.longest_stall;
    for it in records.iter() {
        let sent = |name| it.call.headers.iter().any(|(other, _)| *other == name);
        let deadline = if sent("x-weirgate-timeout") { 700 * MS } else { DEADLINE };
        assert!(it.ended.unwrap() <= it.call.at + deadline + late, "it outlived its deadline: {it:?}");
        assert!(it.status != 0 || it.call.hangs_up_after.is_some() || mishaps.has_deaths, "it got no answer: {it:?}");
        assert!(!(it.is_whole && it.body.contains("error")), "a cut stream looks whole: {it:?}");
        assert!(it.visits.len() <= 3, "it was tried too often: {it:?}");
        let is_restarted = it.first_output.zip(it.sent).is_some_and(|(output, sent)| sent > output);
        assert!(!is_restarted, "it was restarted after its output: {it:?}");
        let is_rerouted = it.pool.as_deref() == Some("spare");
        let is_approved =
            it.call.class == "interactive" && sent("x-weirgate-workload") && !sent("x-weirgate-sensitivity");
        assert!(is_approved || !it.pools().contains(&"spare"), "it went to a model that is not approved: {it:?}");
        let is_secret = sent("x-weirgate-sensitivity");
        assert!(!(is_secret && it.pools().contains(&"second")), "it went to a pool that is not trusted: {it:?}");
        assert_eq!(find(&it.sent_headers, "authorization").is_some(), is_rerouted, "the wrong key travelled: {it:?}");
        if it.status == 200 {
            let action = it.header("x-weirgate-action").unwrap();
            assert_eq!(action.contains("rerouted"), is_rerouted, "{it:?}");
            assert_eq!(
                action == "served",
                !is_rerouted && it.sent_cap == it.call.cap,
                "it was changed silently: {it:?}"
            );
            assert!(it.call.class == "interactive" || !action.contains("reduced"), "{it:?}");
        }
    }
    if !mishaps.has_deaths {
        assert_eq!(world.metric("requests_total", &[]), records.len() as u64, "each request is counted once");
        assert_eq!(world.count(|it| it.decisions.len() != 1), 0, "each request has one record");
    }
    if plan.is_plain || mishaps.longest_stall >= SUSPICION {
        return;
    }
    for tenant in TENANTS {
        let has_key = |it: &Record| it.call.headers.iter().any(|(name, _)| *name == "idempotency-key");
        let runs = world.count(|it| it.call.tenant == tenant && has_key(it) && it.first_output.is_some());
        assert!(runs <= 1, "a duplicate ran twice for {tenant}");
    }
    let visits = records.iter().flat_map(|it| &it.visits);
    let mut starts: Vec<_> = visits.filter(|(pool, _)| pool == "main").map(|(_, at)| *at).collect();
    starts.sort_unstable();
    for (first, last) in (0..starts.len()).flat_map(|last| (0..last).map(move |first| (first, last))) {
        let allowed = plan.burst + (starts[last] - starts[first] + late) * plan.per_minute / MINUTE;
        assert!(((last - first) as u64) < allowed, "the rate limit was passed at {}", starts[last]);
    }
    let mut spent: HashMap<&str, u64> = HashMap::new();
    records
        .iter()
        .filter(|it| it.is_whole)
        .for_each(|it| *spent.entry(&it.call.tenant).or_default() += it.call.input + it.output());
    assert!(spent.get("limited").is_none_or(|spent| *spent <= plan.budget), "the budget was passed: {spent:?}");
}

/// The first seed that fails, with its message.
fn first_failure(seeds: &str, planted: Chaos) -> Option<(u64, String)> {
    failing_seed(seeds, |seed| simulate(seed, planted))
}

pub fn failing_seed(seeds: &str, play: impl Fn(u64)) -> Option<(u64, String)> {
    let (from, to) = seeds.split_once("..").expect("seeds are given as FROM..TO");
    (from.parse().unwrap()..to.parse().unwrap()).find_map(|seed| {
        let panic = catch_unwind(AssertUnwindSafe(|| play(seed))).err()?;
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Some((seed, message.unwrap_or_default().to_owned()))
    })
}

#[test]
fn every_promise_holds() {
    let seeds = std::env::var("WEIRGATE_SEEDS").unwrap_or(QUICK_SEEDS.into());
    if let Some((seed, message)) = first_failure(&seeds, Chaos::default()) {
        panic!("WEIRGATE_SEEDS={seed}..{} fails: {message}\n{}", seed + 1, plan(&mut Rng::with_seed(seed)).policy);
    }
}

#[test]
fn a_planted_double_release_is_caught() {
    let (_, message) = first_failure(QUICK_SEEDS, Chaos { double_releases: 0.05, ..Chaos::default() }).unwrap();
    assert!(message.contains("over its limit"), "{message}");
}

#[test]
fn a_planted_lost_wake_up_is_caught() {
    let (_, message) = first_failure(QUICK_SEEDS, Chaos { lost_wakes: 0.05, ..Chaos::default() }).unwrap();
    assert!(message.contains("was not woken"), "{message}");
}
