//! Transactions, in the JSON of etcd's gateway. The fleet makes no other call, so every read is linearizable.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, json};

/// etcd takes 128 operations in one transaction, and 1.5 MiB.
const MAX_WRITES: usize = 100;
const MAX_BYTES: usize = 512 * 1024;

pub type Revision = u64;

#[derive(Default)]
pub struct Txn {
    guards: Vec<Value>,
    writes: Vec<Value>,
    reads: Vec<Value>,
    /// Reads that are also made if a guard fails.
    sure_reads: Vec<Value>,
    bytes: usize,
}

impl Txn {
    /// Nothing is written unless the key was last changed at `revision`; 0 means that it must not exist.
    pub fn guard(&mut self, key: &str, revision: Revision) {
        let (key, revision) = (BASE64.encode(key), revision.to_string());
        self.guards.push(json!({"key": key, "target": "MOD", "result": "EQUAL", "mod_revision": revision}));
    }

    pub fn put(&mut self, key: &str, value: &[u8]) {
        self.bytes += key.len() + value.len();
        self.writes.push(json!({"request_put": {"key": BASE64.encode(key), "value": BASE64.encode(value)}}));
    }

    pub fn delete(&mut self, key: &str) {
        self.writes.push(json!({"request_delete_range": {"key": BASE64.encode(key)}}));
    }

    pub fn has_writes(&self) -> bool {
        !self.writes.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.writes.len() >= MAX_WRITES || self.bytes >= MAX_BYTES
    }

    /// Reads a key, or all in a folder, as far as they have changed since `after`.
    pub fn read(&mut self, key: &str, after: Revision) {
        let mut range = json!({"key": BASE64.encode(key), "min_mod_revision": (after + 1).to_string()});
        if let Some(folder) = key.strip_suffix('/') {
            // The character after the slash.
            range["range_end"] = BASE64.encode(format!("{folder}0")).into();
        }
        self.reads.push(json!({"request_range": range}));
    }

    /// Reads only when a key last changed, whether or not the guards hold.
    pub fn read_revision(&mut self, key: &str) {
        self.sure_reads.push(json!({"request_range": {"key": BASE64.encode(key), "keys_only": true}}));
    }

    pub fn body(mut self) -> Value {
        self.writes.extend(self.reads.into_iter().chain(self.sure_reads.iter().cloned()));
        json!({"compare": self.guards, "success": self.writes, "failure": self.sure_reads})
    }
}

#[derive(Debug, Deserialize)]
pub struct KeyValue {
    #[serde(deserialize_with = "text")]
    pub key: String,
    #[serde(default, deserialize_with = "bytes")]
    pub value: Vec<u8>,
    #[serde(rename = "mod_revision", deserialize_with = "number")]
    pub revision: Revision,
}

/// The gateway leaves out whatever is false, zero or empty.
#[derive(Debug, Deserialize)]
pub struct Outcome {
    #[serde(default)]
    pub succeeded: bool,
    header: Header,
    #[serde(default)]
    responses: Vec<Response>,
}

#[derive(Debug, Deserialize)]
struct Header {
    #[serde(deserialize_with = "number")]
    revision: Revision,
}

#[derive(Debug, Deserialize)]
struct Response {
    response_range: Option<Range>,
}

#[derive(Debug, Deserialize)]
struct Range {
    #[serde(default)]
    kvs: Vec<KeyValue>,
}

impl Outcome {
    /// That of the writes, if there were any.
    pub fn revision(&self) -> Revision {
        self.header.revision
    }

    fn entries(&self) -> impl Iterator<Item = &KeyValue> {
        self.responses.iter().filter_map(|response| response.response_range.as_ref()).flat_map(|range| &range.kvs)
    }

    pub fn find(&self, key: &str) -> Option<&KeyValue> {
        self.entries().find(|entry| entry.key == key)
    }

    /// Each entry, with the rest of its key.
    pub fn within<'a>(&'a self, folder: &'a str) -> impl Iterator<Item = (&'a str, &'a KeyValue)> {
        self.entries().filter_map(move |entry| Some((entry.key.strip_prefix(folder)?, entry)))
    }
}

fn bytes<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
    BASE64.decode(String::deserialize(input)?).map_err(de::Error::custom)
}

fn text<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    Ok(String::from_utf8_lossy(&bytes(input)?).into_owned())
}

/// etcd counts in signed integers, so one more than this always fits.
fn number<'de, D: Deserializer<'de>>(input: D) -> Result<Revision, D::Error> {
    String::deserialize(input)?.parse::<i64>().map(i64::unsigned_abs).map_err(de::Error::custom)
}
