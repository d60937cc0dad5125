//! A request that names a model goes to that model's pool and is admitted like any call, whatever its path.

use serde_json::json;

use crate::world::{Answer, Call, MS, World, call, find};

const PATHS: [&str; 9] = [
    "/v1/completions",
    "/v1/rerank",
    "/v1/moderations",
    "/v1/images/generations",
    "/v1/audio/speech",
    "/v1/responses/compact",
    "/v1beta/interactions",
    "/api/chat",
    "/v3/new/next-year",
];

fn world(rest: &str) -> World {
    World::new(&format!(
        "pools: {{main: {{max_active: 9, credential: {{env: OUTSIDE}}}}, own: {{max_active: 1, credential: {{env: OWN}}}}}}
models: {{big: {{pool: main, price: {{input: 1}}}}, llama: {{pool: own, price: {{input: 1000000, output: 1000000}}}}}}
{rest}"
    ))
}

fn ask(path: &'static str) -> Call {
    call("only").plain().naming("llama").to(path).capped(100)
}

#[test]
fn it_gets_its_models_pool_and_key_and_a_slot() {
    for (path, rest) in PATHS.into_iter().flat_map(|path| [(path, ""), (path, "other_requests: pass")]) {
        let world = world(rest);
        let calls = world.send_all([ask(path), ask(path).at(MS)]);
        world.finish();
        let [first, second] = [0, 1].map(|at| world.record(calls[at]));
        assert_eq!((first.pools(), second.pools()), (vec!["own"], vec!["own"]), "{path}");
        assert!(first.sent_headers.iter().any(|(_, value)| value.ends_with("key-of-OWN")), "{path}");
        assert!(second.sent >= first.ended, "{path}");
    }
}

#[test]
fn it_is_charged_what_it_reports_or_an_estimate() {
    let budget = "tenants: {anyone: {budget: {amount: 100000, per: day}}}";
    for (path, reply, cost) in [
        ("/v1/completions", json!({"usage": {"prompt_tokens": 5, "completion_tokens": 7}}), 12.0..12.1),
        ("/v1/rerank", json!({"usage": {"total_tokens": 9}}), 9.0..9.1),
        ("/v1beta/interactions", json!({"usage": {"total_input_tokens": 5, "total_output_tokens": 7}}), 12.0..12.1),
        ("/api/chat", json!({"done": true, "prompt_eval_count": 5, "eval_count": 7}), 12.0..12.1),
        ("/v1/moderations", json!({"results": []}), 20.0..200.0),
    ] {
        let world = world(budget);
        world.set_provider(move |_| Answer::saying(&reply));
        let it = world.ask(ask(path));
        assert!(it.status == 200 && cost.contains(&it.noted("cost").as_f64().unwrap()), "{path}: {it:?}");
    }
}

#[test]
fn a_model_that_is_not_listed_and_a_body_that_names_none_go_nowhere() {
    for path in PATHS {
        let world = world("other_requests: pass");
        for request in [ask(path).naming("unlisted"), ask(path).having("model", json!(null))] {
            let it = world.ask(request);
            assert!(it.sent.is_none() && [400, 403].contains(&it.status), "{path}: {it:?}");
        }
    }
}

#[test]
fn a_key_goes_where_its_provider_wants_it() {
    for (provider, path, header) in [
        ("", "/openai/v1/chat/completions", "authorization"),
        ("", "/openai/deployments/big/chat/completions?api-version=1", "api-key"),
        ("provider: azure,", "/openai/v1/chat/completions", "api-key"),
        ("url: 'https://api.groq.com',", "/openai/v1/chat/completions", "authorization"),
    ] {
        let world = World::new(&format!("pools: {{main: {{{provider} max_active: 1, credential: {{env: KEY}}}}}}"));
        let it = world.ask(call("only").to(path));
        assert!(find(&it.sent_headers, header).is_some_and(|key| key.ends_with("key-of-KEY")), "{it:?}");
    }
}

#[test]
fn a_model_in_its_body_does_not_get_a_servers_controls_the_pools_key() {
    for (rest, path, is_sent) in [
        ("", "/sleep", true),
        ("", "/user/new", true),
        ("", "/v1/load_lora_adapter", true),
        ("other_requests: deny", "/v3/new/next-year", false),
    ] {
        let it = world(rest).ask(ask(path));
        assert_eq!((it.sent.is_some(), find(&it.sent_headers, "authorization")), (is_sent, None), "{path}");
    }
    assert!(world("other_requests: deny").ask(ask("/v1/rerank")).is_whole);
}

#[test]
fn what_is_admitted_as_a_call_is_sent_as_nothing_else() {
    for (method, said, path) in [
        ("DELETE", "POST", "/v1/responses/resp_1"),
        ("POST", "DELETE", "/v1/responses/resp_1"),
        ("GET", "POST", "/v1/chat/completions"),
        ("GET", "POST", "/v1beta/models/llama:generateContent"),
    ] {
        let it = world("").ask(Call { method, ..ask(path).with("x-http-method-override", said) });
        assert_eq!((find(&it.sent_headers, ":method").unwrap_or(method), it.noted("attempts")), ("POST", &json!(1)));
        assert!(it.removed_headers.iter().any(|name| name == "x-http-method-override"), "{path}");
    }
}

#[test]
fn a_call_that_cannot_be_capped_needs_its_whole_worst_case() {
    let world = world("tenants: {anyone: {budget: {amount: 1000, per: day}}}");
    let open = Call { cap: None, ..ask("/v1beta/interactions") };
    assert_eq!(world.ask(open).refusal(), (429, "budget_exhausted"));
}

#[test]
fn googles_name_for_a_model_as_a_resource_is_understood_and_kept() {
    let world = World::new("pools: {main: {max_active: 1}}\nmodels: {flash: {upstream_name: gemini-flash}}");
    let it = world.ask(call("only").plain().to("/v1beta/cachedContents").naming("publishers/google/models/flash"));
    assert_eq!(it.sent_body["model"], "publishers/google/models/gemini-flash");
}
