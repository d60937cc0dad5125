//! The `wait` route, against the waits that follow.

use fastrand::Rng;

use crate::world::{MS, SECOND, World, call, every, traffic};

const POLICY: &str = "pools: {main: {max_active: 8}}
classes:
  high: {priority: 0, deadline: 1h, max_wait: 1h, max_queue: 60}
  low: {priority: 1, deadline: 1h, max_wait: 1h, max_queue: 60}";

/// Each source is a class, a tenant and a load in slots. The estimates for class `low` are judged.
#[track_caller]
fn nine_in_ten_are_within_a_factor_of_two(sources: &[(&'static str, &str, f64)]) {
    let (world, mut random) = (World::new(POLICY), Rng::with_seed(1));
    let source = |&(class, tenant, load)| traffic(&mut random, &call(class).of(tenant), load, 200 * SECOND);
    let mut calls: Vec<_> = sources.iter().flat_map(source).collect();
    calls.sort_by_key(|it| it.at);
    let mut estimates = Vec::new();
    for it in calls {
        world.run_until(it.at);
        let is_judged = it.class == "low" && (40 * SECOND..170 * SECOND).contains(&it.at);
        let estimate = is_judged.then(|| world.expected_wait(&it)["expected_wait_ms"].as_u64().unwrap() * MS);
        estimates.extend(estimate.zip(Some(world.send(it))));
    }
    world.finish();
    let pairs = estimates.into_iter().filter_map(|(estimate, it)| Some((estimate, world.record(it).waited()?)));
    let hits: Vec<_> = pairs.map(|(estimate, real)| estimate <= 2 * real && real <= 2 * estimate).collect();
    let share = hits.iter().filter(|hit| **hit).count() as f64 / hits.len() as f64;
    println!("{sources:?}: {share:.3} of {} estimates are within a factor of 2", hits.len());
    assert!(share >= 0.9 && hits.len() > 200);
}

#[test]
fn the_estimate_fits_one_tenant() {
    nine_in_ten_are_within_a_factor_of_two(&[("low", "a", 16.0)]);
}

#[test]
fn the_estimate_fits_several_tenants() {
    nine_in_ten_are_within_a_factor_of_two(&[("low", "a", 12.0), ("low", "b", 6.0), ("low", "c", 4.0)]);
}

#[test]
fn the_estimate_fits_a_lower_class() {
    nine_in_ten_are_within_a_factor_of_two(&[("high", "a", 4.0), ("low", "b", 8.0)]);
}

#[test]
fn the_route_tells_each_tenant_its_own_place() {
    let world = World::new(POLICY);
    assert_eq!(world.expected_wait(&call("low"))["expected_wait_ms"], 0);
    world.send_all(every(MS, 48, call("low").of("loud")));
    world.run_until(500 * MS);
    let [loud, quiet] = ["loud", "quiet"].map(|tenant| world.expected_wait(&call("low").of(tenant)));
    assert_eq!([&loud["queued"], &loud["ahead"], &quiet["queued"], &quiet["ahead"]], [40, 40, 40, 0]);
    let hurried = world.expected_wait(&call("low").of("loud").with("x-weirgate-max-wait", "1s"));
    assert_eq!([&loud["likely_refused"], &hurried["likely_refused"]], [false, true]);
}
