//! What the status says of workers and of a pool's limit.

use serde_json::{Value, json};

use crate::world::{Answer, Call, MINUTE, SECOND, World, call};

pub const OPERATORS: &str =
    "\noperators: {oncall: {token_sha256: 2bb80d537b1da3e38bd30361aa855686bde0eacd7162fef6a25fe97bf527a25b}}";

pub fn operator() -> Call {
    Call { authorization: "Bearer secret", ..call("interactive") }
}

fn status(world: &World) -> Value {
    world.route(&operator(), "GET", "status", "").1
}

#[test]
fn a_worker_counts_once_through_a_reload_and_a_crash() {
    let policy = |slots| format!("pools: {{main: {{max_active: {slots}}}}}{OPERATORS}");
    let mut world = World::seeded(&policy(20), 3, 1);
    let workers_after_calls = |world: &World| {
        world.send_all((0..3).map(|worker| call("only").lasting(MINUTE).on(worker)));
        world.run_for(2 * SECOND);
        status(world)["workers"].clone()
    };
    assert_eq!(workers_after_calls(&world), 3);
    world.reload(&policy(21));
    assert_eq!(workers_after_calls(&world), 3, "while the old filters finish their streams");
    world.kill(1);
    assert_eq!(workers_after_calls(&world), 3, "before the dead one's slots are taken back");
}

#[test]
fn a_limit_below_max_active_has_its_cause() {
    let world = World::new(&format!("pools: {{main: {{max_active: 200, adaptive: {{}}}}}}{OPERATORS}"));
    let limit = || ["limit", "max_active", "lowered_by"].map(|key| status(&world)["pools"][0][key].clone());
    world.ask(call("only"));
    assert_eq!(limit(), [json!(200), json!(200), json!([])]);
    world.set_provider(|_| Answer::error(429));
    world.ask(call("only"));
    assert!(limit()[0].as_u64() < Some(200) && limit()[1..] == [json!(200), json!(["adaptive"])], "{:?}", limit());
}
