use super::fixture::*;
use crate::admission::bucket::{self, TokenBucket, TokenBuckets};
use crate::admission::demand::Demand;
use crate::admission::provider_limits::ProviderLimits;
use crate::health::Source;
use crate::protocol::reply::Allowance;
use crate::{Duration, Instant, SECOND};

fn tokens(input: u32, output: u32) -> Demand {
    Demand::of(Tokens { input, output, ..Tokens::default() })
}

fn requests(limit: Option<f64>, remaining: f64, resets_in: u64) -> Allowance {
    Allowance { measure: Measure::Requests, limit, remaining, resets_in: Some(resets_in * SECOND) }
}

fn from(tenant: &str) -> Source {
    claim(0).by(tenant).source()
}

fn tell(limits: &mut ProviderLimits, source: Source, allowance: Allowance, now: Instant) {
    let mark = limits.draw(source, Demand::default(), now);
    limits.advise(source, &allowance, now, [Demand::default(), mark], now);
}

fn told(allowance: Allowance) -> ProviderLimits {
    let mut limits = ProviderLimits::default();
    tell(&mut limits, from("a"), allowance, START);
    limits
}

fn binding(limits: &ProviderLimits, source: Source, now: Instant) -> Vec<TokenBucket> {
    limits.binding(source, tokens(1, 0), now).copied().collect()
}

fn only(limits: &ProviderLimits) -> TokenBucket {
    let [bucket] = binding(limits, from("a"), START)[..] else { panic!("{limits:?}") };
    bucket
}

fn wait(bucket: TokenBucket, amount: f64, now: Instant) -> f64 {
    seconds(bucket.ready_at(amount, now) - now)
}

fn remaining<'a>(buckets: impl IntoIterator<Item = &'a TokenBucket>) -> Vec<f64> {
    buckets.into_iter().map(|bucket| bucket.remaining(START)).collect()
}

#[test]
fn demands_add_up_in_every_measure() {
    let measures =
        [Measure::Requests, Measure::InputTokens, Measure::OutputTokens, Measure::Tokens, Measure::RequestedTokens];
    let amounts = |demand: Demand| measures.map(|measure| demand.amount(measure));
    let capped = Demand::of(Tokens { input: 100, output: 20, cap: 50, ..Tokens::default() });
    assert_eq!(amounts(capped), [1.0, 100.0, 20.0, 120.0, 150.0]);
    assert_eq!(amounts(capped * 4.0 + tokens(7, 3)), [5.0, 407.0, 83.0, 490.0, 610.0]);
    assert_eq!(amounts(capped * 4.0 - tokens(7, 3)), [3.0, 393.0, 77.0, 470.0, 590.0]);
    assert_eq!(amounts(capped.refundable()), [0.0, 0.0, 20.0, 20.0, 0.0]);
}

#[test]
fn a_bucket_refills_steadily_and_its_debt_is_bounded() {
    let mut bucket = TokenBucket::new(Measure::Tokens, rate(600.0, 100.0));
    bucket.take(100.0, START);
    assert_eq!([0, 3, 30].map(|second| bucket.remaining(at(second))), [0.0, 30.0, 100.0]);
    assert_near(wait(bucket, 50.0, at(1)), 4.0);
    assert_near(wait(bucket, 500.0, START), 10.0);
    assert_near(seconds(bucket.served_at(500.0, START) - START), 50.0);
    assert_eq!(bucket.ready_at(1e-7, START), START);
    bucket.take(1e9, START);
    assert_near(wait(bucket, 100.0, START), 310.0);
    assert_eq!(bucket.ready_at(0.0, START), START);
}

#[test]
fn a_reset_that_does_not_fit_steady_refilling_is_a_window_or_a_slower_rate() {
    for (left, resets_in, wait_for_two_more) in [
        (0.0, 60, 2.0),
        (0.0, 48, 2.0),
        (0.0, 47, 47.0),
        (48.0, 15, 2.0),
        (48.0, 17, 17.0),
        (48.0, 60, 60.0),
        (48.0, 120, 20.0),
        (48.0, 12_000, 200.0),
    ] {
        assert_near(wait(only(&told(requests(Some(60.0), left, resets_in))), left + 2.0, START), wait_for_two_more);
    }
    assert_near(wait(only(&told(Allowance { resets_in: None, ..requests(Some(60.0), 48.0, 0) })), 50.0, START), 2.0);
}

#[test]
fn a_window_gives_all_back_at_its_end() {
    let mut bucket = only(&told(requests(Some(60.0), 0.0, 20)));
    assert_eq!([at(20) - Duration::from_micros(1), at(20)].map(|now| bucket.remaining(now)), [0.0, 60.0]);
    assert_near(seconds(bucket.served_at(90.0, START) - START), 20.0 + 30.0);
    assert_near(seconds(bucket.served_at(90.0, at(25)) - at(25)), 30.0);
    bucket.take(60.0, at(20));
    assert_near(bucket.remaining(at(30)), 10.0);
}

#[test]
fn a_window_is_known_by_its_end_while_it_looks_steady() {
    for (resets_in, expected) in [(31, 30.0), (32, 2.0)] {
        let mut buckets = told(requests(Some(60.0), 48.0, 40));
        tell(&mut buckets, from("a"), requests(Some(60.0), 30.0, resets_in), at(10));
        assert_near(wait(only(&buckets), 32.0, at(10)), expected);
    }
}

#[test]
fn a_report_is_forgotten_and_promises_nothing_beyond_that() {
    for (limit, forgotten) in [(None, at(30)), (Some(20.0), at(90))] {
        let buckets = told(requests(limit, 10.0, 30));
        assert_eq!(
            [forgotten - Duration::from_micros(1), forgotten].map(|now| binding(&buckets, from("a"), now).len()),
            [1, 0]
        );
        assert_eq!(only(&buckets).rate.burst, 20.0);
    }
    assert_near(wait(only(&told(requests(None, 10.0, 30))), 11.0, START), 30.0);
    let served = [60, 600].map(|resets_in| only(&told(requests(Some(1.0), 0.0, resets_in))).served_at(100.0, START));
    assert_eq!(served, [at(300), at(660)]);
}

#[test]
fn a_twentieth_of_a_providers_tokens_is_left_alone() {
    let bucket = only(&told(Allowance { measure: Measure::Tokens, ..requests(Some(600.0), 100.0, 50) }));
    assert_near(wait(bucket, 100.0, START), 3.0);
}

#[test]
fn the_newest_report_of_each_measure_holds_less_what_was_drawn_since() {
    let (mut limits, source) = (ProviderLimits::default(), from("a"));
    let mark = limits.draw(source, tokens(100, 0), START);
    limits.draw(source, tokens(30, 0), START);
    let of_tokens = Allowance { measure: Measure::Tokens, ..requests(Some(600.0), 500.0, 10) };
    limits.advise(source, &of_tokens, at(1), [Demand::default(), mark], at(1));
    for (left, as_of) in [(50.0, START), (40.0, START), (30.0, START - Duration::from_micros(1))] {
        limits.advise(source, &requests(Some(60.0), left, 20), as_of, [Demand::default(), mark], START);
    }
    assert_eq!(remaining(&binding(&limits, source, START)), [470.0, 39.0]);
}

#[test]
fn a_report_binds_other_tenants_as_far_as_two_agree_and_never_another_key_or_model() {
    let mut limits = told(requests(Some(60.0), 0.0, 60));
    let left = |limits: &ProviderLimits, source| remaining(&binding(limits, source, START));
    assert_eq!([from("a"), from("c")].map(|source| left(&limits, source)), [vec![0.0], vec![]]);
    tell(&mut limits, from("b"), requests(Some(60.0), 9.0, 51), START);
    assert_eq!(left(&limits, from("c")), [9.0]);
    for other in [Source { key: Id::of("own"), ..from("a") }, Source { model: Id::of("small"), ..from("a") }] {
        assert!(left(&limits, other).is_empty());
    }
}

#[test]
fn a_reload_keeps_what_was_used() {
    let mut buckets = TokenBuckets::default();
    buckets.configure(Some(rate(60.0, 9.0)), Some(rate(600.0, 1000.0)));
    buckets.draw(tokens(100, 0), START);
    buckets.configure(None, Some(rate(600.0, 500.0)));
    assert_eq!(remaining(buckets.iter()), [400.0]);
    assert_near(seconds(buckets.full_at(START) - START), 10.0);
}

#[test]
fn the_policys_rates_get_refunds_and_a_forecast_may_hope_for_them() {
    let mut own = TokenBuckets::default();
    own.configure(None, Some(rate(600.0, 600.0)));
    (0..2).for_each(|_| own.draw(tokens(100, 200), START));
    let wait = |own: &TokenBuckets, hopes| seconds(own.served_at(tokens(50, 0), tokens(400, 0), hopes, START) - START);
    assert_eq!([false, true].map(|hopes| wait(&own, hopes).round()), [45.0, 5.0]);
    own.settle(tokens(100, 200), tokens(100, 50), START);
    assert_eq!(remaining(own.iter()), [150.0]);
    assert_near(wait(&own, true), 10.0);
    assert_near(seconds(bucket::ready_at(own.iter(), tokens(150, 0), |_| 20.0, START) - START), 2.0);
}
