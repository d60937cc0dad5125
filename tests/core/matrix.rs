//! A request reaches only a fallback that is approved for it and able to serve it.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::world::{Answer, Call, MINUTE, MS, SECOND, World, assert_within, call, every};

const FEATURES: [&str; 3] = ["tools", "json_schema", "images"];

/// A fallback as the test sees it, apart from the filter's code.
#[derive(Debug)]
struct Spare {
    workloads: Vec<&'static str>,
    supports: Vec<&'static str>,
    protocols: Vec<&'static str>,
    is_trusted: bool,
    context: u64,
    /// For one token of output.
    price: u64,
}

#[derive(Debug)]
struct Wish {
    workload: &'static str,
    uses: Vec<&'static str>,
    protocol: &'static str,
    is_secret: bool,
    has_state: bool,
    tokens: u64,
    max_cost: u64,
}

fn some_of<const N: usize>(random: &mut Rng, all: [&'static str; N], chance: f64) -> Vec<&'static str> {
    all.into_iter().filter(|_| random.f64() < chance).collect()
}

impl Spare {
    fn random(random: &mut Rng) -> Spare {
        Spare {
            workloads: some_of(random, ["chat", "classify"], 0.8),
            supports: some_of(random, FEATURES, 0.6),
            protocols: some_of(random, ["chat", "messages"], 0.8),
            is_trusted: random.bool(),
            context: if random.bool() { 1000 } else { 100_000 },
            price: random.u64(1..4),
        }
    }

    fn allows(&self, wish: &Wish) -> bool {
        self.workloads.contains(&wish.workload)
            && wish.uses.iter().all(|feature| self.supports.contains(feature))
            && self.protocols.contains(&wish.protocol)
            && (self.is_trusted || !wish.is_secret)
            && !wish.has_state
            && wish.tokens < self.context
            && 100 * self.price <= wish.max_cost
    }
}

impl Wish {
    fn random(random: &mut Rng) -> Wish {
        Wish {
            workload: ["chat", "classify"][random.usize(..2)],
            uses: some_of(random, FEATURES, 0.25),
            protocol: ["chat", "messages"][random.usize(..2)],
            is_secret: random.u8(..4) == 0,
            has_state: random.u8(..8) == 0,
            tokens: if random.u8(..4) == 0 { 2000 } else { 20 },
            max_cost: random.u64(1..6) * 100,
        }
    }

    fn call(&mut self) -> Call {
        let is_chat = self.protocol == "chat";
        let mut it = call("only").plain().capped(100).lasting(MS).with("x-weirgate-workload", self.workload);
        it.path = if is_chat { "/v1/chat/completions" } else { "/v1/messages" };
        let mut parts = vec![json!({"type": "text", "text": "word".repeat(self.tokens as usize)})];
        for feature in &self.uses {
            match (*feature, is_chat) {
                ("tools", true) => it.fields["tools"] = json!([{"type": "function", "function": {"name": "f"}}]),
                ("tools", false) => it.fields["tools"] = json!([{"name": "f", "input_schema": {}}]),
                ("json_schema", true) => {
                    it.fields["response_format"] = json!({"type": "json_schema", "json_schema": {}})
                }
                ("json_schema", false) => {
                    it.fields["output_config"] = json!({"format": {"type": "json_schema", "schema": {}}})
                }
                (_, true) => parts.push(json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}})),
                (_, false) => {
                    parts.push(json!({"type": "image", "source": {"type": "base64", "media_type": "image/png"}}))
                }
            }
        }
        self.tokens += if self.uses.contains(&"images") { 1600 } else { 0 };
        self.has_state &= !is_chat;
        it.fields["container"] = if self.has_state { "container_1".into() } else { Value::Null };
        it = it
            .having("messages", json!([{"role": "user", "content": parts}]))
            .with("x-weirgate-max-cost", self.max_cost);
        if self.is_secret { it.with("x-weirgate-sensitivity", "secret") } else { it }
    }
}

fn policy(spares: &[Spare], class: Value) -> String {
    let slowdown = json!({"first_output": "100ms", "min_samples": 2, "sustain": "200ms"});
    let mut policy = json!({
        "pools": {"main": {"max_active": 2, "trusted_for": "secret", "slowdown": slowdown, "breaker": {"min_samples": 3}}},
        "models": {"big": {"pool": "main", "price": {"input": 0}}},
        "classes": {"only": class},
    });
    let mut fallbacks = Vec::new();
    for (at, spare) in spares.iter().enumerate() {
        let name = format!("spare{at}");
        policy["pools"][&name] =
            json!({"max_active": 100, "trusted_for": if spare.is_trusted { "secret" } else { "other" }});
        policy["models"][&name] = json!({
            "pool": name, "supports": spare.supports, "protocols": spare.protocols, "context": spare.context,
            "price": {"input": 0, "output": spare.price * 1_000_000},
        });
        fallbacks.push(json!({"from": "big", "to": name, "workloads": spare.workloads, "spill_after": "50ms"}));
    }
    policy["classes"]["only"]["fallback"] = fallbacks.into();
    policy.to_string()
}

/// Requests leave their pool by every way there is: an open breaker, a retry, the ladder and a spill.
#[test]
fn no_request_reaches_a_model_that_the_matrix_forbids() {
    let (mut rerouted, mut unsupported) = (0, 0);
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let spares: Vec<_> = (0..random.usize(1..4)).map(|_| Spare::random(&mut random)).collect();
        let class = if random.bool() { json!({"retry": {"budget": "100%"}}) } else { json!({}) };
        let world = World::seeded(&policy(&spares, class), 3, seed);
        let trouble = [Answer::error(503), Answer::after(200 * MS), Answer::after(90 * MS)][random.usize(..3)].clone();
        world.set_provider(move |visit| if visit.pool == "main" { trouble.clone() } else { Answer::ok() });
        let mut wishes: Vec<_> = (0..100).map(|_| Wish::random(&mut random)).collect();
        world.send_all(wishes.iter_mut().zip(0..).map(|(wish, at)| wish.call().tokens(20, 10).at(at * 30 * MS)));
        world.finish();
        for (wish, it) in wishes.iter().zip(world.records().iter()) {
            let first_fit = spares.iter().position(|spare| spare.allows(wish)).map(|at| format!("spare{at}"));
            let context = format!("seed {seed}: {wish:?} with {spares:#?} gave {:?} {}", it.pools(), it.body);
            assert!(it.pools().iter().all(|pool| *pool == "main" || Some(*pool) == first_fit.as_deref()), "{context}");
            assert!(it.reason() != Some("fallback_unsupported") || first_fit.is_none(), "{context}");
            assert!(it.reason() != Some("route_unavailable"), "{context}");
        }
        rerouted += world.count(|it| it.pools().iter().any(|pool| *pool != "main"));
        unsupported += world.count(|it| it.reason() == Some("fallback_unsupported"));
    }
    assert!(rerouted > 500 && unsupported > 500, "{rerouted} and {unsupported}");
}

const SPILLING: &str = "pools: {main: {max_active: 2}, spare: {max_active: 2}}
models: {big: {pool: main}, small: {pool: spare}}
classes: {only: {max_wait: 1m, fallback: [{from: big, to: small, spill_after: 2s}]}}";

#[test]
fn a_waiter_spills_when_its_wait_grows_too_long() {
    let world = World::new(SPILLING);
    let calls = world.send_all(every(MS, 3, call("only").lasting(MINUTE)));
    world.finish();
    let last = world.record(calls[2]);
    assert_eq!((last.pools(), last.header("x-weirgate-action")), (vec!["spare"], Some("rerouted")));
    assert_within(last.waited().unwrap(), SECOND..2 * SECOND + 5 * MS);
}

#[test]
fn a_short_wait_does_not_spill_and_a_long_forecast_does_at_once() {
    let world = World::new(SPILLING);
    world.send_all(every(MS, 4, call("only")));
    world.finish();
    assert_eq!(world.count(|it| it.pools() == ["main"]), 4);
    let burst = world.send_all(every(0, 8, call("only").at(world.now())));
    world.finish();
    assert!(burst.iter().map(|call| world.record(*call)).any(|it| it.pools() == ["spare"] && it.waited() == Some(0)));
}
