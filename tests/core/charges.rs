//! The charge is what the provider bills.

use serde_json::{Value, json};

use crate::world::{Answer, Call, MS, Record, SECOND, World, call, event};

const PRICE: &str = "input: 3, output: 15, cache_write: 3.75";

fn world(price: &str) -> World {
    World::new(&format!(
        "pools: {{main: {{max_active: 9}}}}\nmodels: {{big: {{price: {{{price}}}}}}}
tenants: {{anyone: {{budget: {{amount: 1000, per: day}}}}}}"
    ))
}

fn chat() -> Call {
    call("only").plain().capped(1000)
}

fn message() -> Call {
    chat().to("/v1/messages")
}

fn answered(price: &str, request: Call, body: impl ToString) -> Record {
    let world = world(price);
    world.set_main(Answer::saying(body));
    world.ask(request)
}

fn tokens(it: &Record) -> [u64; 2] {
    ["input_tokens", "output_tokens"].map(|field| it.noted(field).as_u64().unwrap())
}

/// In millionths.
fn cost(price: &str, request: Call, body: Value) -> u64 {
    (answered(price, request, body).noted("cost").as_f64().unwrap() * 1e6).round() as u64
}

#[test]
fn reasoning_is_charged_once_whether_it_is_counted_within_the_answer_or_beside_it() {
    for (completion, total) in [(60, json!(1000)), (60, json!(null)), (960, json!(1000))] {
        let usage = json!({
            "prompt_tokens": 40, "completion_tokens": completion, "total_tokens": total,
            "completion_tokens_details": {"reasoning_tokens": 900},
        });
        assert_eq!(tokens(&answered(PRICE, chat(), json!({"usage": usage}))), [40, 960]);
    }
}

#[test]
fn a_zero_that_stands_for_not_given_erases_nothing() {
    let events = [
        json!({"type": "message_start", "message": {"usage": {"input_tokens": 20, "output_tokens": 1}}}),
        json!({"type": "message_delta", "usage": {"input_tokens": 0, "output_tokens": 9}}),
        json!({"type": "message_stop"}),
    ];
    assert_eq!(tokens(&answered(PRICE, Call { streams: true, ..message() }, events.map(event).concat())), [20, 9]);
}

#[test]
fn usage_is_found_behind_a_deeply_nested_value() {
    for depth in [70, 5000] {
        let (open, close) = ("[{\"a\":".repeat(depth / 2), "}]".repeat(depth / 2));
        let body = format!(r#"{{"deep":{open}1{close},"usage":{{"prompt_tokens":7,"completion_tokens":8}}}}"#);
        assert_eq!(tokens(&answered(PRICE, chat(), body)), [7, 8]);
    }
}

#[test]
fn a_cache_write_for_an_hour_costs_twice_the_input_unless_the_policy_says_otherwise() {
    let writing = |for_an_hour: u32| {
        let spans =
            json!({"ephemeral_5m_input_tokens": 100_000 - for_an_hour, "ephemeral_1h_input_tokens": for_an_hour});
        json!({"usage": {"input_tokens": 0, "cache_creation_input_tokens": 100_000, "cache_creation": spans}})
    };
    assert_eq!([100_000, 0].map(|tokens| cost(PRICE, message(), writing(tokens))), [600_000, 375_000]);
    assert_eq!(cost(&format!("{PRICE}, cache_write_1h: 5"), message(), writing(100_000)), 500_000);
}

#[test]
fn a_tier_is_held_as_asked_for_and_settled_as_reported() {
    let (priority, fast) = (chat().having("service_tier", "priority".into()), message().having("speed", "fast".into()));
    let of_chat = |tier: Value| json!({"service_tier": tier, "usage": {"prompt_tokens": 0, "completion_tokens": 100}});
    let of_message = |speed: &str| json!({"usage": {"input_tokens": 0, "output_tokens": 100, "speed": speed}});
    for (tiers, request, reply, multiple) in [
        ("{}", &priority, of_chat("priority".into()), 2.0),
        ("{}", &priority, of_chat("default".into()), 1.0),
        ("{}", &priority, of_chat(Value::Null), 2.0),
        ("{priority: 1.8}", &priority, of_chat("priority".into()), 1.8),
        ("{}", &chat(), of_chat("flex".into()), 0.5),
        ("{}", &fast, of_message("fast"), 6.0),
        ("{}", &fast, of_message("standard"), 1.0),
    ] {
        assert_eq!(cost(&format!("{PRICE}, tiers: {tiers}"), request.clone(), reply) as f64, 1500.0 * multiple);
    }
    let held = [chat(), priority, fast].map(|request| {
        let left = world("input: 0, output: 1000").ask(request);
        1000.0 - left.header("x-weirgate-remaining-budget").unwrap().parse::<f64>().unwrap()
    });
    assert_eq!(held, [1.0, 2.0, 6.0]);
}

#[test]
fn long_prompts_audio_images_and_searches_can_have_prices_of_their_own() {
    let usage = |input: u32, details: Value| {
        json!({"usage": {
            "prompt_tokens": input, "completion_tokens": 100,
            "prompt_tokens_details": details, "completion_tokens_details": details,
        }})
    };
    let searched =
        json!({"usage": {"input_tokens": 100, "output_tokens": 100, "server_tool_use": {"web_search_requests": 2}}});
    for (keys, request, reply, expected) in [
        ("long: {above: 200, input: 6, output: 20}", chat(), usage(200, json!({})), 200 * 3 + 100 * 15),
        ("long: {above: 200, input: 6, output: 20}", chat(), usage(201, json!({})), 201 * 6 + 100 * 20),
        ("audio_input: 40, audio_output: 80", chat(), usage(100, json!({"audio_tokens": 10})), 90 * 18 + 10 * 120),
        ("image_output: 30", chat(), usage(100, json!({"image_tokens": 10})), 100 * 3 + 90 * 15 + 10 * 30),
        ("web_search: 10", message(), searched, 100 * 18 + 2 * 10_000),
    ] {
        assert_eq!(cost(&format!("{PRICE}, {keys}"), request, reply), expected, "{keys}");
    }
}

#[test]
fn a_background_response_is_charged_its_worst_case() {
    let request = call("only").plain().to("/v1/responses").having("input", "text".into());
    let request = request.having("background", true.into()).having("max_output_tokens", 20_000.into());
    let queued = json!({"status": "queued", "output": [], "usage": null});
    assert_eq!(cost("input: 0, output: 15", request, queued), 20_000 * 15);
}

#[test]
fn an_error_in_place_of_an_answer_costs_nothing() {
    let world = world(PRICE);
    world.set_main(Answer::in_pieces([(MS, "\n"), (SECOND, r#"{"error":{"code":502}}"#)]));
    assert_eq!(world.ask(chat()).noted("cost"), 0.0);
}

#[test]
fn bedrocks_own_counts_are_read() {
    let usage = json!({"inputTokens": 14, "outputTokens": 27, "totalTokens": 41, "cacheReadInputTokenCount": 0});
    assert_eq!(tokens(&answered(PRICE, chat().to("/model/big/converse"), json!({"usage": usage}))), [14, 27]);
}
