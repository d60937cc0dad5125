//! Puts what a provider says into blocks, and has each written for the caller as soon as those before it are whole.

use std::collections::VecDeque;

use super::block::{Block, Event, Kind, Output, ReplyHead, ReplyWriter, Stop, Usage};
use super::terms::ReplyTerms;
use crate::json::Text;
use crate::loss::{Result, refuse};
use crate::protocol::Protocol;
use crate::request::names;
use crate::seal::{self, Proof};

/// An answer of 128,000 tokens is about one megabyte.
const MAX_BYTES: usize = 16 << 20;
/// After so many bytes of arguments have been checked in vain, calls are closed only at the end.
const MAX_CHECKED_BYTES: usize = 2 * MAX_BYTES;
const MAX_BLOCKS: usize = 1024;
/// Some servers number their calls from zero in each reply, but a history needs ids that differ.
const SHORTEST_UNIQUE_ID: usize = 8;

struct Slot {
    block: Block,
    /// Set for a call: what the provider refers to it by, and its id there.
    key: Option<(u64, Text<'static>)>,
    is_open: bool,
    /// The provider has said that it is whole.
    is_ended: bool,
}

pub struct Answer {
    terms: ReplyTerms,
    writer: &'static dyn ReplyWriter,
    pub out: Output,
    /// Only the first is being written. Calls can interleave, so the others wait.
    slots: VecDeque<Slot>,
    /// The keys of the calls that have been written.
    closed: Vec<(u64, Text<'static>)>,
    /// Of the reasoning that is being read.
    proof: Option<Proof>,
    /// Those that wait for a call to travel with.
    proofs: Vec<Proof>,
    /// What the provider has streamed parts of, for one that repeats them whole.
    streamed: Vec<u64>,
    pub stop: Option<Stop>,
    /// An event has come that nothing follows.
    pub has_last_event: bool,
    pub bytes: usize,
    checked_bytes: usize,
}

impl Answer {
    pub fn new(terms: ReplyTerms, head: ReplyHead, writer: &'static dyn ReplyWriter) -> Answer {
        let hides_usage = terms.hides_usage;
        Answer {
            terms,
            writer,
            out: Output { head, hides_usage, events: Vec::new(), sequence: 0, blocks: Vec::new(), calls: 0 },
            slots: VecDeque::new(),
            closed: Vec::new(),
            proof: None,
            proofs: Vec::new(),
            streamed: Vec::new(),
            stop: None,
            has_last_event: false,
            bytes: 0,
            checked_bytes: 0,
        }
    }

    fn count(&mut self, text: &Text) -> Result<()> {
        self.bytes += text.escaped().len();
        let blocks = self.out.blocks.len() + self.slots.len() + self.proofs.len();
        match self.bytes > MAX_BYTES || blocks.max(self.streamed.len()) > MAX_BLOCKS {
            true => refuse("it is over 16 MiB, or has over 1,024 parts"),
            false => Ok(()),
        }
    }

    /// Call before the first block, since a reply names one model throughout.
    pub fn name_model(&mut self, model: Option<Text>) {
        if let Some(model) = model.filter(|it| (1..=512).contains(&it.escaped().len()) && self.out.sequence == 0) {
            self.out.head.model = model.into_owned();
        }
    }

    /// Notes that this item's content has come, and returns whether it had before.
    pub fn repeats(&mut self, key: u64) -> bool {
        let is_known = self.streamed.iter().rev().any(|known| *known == key);
        self.streamed.extend((!is_known && self.streamed.len() <= MAX_BLOCKS).then_some(key));
        is_known
    }

    pub fn text(&mut self, text: &Text) -> Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        self.end_reasoning()?;
        self.append(Kind::Text, text)
    }

    pub fn reasoning(&mut self, text: &Text) -> Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        // The others read only their signatures.
        if matches!(self.terms.provider, Protocol::Messages | Protocol::Chat) {
            self.count(text)?;
            self.proof.get_or_insert_default().text.push(text);
        }
        if self.terms.shows_reasoning { self.append(Kind::Reasoning, text) } else { Ok(()) }
    }

    /// Of the reasoning that is being read.
    pub fn sign(&mut self, signature: &Text, id: &Text) -> Result<()> {
        self.count(signature).and_then(|()| self.count(id))?;
        let proof = self.proof.get_or_insert_default();
        proof.signature.push(signature);
        proof.id.push(id);
        Ok(())
    }

    /// Servers of Chat differ on the field in which they give their reasoning, and take it back only there.
    pub fn name_reasoning(&mut self, field: &'static str) {
        self.proof.iter_mut().for_each(|proof| proof.id = Text::of(field));
    }

    /// Responses takes its reasoning back only with the id of the next item.
    pub fn follow_reasoning(&mut self, id: Option<Text>) -> Result<()> {
        if let Some((proof, id)) = self.proof.as_mut().zip(id).filter(|(proof, id)| proof.id != *id) {
            proof.text = id.clone().into_owned();
            return self.count(&id).and_then(|()| self.end_block());
        }
        Ok(())
    }

    fn append(&mut self, kind: Kind, text: &Text) -> Result<()> {
        if !self.slots.back().is_some_and(|slot| slot.block.kind == kind && !slot.is_ended) {
            self.begin(Block { kind, text: Text::default(), seal: None }, None);
        }
        self.add(self.slots.len() - 1, text)
    }

    fn begin(&mut self, block: Block, key: Option<(u64, Text<'static>)>) {
        self.slots.push_back(Slot { block, key, is_open: false, is_ended: false });
        self.advance();
    }

    fn add(&mut self, at: usize, text: &Text) -> Result<()> {
        self.count(text)?;
        let slot = &mut self.slots[at];
        slot.block.text.push(text);
        if slot.is_open && self.out.head.streams {
            self.writer.add(&mut self.out, &slot.block.kind, text);
        }
        Ok(())
    }

    /// Seals the reasoning into its own block, where the caller shows one and has a field for it.
    fn end_reasoning(&mut self) -> Result<()> {
        let is_chat = self.terms.provider == Protocol::Chat;
        let Some(proof) = self.proof.take().filter(|it| is_chat || !it.signature.is_empty()) else { return Ok(()) };
        self.proofs.push(Proof { audience: Text::owning(&self.terms.audience), ..proof });
        match self.terms.shows_reasoning && self.terms.caller != Protocol::Gemini {
            true => self.seal_in_block(),
            false => Ok(()),
        }
    }

    fn seal_in_block(&mut self) -> Result<()> {
        self.append(Kind::Reasoning, &Text::default())?;
        if let Some(slot) = self.slots.back_mut() {
            (slot.block.seal, slot.is_ended) = (Some(seal::seal(&std::mem::take(&mut self.proofs))), true);
        }
        Ok(())
    }

    /// Does nothing for a call that has begun, since some servers repeat its name in each piece.
    pub fn call(&mut self, key: u64, id: Option<Text>, name: Text) -> Result<()> {
        let id = id.unwrap_or_default().into_owned();
        let mut known = self.slots.iter().filter_map(|slot| slot.key.as_ref()).chain(&self.closed);
        if known.any(|(other, other_id)| *other == key && (id.is_empty() || id == *other_id)) {
            return Ok(());
        }
        self.count(&id).and_then(|()| self.count(&name)).and_then(|()| self.end_reasoning())?;
        let (caller, place) = (self.terms.caller, (self.out.blocks.len() + self.slots.len()) as u64);
        let blocks = || self.out.blocks.iter().chain(self.slots.iter().map(|slot| &slot.block));
        let is_taken = blocks().any(|block| matches!(&block.kind, Kind::Call { id: other, .. } if *other == id));
        // On its way back, a turn with calls must show that Claude did not think it.
        let needs_sign = caller == Protocol::Messages
            && self.terms.shows_reasoning
            && blocks().all(|block| block.kind != Kind::Reasoning);
        let mut seal = None;
        match caller {
            Protocol::Gemini if !self.proofs.is_empty() => seal = Some(seal::seal(&std::mem::take(&mut self.proofs))),
            Protocol::Messages | Protocol::Responses if needs_sign || !self.proofs.is_empty() => {
                self.seal_in_block()?
            }
            _ => self.proofs.clear(),
        }
        let fits = names::fits_as_id(&id, caller) && id.escaped().len() >= SHORTEST_UNIQUE_ID && !is_taken;
        let own_id = if fits { id.clone() } else { names::new_id(&id, self.out.head.nonce.wrapping_add(place)) };
        let renamed = self.terms.renamed.iter().find(|(sent, _)| *sent == name);
        let name = renamed.map_or_else(|| name.into_owned(), |(_, original)| original.clone());
        self.begin(Block { kind: Kind::Call { id: own_id, name }, text: Text::default(), seal }, Some((key, id)));
        Ok(())
    }

    /// A key that no call has, for a provider that sends each whole.
    pub fn new_key(&self) -> u64 {
        (self.closed.len() + self.slots.iter().filter(|slot| slot.key.is_some()).count()) as u64
    }

    pub fn arguments(&mut self, key: u64, text: &Text) -> Result<()> {
        match self.slots.iter().rposition(|slot| slot.key.as_ref().is_some_and(|(own, _)| *own == key)) {
            Some(at) if !text.is_empty() => self.add(at, text),
            None if !text.is_blank() => refuse("it gave arguments for a tool call that was not under way"),
            _ => Ok(()),
        }
    }

    /// The latest block is whole.
    pub fn end_block(&mut self) -> Result<()> {
        self.end_reasoning()?;
        self.slots.back_mut().into_iter().for_each(|slot| slot.is_ended = true);
        self.advance();
        Ok(())
    }

    /// A call whose arguments are not whole stays open: more may come, or the cap may have cut them.
    fn advance(&mut self) {
        loop {
            self.open_first();
            let Some(Slot { block, is_ended, .. }) = self.slots.front() else { return };
            let is_followed = self.slots.len() > 1;
            let is_whole = match &block.text {
                _ if !*is_ended && !is_followed || self.checked_bytes > MAX_CHECKED_BYTES => false,
                _ if !block.is_call() => true,
                text if text.is_empty() => *is_ended && is_followed,
                text => {
                    self.checked_bytes += text.escaped().len();
                    block.arguments().is_some()
                }
            };
            if !is_whole {
                return;
            }
            self.close_first(false);
        }
    }

    pub fn start(&mut self) {
        if self.out.head.streams && self.out.sequence == 0 {
            self.writer.start(&mut self.out);
        }
    }

    fn open_first(&mut self) {
        if self.slots.front().is_none_or(|slot| slot.is_open) {
            return;
        }
        self.start();
        let Slot { block, is_open, .. } = &mut self.slots[0];
        *is_open = true;
        if self.out.head.streams {
            self.writer.open(&mut self.out, &block.kind);
            if !block.text.is_empty() {
                self.writer.add(&mut self.out, &block.kind, &block.text);
            }
        }
    }

    /// A call that `is_cut` before its arguments must not pass for one that has none.
    fn close_first(&mut self, is_cut: bool) {
        let Some(Slot { mut block, key, .. }) = self.slots.pop_front() else { return };
        if block.kind == Kind::Reasoning {
            block.seal.get_or_insert_with(|| seal::seal(&[]));
        }
        let lacks_arguments = block.is_call() && block.text.is_blank() && !is_cut;
        if lacks_arguments {
            block.text.push(&Text::of("{}"));
        }
        if self.out.head.streams {
            if lacks_arguments {
                self.writer.add(&mut self.out, &block.kind, &Text::of("{}"));
            }
            self.writer.close(&mut self.out, &block);
        }
        self.closed.extend(key);
        self.out.calls += u64::from(block.is_call());
        self.out.blocks.push(block);
    }

    /// Writes the end of the stream, or the whole reply.
    pub fn finish(&mut self, usage: Option<Usage>) -> Result<()> {
        let Some(stop) = self.stop.take() else { return refuse("it ended with no reason for stopping") };
        self.end_reasoning()?;
        // OpenAI's callers get arguments as text, and can judge them themselves.
        let needs_objects = matches!(self.terms.caller, Protocol::Messages | Protocol::Gemini);
        let is_broken = |it: &Slot| it.block.is_call() && !it.block.text.is_blank() && it.block.arguments().is_none();
        if needs_objects && !stop.is_cut_short() && self.slots.iter().any(is_broken) {
            return refuse("the arguments of one of its tool calls are not a JSON object");
        }
        self.start();
        while !self.slots.is_empty() {
            self.open_first();
            self.close_first(stop.is_cut_short() && self.slots.len() == 1);
        }
        let stop = match stop {
            Stop::Finished | Stop::Calls if self.out.calls > 0 => Stop::Calls,
            Stop::Calls => Stop::Finished,
            other => other,
        };
        if self.out.head.streams {
            self.writer.end(&mut self.out, &stop, usage);
        } else {
            let data = self.writer.whole(&self.out, &stop, usage);
            self.out.events.push(Event { name: "", data });
        }
        Ok(())
    }
}
