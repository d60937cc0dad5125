//! The keys of pools and services, as they are now.
//!
//! A filter cannot read a file, so Envoy does that behind a cluster. Whichever worker finds a key stale asks for it
//! again, and shares the answer.

use std::rc::Rc;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::host::{Fetch, HttpClient, PendingFetch, SharedCell, SharedData};
use crate::policy::{FILES_CLUSTER, Policy, PolicyError, Secret, Source};
use crate::telemetry::{AuditLog, Event};
use crate::{Duration, Id, Instant, SECOND, SortedMap};

const FRESH_FOR: Duration = SECOND;
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// Requests wait for a new filter's first reads, but no longer than this.
const FIRST_READS: Duration = Duration::from_secs(3);
/// Envoy's reader answers with this for a file that it cannot open.
const UNREADABLE: u16 = 410;

#[derive(Default, Serialize, Deserialize)]
struct KeyFile {
    /// The last good one, so that a file which is being replaced fails no request.
    key: Option<String>,
    trouble: Option<String>,
    read_at: Option<Instant>,
}

/// The path under which Envoy serves a file.
pub fn route_of(file: &str) -> String {
    format!("/{}", Id::of(file))
}

/// Its clones are one.
#[derive(Clone)]
pub struct Secrets {
    variables: Rc<HashMap<String, String>>,
    shared: SharedData,
}

impl Secrets {
    /// Fails if a variable is not set.
    pub fn new(
        policy: &Policy,
        shared: &SharedData,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Secrets, PolicyError> {
        let named = policy.secrets().filter(|secret| secret.variable().is_some());
        let variables =
            named.map(|it| Ok((it.name().into(), it.read(variable)?))).collect::<Result<_, PolicyError>>()?;
        Ok(Secrets { variables: Rc::new(variables), shared: shared.clone() })
    }

    /// The error says why there is no key, and names neither it nor its file.
    pub fn get(&self, secret: &Secret) -> Result<String, String> {
        match &secret.source {
            Source::Variable(name) => self.variables.get(name).cloned().ok_or_else(|| "its variable is not set".into()),
            file => key_in_file(&self.shared, file),
        }
    }
}

fn cell_of(shared: &SharedData, file: &Source) -> SharedCell {
    // Apart, so that a policy which names the same file as a plain key cannot send all of it to a provider.
    let kind = if matches!(file, Source::ServiceAccountFile(_)) { "account" } else { "key" };
    shared.cell(format_args!("{kind}-files{}", route_of(file.name())))
}

pub(crate) fn key_in_file(shared: &SharedData, file: &Source) -> Result<String, String> {
    let (KeyFile { key, trouble, .. }, _) = cell_of(shared, file).read();
    key.ok_or_else(|| match trouble {
        Some(trouble) => format!("its file holds no key: {trouble}"),
        None => format!("Envoy has not read its file through the cluster `{FILES_CLUSTER}`"),
    })
}

/// One worker's part in following the files.
pub struct KeyFiles {
    secrets: Secrets,
    http: HttpClient,
    cluster: String,
    /// For each, the policy's key that names it, and any read that is under way.
    files: SortedMap<Source, (String, Option<PendingFetch>)>,
    next_look: Instant,
    first_poll: Option<Instant>,
    /// Requests should wait a moment.
    pub is_starting: bool,
}

impl KeyFiles {
    pub fn new(policy: &Policy, secrets: Secrets, http: HttpClient, cluster_prefix: &str) -> KeyFiles {
        let files: SortedMap<_, _> = policy
            .secrets()
            .filter(|it| it.file().is_some())
            .map(|it| (it.source.clone(), (it.key.clone(), None)))
            .collect();
        let (cluster, is_starting) = (format!("{cluster_prefix}{FILES_CLUSTER}"), !files.is_empty());
        KeyFiles { secrets, http, cluster, files, next_look: Instant::ZERO, first_poll: None, is_starting }
    }

    pub fn poll(&mut self, audit: &AuditLog, now: Instant) {
        let (is_due, mut is_any_unread) = (now >= self.next_look, false);
        for (file, (named_at, read)) in self.files.iter_mut() {
            let reply = read.as_ref().and_then(PendingFetch::take_reply);
            if reply.is_none() && !is_due && !self.is_starting {
                continue;
            }
            let cell = cell_of(&self.secrets.shared, file);
            if let Some(reply) = reply {
                *read = None;
                match reply.status() {
                    Some(200) => store(&cell, file.key_in(&reply.body), named_at, audit, now),
                    Some(UNREADABLE) => store(&cell, Err("it cannot be read"), named_at, audit, now),
                    // Envoy's main thread has no listeners.
                    _ => {}
                }
            }
            let (KeyFile { read_at, .. }, _) = cell.read();
            is_any_unread |= read_at.is_none();
            if is_due && read.is_none() && read_at.is_none_or(|at| now >= at + FRESH_FOR) {
                let line =
                    [(":method", "GET".into()), (":path", route_of(file.name())), (":authority", "files".into())];
                let headers = line.into_iter().map(|(name, value)| (name.into(), value)).collect();
                *read = self.http.start(&Fetch {
                    cluster: self.cluster.clone(),
                    headers,
                    body: Vec::new(),
                    timeout: SECOND,
                });
            }
        }
        self.is_starting &= is_any_unread && now < *self.first_poll.get_or_insert(now) + FIRST_READS;
        if is_due && !self.is_starting {
            self.next_look = now + BETWEEN_LOOKS;
        } else if is_due {
            self.next_look = now + BETWEEN_LOOKS / 10;
        }
    }
}

fn store(cell: &SharedCell, found: Result<String, &str>, named_at: &str, audit: &AuditLog, now: Instant) {
    let event = cell.update(|file: &mut KeyFile| {
        let had_trouble = std::mem::replace(&mut file.trouble, found.as_ref().err().map(|it| it.to_string())).is_some();
        file.read_at = Some(now);
        match &found {
            Ok(key) => {
                (file.key.replace(key.clone()).is_some_and(|old| old != *key) || had_trouble).then_some("key_changed")
            }
            Err(_) => (!had_trouble).then_some("key_unreadable"),
        }
    });
    if let Some(event) = event {
        audit.write(Event {
            event,
            who: Some("weirgate"),
            what: json!({"key": named_at}),
            why: found.err(),
            until: None,
        });
    }
}
