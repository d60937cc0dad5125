//! A cap holds at every common server, each of which reads its own field.

use serde_json::json;

use crate::world::{Answer, Call, Record, World, call};

const OLD: &str = "max_tokens";
const NEW: &str = "max_completion_tokens";

#[derive(Clone, Copy)]
enum Server {
    /// As DeepSeek and Ollama.
    IgnoresNew,
    /// As Mistral.
    RejectsNew,
    /// As OpenAI's reasoning models.
    RejectsOld,
}

fn world(server: Server, pool: &str, model: &str, class: &str) -> World {
    let world = World::new(&format!(
        "pools: {{main: {{{pool} max_active: 9}}}}\nmodels: {{'*': {{{model}}}}}
classes: {{only: {{{class} max_output_tokens: 200}}}}"
    ));
    world.set_provider(move |visit| {
        let [old, new] = [OLD, NEW].map(|field| visit.record.sent_body[field].as_u64());
        let cap = match server {
            Server::RejectsNew if new.is_some() => {
                return Answer::failing(422, r#"{"type":"extra_forbidden","loc":["body","max_completion_tokens"]}"#);
            }
            Server::RejectsOld if old.is_some() => {
                return Answer::failing(
                    400,
                    r#"{"message":"Unsupported parameter: 'max_tokens'","param":"max_tokens"}"#,
                );
            }
            Server::IgnoresNew | Server::RejectsNew => old,
            Server::RejectsOld => new,
        };
        Answer::saying(json!({"usage": {"prompt_tokens": 20, "completion_tokens": cap.unwrap_or(3000)}}))
    });
    world
}

fn ask() -> Call {
    call("only").plain()
}

fn written(it: &Record) -> (u16, u64) {
    (it.status, it.noted("output_tokens").as_u64().unwrap())
}

#[test]
fn an_added_cap_holds_at_each_server_with_no_setting() {
    for (server, model) in [
        (Server::IgnoresNew, "deepseek-chat"),
        (Server::IgnoresNew, "gpt-oss:20b"),
        (Server::RejectsNew, "mistral-large"),
        (Server::RejectsOld, "o3"),
        (Server::RejectsOld, "gpt-5"),
    ] {
        let it = world(server, "", "", "").ask(ask().naming(model));
        assert_eq!((written(&it), it.header("x-weirgate-action")), ((200, 200), Some("capped")), "{model}");
    }
}

#[test]
fn a_callers_cap_moves_to_the_field_that_its_provider_reads() {
    for (server, cap) in [(Server::IgnoresNew, 100), (Server::IgnoresNew, 900), (Server::RejectsNew, 900)] {
        let it = world(server, "provider: compatible,", "", "").ask(ask().having(NEW, cap.into()));
        assert_eq!(written(&it), (200, cap.min(200)));
    }
}

#[test]
fn a_cap_that_the_gate_lowers_holds_at_a_server_that_ignores_the_callers_field() {
    let it = world(Server::IgnoresNew, "", "", "").ask(ask().having(NEW, 900.into()));
    assert_eq!(written(&it), (200, 200));
}

#[test]
fn a_wrong_guess_at_the_field_is_tried_again_and_never_repeated() {
    let retrying = world(Server::RejectsOld, "", "", "retry: {},");
    let visits = [(); 2].map(|()| retrying.ask(ask().naming("alias")));
    assert_eq!(visits.map(|it| (written(&it), it.visits.len())), [((200, 200), 2), ((200, 200), 1)]);

    let world = world(Server::RejectsOld, "", "", "");
    assert_eq!(world.ask(ask().naming("alias")).header("x-should-retry"), Some("true"));
    assert_eq!(written(&world.ask(ask().naming("alias"))), (200, 200));
}

#[test]
fn n_predict_is_a_cap_too() {
    for (asked, sent) in [(5000, 200), (-1, 200), (50, 50)] {
        let it = world(Server::IgnoresNew, "", "", "").ask(ask().having("n_predict", asked.into()));
        assert_eq!(it.sent_body["n_predict"], sent);
    }
}

#[test]
fn an_added_cap_fits_the_models_context() {
    let it = world(Server::IgnoresNew, "", "context: 1000", "").ask(ask().tokens(650, 3000));
    assert!(it.sent_cap.is_some_and(|cap| (100..200).contains(&cap)), "{:?}", it.sent_cap);
}
