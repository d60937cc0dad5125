//! The ledger that workers share: catching up, deaths, reloads, and their cost.

use fastrand::Rng;

use crate::world::{Answer, Call, MINUTE, MS, SECOND, World, assert_within, call, every};

const TWO_POOLS: &str = "pools: {main: {max_active: 1}, side: {max_active: 1000}}
models: {big: {pool: main}, small: {pool: side}}
tenants: {anyone: {max_active: 1000, requests_per_minute: 1e9, tokens_per_minute: 1e12}}";

fn slots(count: usize) -> String {
    format!("pools: {{main: {{max_active: {count}}}}}")
}

/// A shared value with its whole key, and how often it has been written.
fn stored(world: &World, name: &str) -> Option<(String, Vec<u8>, u32)> {
    let data = world.shared_data().borrow();
    let (key, (value, writes)) = data.iter().find(|(key, _)| key.ends_with(&format!("/{name}")))?;
    Some((key.clone(), value.clone(), *writes))
}

/// Quick calls to the side pool, until the shared value `name` has been written `writes` times.
fn churn(world: &World, name: &str, writes: u32) {
    world.set_provider(|_| Answer { first_output: 0, ..Answer::ok() });
    while stored(world, name).is_none_or(|it| it.2 < writes) {
        world.send_all(every(0, 100, Call { model: "small".into(), ..call("only").lasting(0).capped(100).on(1) }));
        world.run_for(5 * MS);
    }
}

#[test]
fn a_new_worker_catches_up_through_pages_or_the_snapshot() {
    for (written, has_snapshot) in [("5", false), ("snapshot", true)] {
        let world = World::new(TWO_POOLS);
        let holder = world.send(call("only").lasting(5 * SECOND).on(2));
        churn(&world, written, 1);
        assert_eq!(stored(&world, "snapshot").is_some(), has_snapshot);
        world.kill(0);
        let newcomer = world.ask(call("only").on(0));
        assert_within(newcomer.sent.unwrap() - world.record(holder).ended.unwrap(), 0..MS);
        world.finish();
    }
}

#[test]
fn a_worker_that_the_ring_has_lapped_finds_its_grant_in_the_snapshot() {
    let world = World::seeded(TWO_POOLS, 2, 1);
    world.send(call("only").lasting(100 * MS).on(1));
    let waiter = world.send(call("only").on(0));
    world.run_until(10 * MS);
    world.stall(0, 2 * SECOND);
    churn(&world, "300", 2);
    assert!(world.now() < 2 * SECOND);
    world.finish();
    assert_eq!(world.record(waiter).sent, Some(2010 * MS));
}

#[test]
fn a_dead_workers_slot_comes_back_in_seconds_but_an_old_one_is_never_taken() {
    let world = World::new(&slots(1));
    world.send(call("only").lasting(30 * MINUTE).on(0));
    let waiter = world.send(call("only").on(1));
    world.run_until(2 * MINUTE);
    world.kill(0);
    world.finish();
    assert_within(world.record(waiter).sent.unwrap() - 2 * MINUTE, 2 * SECOND..4 * SECOND);
}

#[test]
fn a_worker_taken_for_dead_states_its_holdings_again() {
    let world = World::new(&slots(2));
    world.send_all(every(0, 3, call("only").lasting(10 * SECOND).on(0)));
    world.run_until(SECOND);
    world.stall(0, 5 * SECOND);
    let counts = [5, 7].map(|second| {
        world.run_until(second * SECOND);
        (world.metric("active", &[]), world.metric("queued", &[]))
    });
    assert_eq!(counts, [(0, 0), (2, 1)]);
    assert!(world.ask(call("only").on(1)).sent > Some(10 * SECOND));
    world.finish();
    assert_eq!(world.count(|it| it.is_whole), 4);
}

#[test]
fn a_reload_changes_the_limit_for_old_and_new_requests_alike() {
    for (limit, at_once) in [(2, 4), (8, 8)] {
        let mut world = World::new(&slots(4));
        world.send_all(every(0, 30, call("only").lasting(2 * SECOND)));
        world.run_until(SECOND);
        world.reload(&slots(limit));
        world.send_all(every(0, 10, call("only")));
        world.run_for(200 * MS);
        assert_eq!(world.in_flight("main"), at_once);
        world.run_until(4 * SECOND);
        assert_eq!(world.in_flight("main"), limit);
        world.finish();
        assert_eq!(world.count(|it| it.is_whole), 40);
    }
}

#[test]
fn waiters_of_a_class_and_pool_that_a_reload_drops_are_still_served() {
    let mut world = World::new(&slots(1));
    world.send_all(every(0, 5, call("only")));
    world.run_until(100 * MS);
    world.reload("pools: {other: {max_active: 1}}\nclasses: {new: {}}");
    world.send(call("new"));
    world.finish();
    assert_eq!(world.count(|it| it.is_whole), 6);
}

#[test]
fn bytes_swapped_per_request_do_not_grow_with_waiters_and_tenants() {
    let [few, many] = [(20, 2), (5000, 500)].map(|(waiters, tenants)| {
        let world = World::seeded(&slots(10), 2, 1);
        let of_tenant = |(it, number): (Call, u64)| it.of(&format!("tenant-{}", number % tenants)).lasting(49 * MS);
        world.send_all(every(0, waiters, call("only")).zip(0..).map(of_tenant));
        world.run_until(0);
        let before = world.swapped_bytes();
        // They come as fast as they are served, so the queue keeps its length.
        world.send_all(every(10 * MS, 4000, call("only")).zip(0..).map(of_tenant));
        world.run_until(40 * SECOND);
        assert!(world.metric("queued", &[]) + 20 >= waiters);
        (world.swapped_bytes() - before) / 4000
    });
    println!("bytes swapped per request: {few} with 20 waiters, {many} with 5,000");
    assert!(many < few * 5 / 4);
}

#[test]
fn junk_in_the_shared_data_gives_503_and_no_panic() {
    for seed in 0..100 {
        let (world, mut random) = (World::seeded(&slots(2), 2, seed), Rng::with_seed(seed));
        world.send_all(every(MS, 30, call("only").with("x-weirgate-timeout", "2s")));
        world.run_until(100 * MS);
        for (value, version) in world.shared_data().borrow_mut().values_mut() {
            (*value, *version) = ((0..seed * 3).map(|_| random.u8(..)).collect(), *version + 1);
        }
        world.kill(0);
        for place in 0..2 {
            assert_eq!(world.ask(call("only").on(place)).refusal(), (503, "store_unavailable"), "seed {seed}");
        }
        world.run_until(3 * SECOND);
        assert_eq!(world.count(|it| it.ended.is_none()), 0, "seed {seed}");
    }
}

#[test]
fn thousands_of_tenant_names_leave_the_metrics_bounded() {
    let world = World::seeded(&format!("{}\ntenants: {{'*': {{requests_per_minute: 60}}}}", slots(5000)), 2, 1);
    let [early, late] = [0..1000, 1000..4000].map(|names| {
        world.send_all(names.map(|at| call("only").of(&format!("tenant-{at}")).at(at * 5 * MS).lasting(0)));
        world.finish();
        world.series()
    });
    assert_eq!(late, early);
    assert_eq!(world.metric("requests_total", &[("tenant", "other")]), 4000 - 64);
}

#[test]
fn the_gauges_of_a_pool_that_a_reload_removed_fall_to_zero() {
    let mut world = World::seeded("pools: {old: {max_active: 1}}", 1, 1);
    world.send(call("only"));
    world.run_for(500 * MS);
    world.reload("pools: {new: {max_active: 1}}");
    world.run_for(200 * MS);
    assert_eq!(world.metric("active", &[("pool", "old")]), 1);
    world.finish();
}
