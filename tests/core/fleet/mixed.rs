//! A fleet in which an Envoy of the first release still runs. Its records are those that it wrote to a real etcd.

use fastrand::Rng;
use serde_json::{Map, Value};

use super::network::{Fleet, load};
use crate::world::{MS, SECOND, assert_within, call};

const OLD: &str = "b60d5dc6841a5736";
const POLICY: &str = "pools: {main: {max_active: 12}}
models: {big: {price: {input: 0, output: 1000}}}
classes: {only: {deadline: 1m, max_wait: 2s, max_queue: 200, max_output_tokens: 4}}
tenants: {anyone: {budget: {amount: 6, per: month}}}";

/// Moved to the month of the fake clock.
fn stored() -> Map<String, Value> {
    serde_json::from_str(&include_str!("stored/first-release.json").replace("498912, 499656", "492312, 493056"))
        .unwrap()
}

/// Whether a reader of `old` finds each of its fields in `new`, with the same kind of value.
fn has_shape(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => old.iter().all(|(key, old)| match new.get(key) {
            _ if key.starts_with(|letter: char| letter.is_ascii_digit()) => new.values().all(|it| has_shape(it, old)),
            found => found.is_some_and(|new| has_shape(new, old)),
        }),
        (Value::Array(new), Value::Array(old)) => new.iter().zip(old).all(|(new, old)| has_shape(new, old)),
        _ => old.is_null() || std::mem::discriminant(new) == std::mem::discriminant(old),
    }
}

#[test]
fn limits_hold_beside_an_envoy_of_the_first_release_which_can_read_every_record() {
    let (mut fleet, stored) = (Fleet::new(POLICY, 1), stored());
    stored.iter().for_each(|(key, record)| fleet.etcd.put(&format!("weirgate/default/{key}"), record));
    let like = call("only").tokens(10, 3).lasting(100 * MS);
    fleet.send(0, load(&mut Rng::with_seed(1), &like, 16.0, SECOND..60 * SECOND));

    let (mut report, mut allowed) = (stored[&format!("reports/{OLD}")].clone(), [0.0; 2]);
    while fleet.now() < 60 * SECOND {
        let (from, held) = (fleet.now(), report["record"]["lines"][1]["held"].as_f64().unwrap());
        fleet.run_for(100 * MS);
        let grant = fleet.etcd.records()[&*format!("weirgate/default/grants/{OLD}")]["record"].clone();
        allowed = ["1", "2"].map(|line| grant["lines"][line]["allowed"].as_f64().unwrap());
        assert!(fleet.slots_used(from..fleet.now(), |_| true) + held <= 12.0);
        // It obeys, and stays as busy as it may be.
        report["record"]["heard"] = grant["serial"].clone();
        report["record"]["lines"][1]["held"] = allowed[1].into();
        fleet.etcd.put(&format!("weirgate/default/reports/{OLD}"), &report);

        for (key, record) in fleet.etcd.records().iter().filter(|(key, _)| !key.contains("/spends/")) {
            let kind = key.split('/').nth(2).unwrap();
            let (_, old) = stored.iter().find(|(key, _)| key.starts_with(kind)).unwrap();
            assert!(record["format"] == 1 && has_shape(record, old), "{record}");
        }
    }
    assert_within(fleet.slots_used(5 * SECOND..10 * SECOND, |_| true), 5.0..12.0);
    assert_within(fleet.started(0..fleet.now(), |visit| visit.output) / 1000.0 + allowed[0], 5.9..6.000001);
}
