use super::fixture::*;
use crate::admission::shares::Shortage;
use crate::{Duration, SECOND};

fn reserving(priority: u32, reserve: f64) -> ClassTerms {
    ClassTerms { reserve, ..class_terms(priority) }
}

fn sharing(min_share: f64) -> ClassTerms {
    ClassTerms { min_share, ..class_terms(0) }
}

fn shortage(fixture: &Fixture, claim: &Claim, is_owed: bool) -> Option<Shortage> {
    let (group, queue) = fixture.ledger.place_of(claim).unwrap();
    group.shortage(POOL, fixture.pool(), group.allotment(queue, is_owed, fixture.now), claim.need(), fixture.now)
}

/// Starts requests of the class for as long as it may, and counts them.
fn fill(fixture: &mut Fixture, place: usize) -> usize {
    (0..1000)
        .take_while(|_| shortage(fixture, &claim(place), false).is_none().then(|| fixture.run(&claim(place))).is_some())
        .count()
}

/// The class has had that many at once, and nothing is known of how long they last.
fn visit(fixture: &mut Fixture, place: usize, peak: u32) {
    fixture.serve(peak, &claim(place), Duration::ZERO, Settlement::UNSENT);
}

#[test]
fn slots_are_kept_for_the_next_burst_up_to_about_the_reserve() {
    for (active, left_for_others) in [(0, 100), (4, 92), (12, 80), (15, 79), (30, 70)] {
        let mut fixture = Fixture::new(pool_terms(100), &[reserving(0, 0.2), class_terms(1)]);
        fixture.run_many(active, &claim(0));
        fixture.now += SECOND;
        assert_eq!(fill(&mut fixture, 1), left_for_others);
        assert_eq!(shortage(&fixture, &claim(1), true).is_none(), active > 0 && active < 30);
    }
}

#[test]
fn nothing_is_kept_for_a_class_that_has_gone_or_from_one_above() {
    for (away, place, left) in [(0, 2, 82), (1, 2, 100), (0, 0, 100), (0, 1, 100), (0, 3, 82)] {
        let classes = [class_terms(0), reserving(1, 0.2), class_terms(2), class_terms(1)];
        let mut fixture = Fixture::new(pool_terms(100), &classes);
        visit(&mut fixture, 1, 30);
        fixture.now += Duration::from_micros(away);
        assert_eq!(fill(&mut fixture, place), left);
    }
}

#[test]
fn a_class_with_no_reserve_uses_up_no_part_of_anothers() {
    let mut fixture = Fixture::new(pool_terms(100), &[class_terms(0), reserving(1, 0.2), class_terms(2)]);
    fixture.run_many(10, &claim(0));
    visit(&mut fixture, 1, 30);
    assert_eq!(fill(&mut fixture, 2), 100 - 10 - 18);
}

#[test]
fn reserves_add_up_but_no_class_has_more_kept_than_its_own() {
    for (peaks, left) in [([9, 9], 22), ([9, 0], 27), ([9, 1], 25)] {
        let mut fixture = Fixture::new(pool_terms(30), &[reserving(0, 0.1), reserving(1, 0.2), class_terms(2)]);
        peaks.into_iter().enumerate().for_each(|(place, peak)| visit(&mut fixture, place, peak));
        assert_eq!(fill(&mut fixture, 2), left);
    }
}

#[test]
fn a_reserve_below_one_slot_keeps_one_but_not_the_last_or_one_of_another_reserve() {
    for (limit, others_reserve, left) in [(4, 0.0, 3), (4, 0.75, 3), (4, 0.95, 4), (1, 0.0, 1)] {
        let mut fixture = Fixture::new(pool_terms(limit), &[reserving(0, 0.05), reserving(1, others_reserve)]);
        visit(&mut fixture, 0, 1);
        assert_eq!(fill(&mut fixture, 1), left);
    }
}

#[test]
fn slots_that_come_free_within_a_harmless_wait_are_not_kept() {
    // A tenth of `max_wait`, or a quarter of the usual hold of one second.
    for (limit, reserve, max_wait, peak, left) in [
        (100, 0.5, SECOND, 10, 88),
        (100, 0.5, Duration::from_secs(30), 20, 79),
        (4, 0.05, Duration::from_secs(30), 1, 4),
    ] {
        let mut fixture =
            Fixture::new(pool_terms(limit), &[ClassTerms { max_wait, ..reserving(0, reserve) }, class_terms(1)]);
        fixture.serve(1, &claim(1), SECOND, SUCCESS);
        visit(&mut fixture, 0, peak);
        assert_eq!(fill(&mut fixture, 1), left);
    }
}

#[test]
fn a_large_burst_of_brief_requests_needs_only_half_the_slots() {
    for (max_wait, served, needed) in
        [(SECOND, 20, 11.5), (SECOND - Duration::from_micros(1), 20, 21.0), (SECOND, 7, 14.0)]
    {
        let mut fixture = Fixture::new(pool_terms(100), &[ClassTerms { max_wait, ..class_terms(0) }]);
        fixture.serve(served, &claim(0), SECOND, SUCCESS);
        visit(&mut fixture, 0, served);
        assert_eq!(fixture.group().slots_for_burst(fixture.queue(0), fixture.now), needed);
    }
}

#[test]
fn as_much_of_a_rate_is_kept_as_the_class_drew_lately_up_to_its_reserve() {
    for (drawn, wait) in [(100, 10), (300, 20)] {
        let mut fixture = Fixture::new(metered(100), &[reserving(0, 0.2), class_terms(1)]);
        fixture.run(&claim(0).sized(drawn, 0));
        let the_rest = claim(1).sized(1000 - drawn, 0);
        assert_eq!(shortage(&fixture, &the_rest, false), Some(Shortage::Rate { until: at(wait) }));
        assert_eq!(shortage(&fixture, &the_rest, true), None);
    }
}

#[test]
fn a_class_is_within_its_reserve_while_one_more_fits_in_slots_and_rates() {
    // The reserve is 29 slots, and 29 of the tokens that ten seconds bring.
    for (active, input, is_within) in [(28, 0, true), (29, 0, false), (1, 28, true), (1, 29, false)] {
        let mut fixture = Fixture::new(metered(100), &[reserving(0, 0.29)]);
        fixture.run_many(active, &claim(0).sized(input, 0));
        assert_eq!(fixture.group().is_within_reserve(fixture.queue(0), &claim(0), START), is_within);
    }
}

#[test]
fn a_min_share_has_a_small_margin() {
    for (min_share, slots) in [(0.1, 11.5), (0.5, 52.0)] {
        let fixture = Fixture::new(pool_terms(100), &[sharing(min_share)]);
        assert_near(fixture.group().share_of_slots(fixture.queue(0), START), slots);
    }
}

#[test]
fn whole_slots_of_a_share_are_owed_at_once_and_the_rest_is_earned_by_waiting() {
    // With its margin the share is a quarter. Each start spends a second's part of the pool, and waiting earns it.
    for (limit, active, input, owed_after_ms) in
        [(8, 1, 0, Some(0)), (8, 2, 0, None), (2, 0, 0, Some(1000)), (5, 1, 0, Some(800 + 600)), (8, 0, 5, Some(2000))]
    {
        let (mut fixture, request) = (Fixture::new(metered(limit), &[sharing(0.23)]), claim(0).sized(input, 0));
        fixture.run_many(active, &request);
        fixture.wait(&request);
        let is_owed = |ms: &u64| {
            fixture.group().is_owed(
                fixture.queue(0),
                &request,
                START + Duration::from_millis(*ms) + Duration::from_micros(1),
            )
        };
        assert_eq!((0..5000).step_by(100).find(is_owed), owed_after_ms);
    }
}

#[test]
fn an_override_pauses_a_class_until_its_end() {
    let paused = |paused_until| Fixture::new(pool_terms(4), &[ClassTerms { paused_until, ..class_terms(0) }]);
    let mut fixture = paused(at(7));
    assert_eq!(fixture.pool().pause_left(fixture.queue(0), at(2)), Duration::from_secs(5));
    assert_eq!(shortage(&fixture, &claim(0), true), Some(Shortage::Paused));
    assert_eq!(
        [at(7) - Duration::from_micros(1), at(7)].map(|now| fixture.ledger.class_at(POOL, class(0), now)),
        [(0, true), (0, false)]
    );
    fixture.now = at(7);
    assert_eq!(shortage(&fixture, &claim(0), false), None);
    let escalated = paused(Instant::NEVER);
    assert_eq!(escalated.pool().pause_left(escalated.queue(0), START), Duration::from_secs(30));
}

#[test]
fn a_slow_pool_gives_deferrable_classes_nothing_then_a_probe_then_a_growing_part() {
    let deferrable = ClassTerms { deferrable: true, ..class_terms(1) };
    let terms = PoolTerms { slowdown: Some(SLOWDOWN), ..pool_terms(64) };
    let mut fixture = Fixture::new(terms, &[class_terms(0), deferrable, deferrable]);
    fixture.apply(JournalEntry::Staged(POOL, Stage::Contain));
    assert_eq!([0, 1].map(|place| shortage(&fixture, &claim(place), false)), [None, Some(Shortage::Paused)]);
    assert_eq!(
        [0, 1].map(|place| fixture.pool().pause_left(fixture.queue(place), START)),
        [Duration::ZERO, Duration::from_secs(8)]
    );
    fixture.now = at(4);
    assert_eq!(fill(&mut fixture, 1), 1);
    fixture.apply(JournalEntry::Staged(POOL, Stage::Normal));
    fixture.run_many(3, &claim(0));
    fixture.now = at(12);
    assert_eq!(fill(&mut fixture, 2), 8 - 1);
}
