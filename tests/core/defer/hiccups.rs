//! Callers while the store fails now and then.

use super::cloud::{Cloud, Hiccup, job};
use super::policy;
use crate::world::SECOND;

/// Each error that passes, before and after the call has taken effect.
fn hiccups(method: &'static str) -> impl Iterator<Item = Hiccup> {
    let errors =
        [(409, "ConditionalRequestConflict"), (500, "InternalError"), (503, "SlowDown"), (400, "RequestTimeout")];
    errors.into_iter().flat_map(move |(status, code)| {
        // A conflict says that the write was not made.
        [false, status != 409].map(|is_applied| Hiccup { method, status, code, is_applied })
    })
}

#[test]
fn a_job_is_accepted_once_though_its_first_write_fails() {
    for hiccup in hiccups("PUT") {
        let mut cloud = Cloud::in_outage(&policy("", ""), 1, 1);
        cloud.set().hiccups.push_back(hiccup);
        let url = cloud.defer([job(1)]).remove(0);
        assert!(cloud.get().hiccups.is_empty());
        cloud.drain();
        let accepted = cloud.metric("jobs_total", &[("outcome", "accepted")]);
        assert_eq!((accepted, cloud.runs().len(), &cloud.read(&url)["status"]), (1, 1, &"done".into()), "{hiccup:?}");
    }
}

#[test]
fn a_job_is_read_and_cancelled_though_a_call_fails() {
    for (read, write) in hiccups("GET").zip(hiccups("PUT")) {
        let mut cloud = Cloud::in_outage(&policy("", ""), 1, 1);
        let url = cloud.defer([job(1)]).remove(0);
        cloud.run_for(5 * SECOND);
        cloud.set().hiccups.push_back(read);
        assert_eq!(cloud.read(&url)["status"], "queued", "{read:?}");
        cloud.set().hiccups.extend([read, write]);
        assert_eq!(cloud.route(job(0), "DELETE", &url).1["status"], "cancelled", "{write:?}");
        let cancelled = cloud.metric("jobs_total", &[("outcome", "cancelled")]);
        assert_eq!((cancelled, cloud.stored("requests"), cloud.get().hiccups.len()), (1, 0, 0), "{write:?}");
    }
}

#[test]
fn a_caller_is_refused_after_five_tries_or_at_once_if_no_other_could_help() {
    for (status, code, tries) in [(503, "SlowDown", 5), (409, "OperationAborted", 5), (403, "AccessDenied", 1)] {
        let mut cloud = Cloud::in_outage(&policy("", ""), 1, 1);
        cloud.set().hiccups.extend([Hiccup { method: "PUT", status, code, is_applied: false }; 20]);
        let record = cloud.ask(job(1));
        assert_eq!((record.refusal(), 20 - cloud.get().hiccups.len()), ((503, "store_unavailable"), tries));
        assert!(record.ended < Some(record.call.at + 3 * SECOND), "{record:?}");
    }
}
