use crate::health::timing::{CallSize, Timed, Timings};
use crate::testing::{SLOWDOWN, START};
use crate::{Duration, Id, SECOND};

fn job(prompt: u32, answer: u32) -> CallSize {
    CallSize { model: Id::NONE, class: Id::NONE, streams: true, is_open_ended: false, prompt, answer }
}

fn judge(timings: &mut Timings, job: &CallSize, timed: Timed) -> Option<bool> {
    timings.judge(&SLOWDOWN, job, timed, true, START)
}

fn taught(job: &CallSize, took: Duration) -> Timings {
    let mut timings = Timings::default();
    (0..8).for_each(|_| assert_eq!(judge(&mut timings, job, Timed::After(took)), None));
    timings
}

fn timeout_ms(timings: &Timings, job: &CallSize) -> Option<u64> {
    timings.timeout(&SLOWDOWN, job).map(|timeout| timeout.as_millis())
}

#[test]
fn a_small_request_has_the_policys_time_and_a_large_one_is_not_judged_at_first() {
    let limit = SLOWDOWN.first_output;
    for (timed, if_small, if_large) in [
        (Timed::After(limit), Some(false), Some(false)),
        (Timed::After(limit + Duration::from_micros(1)), Some(true), None),
        (Timed::NotWithin(limit - Duration::from_micros(1)), None, None),
        (Timed::NotWithin(limit), Some(true), None),
        (Timed::Never, Some(true), None),
    ] {
        assert_eq!(judge(&mut Timings::default(), &job(4096, 32), timed), if_small, "{timed:?}");
        for large in [job(4097, 0), job(0, 33), CallSize { is_open_ended: true, ..job(0, 0) }] {
            assert_eq!(judge(&mut Timings::default(), &large, timed), if_large, "{timed:?}");
        }
    }
}

#[test]
fn a_known_kind_also_has_its_usual_time_for_each_token() {
    let by_prompt = taught(&job(10_000, 0), Duration::from_secs(10));
    let timeout = [5_000, 16_384, 16_385].map(|prompt| timeout_ms(&by_prompt, &job(prompt, 0)));
    assert_eq!(timeout, [Some(7_000), Some(18_384), None]);
    assert_eq!(timeout_ms(&taught(&job(10_000, 100), Duration::from_secs(5)), &job(9_000, 50)), Some(4_500));
    let thinking = |prompt| CallSize { is_open_ended: true, ..job(prompt, 0) };
    assert_eq!(timeout_ms(&taught(&thinking(100), Duration::from_secs(5)), &thinking(900)), Some(7_000));
}

#[test]
fn slowness_is_never_learned_as_usual() {
    let large = job(10_000, 0);
    let mut timings = taught(&large, Duration::from_secs(10));
    assert_eq!(judge(&mut timings, &large, Timed::After(Duration::from_secs(13))), Some(true));
    assert_eq!(timings.judge(&SLOWDOWN, &large, Timed::After(Duration::from_secs(11)), false, START), Some(false));
    assert_eq!(timeout_ms(&timings, &large), Some(12_000));
}

#[test]
fn a_full_table_starts_afresh() {
    let large = job(10_000, 0);
    let mut timings = taught(&large, Duration::from_secs(10));
    let others = (1..10_000).find(|n| {
        judge(&mut timings, &CallSize { model: Id::of(&n.to_string()), ..large }, Timed::After(SECOND));
        timeout_ms(&timings, &large).is_none()
    });
    assert_eq!(others, Some(4097));
}
