//! What is in users' buckets must open in every later release. Add to these texts; never change them.

use serde_json::json;
use weirgate_core::host::Fetch;

use super::cloud::{Cloud, job};
use super::policy;
use crate::world::MINUTE;

const SALT: &str = "0101010101010101010101010101010101010101010101010101010101010101";
const URL: &str = "/weirgate/v1/jobs/de9e3511ab34bf5ae0b7540a8c3c2a58";
const NAME: &str = "1dc78d88-8f2d4c2e98a07602a43a19910425cac5";
const REQUEST: &str = concat!(
    r#"{"version":1,"class":"background","created_unix_ms":1773144001000,"expires_unix_ms":1773165601000,"#,
    r#""fingerprint":"3ae25f1de6b05d04b8ed5007eace3c84da69d82de0870a2775ba0b74996a754c","tenant":"anyone","#,
    r#""model":"big","workload":"etl","sensitivities":[],"max_cost":null,"has_hosted_tools":false,"#,
    r#""path":"/v1/chat/completions","headers":[["authorization",""]]}"#,
    "\n",
    r#"{"max_tokens":null,"messages":[{"content":"xx"}],"model":"big","seed":7,"stream":false}"#
);
/// Each state has these, and then what its status adds.
const STATE: &str = concat!(
    r#"{"version":1,"class":"background","created_unix_ms":1773144001000,"expires_unix_ms":1773165601000,"#,
    r#""fingerprint":null,"attempts":1,"wasted":0,"writer":"w","revision":2,"#
);

fn holding(objects: &[(&str, &str)]) -> Cloud {
    let mut cloud = Cloud::empty(&policy("", ""), 1);
    for (key, text) in [("salt", SALT)].iter().chain(objects) {
        let headers = vec![(":method".into(), "PUT".into()), (":path".into(), format!("/jobs/weirgate/{key}"))];
        cloud.set().apply(
            &Fetch { cluster: String::new(), headers, body: text.as_bytes().into(), timeout: Default::default() },
            0,
        );
    }
    cloud.start_envoy();
    cloud
}

fn text(cloud: &Cloud, folder: &str) -> (String, String) {
    let services = cloud.get();
    let (key, bytes) = services.bucket.objects().find(|(key, _)| key.contains(folder)).unwrap();
    (key.rsplit('/').next().unwrap().into(), String::from_utf8(bytes.into()).unwrap())
}

#[test]
fn a_request_is_written_as_version_1_has_it() {
    let mut cloud = holding(&[]);
    cloud.open_breakers();
    let url = cloud.defer([job(7).tokens(1, 1).with("idempotency-key", "k").with("x-weirgate-workload", "etl")]);
    assert_eq!((&*url[0], text(&cloud, "requests")), (URL, (NAME.into(), REQUEST.into())));
}

#[test]
fn a_request_of_version_1_is_run_in_any_state_that_has_not_ended() {
    for rest in [r#""status":"queued","not_before_unix_ms":0}"#, r#""status":"running","takeover_after_ms":3000}"#] {
        let state = format!("{STATE}{rest}\n");
        let mut cloud = holding(&[(&format!("requests/{NAME}"), REQUEST), (&format!("states/{NAME}"), &state)]);
        cloud.drain();
        assert_eq!(cloud.read(URL)["response"]["body"]["choices"][0]["message"]["content"], 7);
    }
}

#[test]
fn an_ending_of_version_1_is_read() {
    let end = r#""ended_unix_ms":1773144002000,"error":"e","response":{"status":200,"headers":[["a","b"]]}}"#;
    for status in ["done", "failed", "cancelled", "expired"] {
        let state = format!("{STATE}\"status\":\"{status}\",{end}\ndata: text\n\n");
        let job = holding(&[(&format!("states/{NAME}"), &state)]).read(URL);
        let response = json!({"status": 200, "headers": {"a": "b"}, "body": "data: text\n\n"});
        assert_eq!((&job["status"], &job["error"], &job["response"]), (&status.into(), &"e".into(), &response));
    }
}

#[test]
fn what_a_later_release_or_a_stranger_wrote_is_left_alone() {
    let (key, later) = (format!("requests/{NAME}"), REQUEST.replace("\"version\":1", "\"version\":2"));
    for text in [&later, "", "\n", "{\"version\":1}\n"] {
        let mut cloud = holding(&[(&key, text), ("requests/readme", "hello")]);
        cloud.open_breakers();
        cloud.defer([job(1)]);
        cloud.set().provider_status = 200;
        cloud.run_for(2 * MINUTE);
        assert_eq!((cloud.runs().len(), cloud.stored("requests"), cloud.route(job(0), "GET", URL).0), (1, 2, 503));
    }
}
