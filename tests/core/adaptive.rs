//! Finding a pool's real limit.

use fastrand::Rng;

use crate::world::{Answer, MINUTE, MS, SECOND, World, call, every, traffic};

const POLICY: &str = "pools: {main: {max_active: 32, adaptive: {min_active: 2}}}\nclasses: {only: {max_wait: 2s}}";
const DROP: u64 = 20 * SECOND;
const RETURN: u64 = 80 * SECOND;
const END: u64 = RETURN + MINUTE;

fn real_slots(now: u64) -> usize {
    if (DROP..RETURN).contains(&now) { 8 } else { 32 }
}

fn overload(world: &World) {
    world.send_all(traffic(&mut Rng::with_seed(1), &call("only"), 48.0, END));
    world.run_until(END + 10 * SECOND);
}

fn use_after_return(world: &World) -> f64 {
    world.slots_used(END - 10 * SECOND..END, |it| it.is_whole) / 32.0
}

#[test]
fn the_limit_follows_a_provider_that_refuses() {
    let world = World::new(POLICY);
    world.set_provider(|visit| if visit.active < real_slots(visit.now) { Answer::ok() } else { Answer::error(429) });
    overload(&world);
    let span = DROP + 10 * SECOND..RETURN;
    let refused = world.started(span.clone(), |it| (it.status == 429).into()) / world.started(span.clone(), |_| 1);
    let (during, after) = (world.slots_used(span, |it| it.is_whole) / 8.0, use_after_return(&world));
    println!("refusing provider: {refused:.3} refused, {during:.3} in use, {after:.3} after the return");
    assert!(refused < 0.05 && during > 0.9 && after > 0.9);
}

#[test]
fn the_limit_follows_a_provider_that_queues() {
    let (world, mut ends) = (World::new(POLICY), Vec::new());
    world.set_provider(move |visit| {
        ends.retain(|end| *end > visit.now);
        ends.sort_unstable();
        let start = ends.len().checked_sub(real_slots(visit.now)).map_or(visit.now, |ahead| ends[ahead]);
        ends.push(start + 50 * MS + visit.record.call.lasts);
        Answer { first_output: start - visit.now + 50 * MS, ..Answer::ok() }
    });
    overload(&world);
    let span = DROP + 30 * SECOND..RETURN;
    let delay = world.started(span.clone(), |it| it.first_output.unwrap() - it.sent.unwrap());
    let delay = delay / world.started(span.clone(), |_| SECOND);
    let during = world.started(span, |it| it.call.lasts + 50 * MS) / (8 * 30 * SECOND) as f64;
    let after = use_after_return(&world);
    println!("queueing provider: first output in {delay:.2} s, {during:.3} in use, {after:.3} after the return");
    // With all 32 sent, the first output would take nearly four seconds.
    assert!(delay < 1.0 && during > 0.8 && after > 0.9);
}

#[test]
fn huge_prompts_that_are_slow_to_start_cut_nothing() {
    let world = World::new(POLICY);
    world.set_provider(|visit| Answer { first_output: 50 * MS + visit.record.call.input * 100, ..Answer::ok() });
    world.send_all(every(35 * MS, 600, call("only")));
    world.send_all(every(MS, 5, call("only").tokens(50_000, 100).at(10 * SECOND)));
    for tenth in 1..250 {
        world.run_until(tenth * 100 * MS);
        assert_eq!(world.metric("limit", &[]), 32);
    }
}

#[test]
fn a_provider_that_refuses_even_the_least_opens_the_breaker() {
    let world = World::new(POLICY);
    world.set_provider(|_| Answer::error(429));
    world.send_all(every(100 * MS, 30, call("only")));
    world.run_until(4 * SECOND);
    assert_eq!((world.metric("limit", &[]), world.metric("pool_stage", &[])), (2, 4));
}
