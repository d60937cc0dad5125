//! The pace at which jobs run, and the ways in which they end.

use serde_json::json;

use super::cloud::{BREAKS_OFF, Cloud, Run, job};
use super::policy;
use crate::status::{OPERATORS, operator};
use crate::world::{MINUTE, MS, Micros, SECOND, call, every};

fn most_at_once(runs: &[Run], until: Micros) -> usize {
    let at = |time| runs.iter().filter(|run| run.during.contains(&time)).count();
    runs.iter().map(|run| run.during.start).filter(|start| *start < until).map(at).max().unwrap()
}

#[test]
fn a_job_is_done_with_its_answer_charged_once_and_later_removed() {
    let mut cloud = Cloud::in_outage(&policy("keep_results: 10m", ""), 2, 1);
    let url = cloud.defer([job(7)]).remove(0);
    cloud.set().provider_status = 200;
    cloud.run_until(|cloud| !cloud.runs().is_empty());
    assert_eq!(cloud.read(&url)["status"], "running");
    cloud.drain();
    let done = cloud.read(&url);
    assert_eq!((&done["status"], &done["attempts"]), (&"done".into(), &1.into()));
    assert_eq!(done["response"]["body"]["choices"][0]["message"]["content"], 7);
    assert_eq!(cloud.metric("tokens_total", &[("tenant", "anyone"), ("kind", "output")]), 7);
    assert_eq!(cloud.route(job(0), "DELETE", &url), (200, done));

    cloud.run_for(9 * MINUTE + 50 * SECOND);
    assert_eq!(cloud.stored("states"), 1);
    cloud.run_for(MINUTE + 20 * SECOND);
    assert_eq!((cloud.route(job(0), "GET", &url).0, cloud.stored("states")), (404, 0));
    cloud.living().for_each(|world| world.finish());
}

#[test]
fn the_pace_ramps_and_leaves_callers_their_reserve() {
    let mut cloud = Cloud::in_outage(&policy("", "").replace("ramp: 10s", "ramp: 0s"), 1, 1);
    cloud.defer((0..1100).map(job));
    cloud.set().provider_status = 200;
    cloud.set().job_takes = 400 * MS;
    cloud.run_until(|cloud| !cloud.runs().is_empty());
    let start = cloud.now();
    let bursts = (0..8).flat_map(|n| every(0, 8, call("interactive").at(start + (10 + 3 * n) * SECOND)));
    let callers = cloud.first().send_all(bursts);
    cloud.drain();
    let runs = cloud.runs();
    assert_eq!([900, 1900, 2900, 9000, 900_000].map(|ms| most_at_once(&runs, start + ms * MS)), [1, 2, 4, 8, 8]);
    assert!(callers.into_iter().all(|call| cloud.first().record(call).waited().is_some_and(|wait| wait < MS)));
    assert_eq!((runs.len(), cloud.metric("jobs_waiting", &[]) <= 8), (1100, true));
}

#[test]
fn no_job_starts_while_callers_fill_three_quarters_of_the_pool() {
    let mut cloud = Cloud::in_outage(&policy("", "").replace(", reserve: 50%", ""), 1, 1);
    cloud.defer([job(1)]);
    cloud.set().is_store_down = true;
    cloud.set().provider_status = 200;
    cloud.first().send_all(every(SECOND, 60, call("interactive")));
    cloud.run_for(2 * MINUTE);
    cloud.first().send_all(vec![call("interactive").lasting(MINUTE); 12]);
    let busy_until = cloud.now() + MINUTE;
    cloud.set().is_store_down = false;
    cloud.drain();
    assert!((busy_until..busy_until + SECOND).contains(&cloud.runs()[0].during.start));
}

#[test]
fn callers_and_not_a_long_job_probe_a_pool_that_has_recovered() {
    let mut cloud = Cloud::in_outage(&policy("", ""), 1, 1);
    cloud.defer((0..5).map(job));
    cloud.set().provider_status = 200;
    cloud.set().job_takes = MINUTE;
    let callers = cloud.first().send_all(every(SECOND, 60, call("interactive").lasting(100 * MS).at(31 * SECOND)));
    cloud.drain();
    assert!(callers.into_iter().all(|call| cloud.first().record(call).is_whole));
}

#[test]
fn tenants_take_turns_and_one_at_its_limit_holds_up_no_other() {
    let policy = policy("", "") + "\ntenants: {slow: {requests_per_minute: 2}}";
    let mut cloud = Cloud::in_outage(&policy, 1, 1);
    cloud.defer((0..60).map(|label| job(label).of(if label < 5 { "slow" } else { "loud" })));
    cloud.defer([job(99).of("quiet")]);
    cloud.drain();
    let runs = cloud.runs();
    assert!(runs[..3].iter().any(|run| run.label == 99));
    assert!(runs[58..].iter().all(|run| run.label < 5));
    let slow: Vec<_> = runs.iter().filter(|run| run.label < 5).map(|run| run.during.start).collect();
    assert!(slow.windows(2).all(|pair| pair[1] - pair[0] >= 29 * SECOND), "{slow:?}");
}

#[test]
fn a_job_outlasts_a_long_outage_with_few_tries_or_else_expires() {
    for (max_age, status) in [("1h", "done"), ("10m", "expired")] {
        let mut cloud = Cloud::in_outage(&policy("", &format!("max_age: {max_age}")), 1, 1);
        let urls = cloud.defer((0..5).map(job));
        cloud.run_for(20 * MINUTE);
        assert!(cloud.get().runs.len() <= 40, "{} tries", cloud.get().runs.len());
        cloud.drain();
        assert!(urls.iter().all(|url| cloud.read(url)["status"] == status));
        assert_eq!(cloud.metric("jobs_total", &[("outcome", status), ("class", "background")]), 5);
    }
}

#[test]
fn a_job_fails_if_another_run_would_not_help_or_could_do_harm() {
    let searching = job(1).having("web_search_options", json!({}));
    for (store, call, status, takes, attempts, words) in [
        ("", job(1), 400, SECOND, 1, "rejected"),
        ("", searching, 500, SECOND, 1, "tools may have acted"),
        ("", job(1), 200, 5 * MINUTE, 5, "Too many"),
        ("", job(1), BREAKS_OFF, SECOND, 5, "Too many"),
        ("max_job_bytes: 90", job(1).tokens(1, 1), 200, SECOND, 1, "larger than"),
    ] {
        let mut cloud = Cloud::in_outage(&policy(store, ""), 1, 1);
        let url = cloud.defer([call]).remove(0);
        cloud.set().provider_status = status;
        cloud.set().job_takes = takes;
        cloud.run_until(|cloud| cloud.stored("requests") == 0);
        let failed = cloud.read(&url);
        assert_eq!((&failed["status"], &failed["attempts"]), (&"failed".into(), &attempts.into()), "{failed}");
        assert!(failed["error"].as_str().unwrap().contains(words), "{failed}");
        assert_eq!(cloud.get().runs.len(), attempts);
    }
}

#[test]
fn a_cancelled_job_never_starts_and_a_running_one_keeps_no_answer() {
    let mut cloud = Cloud::in_outage(&policy("", ""), 2, 1);
    let urls = cloud.defer([job(0), job(1)]);
    assert_eq!(cloud.route(job(0), "DELETE", &urls[0]).1["status"], "cancelled");
    cloud.set().provider_status = 200;
    cloud.set().job_takes = 3 * SECOND;
    cloud.run_until(|cloud| !cloud.runs().is_empty());
    assert_eq!(cloud.route(job(0), "DELETE", &urls[1]).1["status"], "cancelled");
    cloud.run_for(MINUTE);
    assert!(urls.iter().map(|url| cloud.read(url)).all(|it| it["status"] == "cancelled" && it["response"].is_null()));
    assert_eq!((cloud.runs().len(), cloud.runs()[0].label), (1, 1));
    cloud.living().for_each(|world| world.finish());
}

#[test]
fn a_crowd_at_its_tenants_limits_holds_up_no_tenant_behind_it() {
    let slow: Vec<&str> = (0..200).map(|number| &*format!("slow-{number}").leak()).collect();
    let limits: String = slow.iter().map(|name| format!("\n  {name}: {{requests_per_minute: 1}}")).collect();
    let mut cloud = Cloud::in_outage(&(policy("", "") + "\ntenants:" + &limits), 1, 1);
    cloud.defer(slow.iter().flat_map(|name| [job(0).of(name), job(0).of(name)]));
    cloud.defer((0..20).map(|_| job(1).of("unlimited")));
    cloud.set().job_takes = 10 * MS;
    cloud.drain();
    let labels: Vec<_> = cloud.runs().iter().map(|run| run.label).collect();
    assert_eq!((labels.len(), labels[..220].iter().sum::<u64>()), (420, 20));
}

#[test]
fn a_runner_that_serves_no_caller_is_not_counted_as_a_worker() {
    let mut cloud = Cloud::in_outage(&(policy("", "") + OPERATORS), 1, 1);
    cloud.defer([job(1)]);
    // The copy on the main thread then becomes the runner.
    (0..2).for_each(|place| cloud.first().stall(place, 10 * SECOND));
    cloud.drain();
    cloud.ask_all((0..2).map(|worker| call("interactive").on(worker)));
    assert_eq!(cloud.first().route(&operator(), "GET", "status", "").1["workers"], 2);
}
