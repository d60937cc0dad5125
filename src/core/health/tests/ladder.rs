use std::ops::Range;

use crate::health::Stage::*;
use crate::health::slowdown::Ladder;
use crate::policy::PoolTerms;
use crate::testing::{SLOWDOWN, START, at, pool_terms};
use crate::{Duration, Stage};

fn terms() -> PoolTerms {
    PoolTerms { slowdown: Some(SLOWDOWN), ..pool_terms(64) }
}

/// One sample a second. Returns the moves.
fn feed(ladder: &mut Ladder, seconds: Range<u64>, is_slow: bool) -> Vec<(u64, Stage)> {
    let step = |second| {
        ladder.count(&SLOWDOWN, is_slow, at(second));
        let stage = ladder.due(&terms(), at(second))?;
        ladder.move_to(stage, at(second));
        Some((second, stage))
    };
    seconds.filter_map(step).collect()
}

fn slow_at(seconds: &[u64]) -> Ladder {
    let mut ladder = Ladder::default();
    seconds.iter().for_each(|second| ladder.count(&SLOWDOWN, true, at(*second)));
    ladder
}

fn moved(mut ladder: Ladder, stages: &[Stage]) -> Ladder {
    stages.iter().for_each(|stage| ladder.move_to(*stage, START));
    ladder
}

fn through(stages: &[Stage]) -> Ladder {
    moved(Ladder::default(), stages)
}

#[test]
fn it_climbs_a_stage_per_sustain_and_comes_down_after_twice_that_of_calm() {
    let mut ladder = Ladder::default();
    assert_eq!(feed(&mut ladder, 0..40, true), [(8, Contain), (16, Reduce), (24, Reroute)]);
    // The eighth quick sample brings the slow share below a fifth.
    assert_eq!(feed(&mut ladder, 40..100, false), [(47 + 16, Reduce), (71, Contain), (79, Normal)]);
    assert!(ladder.is_calm() && !through(&[Contain]).is_calm());
}

#[test]
fn a_climb_needs_enough_samples_over_the_whole_span() {
    let due = |seconds: &[u64]| slow_at(seconds).due(&terms(), at(52));
    assert_eq!(due(&[0, 2, 4, 6, 8]), Some(Contain));
    assert_eq!(due(&[0, 2, 4, 8]), None);
    assert_eq!(due(&[0, 2, 4, 6, 7]), None);
    assert_eq!(due(&[0, 0, 0, 0, 49]), Some(Contain));
    assert_eq!(due(&[0, 0, 0, 0, 50]), None, "the earlier ones are stale");

    let mut ladder = moved(slow_at(&[0; 5]), &[Contain]);
    assert_eq!(feed(&mut ladder, 8..12, true), [(10, Reduce)], "three samples under the present stage");
}

#[test]
fn a_breach_is_more_than_half_of_the_samples() {
    let mut ladder = slow_at(&[0; 3]);
    let dues = [(); 4].map(|()| {
        ladder.count(&SLOWDOWN, false, at(8));
        ladder.due(&terms(), at(8))
    });
    assert_eq!(dues, [None, Some(Contain), None, None]);
}

#[test]
fn samples_fade_over_a_quarter_of_sustain() {
    let mut ladder = slow_at(&[0; 100]);
    let quick_samples = (1..1000).find(|_| {
        ladder.count(&SLOWDOWN, false, at(2));
        ladder.is_calm()
    });
    assert_eq!(quick_samples, Some(148), "four times 100/e");
}

#[test]
fn a_stage_ends_when_no_sample_or_no_policy_speaks_for_it() {
    let ladder = moved(slow_at(&[0]), &[Reduce]);
    assert_eq!([at(50) - Duration::from_micros(1), at(50)].map(|now| ladder.due(&terms(), now)), [None, Some(Contain)]);
    assert_eq!(ladder.due(&pool_terms(64), START), Some(Normal));
    assert_eq!(ladder.force(&pool_terms(64), Contain, START), 0.0);
    assert_eq!(through(&[]).due(&pool_terms(64), START), None);
}

#[test]
fn a_stage_that_was_left_fades_out() {
    let forces = |stages, now| [Contain, Reduce, Reroute].map(|stage| through(stages).force(&terms(), stage, now));
    assert_eq!(forces(&[Reduce], START), [1.0, 1.0, 0.0]);
    assert_eq!(forces(&[Reduce, Contain], at(2)), [1.0, 0.75, 0.0]);
    assert_eq!(forces(&[Reduce, Contain], at(9)), [1.0, 0.0, 0.0]);
    assert_eq!(forces(&[Contain, Normal], at(4)), [0.75, 0.0, 0.0]);
}

#[test]
fn containment_halves_the_limit_and_lets_deferrable_work_back_by_a_steady_factor() {
    let limits = |ladder: &Ladder, now| (ladder.contained(&terms(), 64, now), ladder.deferrable_limit(&terms(), now));
    let (contained, left) = (through(&[Contain]), through(&[Contain, Normal]));
    assert_eq!(limits(&contained, START), (32, Some(0)));
    assert_eq!([4, 8, 16].map(|second| limits(&left, at(second))), [(40, Some(2)), (48, Some(8)), (64, None)]);
    let adaptive = PoolTerms { min_active: Some(40), ..terms() };
    assert_eq!([64, 30].map(|limit| contained.contained(&adaptive, limit, START)), [40, 30]);
}

#[test]
fn a_pause_lasts_at_least_for_every_step_down() {
    let left = |ladder: Ladder, stage, now| moved(ladder, &[stage]).pause_left(&terms(), now);
    let in_breach = [Normal, Contain, Reduce, Reroute].map(|stage| left(slow_at(&[0]), stage, at(1)).as_secs());
    assert_eq!(in_breach, [0, 16, 24, 32]);
    let mut just_calm = Ladder::default();
    just_calm.count(&SLOWDOWN, false, START);
    assert_eq!(left(just_calm, Contain, at(1)), Duration::from_secs(15));
    assert_eq!(
        [at(1), at(9)].map(|now| left(Ladder::default(), Contain, now)),
        [Duration::from_secs(7), Duration::from_micros(1)]
    );
}

#[test]
fn an_empty_slow_pool_wants_scouts_after_a_lull_which_they_do_not_end() {
    let mut ladder = through(&[Contain]);
    let wants =
        |ladder: &Ladder, now| [now - Duration::from_micros(1), now].map(|now| ladder.wants_probe(&terms(), 0, now));
    assert_eq!(wants(&ladder, at(4)), [false, true]);
    ladder.note_start(&terms(), 0, at(4));
    assert_eq!(wants(&ladder, at(5)), [true, true]);
    ladder.note_start(&terms(), 1, at(5));
    assert_eq!(wants(&ladder, at(9)), [false, true]);
    assert_eq!(wants(&through(&[]), at(9)), [false, false]);
}
