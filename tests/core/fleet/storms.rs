//! Random fleets under lost, late and repeated messages, wrong clocks, crashes and outages.
//!
//! `WEIRGATE_SEEDS=0..1000 cargo test --test core every_fleet` runs more seeds, or the one that failed.

use fastrand::Rng;

use super::network::{Fleet, Visit, Weather, load};
use crate::world::{MINUTE, MS, SECOND, call};

const QUICK_SEEDS: &str = "0..16";
const STORM: u64 = 40 * SECOND;
/// By then each lease that the storm broke has been settled, unless an Envoy was frozen for long.
const CALM: std::ops::Range<u64> = 60 * SECOND..70 * SECOND;
/// In tokens.
const BUDGET: u64 = 3000;

fn require(holds: bool, complaint: impl Fn() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint()) }
}

/// With no floor, every limit holds whatever happens. With one, each Envoy may add at most its floor.
fn play(seed: u64, drift: f64) -> Result<(), String> {
    let random = &mut Rng::with_seed(seed);
    let (envoys, slots, has_floor) = (random.usize(2..=7), random.i32(3..=16), seed % 4 == 3);
    let (narrow, per_second) = (random.i32(1..=3), random.u64(1..=4));
    let yaml = format!(
        "pools: {{main: {{max_active: {slots}}}}}
fleet: {{floor: {}%}}
models: {{big: {{price: {{input: 0, output: 1000}}}}}}
classes:
  high: {{priority: 0, deadline: 1m, max_wait: 1s, max_queue: 50}}
  low: {{priority: 1, deadline: 1m, max_wait: 3s, max_queue: 50, min_share: 10%}}
tenants:
  narrow: {{max_active: {narrow}}}
  slow: {{requests_per_minute: {}}}
  poor: {{budget: {{amount: {}, per: day}}}}",
        if has_floor { 25 } else { 0 },
        per_second * 60,
        BUDGET / 1000,
    );
    let weather = Weather { mishaps: random.f64() * 0.15, drift, wall_error_ms: 10 * 60_000 };
    let mut fleet = Fleet::seeded(&yaml, envoys, weather, seed);
    let like = |class, tenant| call(class).of(tenant).lasting(300 * MS).tokens(10, 20).capped(50);
    let mut shares = Vec::new();
    for envoy in 0..envoys {
        for tenant in ["narrow", "slow", "poor"] {
            let (class, from) = (["high", "low"][random.usize(..2)], random.u64(..STORM / 2));
            fleet.send(envoy, load(random, &like(class, tenant), 1.0, from..STORM));
        }
        let (share, from) = ((1.5 + random.f64()) * f64::from(slots) / envoys as f64, random.u64(..STORM));
        fleet.send(envoy, load(random, &like("low", "anyone"), share, from..CALM.end));
        shares.push(share);
    }
    let (mut frozen, mut longest_freeze) = (vec![0..0; envoys], 0);
    while fleet.now() < STORM {
        fleet.run_for(random.u64(..8 * SECOND));
        let (envoy, span) = (random.usize(..envoys), random.u64(..10 * SECOND).min(STORM.saturating_sub(fleet.now())));
        match random.u8(..8) {
            0 => (0..envoys).for_each(|envoy| fleet.restart(envoy)),
            1 => fleet.etcd_down_until = fleet.now() + span,
            2 | 3 => fleet.restart(envoy),
            4 | 5 => {
                let since = if frozen[envoy].contains(&fleet.now()) { frozen[envoy].start } else { fleet.now() };
                frozen[envoy] = since..fleet.now() + span;
                longest_freeze = longest_freeze.max(frozen[envoy].end - since);
                fleet.freeze(envoy, span);
            }
            _ => fleet.cut_off(envoy, span),
        }
    }
    fleet.weather.mishaps = 0.0;
    // A freeze lengthens requests, and a lost Envoy's slots are kept for twice as long as its requests took.
    let calm_from = CALM.start.max(STORM + 12 * SECOND + 2 * longest_freeze);
    let calm = calm_from..calm_from + (CALM.end - CALM.start);
    for (envoy, share) in shares.into_iter().enumerate() {
        fleet.send(envoy, load(random, &like("low", "anyone"), share, CALM.end..calm.end));
    }
    fleet.run_until(calm.end);

    let of = |tenant: &'static str| move |visit: &Visit| visit.call.tenant == tenant;
    // One that has never joined takes itself for the whole fleet.
    let most = |limit: i32| limit + if has_floor { envoys as i32 * (limit / 4).max(1) } else { 0 };
    let (peak, of_narrow) = (fleet.peak(|_| true), fleet.peak(of("narrow")));
    require(peak <= most(slots), || format!("the pool is over its limit: {peak} of {slots}"))?;
    require(of_narrow <= most(narrow), || format!("a tenant is over its limit: {of_narrow} of {narrow}"))?;
    let spent = fleet.started(0..10 * MINUTE, |visit| if of("poor")(visit) { visit.output } else { 0 });
    require(spent <= BUDGET as f64, || format!("the budget is overspent: {spent}"))?;
    // The leader's clock sets the rate, and a new leader may begin with a full bucket.
    let starts: Vec<_> =
        fleet.starts(|visit| of("slow")(visit).into()).into_iter().filter(|(_, size)| *size > 0).collect();
    for (first, (from, _)) in starts.iter().enumerate().filter(|_| !has_floor) {
        let allowed = |until: u64| per_second as f64 * (2.0 + (until - from) as f64 / SECOND as f64 * (1.0 + drift));
        let over = starts[first..].iter().zip(1..).find(|((until, _), count)| f64::from(*count) > allowed(*until));
        require(over.is_none(), || format!("a rate is over its limit from {from}: {over:?}"))?;
    }
    let used = fleet.slots_used(calm, |_| true) / f64::from(slots);
    require(used > if has_floor { 0.6 } else { 0.75 }, || {
        format!("only {used} of {slots} slots came back to {envoys} Envoys")
    })
}

#[test]
fn every_fleet_keeps_its_limits() {
    let seeds = std::env::var("WEIRGATE_SEEDS").unwrap_or(QUICK_SEEDS.into());
    let (first, end) = seeds.split_once("..").expect("seeds are written as FIRST..END");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        play(seed, 0.05).unwrap_or_else(|message| panic!("WEIRGATE_SEEDS={seed}..{} fails: {message}", seed + 1));
    }
}

#[test]
fn a_lease_allows_for_clocks_that_differ_by_a_fifth_but_not_for_any() {
    let most_at_once = |drift: f64| {
        let peak = |seed: u64| {
            let weather = Weather { drift, ..Weather::default() };
            let mut fleet = Fleet::seeded("pools: {main: {max_active: 4}}\nfleet: {floor: 0%}", 2, weather, seed);
            let (random, like) = (&mut Rng::with_seed(seed), call("only").lasting(300 * MS));
            (0..2).for_each(|envoy| fleet.send(envoy, load(random, &like, 3.0, SECOND..25 * SECOND)));
            fleet.run_until(8 * SECOND);
            fleet.cut_off(0, MINUTE);
            fleet.run_until(25 * SECOND);
            fleet.peak(|_| true)
        };
        (0..16).map(peak).max().unwrap()
    };
    assert_eq!(most_at_once(0.1), 4);
    assert!(most_at_once(0.8) > 4);
}

#[test]
fn an_envoy_that_comes_back_waits_for_the_slots_that_were_handed_on() {
    for seed in 0..12 {
        let mut fleet = Fleet::seeded("pools: {main: {max_active: 12}}\nfleet: {}", 3, Weather::default(), seed);
        let (random, like) = (&mut Rng::with_seed(seed), call("only").lasting(300 * MS));
        (0..3).for_each(|envoy| fleet.send(envoy, load(random, &like, 8.0, SECOND..22 * SECOND)));
        fleet.run_until(4 * SECOND);
        fleet.cut_off(seed as usize % 3, 14 * SECOND + seed * 7 * MS);
        fleet.run_until(22 * SECOND);
        assert_eq!(fleet.peak(|_| true), 12, "seed {seed}");
    }
}

#[test]
fn room_is_kept_for_the_floor_of_an_envoy_that_is_heard_but_hears_nothing() {
    // Its report arrives before its lease ends, or after the others have taken it for lost.
    for cut_for in [0, 2, 3, 5, 9] {
        let mut fleet = Fleet::new("pools: {main: {max_active: 12}}\nfleet: {}", 3);
        let (random, like) = (&mut Rng::with_seed(cut_for), call("only").lasting(300 * MS));
        let back = (4 + cut_for) * SECOND;
        // It has no share, since it wants none until then.
        fleet.send(0, load(random, &like, 4.0, back + 1500 * MS..22 * SECOND));
        (1..3).for_each(|envoy| fleet.send(envoy, load(random, &like, 12.0, SECOND..22 * SECOND)));
        fleet.run_until(4 * SECOND);
        fleet.cut_off(0, cut_for * SECOND);
        fleet.deafen(0, MINUTE);
        fleet.run_until(22 * SECOND);
        assert_eq!((fleet.peak(|visit| visit.envoy == 0), fleet.peak(|_| true)), (1, 12), "cut off for {cut_for} s");
    }
}
