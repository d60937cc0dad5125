//! Classes, shares and tenants' fairness hold across the pools of one model.

use crate::world::{Answer, MINUTE, MS, SECOND, World, assert_within, call, every};

const POOLS: &str = "pools: {a: {max_active: 10}, b: {max_active: 6}, c: {max_active: 4}}
models: {big: {pools: [a, b, c]}, lone: {pool: c}}";

fn world(rest: &str) -> World {
    World::new(&format!("{POOLS}\n{rest}"))
}

#[test]
fn tenants_share_all_the_pools_by_their_weights() {
    let world = world("tenants: {heavy: {weight: 3}}");
    world.send_all(every(20 * MS, 3000, call("only").of("heavy")));
    world.send_all(every(10 * MS, 6000, call("only").of("light").lasting(300 * MS)));
    world.run_until(MINUTE);
    let slots = |tenant| world.slots_used(10 * SECOND..MINUTE, |it| it.call.tenant == tenant);
    assert_within(slots("heavy") / 15.0, 0.95..1.05);
    assert_within(slots("light") / 5.0, 0.95..1.05);
}

#[test]
fn a_min_share_and_a_reserve_are_parts_of_all_the_pools() {
    let classes = "classes:
  high: {priority: 0, max_wait: 1m, deadline: 1h, max_queue: 9999, reserve: 20%}
  low: {priority: 1, max_wait: 1m, deadline: 1h, max_queue: 9999, min_share: 25%}";
    let flooded = world(classes);
    flooded.send_all(every(20 * MS, 2000, call("high")).chain(every(20 * MS, 2000, call("low"))));
    flooded.run_until(40 * SECOND);
    assert_within(flooded.slots_used(10 * SECOND..40 * SECOND, |it| it.call.class == "low"), 4.9..6.0);

    // The reserve must lie in the one pool that the class can use.
    for model in ["big", "lone"] {
        let calm = world(classes);
        calm.send_all(every(0, 300, call("low").lasting(20 * SECOND).at(2 * SECOND)));
        let urgent = calm.send_all(every(2 * SECOND, 20, call("high").naming(model)));
        calm.run_until(45 * SECOND);
        assert!(urgent.iter().all(|it| calm.record(*it).waited() < Some(10 * MS)), "{model}");
    }
}

#[test]
fn a_waiter_for_one_pool_holds_up_no_one_who_can_use_another() {
    let world = world("");
    world.send_all(every(0, 20, call("only").naming("lone").lasting(MINUTE)));
    assert_eq!(world.ask(call("only").at(SECOND)).waited(), Some(0));
}

#[test]
fn the_pools_rates_add_up() {
    let world = World::new(
        "pools: {a: {max_active: 99, requests_per_minute: 60, burst: 1}, b: {max_active: 99, requests_per_minute: 180, burst: 1}}
models: {big: {pools: [a, b]}}",
    );
    world.send_all(every(0, 500, call("only")));
    world.run_until(MINUTE);
    assert_within(world.count(|it| it.pools() == ["a"]), 59..63);
    assert_within(world.count(|it| it.pools() == ["b"]), 178..183);
}

#[test]
fn each_pool_charges_its_own_price_and_overflow_goes_in_its_order() {
    let world = World::new(
        "pools: {own: {max_active: 1}, next: {max_active: 1}, last: {max_active: 9}}
models:
  big:
    price: {input: 0, output: 10000}
    pools: [{pool: next, overflow: true}, {pool: last, overflow: true, price: {input: 0, output: 30000}}, own]",
    );
    let calls = world.send_all(every(MS, 3, call("only")));
    world.finish();
    let paid = |it: &usize| (world.record(*it).pool.unwrap(), world.record(*it).noted("cost").as_f64().unwrap());
    let expected = [("own", 1.0), ("next", 1.0), ("last", 3.0)].map(|(pool, cost)| (pool.to_owned(), cost));
    assert_eq!(calls.iter().map(paid).collect::<Vec<_>>(), expected);
}

#[test]
fn a_pool_that_has_failed_gets_work_again_once_it_is_well() {
    let world = world("");
    world.set_provider(|it| if it.pool == "a" && it.now < 20 * SECOND { Answer::error(503) } else { Answer::ok() });
    world.send_all(every(125 * MS, 1500, call("only")));
    world.finish();
    assert_within(world.count(|it| it.status != 200), 1..30);
    assert_within(world.slots_used(2 * MINUTE..3 * MINUTE, |it| it.pools() == ["a"]), 3.0..6.0);
}

#[test]
fn a_reload_that_joins_or_parts_pools_loses_no_waiter_and_passes_no_limit() {
    let apart = POOLS.replace("pools: [a, b, c]", "pool: a");
    let mut world = World::new(&apart);
    world.send_all(every(20 * MS, 600, call("only")));
    for (second, policy) in [(3, POOLS), (6, &apart), (9, POOLS), (60, POOLS)] {
        while world.step(second * SECOND) {
            assert!(world.in_flight("a") <= 10 && world.in_flight("b") <= 6 && world.in_flight("c") <= 4);
        }
        world.reload(policy);
    }
    world.finish();
    assert_eq!(world.count(|it| it.is_whole), 600);
    assert!(world.count(|it| it.pools() == ["b"]) > 20);
}
