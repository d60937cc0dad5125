use super::ANYONE;
use crate::health::pauses::{Cause, Pauses, Report};
use crate::health::scope::Source;
use crate::testing::{START, at};
use crate::{Duration, Id, Instant, SECOND};

fn of(tenant: &str) -> Source {
    Source { tenant: Id::of(tenant), ..ANYONE }
}

fn for_seconds(seconds: u64) -> Report {
    Report { cause: Cause::RetryAfter, span: seconds * SECOND, is_explicit: true }
}

fn end_for(pauses: &Pauses, source: Source, now: Instant) -> Option<Instant> {
    pauses.holding(source, now, now).map(|(_, pause)| pause.until)
}

#[test]
fn the_longest_pause_holds_and_ends_on_time() {
    let mut pauses = Pauses::default();
    [5, 2].into_iter().for_each(|seconds| pauses.report(ANYONE, for_seconds(seconds), START, START));
    assert_eq!([at(5) - Duration::from_micros(1), at(5)].map(|now| end_for(&pauses, ANYONE, now)), [Some(at(5)), None]);
}

#[test]
fn other_tenants_wait_only_as_long_as_two_were_told_and_other_keys_and_models_never() {
    let mut pauses = Pauses::default();
    pauses.report(of("a"), for_seconds(600), START, START);
    assert_eq!(end_for(&pauses, of("c"), START), None);
    pauses.report(of("b"), for_seconds(8), START, START);
    assert_eq!(["a", "b", "c"].map(|name| end_for(&pauses, of(name), START)), [600, 8, 8].map(|end| Some(at(end))));
    for other in [Source { key: Id::of("own"), ..of("a") }, Source { model: Id::of("small"), ..of("a") }] {
        assert_eq!(end_for(&pauses, other, START), None);
    }
}

#[test]
fn a_long_pause_is_tested_after_ten_seconds_and_then_confirmed_or_lifted() {
    for (is_told_again, end) in [(true, Some(at(611))), (false, None)] {
        let mut pauses = Pauses::default();
        pauses.report(ANYONE, for_seconds(600), START, START);
        assert_eq!(
            [at(10) - Duration::from_micros(1), at(10)].map(|now| end_for(&pauses, ANYONE, now)),
            [Some(at(600)), None]
        );
        match is_told_again {
            true => pauses.report(ANYONE, for_seconds(600), at(10), at(11)),
            false => pauses.succeed(ANYONE, at(10)),
        }
        assert_eq!(pauses.holding(ANYONE, START, at(12)).map(|(_, pause)| pause.until), end);
    }
}

#[test]
fn a_reply_that_may_be_about_its_request_binds_only_when_it_is_repeated() {
    let (mut pauses, vague) = (Pauses::default(), Report { is_explicit: false, ..for_seconds(60) });
    let ends = [START, at(1)].map(|now| {
        pauses.report(ANYONE, vague, now, now);
        end_for(&pauses, ANYONE, now)
    });
    assert_eq!(ends, [None, Some(at(61))]);
}

#[test]
fn a_success_lifts_no_pause_that_was_asked_for_after_its_start() {
    let mut pauses = Pauses::default();
    pauses.report(ANYONE, for_seconds(1), START, START);
    pauses.report(ANYONE, for_seconds(60), at(2), at(3));
    pauses.succeed(ANYONE, at(2));
    assert_eq!(end_for(&pauses, ANYONE, at(5)), Some(at(63)));
}

#[test]
fn two_tenants_replies_do_not_agree_if_a_request_succeeded_between_them() {
    let mut pauses = Pauses::default();
    pauses.report(of("a"), for_seconds(60), START, START);
    pauses.succeed(of("c"), at(10));
    pauses.report(of("b"), for_seconds(60), at(30), at(30));
    assert_eq!(end_for(&pauses, of("c"), at(30)), None);
}
