//! The audit trail: one JSON line for each thing that a person or a rule decided.

use std::rc::Rc;

use serde::Serialize;
use serde_json::{Value, json};

use crate::host::{Clock, Host};
use crate::printable::json_line;
use crate::time;

#[derive(Default, Serialize)]
pub struct Event<'a> {
    pub event: &'a str,
    pub who: Option<&'a str>,
    pub what: Value,
    pub why: Option<&'a str>,
    /// In Unix milliseconds.
    #[serde(skip)]
    pub until: Option<u64>,
}

impl<'a> Event<'a> {
    /// A pool's short-lived credential cannot be had, or can again.
    pub fn of_credential(pool: &str, trouble: Option<&'a str>) -> Self {
        let event = if trouble.is_some() { "credential_failed" } else { "credential_restored" };
        Event { event, who: Some("weirgate"), what: json!({"pool": pool}), why: trouble, until: None }
    }

    pub fn line(&self, policy: &str, unix_ms: u64) -> String {
        #[derive(Serialize)]
        struct Line<'a> {
            weirgate: &'a str,
            time: String,
            policy: &'a str,
            #[serde(flatten)]
            event: &'a Event<'a>,
            until: Option<String>,
        }
        let (time, until) = (time::timestamp(unix_ms), self.until.map(time::timestamp));
        json_line(&Line { weirgate: "audit", time, policy, event: self, until })
    }
}

pub struct AuditLog {
    pub host: Rc<dyn Host>,
    pub clock: Clock,
    /// The name under which the policy's state is kept.
    pub policy: String,
}

impl AuditLog {
    pub fn write(&self, event: Event) {
        self.host.audit(&event.line(&self.policy, self.clock.unix_ms()));
    }
}
