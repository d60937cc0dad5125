//! Reading a policy: what is accepted, and what an author is told.

use std::time::Duration;

use prost::Message;
use prost_types::value::Kind;
use serde_json::Value;
use weirgate_core::policy::{Policy, PolicyError};

const KEY: &str = "sk-live-4f9a";
const FULL: &str = "other_requests: deny
max_body_bytes: 2MiB
identity: {tenant: {header: X-Team}}
pools:
  main: {url: 'https://llm.example/v1', credential: {env: MAIN_KEY}, max_active: 16, adaptive: {min_active: 4}}
  spare: {cluster: other, max_active: 8, requests_per_minute: 0.5, stream_usage: false, trusted_for: [restricted]}
models: {big: {pool: main, price: {input: 0.3, output: 15}}, 'small*': {pool: spare, price: {input: 1}}}
classes:
  interactive: {deadline: 30s, reserve: 50%, fallback: [{from: big, to: small-1, workloads: classify}]}
  background: {deadline: 10m, min_share: 10%, preemptible: true}
rules: [{match: {app: etl*}, class: background, sensitivity: restricted}]
tenants: {etl: {weight: 2, budget: {amount: 50, per: day}}, '*': null}";

/// The smallest policy, with the top-level keys of `yaml` put over it.
fn document(yaml: &str) -> Value {
    let mut all = serde_json::json!({"version": 1, "pools": {"main": {"max_active": 4}}});
    all.as_object_mut().unwrap().extend(serde_saphyr::from_str::<serde_json::Map<_, _>>(yaml).unwrap());
    all
}

fn read(yaml: &str) -> Result<Policy, PolicyError> {
    weirgate_config::from_value(document(yaml))
}

fn pool(keys: &str) -> String {
    format!("pools: {{main: {{max_active: 4, {keys}}}}}")
}

#[track_caller]
fn is_refused(yaml: &str, path: &str, words: &str) {
    let error = read(yaml).map(|_| yaml).unwrap_err();
    assert!(error.path() == path && error.to_string().contains(words), "{yaml} gave: {error}");
}

/// As Envoy hands over inline YAML. With `as_text`, numbers arrive as strings.
fn inline(value: &Value, as_text: bool) -> prost_types::Value {
    let kind = match value {
        Value::Null => Kind::NullValue(0),
        Value::Bool(flag) => Kind::BoolValue(*flag),
        Value::Number(number) if as_text => Kind::StringValue(number.to_string()),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap()),
        Value::String(text) => Kind::StringValue(text.clone()),
        Value::Array(items) => {
            Kind::ListValue(prost_types::ListValue { values: items.iter().map(|it| inline(it, as_text)).collect() })
        }
        Value::Object(_) => Kind::StructValue(inline_fields(value, as_text)),
    };
    prost_types::Value { kind: Some(kind) }
}

fn inline_fields(object: &Value, as_text: bool) -> prost_types::Struct {
    let fields = object.as_object().unwrap().iter().map(|(key, value)| (key.clone(), inline(value, as_text)));
    prost_types::Struct { fields: fields.collect() }
}

#[test]
fn a_policy_tells_envoy_what_it_needs() {
    let policy = read(FULL).unwrap();
    let upstreams: Vec<_> = policy
        .pools
        .iter()
        .map(|it| (&*it.cluster, it.url.is_some(), it.credential.as_ref().and_then(|it| Some(it.secret()?.name()))))
        .collect();
    assert_eq!(upstreams, [("main", true, Some("MAIN_KEY")), ("other", false, None)]);
    assert_eq!((policy.max_body_bytes, policy.longest_deadline().into()), (2 << 20, Duration::from_secs(600)));
}

#[test]
fn json_and_inline_yaml_read_alike_also_with_numbers_as_text() {
    // What comes before `mode` is the text that it was read from, and that text's hash.
    let meaning = |policy: Policy| format!("{policy:?}").split_once(" mode: ").unwrap().1.to_owned();
    let (written, expected) = (document(FULL), meaning(read(FULL).unwrap()));
    let [numbers, texts] = [false, true].map(|as_text| inline_fields(&written, as_text).encode_to_vec());
    for bytes in [written.to_string().into_bytes(), format!("\n{written:#}\r\n").into_bytes(), numbers, texts] {
        assert_eq!(meaning(weirgate_config::from_configuration(&bytes).unwrap()), expected);
    }
}

#[test]
fn a_configuration_that_is_no_policy_says_why() {
    for (bytes, words) in [("", "`version` is missing"), ("version: 1", "not JSON"), ("\"text\"", "a map with")] {
        let error = weirgate_config::from_configuration(bytes.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_comma_in_a_number_is_named() {
    for (yaml, path) in [
        ("classes: {a: {max_output_tokens: 2,000}}", "classes.a.000"),
        ("classes: {a: {max_wait: 1,5s}}", "classes.a.5s"),
        ("models: {a: {price: {input: 1, output: 0,60}}}", "models.a.price.60"),
    ] {
        is_refused(yaml, path, "a comma cut a number");
    }
}

#[test]
fn a_misspelt_key_or_name_gets_the_nearest_one() {
    for (yaml, path, nearest) in [
        ("clases: {}", "clases", "classes"),
        (&pool("max_actve: 1"), "pools.main.max_actve", "max_active"),
        ("other_requests: denny", "other_requests", "deny"),
        ("models: {big: {pool: mian}}", "models.big.pool", "main"),
        ("default_class: Critical", "default_class", "critical"),
        ("rules: [{match: {app: a}, class: backgrond}]", "rules[0].class", "background"),
        ("tenants: {a: {classes: [interactiv]}}", "tenants.a.classes", "interactive"),
        ("models: {small: {}}\nclasses: {a: {fallback: [{from: smal, to: x}]}}", "classes.a.fallback[0].from", "small"),
    ] {
        is_refused(yaml, path, &format!("did you mean `{nearest}`?"));
    }
}

#[test]
fn an_impossible_value_gets_its_path_and_a_fix() {
    for (yaml, path, fix) in [
        ("version: 2", "version", "write `version: 1`"),
        ("pools: {}", "pools", "such as"),
        ("pools: {main: {}}", "pools.main", "`max_active` is missing"),
        ("pools: {main: {max_active: 0}}", "pools.main.max_active", "from 1"),
        ("pools: {main: {max_active: 1.5}}", "pools.main.max_active", "whole number"),
        ("pools: {a: {max_active: 1}, b: {max_active: 1}}", "models", "say which"),
        (&pool("burst: 5"), "pools.main.burst", "add `requests_per_minute`"),
        (&pool("tokens_per_minute: NaN"), "pools.main.tokens_per_minute", "a number from"),
        (&pool("adaptive: {min_active: 5}"), "pools.main.adaptive.min_active", "at most 4"),
        (&pool("breaker: {failure_rate: 0%}"), "pools.main.breaker.failure_rate", "try 50%"),
        (&pool("url: llm.example"), "pools.main.url", "http://"),
        ("max_body_bytes: 1GiB", "max_body_bytes", "at most 256MiB"),
        ("classes: {a: {deadline: 30}}", "classes.a.deadline", "with a unit"),
        ("classes: {a: {reserve: 0.5}}", "classes.a.reserve", "such as 10%"),
        ("classes: {a: {}, b: {}}", "classes.a", "`priority` is missing"),
        ("classes: {interactive: {reserve: 70%}, background: {min_share: 40%}}", "classes", "110%"),
        ("classes: {a: {retry: {max_attempts: 11}}}", "classes.a.retry.max_attempts", "at most 10"),
        ("classes: {a: {reduce: {workloads: chat}}}", "classes.a.reduce", "allows nothing"),
        ("classes: {critical: {reduce: {duplicates: true}}}", "classes.critical.reduce", "keeps its quality"),
        ("models: {a: {supports: [image]}}", "models.a.supports", "did you mean `images`"),
        (&pool("slowdown: {sustain: 5s}"), "pools.main.slowdown", "`first_output` is missing"),
        ("escalations: [{when: {pool: main}, pause: background}]", "escalations[0].when", "`pool` with `stage`"),
        ("escalations: [{when: {pool: main, queued: 1}}]", "escalations[0]", "exactly one action"),
        ("escalations: [{when: {pool: main, queued: 1}, puase: background}]", "escalations[0]", "did you mean `pause`"),
        ("escalations: [{when: {pool: main, queued: 1}, pause: backgrond}]", "escalations[0].pause", "`background`"),
        ("escalations: [{when: {pool: main, queued: 1}, limit: {pool: main}}]", "escalations[0].limit", "`max_active`"),
        ("escalations: [{when: {tenant: a, budget_used: 9%}, pause: background}]", "escalations[0].when", "no budget"),
        ("operators: {a: {token_sha256: abc}}", "operators", "a.token_sha256: expected the key's SHA-256"),
        ("models: {'a*b': {}}", "models.a*b", "only come last"),
        ("tenants: {'team-*': {}}", "tenants.team-*", "list each tenant"),
        ("tenants: {a: {weight: -1}}", "tenants.a.weight", "from 0.001"),
        ("tenants: {a: {budget: {amount: 5, per: day}}}", "models.*.price", "add a price"),
        ("identity: {tenant: {header: a, jwt_claim: sub}}", "identity.tenant", "exactly one"),
    ] {
        is_refused(yaml, path, fix);
    }
}

#[test]
fn a_fleet_that_could_not_meet_is_refused() {
    for (etcd, key, words) in [
        ("", "", "either `url`"),
        ("url: 'http://a', cluster: etcd", "", "either `url`"),
        ("url: 'http://a:2379/v3'", ".url", "no path"),
        ("url: 'http://a', user: me", "", "together"),
        ("url: 'http://a', tls: {ca: ca.pem}", ".tls", "https://"),
        ("url: 'https://a', tls: {cert: me.pem}", ".tls", "together"),
    ] {
        is_refused(&format!("fleet: {{etcd: {{{etcd}}}}}"), &format!("fleet.etcd{key}"), words);
    }
    is_refused("fleet: {etcd: {cluster: etcd}, lease: 1s}", "fleet.lease", "from 3s");
    is_refused("fleet: {etcd: {cluster: etcd}, name: a/b}", "fleet.name", "no `/`");
    let pasted =
        read(&format!("fleet: {{etcd: {{cluster: etcd, user: me, password: {KEY}}}}}")).unwrap_err().to_string();
    assert!(pasted.starts_with("fleet.etcd.password") && !pasted.contains(KEY), "{pasted}");
}

#[test]
fn a_cache_that_could_not_work_is_refused() {
    let models = "models: {big: {protocols: [chat]}, 'embed-*': {}}";
    for (cache, key, words) in [
        ("max_bytes: 64", "max_bytes", "give a unit"),
        ("ttl: 0s", "ttl", "from 1ms"),
        ("semantic: {model: bigg}", "semantic.model", "did you mean `big`"),
        ("semantic: {model: big}", "semantic.model", "lack `embeddings`"),
        ("semantic: {model: 'embed-*'}", "semantic.model", "name one model"),
        ("semantic: {model: embed-1, similarity: 95}", "semantic.similarity", "from 0.5 to 1"),
    ] {
        let yaml = format!("{models}\nclasses: {{a: {{cache: {{{cache}}}}}}}");
        is_refused(&yaml, &format!("classes.a.cache.{key}"), words);
    }
}

#[test]
fn a_batch_must_fit_a_provider_and_should_fit_its_class() {
    for inputs in [1, 2049] {
        let yaml = format!("classes: {{a: {{batch: {{max_inputs: {inputs}}}}}}}");
        is_refused(&yaml, "classes.a.batch.max_inputs", "2 to 2048");
    }
    let warnings = |class: &str| {
        weirgate_config::warnings(&read(&format!("classes: {{a: {{{class}, batch: {{max_wait: 1s}}}}}}")).unwrap())
    };
    let counts = ["max_wait: 1s", "max_wait: 999ms", "deadline: 1999ms"].map(|class| warnings(class).len());
    assert_eq!(counts, [0, 1, 1]);
}

#[test]
fn defer_needs_a_store_and_a_credential_and_stores_no_key() {
    let policy = |s3: &str, store: &str, defer: &str| {
        let pools = pool("credential: {env: KEY, header: x-own-key}");
        format!(
            "{pools}\nstore: {{s3: {{url: 'http://s3', bucket: jobs, {s3}}}, {store}}}\nclasses: {{a: {{defer: {{{defer}}}}}}}"
        )
    };
    read(&policy("prefix: /team/a/", "", "headers: traceparent")).unwrap();
    is_refused("classes: {a: {defer: {}}}", "classes.a.defer", "add `store");
    is_refused(
        &policy("", "", "").replace(", credential: {env: KEY, header: x-own-key}", ""),
        "classes.a.defer",
        "`credential`",
    );
    for header in ["Authorization", "cookie", "x-own-key"] {
        is_refused(&policy("", "", &format!("headers: {header}")), "classes.a.defer.headers", "account");
    }
    is_refused(&policy("prefix: a/../b", "", ""), "store.s3.prefix", "letters");
    is_refused(&policy("", "", "").replace("//s3", "//s3/jobs"), "store.s3.url", "no path");
    is_refused(&policy("", "takeover_after: 1s", ""), "store.takeover_after", "at least 3s");
    let pasted = read(&policy(&format!("credential: {KEY}"), "", "")).unwrap_err().to_string();
    assert!(pasted.starts_with("store.s3.credential") && !pasted.contains(KEY), "{pasted}");
}

#[test]
fn a_key_pasted_in_the_wrong_place_is_never_echoed() {
    let in_pool = [
        "credential: KEY",
        "credential: {env: KEY}",
        "credential: {value: KEY}",
        "credential: {env: MAIN, header: 'Authorization: Bearer KEY'}",
        "api_key: KEY",
        "url: 'https://user:KEY@llm.example'",
        "url: 'https://llm.example/v1?key=KEY'",
    ];
    let as_hash = ["KEY", "[KEY]", "{acme: KEY}", "{acme: [KEY]}"];
    let as_hash = as_hash.map(|keys| format!("identity: {{tenant: {{api_keys: {keys}}}}}"));
    let as_token =
        ["KEY", "{a: KEY}", "{a: {token: KEY}}", "{a: {token_sha256: KEY}}"].map(|it| format!("operators: {it}"));
    let for_a_map =
        ["pools: {main: 'https://llm.example?key=KEY'}", "fleet: {etcd: 'https://me:KEY@etcd'}", "store: {s3: KEY}"];
    for yaml in in_pool.map(pool).into_iter().chain(as_hash).chain(as_token).chain(for_a_map.map(String::from)) {
        let error = read(&yaml.replace("KEY", KEY)).unwrap_err().to_string();
        assert!(!error.contains(KEY), "{error}");
    }
}

#[test]
fn what_is_legal_but_unwise_gets_one_warning() {
    let two_pools = "pools: {main: {max_active: 1}, idle: {max_active: 1}}\nmodels: {big: {pool: main}}";
    for (yaml, path) in [
        (two_pools, "pools.idle:"),
        ("tenants: {acme: {weight: 2}}", "tenants:"),
        ("classes: {a: {deadline: 1s, max_wait: 2s}}", "classes.a.max_wait:"),
        ("classes: {a: {deadline: 1s, stall_timeout: 2s}}", "classes.a.stall_timeout:"),
        ("classes: {a: {reduce: {duplicates: true}}}", "classes.a.reduce:"),
        ("classes: {a: {preemptible: true}}", "classes.a.preemptible:"),
        ("classes: {a: {fallback: [{from: big, to: small}]}}", "classes.a.fallback[0]:"),
        ("rules: [{match: {app: pager}, class: critical}]", "rules[0]:"),
        ("rules: [{match: {app: hr}, sensitivity: secret}]", "rules[0].sensitivity:"),
    ] {
        let warnings = weirgate_config::warnings(&read(yaml).unwrap());
        assert!(matches!(&warnings[..], [only] if only.starts_with(path)), "{yaml} gave {warnings:?}");
    }
    assert_eq!(
        [weirgate_config::warnings(&read("{}").unwrap()), weirgate_config::warnings(&read(FULL).unwrap())].concat(),
        [""; 0]
    );
}
