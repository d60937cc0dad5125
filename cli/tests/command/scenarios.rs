//! Scenario files, and the plans that they give with all kinds of policy.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use weirgate_cli::plan::{Plan, Staging};
use weirgate_cli::policy_file::PolicyFile;
use weirgate_cli::scenario::Scenario;
use weirgate_cli::simulate::{USUAL_START, simulate};

use crate::support::{EXAMPLE, SMALLEST, as_drilled};

fn plan(policy: &str, scenario: &str, staging: &Staging) -> Result<Plan> {
    Plan::new(&PolicyFile::parse(policy.as_bytes())?, &Scenario::parse("test", scenario.as_bytes())?, staging)
}

#[test]
fn derived_traffic_is_served_by_every_kind_of_policy() {
    let pool = "pools: {main: {max_active: 16}}";
    let hash = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";
    let oncall = "tenants: {oncall: {classes: [critical]}}";
    let all = "critical interactive background";
    for (policy, callers) in [
        (pool.to_owned(), "interactive background"),
        (format!("{pool}\nclasses: {{only: {{deadline: 3s, max_output_tokens: 200}}}}"), "only"),
        (format!("{pool}\nidentity: {{tenant: {{header: x-team}}}}\n{oncall}"), all),
        (format!("{pool}\nidentity: {{tenant: {{mtls: uri_san}}}}\n{oncall}"), all),
        (format!("{pool}\nidentity: {{tenant: {{api_keys: {{oncall: {hash}}}}}}}\n{oncall}"), all),
        (format!("{pool}\nrules: [{{match: {{app: 'pager-*', header: {{x-urgent: 'yes'}}}}, class: critical}}]"), all),
        (format!("{pool}\ntenants: {{'*': {{max_active: 12, classes: [interactive, critical]}}}}"), "critical interactive"),
        ("pools: {main: {max_active: 900, requests_per_minute: 3000, adaptive: {min_active: 900}}}".into(), "interactive background"),
        (
            "pools: {a: {max_active: 2}, b: {max_active: 20}}\nmodels: {x: {pool: a}, 'y*': {pool: b, upstream_name: z}}".into(),
            "interactive background",
        ),
    ] {
        let plan = plan(&format!("version: 1\n{policy}"), "length: 6m\nusual_load: 30%", &as_drilled(1)).unwrap();
        let figures = simulate(&plan, USUAL_START).unwrap().weirgate.figures;
        let names: Vec<_> = figures.callers.iter().map(|caller| caller.name.as_str()).collect();
        assert_eq!(names.join(" "), callers, "{policy}");
        assert!(figures.total.calls > 50 && figures.total.useful_share() > Some(0.97), "{policy}\n{figures:#?}");
    }
}

#[test]
fn a_drill_scales_defaults_too_and_keeps_the_order_of_timers() {
    let policy =
        "version: 1\npools: {main: {max_active: 320, requests_per_minute: 600, slowdown: {first_output: 400ms}}}";
    let plan = plan(policy, "length: 6m\nfaults: [{kind: cut, from: 1m}]", &as_drilled(1)).unwrap();
    let (pool, class, ms) = (&plan.policy().pools.raw[0], &plan.policy().classes.raw[1], Duration::from_millis);
    let slowdown = pool.terms.slowdown.unwrap();
    assert_eq!((plan.length, plan.incident()), (ms(36_000), ms(6000)..ms(36_000)));
    assert_eq!(
        [slowdown.first_output, slowdown.sustain, pool.terms.breaker.ramp, class.deadline].map(Duration::from),
        [400, 1450, 3450, 360_450].map(ms)
    );
    assert_eq!((pool.terms.max_active, pool.terms.requests.map(|rate| rate.per_minute)), (32, Some(600.0)));
    assert_eq!((class.terms.max_queue, class.terms.reserve), (50, 0.5));
}

#[test]
fn at_its_own_speed_and_size_a_policy_loses_only_what_leads_outside() {
    let played = plan(SMALLEST, "length: 1m", &Staging::default()).unwrap();
    assert_eq!(played.file.document(), &json!({"version": 1, "pools": {"main": {"max_active": 16}}}));
}

#[test]
fn a_scenario_reads_the_same_however_it_was_saved() {
    let clean = include_str!("../../scenarios/recovery.yaml");
    let calls = |text: &str| plan(EXAMPLE, text, &as_drilled(1)).unwrap().calls;
    assert!(calls(&format!("\u{feff}{}", clean.replace('\n', "  \r\n"))) == calls(clean));
}

#[test]
fn a_mistake_gives_its_path_and_cause() {
    for (line, message) in [
        ("fault: []", "fault: unknown key; did you mean `faults`?"),
        ("faults: [{kind: stal}]", "faults[0].kind: unknown value `stal`; did you mean `stall`?"),
        ("faults: [{kind: cut, share: 0.3}]", "faults[0].share: expected a percentage"),
        ("faults: [{kind: cut}, {kind: cut, pool: mian}]", "faults[1]: there is no pool `mian`"),
        ("faults: [{kind: cut, status: 500}]", "faults[0]: `status` is only for the kind `error`"),
        ("faults: [{kind: error, status: 200}]", "faults[0]: `status` must be from 400 to 599"),
        ("faults: [{kind: slow}]", "faults[0]: `first_output` is missing"),
        ("faults: [{kind: cut, from: 2m}]", "faults[0]: `from` is not before the scenario's end"),
        ("faults: [{kind: cut, from: 30s, until: 10s}]", "faults[0]: `until` is not after `from`"),
        ("traffic: [{class: background}]", "traffic[0]: `load` is missing"),
        ("traffic: [{load: 1, class: bulk}]", "traffic[0]: there is no class `bulk`"),
        ("traffic: [{load: 1, class: critical, tenant: etl}]", "the tenant `etl` may not use the class `critical`"),
        ("traffic: [{load: 1}, {load: 2}]", "traffic[1]: other traffic is also called `interactive`"),
        ("traffic: [{load: 1, headers: {'a b': c}}]", "traffic[0]: headers: `a b` is no header's name"),
        ("traffic: [{load: 1, headers: {Host: c}}]", "traffic[0]: headers: `host` is set by the drill"),
        ("traffic: [{load: 101}]", "traffic[0]: `load` is a multiple of the pool's capacity"),
        ("usual_load: 0%", "there is no traffic"),
        ("expect: {protected: $all}", "expect.protected: there is no role `$all`"),
        ("expect: {grace: 1m}", "expect.grace: it covers the whole incident"),
    ] {
        let error = plan(EXAMPLE, &format!("length: 1m\n{line}"), &Staging::default())
            .and_then(|plan| plan.check())
            .unwrap_err();
        assert!(format!("{error:#}").contains(message), "{line}: {error:#}");
    }
}
