//! As much of etcd's transactions as a fleet uses, over the state file.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Value, json};

use super::file::{Contents, StateFile};
use crate::say::say;

pub struct Store {
    path: PathBuf,
    /// `None` after a failed write, since redb must then be opened again.
    file: Option<StateFile>,
    contents: Contents,
    unsaved: BTreeSet<String>,
    /// No call is answered until that is done, so the filter never spends what the disk does not know of.
    must_save: bool,
    has_failed: bool,
}

fn bytes(field: &Value) -> Result<Vec<u8>> {
    Ok(BASE64.decode(field.as_str().unwrap_or_default())?)
}

fn text(field: &Value) -> Result<String> {
    Ok(String::from_utf8(bytes(field)?)?)
}

fn number(field: &Value) -> Result<u64> {
    Ok(field.as_str().unwrap_or("0").parse()?)
}

/// These are rewritten every second, and promise nothing. They go to the disk with the next record that does.
fn can_wait(key: &str) -> bool {
    key.ends_with("/leader") || key.contains("/reports/")
}

impl Store {
    pub fn open(path: PathBuf) -> Result<Store> {
        let (file, contents) = StateFile::open(&path)?;
        Ok(Store { path, file: Some(file), contents, unsaved: BTreeSet::new(), must_save: false, has_failed: false })
    }

    pub fn is_empty(&self) -> bool {
        self.contents.records.is_empty()
    }

    pub fn transact(&mut self, transaction: &Value) -> Result<Value> {
        let list = |name: &str| transaction[name].as_array().into_iter().flatten();
        let mut succeeded = true;
        for guard in list("compare") {
            let revision = self.contents.records.get(&text(&guard["key"])?).map_or(0, |(revision, _)| *revision);
            succeeded &= revision == number(&guard["mod_revision"])?;
        }
        let (revision, mut responses) = (self.contents.revision + 1, Vec::new());
        for (kind, request) in
            list(if succeeded { "success" } else { "failure" }).filter_map(Value::as_object).flatten()
        {
            let key = text(&request["key"])?;
            match kind.as_str() {
                "request_put" => _ = self.contents.records.insert(key.clone(), (revision, bytes(&request["value"])?)),
                "request_delete_range" => _ = self.contents.records.remove(&key),
                _ => {
                    responses.push(json!({"response_range": {"kvs": self.range(key, request)?}}));
                    continue;
                }
            }
            self.contents.revision = revision;
            self.must_save |= !can_wait(&key);
            self.unsaved.insert(key);
        }
        if self.must_save {
            self.save_or_complain()?;
        }
        Ok(
            json!({"header": {"revision": self.contents.revision.to_string()}, "succeeded": succeeded, "responses": responses}),
        )
    }

    fn range(&self, key: String, request: &Value) -> Result<Vec<Value>> {
        let (end, since) =
            (text(&request["range_end"])?.max(format!("{key}\0")), number(&request["min_mod_revision"])?);
        let found = self.contents.records.range(key..end).filter(|(_, (revision, _))| *revision >= since);
        let describe = |(key, (revision, value)): (&String, &(u64, Vec<u8>))| {
            let value = if request["keys_only"] == true { &[][..] } else { value };
            json!({"key": BASE64.encode(key), "value": BASE64.encode(value), "mod_revision": revision.to_string()})
        };
        Ok(found.map(describe).collect())
    }

    fn save_or_complain(&mut self) -> Result<()> {
        let saved = self.save();
        match (&saved, std::mem::replace(&mut self.has_failed, saved.is_err())) {
            (Err(error), false) => say(&format!("error: {error:#}; requests under a budget are refused until it can")),
            (Ok(()), true) => say(&format!("{} can be written again", self.path.display())),
            _ => {}
        }
        saved
    }

    pub fn save(&mut self) -> Result<()> {
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                let (file, on_disk) = StateFile::open(&self.path)?;
                self.unsaved.extend(on_disk.records.into_keys().chain(self.contents.records.keys().cloned()));
                file
            }
        };
        let changes = self.unsaved.iter().map(|key| (key.as_str(), self.contents.records.get(key)));
        file.write(self.contents.revision, changes).with_context(|| format!("cannot write {}", self.path.display()))?;
        (self.file, self.must_save) = (Some(file), false);
        self.unsaved.clear();
        Ok(())
    }
}
