//! Jobs while Envoys, workers and the store fail.

use super::cloud::{Cloud, Run, job};
use super::policy;
use crate::world::{MINUTE, SECOND};

fn overlap(runs: &[Run]) -> Option<(&Run, &Run)> {
    let pairs = runs.iter().enumerate().flat_map(|(at, one)| runs[..at].iter().map(move |other| (one, other)));
    let mut twins = pairs.filter(|(one, other)| one.label == other.label);
    twins.find(|(one, other)| one.during.start < other.during.end && other.during.start < one.during.end)
}

/// Two Envoys, of which the one returned has just begun a job that takes 100 s.
fn with_long_job() -> (Cloud, usize, String) {
    let mut cloud = Cloud::in_outage(&policy("", ""), 2, 1);
    let url = cloud.defer([job(1)]).remove(0);
    cloud.set().provider_status = 200;
    cloud.set().job_takes = 100 * SECOND;
    cloud.run_until(|cloud| !cloud.runs().is_empty());
    let envoy = cloud.runs()[0].envoy;
    (cloud, envoy, url)
}

#[test]
fn a_dead_envoys_job_is_taken_over_but_not_sooner_for_a_step_of_the_clock() {
    let (mut cloud, envoy, url) = with_long_job();
    cloud.envoys[1 - envoy].as_ref().unwrap().step_wall_clock(600_000);
    cloud.run_for(40 * SECOND);
    cloud.kill(envoy);
    let killed = cloud.now();
    cloud.drain();
    let runs = cloud.runs();
    assert!(runs.len() == 2 && (25 * SECOND..45 * SECOND).contains(&(runs[1].during.start - killed)), "{runs:?}");
    assert_eq!(
        (&cloud.read(&url)["attempts"], cloud.metric("jobs_total", &[("outcome", "taken_over")])),
        (&2.into(), 1)
    );
}

#[test]
fn an_outage_of_the_store_neither_frees_a_claim_nor_loses_an_answer() {
    for (only_writes, lasts) in [(false, 70), (true, 70), (false, 300), (true, 300)] {
        let (mut cloud, _, url) = with_long_job();
        cloud.run_for(10 * SECOND);
        cloud.set().is_store_down = !only_writes;
        cloud.set().hangs_on_writes = only_writes;
        cloud.run_for(lasts * SECOND);
        cloud.set().is_store_down = false;
        cloud.set().hangs_on_writes = false;
        cloud.drain();
        assert_eq!((cloud.runs().len(), &cloud.read(&url)["status"]), (1, &"done".into()), "{only_writes} {lasts}");
    }
}

/// The manual names this as the one way in which two runs overlap.
#[test]
fn an_envoy_that_is_cut_off_loses_its_claim_but_its_answer_still_counts() {
    let (mut cloud, envoy, url) = with_long_job();
    cloud.set().cut_off = Some(envoy);
    cloud.run_for(101 * SECOND);
    assert!(overlap(&cloud.runs()).is_some());
    cloud.set().cut_off = None;
    cloud.run_for(10 * SECOND);
    assert_eq!(cloud.read(&url)["status"], "done");
}

#[test]
fn a_reload_lets_a_running_job_finish() {
    let (mut cloud, envoy, url) = with_long_job();
    cloud.kill(1 - envoy);
    cloud.envoys[envoy].as_mut().unwrap().reload(&policy("max_jobs: 5", ""));
    cloud.drain();
    assert_eq!((cloud.runs().len(), &cloud.read(&url)["status"]), (1, &"done".into()));
    cloud.first().finish();
}

#[test]
fn another_worker_follows_a_runner_that_has_crashed() {
    let mut cloud = Cloud::in_outage(&policy("", ""), 1, 1);
    cloud.defer((0..20).map(job));
    cloud.set().provider_status = 200;
    cloud.run_until(|cloud| cloud.runs().len() >= 5);
    (0..2).for_each(|place| cloud.first().kill(place));
    cloud.drain();
    assert_eq!(cloud.metric("jobs_total", &[("outcome", "done")]), 20);
    assert!(cloud.metric("jobs_total", &[("outcome", "taken_over")]) > 0 && overlap(&cloud.runs()).is_none());
    cloud.first().finish();
}

#[test]
fn with_lost_and_late_calls_no_job_is_lost_and_only_a_kill_repeats_one() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut cloud = Cloud::in_outage(&policy("", ""), 3, seed);
        cloud.set().mishaps = 0.02;
        let (mut urls, mut waiting) = (Vec::new(), (0..60).collect::<Vec<_>>());
        while !waiting.is_empty() {
            cloud.open_breakers();
            let records = cloud.ask_all(waiting.iter().map(|label| job(*label).with("idempotency-key", label)));
            let (accepted, refused): (Vec<_>, _) =
                waiting.into_iter().zip(records).partition(|(_, it)| it.status == 202);
            urls.extend(accepted.iter().map(|(label, it)| (*label, it.header("location").unwrap().to_owned())));
            waiting = refused.into_iter().map(|(label, _)| label).collect();
        }
        cloud.set().provider_status = 200;
        cloud.run_until(|cloud| !cloud.runs().is_empty());
        for round in 0..4 {
            cloud.set().job_takes = random.u64(SECOND..MINUTE);
            cloud.run_for(random.u64(..40 * SECOND));
            if round % 2 == 0 {
                cloud.kill(round);
                cloud.start_envoy();
            } else {
                cloud.set().is_store_down = true;
                cloud.run_for(random.u64(..MINUTE));
                cloud.set().is_store_down = false;
            }
        }
        cloud.drain();
        cloud.set().mishaps = 0.0;
        for (label, url) in urls {
            assert_eq!(cloud.read(&url)["response"]["body"]["choices"][0]["message"]["content"], label, "seed {seed}");
        }
        let runs = cloud.runs();
        assert!(overlap(&runs).is_none(), "seed {seed}: {:?}", overlap(&runs));
        for (at, run) in runs.iter().enumerate() {
            let is_repeated = runs[at + 1..].iter().any(|later| later.label == run.label);
            assert!(!is_repeated || cloud.envoys[run.envoy].is_none(), "seed {seed}: {run:?}");
        }
        cloud.run_for(MINUTE);
        cloud.living().for_each(|world| world.finish());
    }
}

#[test]
fn jobs_wait_while_the_pools_own_key_is_rejected() {
    for status in [401, 403, 404] {
        let mut cloud = Cloud::in_outage(&policy("", ""), 1, 1);
        let urls = cloud.defer((0..40).map(job));
        cloud.set().provider_status = status;
        cloud.run_until(|cloud| cloud.get().runs.iter().any(|run| run.status == status));
        cloud.run_for(2 * SECOND);
        cloud.drain();
        assert!(urls.iter().all(|url| cloud.read(url)["status"] == "done"), "{status}");
    }
}
