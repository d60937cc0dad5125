//! Which requests become jobs, and who may see them.

use super::cloud::{Cloud, STORE, header, job};
use super::policy;
use crate::world::{Answer, Call, MINUTE, MS, SECOND, call, every};

const SHUT: (u16, &str) = (503, "route_unavailable");
const NO_STORE: (u16, &str) = (503, "store_unavailable");

#[test]
fn only_a_request_that_asks_and_cannot_start_becomes_a_job() {
    let mut cloud = Cloud::in_outage(&policy("max_job_bytes: 1000, trusted_for: health", "workloads: etl"), 1, 1);
    let etl = || job(1).with("x-weirgate-workload", "etl");
    for (refused, words) in [
        (call("background").with("x-weirgate-workload", "etl"), "time given.\""),
        (job(1), "time given.\""),
        (Call { class: "interactive", ..etl() }, "time given.\""),
        (etl().tokens(300, 1), "larger than"),
        (etl().with("x-weirgate-sensitivity", "secret"), "not trusted"),
    ] {
        let record = cloud.ask(refused);
        assert!(record.refusal() == SHUT && record.body.contains(words), "{record:?}");
    }
    assert_eq!(cloud.stored("requests"), 0);

    let accepted = cloud.ask(etl().with("x-weirgate-sensitivity", "health"));
    assert_eq!((accepted.status, accepted.header("x-weirgate-action")), (202, Some("deferred")));
    assert_eq!((cloud.stored("requests"), &accepted.decisions[0]["action"]), (1, &"deferred".into()));
    cloud.drain();
    assert_eq!((cloud.ask(etl()).status, cloud.stored("requests")), (200, 0));
}

#[test]
fn a_waiter_becomes_a_job_when_its_wait_is_over() {
    let mut cloud = Cloud::empty(&policy("", ""), 1);
    cloud.set().provider_status = 200;
    cloud.start_envoy();
    cloud.first().send_all(vec![call("interactive").lasting(MINUTE); 16]);
    cloud.run_for(SECOND);
    let record = cloud.ask(call("background").having("seed", 1.into()).with("prefer", "Wait=2; x, Respond-Async"));
    assert_eq!((record.refusal(), record.header("x-weirgate-queue-ms").unwrap().len()), ((202, "queue_timeout"), 4));
    assert!((2 * SECOND..3 * SECOND).contains(&(record.ended.unwrap() - record.call.at)));
}

#[test]
fn observing_and_a_pool_with_no_credential_defer_nothing() {
    let observed = format!("mode: observe\n{}", policy("", ""));
    let spare = "pools:\n  spare: {max_active: 1, credential: {env: KEY}}";
    let keyless = policy("", "").replace("credential: {env: KEY}, ", "").replace("pools:", spare);
    for (policy, reason) in [(observed, "none"), (keyless + "\nmodels: {big: {pool: main}}", "route_unavailable")] {
        let mut cloud = Cloud::in_outage(&policy, 1, 1);
        assert_eq!((cloud.ask(job(1)).refusal(), cloud.stored("requests")), ((503, reason), 0));
    }
}

#[test]
fn no_key_is_stored_and_the_job_runs_with_the_pools() {
    let mut cloud = Cloud::in_outage(&policy("", "headers: traceparent"), 1, 1);
    let path = "/v1/chat/completions;k=own-key?key=own-key&%6Bey=own-key&api-version=7";
    let call = Call { path, ..job(1) }.with("cookie", "own-key").with("x-custom", "own-key").with("traceparent", "t");
    cloud.defer([call.with("idempotency-key", "own-key")]);
    cloud.drain();
    let fetches = cloud.first().fetches();
    let says = |(_, call): &(_, weirgate_core::host::Fetch)| {
        format!("{:?}{}", call.headers, String::from_utf8_lossy(&call.body))
    };
    assert!(!fetches.iter().map(says).any(|text| text.contains("own-key")));
    let (_, sent) = fetches.iter().find(|(_, call)| call.cluster == "main").unwrap();
    assert_eq!(
        [":path", "authorization", "traceparent", "cookie"].map(|name| header(sent, name)),
        [Some("/v1/chat/completions?api-version=7"), Some("Bearer key-of-KEY"), Some("t"), None]
    );
}

#[test]
fn a_stranger_is_told_what_it_would_be_of_no_job() {
    let mut cloud = Cloud::in_outage(&policy("", ""), 1, 1);
    let other_key = |call: Call| Call { authorization: "Bearer another", ..call };
    let urls = cloud.defer([job(1), job(2).of("")]);
    let missing = cloud.route(job(0), "GET", &format!("/weirgate/v1/jobs/{}", "0".repeat(32)));
    assert_eq!(missing.0, 404);
    for (stranger, url) in [(job(0).of("other"), &urls[0]), (other_key(job(0).of("")), &urls[1])] {
        assert_eq!(cloud.route(stranger.clone(), "GET", url), missing);
        assert_eq!(cloud.route(stranger, "DELETE", url), missing);
    }
    assert_eq!(cloud.route(job(0), "GET", "/weirgate/v1/jobs/..%2Fsalt").0, 404);
    assert_eq!(cloud.route(other_key(job(0)), "GET", &urls[0]).1["status"], "queued");
    assert_eq!(cloud.route(job(0).of(""), "GET", &urls[1]).1["status"], "queued");
}

#[test]
fn an_idempotency_key_gives_one_job_on_every_envoy_before_and_after_it_has_run() {
    let mut cloud = Cloud::in_outage(&policy("", ""), 3, 1);
    let keyed = |label| job(label).with("idempotency-key", "order-1");
    let mut urls = cloud.defer(vec![keyed(1); 9]);
    assert_eq!(cloud.ask(keyed(2)).refusal(), (400, "invalid_request"));
    cloud.drain();
    cloud.run_for(MINUTE);
    urls.extend(cloud.defer(vec![keyed(1); 3]));
    urls.dedup();
    assert_eq!((urls.len(), cloud.runs().len(), cloud.metric("jobs_total", &[("outcome", "accepted")])), (1, 1, 1));

    assert_eq!(cloud.ask(keyed(1).of("other")).status, 200);
    cloud.set().provider_status = 503;
    cloud.run_for(MINUTE);
    cloud.open_breakers();
    assert_eq!(cloud.ask(keyed(1).of("other")).refusal(), (409, "duplicate_request"));
}

#[test]
fn the_store_holds_so_many_jobs_and_one_tenant_cannot_fill_it() {
    let mut cloud = Cloud::in_outage(&policy("max_jobs: 20", ""), 1, 1);
    let mut accepted = |tenant| {
        let records = cloud.ask_all((0..30).map(|label| job(label).of(tenant)));
        assert!(records.iter().all(|it| it.status == 202 || it.refusal() == (429, "queue_full")));
        records.iter().filter(|it| it.status == 202).count()
    };
    assert_eq!(["loud", "quiet", "late"].map(&mut accepted), [18, 2, 0]);
    cloud.drain();
    cloud.set().provider_status = 503;
    cloud.run_for(MINUTE);
    cloud.open_breakers();
    assert_eq!(cloud.ask(job(1).of("late")).status, 202);
}

#[test]
fn a_store_that_ignores_a_condition_gets_no_job() {
    for ignored in ["if-match", "if-none-match"] {
        let mut cloud = Cloud::empty(&policy("", ""), 1);
        cloud.set().ignored_header = ignored;
        cloud.start_envoy();
        cloud.open_breakers();
        let record = cloud.ask(job(1));
        assert!(record.refusal() == NO_STORE && record.body.contains("conditional writes"), "{record:?}");
        assert_eq!((cloud.stored("requests"), cloud.metric("store_up", &[])), (0, 0));
    }
}

#[test]
fn a_store_that_is_down_or_hangs_fails_only_those_that_need_it() {
    let mut cloud = Cloud::empty(&policy("", ""), 1);
    cloud.set().is_store_down = true;
    cloud.start_envoy();
    cloud.open_breakers();
    assert_eq!(cloud.ask(job(1)).refusal(), NO_STORE);
    cloud.set().is_store_down = false;
    cloud.run_for(5 * SECOND);
    let url = cloud.defer([job(2)]).remove(0);
    cloud.set().hangs_on_writes = true;
    assert_eq!(cloud.ask(job(3)).refusal(), NO_STORE);
    cloud.set().is_store_down = true;
    assert_eq!(cloud.route(job(0), "GET", &url).0, 503);

    cloud.set().provider_status = 200;
    cloud.run_for(MINUTE);
    assert!([call("interactive"), job(4)].map(|call| cloud.ask(call).waited()).iter().all(|wait| *wait < Some(MS)));
    cloud.set().is_store_down = false;
    cloud.set().hangs_on_writes = false;
    cloud.drain();
    assert_eq!(cloud.runs().iter().map(|run| run.label).collect::<Vec<_>>(), [2]);
}

#[test]
fn a_job_whose_caller_left_before_the_202_is_withdrawn() {
    let mut cloud = Cloud::in_outage(&policy("", ""), 1, 1);
    assert_eq!(cloud.ask(Call { hangs_up_after: Some(900), ..job(1) }).status, 0);
    cloud.run_until(|cloud| cloud.stored("states") == 1);
    cloud.drain();
    assert!(cloud.runs().is_empty());
}

#[test]
fn an_idle_envoy_has_one_runner_that_seldom_calls_the_store() {
    let mut cloud = Cloud::in_outage(&policy("", ""), 1, 1);
    cloud.run_for(2 * MINUTE);
    let calls = |cloud: &Cloud| cloud.first().fetches().iter().filter(|(_, call)| call.cluster == STORE).count();
    let before = calls(&cloud);
    cloud.run_for(5 * MINUTE);
    assert_eq!(calls(&cloud) - before, 10 + 1, "a listing every 30 s, and one sweep");
}

#[test]
fn a_reduced_reply_links_to_a_job_that_runs_in_full_once_the_pool_is_well() {
    let slowing = "slowdown: {first_output: 1s, min_samples: 20, sustain: 10s}, breaker:";
    let policy = policy("", "").replace("breaker:", slowing);
    let mut cloud = Cloud::empty(&policy.replace("reserve: 50%", "reduce: {max_output_tokens: 50}"), 1);
    cloud.set().provider_status = 200;
    cloud.start_envoy();
    let asking =
        |label: u64| call("interactive").capped(900).having("seed", label.into()).with("x-weirgate-full", "later");
    assert_eq!(cloud.ask(asking(1)).header("x-weirgate-action"), Some("served"));
    cloud.first().set_provider(|visit| match visit.record.call.fields["seed"].as_u64() {
        Some(4) => Answer::error(400),
        _ => Answer::after(if visit.now < MINUTE { 2 * SECOND } else { 50 * MS }),
    });
    cloud.first().send_all(every(SECOND, 150, call("interactive")));
    cloud.run_until(|cloud| cloud.metric("pool_stage", &[]) == 2);

    let concise = cloud.ask(asking(2));
    assert_eq!((concise.header("x-weirgate-action"), concise.sent_cap), (Some("reduced,deferred"), Some(50)));
    assert_eq!(cloud.ask(call("interactive").capped(900)).header("x-weirgate-full-job"), None);
    assert_eq!(cloud.ask(asking(4)).status, 400);
    cloud.run_for(SECOND);
    cloud.set().is_store_down = true;
    let unlinked = cloud.ask(asking(5));
    assert_eq!((unlinked.is_whole, unlinked.header("x-weirgate-action")), (true, Some("reduced")));
    cloud.set().is_store_down = false;

    cloud.drain();
    let [run] = &cloud.runs()[..] else { panic!("{:?}", cloud.runs()) };
    assert_eq!((run.label, &run.body["max_tokens"], run.during.start > MINUTE), (2, &900.into(), true));
    assert_eq!(cloud.read(concise.header("x-weirgate-full-job").unwrap())["status"], "done");
}

#[test]
fn a_silent_store_leaves_a_reduced_request_half_of_its_time() {
    let policy = policy("", "").replace("breaker:", "slowdown: {first_output: 10ms, sustain: 1s}, breaker:");
    let mut cloud = Cloud::empty(&policy.replace("reserve: 50%", "reduce: {max_output_tokens: 50}"), 1);
    cloud.set().provider_status = 200;
    cloud.start_envoy();
    cloud.first().send_all(every(100 * MS, 300, call("interactive").lasting(0)));
    cloud.run_until(|cloud| cloud.metric("pool_stage", &[]) >= 2);
    cloud.set().hangs_on_writes = true;
    let hurried = call("interactive").capped(900).lasting(0).with("x-weirgate-timeout", "800ms");
    let it = cloud.ask(hurried.with("x-weirgate-full", "later"));
    assert_eq!((it.is_whole, it.waited().map(|waited| waited / (100 * MS))), (true, Some(4)));
}

#[test]
fn the_bodies_that_wait_for_a_silent_store_are_bounded() {
    let mut cloud = Cloud::in_outage(&policy("", ""), 1, 1);
    cloud.set().mishaps = 1.0;
    let large = |label| job(label).tokens(1_000_000, 1).with("idempotency-key", label).on(0);
    let records = cloud.ask_all((0..36).map(large));
    assert!(records.iter().all(|it| it.refusal() == NO_STORE));
    let at_once = records.iter().filter(|it| it.ended < Some(it.call.at + SECOND)).count();
    assert_eq!(at_once, 36 - (128 << 20) / 4_000_000);
}
