//! Fair share between the tenants of one class.

use fastrand::Rng;

use crate::world::{MINUTE, MS, Record, SECOND, World, assert_within, call, every, traffic};

const WEIGHTS: [(&str, f64); 3] = [("a", 1.0), ("b", 2.0), ("c", 4.0)];
const MEASURED: std::ops::Range<u64> = 0..230 * SECOND;

/// Backlogs three tenants at a pool that can do about `capacity` usual requests in the run, and compares their `work`.
#[track_caller]
fn shares_follow_weights(pool: &str, capacity: f64, work: fn(&World, &str) -> f64) {
    let tenants = "tenants: {a: {weight: 1}, b: {weight: 2}, c: {weight: 4}}";
    for (seed, long, has_own_workers) in [(1, "nobody", false), (2, "a", true), (3, "c", false)] {
        let world = World::seeded(&format!("pools: {{main: {pool}}}\n{tenants}"), 4, seed);
        let mut random = Rng::with_seed(seed);
        for (place, (tenant, weight)) in WEIGHTS.into_iter().enumerate() {
            let size = if tenant == long { 10 } else { 1 };
            // Under a request rate, a long request costs no more than a short one.
            let cost = if pool.contains("requests_per_minute") { 1.0 } else { size as f64 };
            for at in 0..(1.3 * capacity * weight / 7.0 / cost) as u64 {
                let it = call("only").of(tenant).at(at * MS).lasting(size * random.u64(500..1500) * MS);
                let it = it.tokens(20 * size, size * random.u64(40..120));
                world.send(it.on(if has_own_workers { place } else { random.usize(..4) }));
            }
        }
        world.run_until(MEASURED.end);
        let total: f64 = WEIGHTS.iter().map(|(tenant, _)| work(&world, tenant)).sum();
        let errors = WEIGHTS.map(|(tenant, weight)| work(&world, tenant) / total / (weight / 7.0) - 1.0);
        println!("{pool}, long requests from {long}: shares are off by {errors:.3?}");
        assert!(errors.iter().all(|error| error.abs() < 0.05), "{errors:.3?}");
    }
}

fn of(tenant: &str) -> impl Fn(&Record) -> bool {
    move |it| it.call.tenant == tenant
}

#[test]
fn weights_divide_slots() {
    shares_follow_weights("{max_active: 12}", 2700.0, |world, tenant| world.slots_used(MEASURED, of(tenant)));
}

#[test]
fn weights_divide_tokens_a_minute() {
    shares_follow_weights("{max_active: 200, tokens_per_minute: 60000}", 2900.0, |world, tenant| {
        world.started(MEASURED, |it| if of(tenant)(it) { it.call.input + it.output() } else { 0 })
    });
}

#[test]
fn weights_divide_requests_a_minute() {
    shares_follow_weights("{max_active: 200, requests_per_minute: 180}", 700.0, |world, tenant| {
        world.started(MEASURED, |it| of(tenant)(it).into())
    });
}

#[test]
fn idleness_earns_nothing() {
    let world = World::new("pools: {main: {max_active: 8}}");
    world.send(call("only").of("sleeper"));
    world.send_all(every(MS, 600, call("only").of("worker")));
    world.send_all(every(MS, 200, call("only").of("sleeper").at(MINUTE)));
    world.run_until(70 * SECOND);
    assert_within(world.slots_used(MINUTE..70 * SECOND, of("sleeper")), 3.4..4.6);
}

#[test]
fn tenants_that_come_and_go_cannot_starve_one_that_stays() {
    let world = World::new("pools: {main: {max_active: 4}}");
    world.send_all(every(MS, 200, call("only").of("stayer")));
    let visits = every(125 * MS, 960, call("only").with("x-weirgate-max-wait", "2s"));
    world.send_all(visits.zip(0..).map(|(it, number)| it.of(&format!("visitor-{number}"))));
    world.run_until(2 * MINUTE);
    // About 16 visitors wait at any time, so its share is one start in 17, or five in 20 seconds.
    for from in (1..6).map(|part| part * 20 * SECOND) {
        assert_within(world.started(from..from + 20 * SECOND, |it| of("stayer")(it).into()), 2.0..15.0);
    }
}

#[test]
fn a_tenant_held_by_its_own_limit_leaves_the_rest_to_others_and_banks_no_credit() {
    let world = World::new("pools: {main: {max_active: 16}}\ntenants: {held: {max_active: 4}}");
    world.send_all(every(MS, 400, call("only").of("held")));
    world.send_all(every(MS, 800, call("only").of("free")));
    for late in 0..6 {
        world.send_all(every(MS, 60, call("only").of(&format!("late-{late}")).at(MINUTE)));
    }
    world.run_until(80 * SECOND);
    assert_within(world.slots_used(5 * SECOND..MINUTE, of("held")), 3.8..4.01);
    assert_within(world.slots_used(5 * SECOND..MINUTE, of("free")), 11.8..12.2);
    assert_within(world.slots_used(MINUTE..80 * SECOND, of("held")), 1.6..2.5);
}

#[test]
fn waiters_held_by_their_own_limit_get_no_one_else_refused() {
    for (pool, class) in [("max_active: 8", "low"), ("max_active: 99, requests_per_minute: 480", "high")] {
        let world = World::new(&format!(
            "pools: {{main: {{{pool}}}}}
classes: {{high: {{priority: 0, deadline: 1h, max_wait: 1h}}, low: {{priority: 1, deadline: 1h, max_wait: 1h}}}}
tenants: {{held: {{requests_per_minute: 1}}}}"
        ));
        world.send_all(every(MS, 55, call(class).of("held")));
        // Each burst is through in two seconds.
        for burst in every(3 * SECOND, 30, call("low").of("free").with("x-weirgate-max-wait", "3s")) {
            world.send_all(every(MS, 16, burst));
        }
        world.run_until(100 * SECOND);
        assert_eq!(world.count(|it| of("free")(it) && !it.is_whole), 0, "{pool}");
    }
}

#[test]
fn a_held_tenants_slow_pace_is_not_taken_for_the_pools() {
    let world = World::new("pools: {main: {max_active: 8}}\ntenants: {held: {requests_per_minute: 20}}");
    world.send_all(every(MS, 50, call("only").of("held")));
    world.send_all(every(MS, 20, call("only").of("free").at(MINUTE).with("x-weirgate-max-wait", "3s")));
    world.run_until(70 * SECOND);
    assert_eq!(world.count(|it| of("free")(it) && it.is_whole), 20);
}

#[test]
fn a_quiet_tenant_hardly_waits_behind_a_loud_one() {
    let (world, mut random) = (World::new("pools: {main: {max_active: 16}}"), Rng::with_seed(1));
    world.send_all(traffic(&mut random, &call("only").of("loud"), 48.0, 30 * SECOND));
    let quiet = world.send_all(every(SECOND, 25, call("only").of("quiet").at(5 * SECOND)));
    world.run_until(35 * SECOND);
    assert!(quiet.into_iter().all(|it| world.record(it).waited().unwrap() < 500 * MS));
}

#[test]
fn a_full_queue_drops_the_last_waiter_of_the_loudest_tenant() {
    // Each body is a little over 1,000 bytes.
    for bound in ["max_queue: 4", "max_queued_bytes: 4500"] {
        let world = World::new(&format!("pools: {{main: {{max_active: 1}}}}\nclasses: {{only: {{{bound}}}}}"));
        let tenants = ["running", "loud", "loud", "loud", "loud", "loud", "quiet", "quiet", "quiet"];
        let calls = every(10 * MS, 9, call("only").tokens(250, 1));
        world.send_all(calls.zip(tenants).map(|(it, tenant)| it.of(tenant)));
        world.finish();
        let refused: Vec<_> = (0..9).filter(|it| world.record(*it).refusal() == (429, "queue_full")).collect();
        assert_eq!(refused, [3, 4, 5, 8], "{bound}");
        assert_eq!(world.count(|it| it.is_whole), 5, "{bound}");
    }
}

#[test]
fn a_queue_full_of_bytes_drops_from_the_bulkiest_tenant_not_the_one_with_most_requests() {
    let world = World::new("pools: {main: {max_active: 1}}\nclasses: {only: {max_queued_bytes: 5000}}");
    world.send_all(every(MS, 4, call("only").of("many")));
    let bulky = world.send(call("only").of("bulky").at(10 * MS).tokens(1000, 1));
    world.send(call("only").of("late").at(20 * MS).tokens(200, 1));
    world.finish();
    assert_eq!(world.record(bulky).refusal(), (429, "queue_full"));
    assert_eq!(world.count(|it| it.is_whole), 5);
}
