//! With nowhere else to go, a pool that still serves some calls keeps getting them.

use fastrand::Rng;

use crate::world::{Answer, MINUTE, MS, SECOND, World, call, every};

const POLICY: &str = "pools: {main: {max_active: 200}}\nclasses: {interactive: {}}";
const CALLS: u64 = 400;

/// Returns how many calls are served with no gate, how many with it, and how many the provider gets from it.
fn play(failure_rate: f64, gap: u64, tenants: u64, seed: u64) -> [usize; 3] {
    let (world, mut random) = (World::seeded(POLICY, 4, seed), Rng::with_seed(seed));
    let is_doomed = |it: &crate::world::Record| it.call.fields["user"] == "doomed";
    world.set_provider(move |visit| if is_doomed(visit.record) { Answer::error(503) } else { Answer::ok() });
    world.send_all(every(gap, CALLS, call("interactive")).map(|it| {
        let user = if random.f64() < failure_rate { "doomed" } else { "lucky" };
        it.of(&random.u64(..tenants).to_string()).having("user", user.into())
    }));
    world.finish();
    [world.count(|it| !is_doomed(it)), world.count(|it| it.is_whole), world.count(|it| it.sent.is_some())]
}

#[test]
fn at_any_failure_rate_it_serves_most_of_what_no_gate_would_and_spares_a_dead_pool() {
    for percent in [10, 30, 55, 80, 100] {
        let (mut least_served, mut most_sent) = (1.0_f64, 0);
        for (gap, tenants) in [(10 * MS, 1), (10 * MS, 5), (100 * MS, 1), (100 * MS, 5), (SECOND, 1), (SECOND, 5)] {
            for seed in 1..=4 {
                let [possible, served, sent] = play(f64::from(percent) / 100.0, gap, tenants, seed);
                (least_served, most_sent) = (least_served.min(served as f64 / possible as f64), most_sent.max(sent));
            }
        }
        println!("{percent}% fail: at least {least_served:.3} of the possible served, at most {most_sent} calls sent");
        assert!(least_served >= 0.85, "{percent}%: {least_served}");
        assert!(percent < 100 || most_sent < CALLS as usize / 5, "{most_sent}");
    }
}

#[test]
fn an_outage_is_refused_at_once_and_its_end_is_found_within_the_cooldown() {
    for gap in [20 * MS, SECOND] {
        let world = World::new(POLICY);
        world.set_provider(|visit| if visit.now < 2 * MINUTE { Answer::error(503) } else { Answer::ok() });
        world.send_all(every(gap, 150 * SECOND / gap, call("interactive")));
        world.finish();
        let records = world.records();
        let mut refused = records.iter().filter(|it| it.sent.is_none()).peekable();
        assert!(refused.peek().is_some());
        assert!(refused.all(|it| it.refusal() == (503, "route_unavailable") && it.ended == Some(it.call.at)));
        assert!(records.iter().filter(|it| it.call.at > 137 * SECOND).all(|it| it.is_whole));
    }
}

#[test]
fn a_breaker_with_numbers_of_its_own_shuts_the_pool_unless_it_says_otherwise() {
    for (breaker, is_shut) in [("min_samples: 10", true), ("min_samples: 10, last_resort: true", false)] {
        let (world, mut calls) = (World::new(&POLICY.replace("200", &format!("200, breaker: {{{breaker}}}"))), 0..);
        world.set_provider(move |_| if calls.next().unwrap() % 3 == 0 { Answer::ok() } else { Answer::error(503) });
        world.send_all(every(100 * MS, 60, call("interactive").lasting(MS)));
        world.finish();
        assert_eq!(world.count(|it| it.sent.is_none()) > 0, is_shut);
    }
}

#[test]
fn an_outage_is_found_also_where_hundreds_of_calls_fail_slowly() {
    let world = World::new(&POLICY.replace("200", "600"));
    world.set_main(Answer { first_output: 5 * SECOND, ..Answer::empty(crate::world::Ending::Close) });
    let calls = world.send_all(every(15 * MS, 6000, call("interactive")));
    world.finish();
    assert!(world.count(|it| it.sent.is_some()) < calls.len() / 5);
}
