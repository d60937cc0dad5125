//! Four incidents that one policy must meet, at several sizes. `./build.sh bench` plays them through real Envoy.

use crate::world::{Call, MS, Record, SECOND, World, call, traffic};

const WARM_UP: u64 = 6 * SECOND;
const END: u64 = 40 * SECOND;

#[derive(Clone, Copy)]
struct Setting {
    slots: u32,
    /// Multiplies every length of time.
    pace: u64,
    /// Divides the length of requests alone.
    brevity: u64,
    preemptible: bool,
    seeds: u64,
}

const USUAL: Setting = Setting { slots: 16, pace: 1, brevity: 1, preemptible: false, seeds: 30 };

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

fn play(sources: &[Source], Setting { slots, pace, brevity, preemptible, seeds }: Setting) -> Score {
    let policy = format!(
        "pools: {{main: {{max_active: {slots}}}}}
classes:
  critical: {{priority: 0, deadline: {0}s, max_wait: {1}s, max_queue: 500, reserve: 7%}}
  interactive: {{priority: 1, deadline: {0}s, max_wait: {2}ms, max_queue: 2000, reserve: 50%}}
  background: {{priority: 2, deadline: {3}m, max_wait: {4}s, max_queue: 1000, min_share: 10%, preemptible: {preemptible}}}",
        30 * pace, 2 * pace, 400 * pace, 5 * pace, 60 * pace,
    );
    let (from, to) = (WARM_UP * pace, END * pace);
    let mut score = Score::default();
    for seed in 0..seeds {
        let (world, mut random) = (World::seeded(&policy, 4, seed), fastrand::Rng::with_seed(seed));
        for &(class, tenant, load, _) in sources {
            let like = match class {
                "background" => call(class).lasting(4 * SECOND * pace / brevity),
                _ => Call { timeout: Some(2 * SECOND * pace), ..call(class).lasting(500 * MS * pace / brevity) },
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
        let protected = records.iter().filter(is_protected);
        let (late, all) = (protected.clone().filter(|it| !is_on_time(it)).count(), protected.count().max(1));
        score.on_time += 100.0 * (1.0 - late as f64 / all as f64) / seeds as f64;
    }
    println!(
        "{slots} slots, pace {pace}, {}: {score:.2?}",
        sources.iter().map(|it| it.1).collect::<Vec<_>>().join("+")
    );
    score
}

/// Each pair is the least that flood, neighbour, starvation and night must reach: on time, and useful.
fn reaches(setting: Setting, floors: [(f64, f64); 4]) {
    for (sources, (on_time, useful)) in [FLOOD, NEIGHBOUR, STARVATION, NIGHT].into_iter().zip(floors) {
        let score = play(sources, setting);
        assert!(score.on_time >= on_time && score.useful >= useful, "{sources:?}: {score:.1?}");
        assert!(sources != STARVATION || score.background >= 10.0, "{score:.1?}");
    }
}

/// Flood and night leave no slack, so their floors allow for the luck of a few seeds.
const TARGETS: [(f64, f64); 4] = [(97.5, 81.5), (99.0, 97.0), (99.0, 95.0), (98.5, 85.0)];

#[test]
fn one_policy_meets_all_four() {
    reaches(USUAL, TARGETS);
}

#[test]
fn and_with_requests_ten_times_as_long() {
    reaches(Setting { pace: 10, seeds: 10, ..USUAL }, TARGETS);
}

#[test]
fn and_in_a_large_pool() {
    reaches(Setting { slots: 200, seeds: 1, ..USUAL }, TARGETS);
}

/// Bursts overflow four slots even with no background work at all, so no scheduler reaches the targets here.
#[test]
fn a_small_pool_protects_what_it_can() {
    reaches(Setting { slots: 4, ..USUAL }, [(70.0, 70.0), (80.0, 97.0), (85.0, 90.0), (75.0, 75.0)]);
}

#[test]
fn preemption_saves_what_a_reserve_cannot() {
    assert!(play(FLOOD, Setting { preemptible: true, ..USUAL }).on_time >= 99.5);
}

#[test]
fn a_lighter_foreground_of_shorter_requests_leaves_more_to_lend() {
    let lighter = [FLOOD[0], ("interactive", "app", 0.21, true), ("critical", "oncall", 0.03, true)];
    let score = play(&lighter, Setting { brevity: 2, seeds: 10, ..USUAL });
    assert!(score.on_time >= 98.0 && score.useful >= 78.0, "{score:.1?}");
}
