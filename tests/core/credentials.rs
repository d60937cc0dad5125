//! Short-lived credentials: how a policy names them, and when tokens are renewed.

use std::cell::Cell;
use std::rc::Rc;

use serde_json::{Value, json};
use weirgate_core::host::Fetch;
use weirgate_core::policy::{FILES_CLUSTER, Grant, Policy, PolicyError, Proof, token_cluster};

use crate::status::{OPERATORS, operator};
use crate::world::{Answer, Call, MINUTE, MS, Micros, Record, SECOND, World, call, every, fetched, find};

const TOKEN_URL: &str = "https://login.test/tenant/oauth2/v2.0/token";
const CLIENT: &str = "token_url: 'https://login.test/tenant/oauth2/v2.0/token', client_id: app";
const AWS: &str = "url: 'http://aws.test', credential: {aws: {region: us-east-1}}";

fn read(pools: &str) -> Result<Policy, PolicyError> {
    let pools: Value = serde_saphyr::from_str(pools).unwrap();
    weirgate_config::from_value(json!({"version": 1, "pools": pools, "models": {"big": {"pool": "main"}}}))
}

fn proof(keys: &str) -> Result<Proof, PolicyError> {
    let policy = read(&format!("main: {{max_active: 1, {keys}}}"))?;
    Ok(policy.pools.into_iter().next().unwrap().credential.unwrap().proof)
}

#[test]
fn the_url_gives_the_service_and_the_region() {
    for (host, written, service, region) in [
        ("bedrock-runtime.us-east-1.amazonaws.com", "", "bedrock", "us-east-1"),
        ("Bedrock-Runtime-FIPS.us-gov-west-1.amazonaws.com", "", "bedrock", "us-gov-west-1"),
        ("vpce-0a-b.bedrock-runtime.eu-west-3.vpce.amazonaws.com", "", "bedrock", "eu-west-3"),
        ("bedrock-mantle.us-west-2.api.aws", "", "bedrock-mantle", "us-west-2"),
        ("bedrock.corp.test", "region: eu-north-1", "bedrock", "eu-north-1"),
    ] {
        let found = proof(&format!("url: 'https://{host}', credential: {{aws: {{{written}}}}}"));
        let Ok(Proof::Signature(scope)) = found else { panic!("{host}: {found:?}") };
        assert_eq!((scope.service, &*scope.region), (service, region));
    }
}

#[test]
fn only_entra_has_a_usual_scope() {
    let other = "token_url: 'https://id.test/token', client_id: app";
    for (host, client, expected) in [
        ("a.openai.azure.com", CLIENT, Some("https://cognitiveservices.azure.com/.default")),
        ("a.services.ai.azure.com", CLIENT, Some("https://ai.azure.com/.default")),
        ("a.openai.azure.com", &format!("{CLIENT}, scope: own"), Some("own")),
        ("llm.test", other, None),
    ] {
        let found = proof(&format!("url: 'https://{host}', credential: {{oauth2: {{{client}, secret_env: S}}}}"));
        let Ok(Proof::Token(Grant::Client { scope, .. })) = found else { panic!("{host}: {found:?}") };
        assert_eq!(scope.as_deref(), expected);
    }
}

#[test]
fn a_mistake_is_named_and_a_pasted_secret_is_not_repeated() {
    for (keys, words) in [
        ("cluster: own, credential: {aws: {region: us-east-1}}", "made from a `url`"),
        ("url: 'https://bedrock.corp.test', credential: {aws: {}}", "names no region"),
        ("url: 'http://a', credential: {aws: {region: a/b}}", "aws.region"),
        ("url: 'http://a', credential: {aws: {region: a}, header: x-key}", "credential.header"),
        ("credential: {env: KEY, google: {key_file: a}}", "only one of"),
        (&format!("credential: {{oauth2: {{{CLIENT}}}}}"), "`secret_env` or `secret_file`"),
        (&format!("credential: {{oauth2: {{{CLIENT}, secret_env: PASTED~}}}}"), "not its value"),
        (&format!("credential: {{oauth2: {{{CLIENT}, client_secret: PASTED}}}}"), "not the secret"),
        ("credential: {oauth2: PASTED}", "not the secret"),
        ("credential: {google: PASTED}", "not the key"),
        ("credential: {aws: PASTED}", "environment"),
    ] {
        let error = proof(keys).unwrap_err().to_string();
        assert!(error.contains(words) && !error.contains("PASTED"), "{keys}: {error}");
    }
    let shared = read(&format!("{{main: {{max_active: 1, {AWS}}}, other: {{max_active: 1, cluster: main}}}}"));
    assert_eq!(shared.unwrap_err().path(), "pools.other.cluster");
}

fn policy(credential: &str) -> String {
    let pools = format!("pools: {{main: {{max_active: 50, credential: {credential}}}, spare: {{max_active: 50}}}}");
    format!("{pools}\nmodels: {{big: {{pool: main}}, small: {{pool: spare}}}}{OPERATORS}")
}

fn client() -> String {
    policy(&format!("{{oauth2: {{{CLIENT}, secret_env: SECRET}}}}"))
}

/// Its tokens last 100 seconds, and each is the time of its issue. Returns the status with which it answers.
fn token_server(world: &World, takes: Micros) -> Rc<Cell<u16>> {
    let status = Rc::new(Cell::new(200));
    let answer = status.clone();
    world.serve(&token_cluster(&TOKEN_URL.parse().unwrap()), move |now, _| {
        (takes, fetched(answer.get(), json!({"access_token": now.to_string(), "expires_in": 100}).to_string()))
    });
    status
}

fn asked(world: &World) -> Vec<(Micros, Fetch)> {
    world.fetches().into_iter().filter(|(_, call)| call.cluster != FILES_CLUSTER).collect()
}

fn age_of_token(record: &Record) -> Micros {
    let token = find(&record.sent_headers, "authorization").unwrap().strip_prefix("Bearer ").unwrap();
    record.sent.unwrap() - token.parse::<Micros>().unwrap()
}

fn fault(world: &World) -> Value {
    world.route(&operator(), "GET", "status", "").1["pools"][0]["fault"].clone()
}

#[test]
fn one_worker_renews_a_token_at_half_its_life_through_reloads_and_crashes() {
    let mut world = World::new(&client());
    token_server(&world, 300 * MS);
    world.send_all(every(SECOND, 290, call("only").lasting(10 * MS)));
    world.run_until(70 * SECOND + 500 * MS);
    world.reload(&client().replace("50", "51"));
    world.run_until(120 * SECOND + 500 * MS);
    world.kill(2);
    world.run_until(291 * SECOND);
    for record in world.records().iter() {
        assert!(record.status == 200 && age_of_token(record) < 51 * SECOND, "{record:?}");
    }
    assert_eq!(asked(&world).len(), 6);
}

#[test]
fn another_worker_asks_if_the_one_that_was_asking_dies() {
    let world = World::new(&client());
    token_server(&world, 2 * SECOND);
    world.run_until(51 * SECOND);
    assert_eq!(asked(&world).len(), 2);
    (0..4).for_each(|worker| world.kill(worker));
    world.run_until(60 * SECOND);
    assert!(age_of_token(&world.ask(call("only"))) < 5 * SECOND);
}

#[test]
fn a_token_outlasts_its_servers_outage_and_is_never_sent_near_its_end() {
    let world = World::new(&client());
    let status = token_server(&world, 10 * MS);
    world.run_until(SECOND);
    status.set(500);
    assert_eq!(world.ask(call("only").at(88 * SECOND)).status, 200);
    assert_eq!(fault(&world), "its token is not being renewed: its token server answered 500");

    world.send_all(every(100 * MS, 50, call("only").at(91 * SECOND)));
    world.run_until(100 * SECOND);
    // The breaker shuts the pool on the way, and those refusals have the cause too.
    assert!(world.records().iter().any(|it| it.decisions[0]["attempts"] == 0));
    for record in &world.records()[1..] {
        assert!(record.status == 503 && record.visits.is_empty() && record.body.contains("answered 500"), "{record:?}");
        assert!(record.decisions[0]["cause"].as_str().unwrap().contains("answered 500"));
    }
    assert_eq!(fault(&world), "it has no credential: its token server answered 500");
    assert!((8..20).contains(&asked(&world).len()), "it backs off");

    status.set(200);
    assert_eq!(world.ask(call("only").at(3 * MINUTE)).status, 200);
    assert_eq!(["credential_failed", "credential_restored"].map(|event| world.audit(event).len()), [1, 1]);
}

#[test]
fn a_silent_token_server_holds_up_only_its_own_pool_and_not_for_long() {
    let world = World::new(&client());
    token_server(&world, MINUTE);
    let calls = world.send_all([call("only"), call("only").naming("small")]);
    world.run_until(6 * SECOND);
    let [own, other] = [0, 1].map(|at| world.record(calls[at]));
    assert!(own.status == 503 && own.visits.is_empty() && own.body.contains("its token server"), "{own:?}");
    assert!(own.ended > Some(4 * SECOND) && other.visits[0].1 < 100 * MS);
}

#[test]
fn a_token_that_the_provider_rejects_is_replaced_early_but_not_again_and_again() {
    let world = World::new(&client());
    token_server(&world, 10 * MS);
    world.set_main(Answer::error(401));
    world.send_all(every(100 * MS, 150, call("only")));
    world.run_until(19 * SECOND);
    assert_eq!(asked(&world).iter().map(|(at, _)| at / SECOND).collect::<Vec<_>>(), [0, 10]);
}

#[test]
fn a_new_secret_in_the_file_is_used_for_the_next_token() {
    let world = World::new(&policy(&format!("{{oauth2: {{{CLIENT}, secret_file: s}}}}")));
    world.serve(FILES_CLUSTER, |now, _| (MS, fetched(200, if now < 20 * SECOND { "old\n" } else { "new&\n" })));
    token_server(&world, 10 * MS);
    assert_eq!(world.ask(call("only")).status, 200);
    world.run_until(MINUTE);
    let bodies: Vec<_> = asked(&world).into_iter().map(|(_, call)| String::from_utf8(call.body).unwrap()).collect();
    assert!(bodies[0].contains("&client_secret=old&") && bodies[1].contains("&client_secret=new%26&"), "{bodies:?}");
}

#[test]
fn a_bad_key_file_or_a_missing_cluster_is_named() {
    let account = json!({"type": "service_account", "client_email": "a@b.test", "private_key": "PASTED"});
    let with = |key: &str, value: &str| {
        let mut file = account.clone();
        file[key] = value.into();
        file.to_string()
    };
    for (file, words) in [
        ("PASTED".into(), "it is not JSON"),
        (with("type", "external_account"), "`service_account`"),
        (with("client_email", ""), "`client_email`"),
        (with("token_uri", "/token"), "`token_uri`"),
        (account.to_string(), "not an RSA key"),
    ] {
        let world = World::new(&policy("{google: {key_file: account.json}}"));
        world.serve(FILES_CLUSTER, move |_, _| (MS, fetched(200, file.clone())));
        let record = world.ask(call("only"));
        assert!(
            record.visits.is_empty() && record.body.contains(words) && !record.body.contains("PASTED"),
            "{record:?}"
        );
    }
    assert!(World::new(&client()).ask(call("only")).body.contains("through the cluster `weirgate-token-"));
}

#[test]
fn only_a_signing_pool_is_believed_that_a_request_was_not_signed() {
    for (keys, is_believed) in [(AWS, true), ("credential: {env: KEY}", false)] {
        let world = World::new(&format!("pools: {{main: {{max_active: 4, {keys}}}}}{OPERATORS}"));
        world.set_main(Answer::error(503).with("x-weirgate-unsigned", 1));
        assert_eq!(world.ask(call("only")).body.contains("no AWS keys"), is_believed);
        assert_eq!(fault(&world).is_string(), is_believed);
    }
}

#[test]
fn observing_does_not_let_a_denied_request_be_signed() {
    let world = World::new(&format!("mode: observe\npools: {{main: {{max_active: 4, {AWS}}}}}"));
    let record = world.ask(Call { method: "GET", ..call("only").to("/v1/files") });
    assert!(record.status == 403 && record.visits.is_empty() && record.body.contains("other_requests"), "{record:?}");
}
