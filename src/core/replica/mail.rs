//! Messages from one worker to another, for what is too large or too private a matter for the journal.
//!
//! Each queue number has one mailbox. Senders add to it by a swap, and its worker empties it by another.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::journal::Corrupt;
use super::local::Replica;
use crate::admission::MemberId;
use crate::host::SharedCell;

impl Replica {
    /// A worker's number changes if it is taken for dead.
    pub fn is_own(&self, member: MemberId) -> bool {
        self.member == Some(member)
    }

    fn mailbox(&self, topic: &str, member: MemberId) -> Option<SharedCell> {
        Some(self.shared.cell(format_args!("{topic}/mail/{}", self.ledger().member(member)?.queue_number)))
    }

    /// Returns false if the mailbox holds more than `most_bytes` already. Messages to a worker that has left are dropped.
    pub fn post(
        &mut self,
        topic: &str,
        to: MemberId,
        messages: &[impl Serialize],
        most_bytes: usize,
    ) -> Result<bool, Corrupt> {
        self.catch_up()?;
        let Some(mailbox) = self.mailbox(topic, to) else { return Ok(true) };
        let bundle = postcard::to_allocvec(&(to, messages)).or(Err(Corrupt))?;
        let has_room = mailbox.update_bytes(|held| {
            let held = Some(held.unwrap_or_default()).filter(|held| held.len() <= most_bytes);
            let has_room = held.is_some();
            (held.map(|held| [&held[..], &bundle].concat()), has_room)
        });
        if has_room {
            self.wake(to);
        }
        Ok(has_room)
    }

    /// This worker's messages, in the order of their posting.
    pub fn collect<T: DeserializeOwned>(&self, topic: &str) -> Result<Vec<T>, Corrupt> {
        let Some((own, mailbox)) = self.member.and_then(|own| Some((own, self.mailbox(topic, own)?))) else {
            return Ok(Vec::new());
        };
        while let Some((held, version)) = mailbox.load().filter(|(held, _)| !held.is_empty()) {
            let (mut messages, mut rest) = (Vec::new(), held.as_slice());
            while !rest.is_empty() {
                let (to, bundle): (MemberId, Vec<T>);
                ((to, bundle), rest) = self.logged(postcard::take_from_bytes(rest).or(Err(Corrupt)))?;
                // This worker has just been taken for dead, and the queue number is another's.
                if to > own {
                    return Ok(Vec::new());
                }
                messages.extend(bundle.into_iter().filter(|_| to == own));
            }
            if mailbox.swap(&[], Some(version)) {
                return Ok(messages);
            }
        }
        Ok(Vec::new())
    }
}
