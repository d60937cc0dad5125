//! The values and wake-up queues that the workers of one Envoy share.

use std::fmt::Display;
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::interface::Host;

/// The shared data under one prefix.
#[derive(Clone)]
pub struct SharedData {
    host: Rc<dyn Host>,
    prefix: Rc<str>,
}

impl SharedData {
    pub fn new(host: Rc<dyn Host>, prefix: &str) -> SharedData {
        SharedData { host, prefix: prefix.into() }
    }

    fn key(&self, name: impl Display) -> String {
        format!("{}/{name}", self.prefix)
    }

    pub fn cell(&self, name: impl Display) -> SharedCell {
        self.cell_at(self.key(name))
    }

    /// For a key outside the prefix.
    pub fn cell_at(&self, key: String) -> SharedCell {
        SharedCell { host: self.host.clone(), key }
    }

    pub fn listen(&self, queue: impl Display) {
        self.host.listen(&self.key(queue));
    }

    pub fn wake(&self, queue: impl Display) {
        self.host.wake(&self.key(queue));
    }
}

/// One shared value.
#[derive(Clone)]
pub struct SharedCell {
    host: Rc<dyn Host>,
    key: String,
}

impl SharedCell {
    /// With its version.
    pub fn load(&self) -> Option<(Vec<u8>, u32)> {
        self.host.load(&self.key)
    }

    /// Returns false if another worker has written since `version`.
    pub fn swap(&self, bytes: &[u8], version: Option<u32>) -> bool {
        self.host.swap(&self.key, bytes, version)
    }

    /// `change` returns the bytes to store, if any, and a result. It runs again if another worker wrote first.
    pub fn update_bytes<R>(&self, mut change: impl FnMut(Option<Vec<u8>>) -> (Option<Vec<u8>>, R)) -> R {
        loop {
            let (stored, version) = self.load().unzip();
            let (bytes, result) = change(stored);
            if bytes.is_none_or(|bytes| self.swap(&bytes, version)) {
                return result;
            }
        }
    }

    /// Returns the bytes that were there before.
    pub fn replace(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        self.update_bytes(|earlier| (Some(bytes.into()), earlier))
    }

    /// Reads as much of it as a `T` takes, with its version. What cannot be read is empty.
    pub fn read<T: DeserializeOwned + Default>(&self) -> (T, Option<u32>) {
        let (bytes, version) = self.load().unzip();
        (decode(bytes), version)
    }

    /// As `swap`.
    pub fn write(&self, value: &impl Serialize, version: Option<u32>) -> bool {
        self.swap(&encode(value), version)
    }

    /// `change` returns whether there is anything to write.
    pub fn edit<T: Serialize + DeserializeOwned + Default>(&self, mut change: impl FnMut(&mut T) -> bool) {
        self.update_bytes(|stored| {
            let mut value = decode(stored);
            (change(&mut value).then(|| encode(&value)), ())
        });
    }

    /// Like `edit`, for a change that is always written. Returns its result.
    pub fn update<T: Serialize + DeserializeOwned + Default, R>(&self, change: impl Fn(&mut T) -> R) -> R {
        self.update_bytes(|stored| {
            let mut value = decode(stored);
            let result = change(&mut value);
            (Some(encode(&value)), result)
        })
    }
}

fn decode<T: DeserializeOwned + Default>(bytes: Option<Vec<u8>>) -> T {
    bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok()).unwrap_or_default()
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).unwrap_or_default()
}
