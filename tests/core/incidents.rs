//! Four incidents that one policy must meet, at several sizes. `./build.sh bench` plays them through real Envoy.

use crate::world::{Call, MS, Record, SECOND, World, call, traffic};

const WARM_UP: u64 = 6 * SECOND;
const END: u64 = 40 * SECOND;

struct Setting {
    slots: u32,
    /// Multiplies every length of time.
    pace: u64,
    preemptible: bool,
    seeds: u64,
}

const USUAL: Setting = Setting { slots: 16, pace: 1, preemptible: false, seeds: 100 };

/// Class, tenant, load as a multiple of capacity, and whether it is to be protected.
type Source = (&'static str, &'static str, f64, bool);

const FLOOD: &[Source] =
    &[("background", "etl", 3.0, false), ("interactive", "app", 0.35, true), ("critical", "oncall", 0.05, true)];
const NEIGHBOUR: &[Source] = &[
    ("interactive", "loud", 3.0, false),
    ("interactive", "a", 0.12, true),
    ("interactive", "b", 0.12, true),
    ("interactive", "c", 0.12, true),
];
const STARVATION: &[Source] =
    &[("interactive", "app", 2.0, false), ("background", "etl", 0.5, false), ("critical", "oncall", 0.05, true)];
const NIGHT: &[Source] = &[("background", "etl", 3.0, false), ("critical", "oncall", 0.02, true)];

/// Means over the seeds, in per cent.
#[derive(Debug, Default)]
struct Score {
    on_time: f64,
    useful: f64,
    background: f64,
}

fn play(sources: &[Source], Setting { slots, pace, preemptible, seeds }: Setting) -> Score {
    let policy = format!(
        "pools: {{main: {{max_active: {slots}}}}}
classes:
  critical: {{priority: 0, deadline: {0}s, max_wait: {1}s, max_queue: 500, reserve: 7%}}
  interactive: {{priority: 1, deadline: {0}s, max_wait: {2}ms, max_queue: 2000, reserve: 50%}}
  background: {{priority: 2, deadline: {3}m, max_wait: {4}s, max_queue: 1000, min_share: 10%, preemptible: {preemptible}}}",
        30 * pace, 2 * pace, 400 * pace, 5 * pace, 60 * pace,
    );
    let (from, to) = (WARM_UP * pace, END * pace);
    let (mut score, mut protected, mut on_time) = (Score::default(), 0, 0);
    let mut why = std::collections::BTreeMap::new();
    for seed in 0..seeds {
        let (world, mut random) = (World::seeded(&policy, 4, seed), fastrand::Rng::with_seed(seed));
        for &(class, tenant, load, _) in sources {
            let like = match class {
                "background" => call(class).lasting(4 * SECOND * pace),
                _ => Call { patience: Some(2 * SECOND * pace), ..call(class).lasting(500 * MS * pace) },
            };
            world.send_all(traffic(&mut random, &like.of(tenant), load * f64::from(slots), to));
        }
        world.run_until(to + 10 * SECOND * pace);

        let records = world.records();
        let is_on_time =
            |it: &&Record| it.is_whole && it.first_output.is_some_and(|at| at - it.call.at <= 500 * MS * pace);
        let is_background = |it: &&Record| it.call.class == "background" && !it.body.contains("preempted");
        let share = |counts: &dyn Fn(&&Record) -> bool| {
            let time: u64 = records.iter().filter(counts).map(|it| it.slot_time(from, to)).sum();
            100.0 * time as f64 / ((to - from) * u64::from(slots) * seeds) as f64
        };
        score.useful += share(&|it| is_background(it) || is_on_time(it) && it.call.class != "background");
        score.background += share(&is_background);
        let is_protected =
            |it: &&Record| it.call.at >= from && sources.iter().any(|source| source.1 == it.call.tenant && source.3);
        for it in records.iter().filter(is_protected).filter(|it| !is_on_time(it)) {
            *why.entry((it.call.class, it.reason().map(String::from))).or_insert(0) += 1;
            if sources == NIGHT && slots == 16 && pace == 1 {
                let prev: Vec<_> =
                    records.iter().filter(|o| o.call.class == "critical" && o.call.at < it.call.at).collect();
                println!(
                    "MISS n={} gap={:?} running={} bg={}",
                    prev.len(),
                    prev.last().map(|p| (it.call.at - p.call.at) / 1000),
                    prev.iter().filter(|p| p.ended.unwrap() > it.call.at).count(),
                    records
                        .iter()
                        .filter(|o| o.call.class == "background" && o.slot_time(it.call.at, it.call.at + 1) > 0)
                        .count()
                );
            }
        }
        protected += records.iter().filter(is_protected).count();
        on_time += records.iter().filter(is_protected).filter(is_on_time).count();
    }
    score.on_time = 100.0 * on_time as f64 / protected as f64;
    println!(
        "{slots} slots, pace {pace}, {}: {score:.2?} {why:?}",
        sources.iter().map(|it| it.1).collect::<Vec<_>>().join("+")
    );
    score
}

#[track_caller]
fn reaches(score: Score, on_time: f64, useful: f64) -> Score {
    assert!(score.on_time >= on_time && score.useful >= useful, "{score:.1?}");
    score
}

#[test]
fn a_background_flood_leaves_urgent_work_on_time() {
    reaches(play(FLOOD, USUAL), 98.0, 82.0);
}

#[test]
fn preemption_saves_nearly_all_the_rest() {
    reaches(play(FLOOD, Setting { preemptible: true, ..USUAL }), 99.5, 80.0);
}

#[test]
fn a_loud_tenant_leaves_quiet_ones_on_time() {
    reaches(play(NEIGHBOUR, USUAL), 99.0, 97.0);
}

#[test]
fn background_keeps_its_share_under_load_from_above() {
    let score = reaches(play(STARVATION, USUAL), 99.0, 95.0);
    assert!(score.background >= 10.0, "{score:.1?}");
}

#[test]
fn at_night_the_reserves_are_lent() {
    reaches(play(NIGHT, Setting { seeds: 300, ..USUAL }), 99.0, 85.0);
}

#[test]
fn the_same_policy_serves_a_large_pool() {
    for (sources, on_time, useful) in
        [(FLOOD, 98.0, 82.0), (NEIGHBOUR, 99.0, 97.0), (STARVATION, 99.0, 95.0), (NIGHT, 99.0, 85.0)]
    {
        reaches(play(sources, Setting { slots: 200, seeds: 1, ..USUAL }), on_time, useful);
    }
}

#[test]
fn the_same_policy_serves_longer_requests() {
    for (sources, on_time, useful) in
        [(FLOOD, 98.0, 82.0), (NEIGHBOUR, 99.0, 97.0), (STARVATION, 99.0, 95.0), (NIGHT, 98.0, 85.0)]
    {
        reaches(play(sources, Setting { pace: 10, seeds: 6, ..USUAL }), on_time, useful);
    }
}

#[test]
fn a_pool_of_four() {
    for preemptible in [false, true] {
        for sources in [FLOOD, NEIGHBOUR, STARVATION, NIGHT] {
            play(sources, Setting { slots: 4, seeds: 40, preemptible, ..USUAL });
        }
    }
}
