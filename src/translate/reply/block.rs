//! The parts of a reply, and how a protocol writes them.

use crate::json::{Json, Text, Value};
use crate::loss::Cause;

/// The gate's four counts, which do not overlap, and the part of `output` that was reasoning.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
    pub reasoning: u64,
}

impl Usage {
    pub(crate) fn prompt(&self) -> u64 {
        self.input + self.cache_read + self.cache_write
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stop {
    Finished,
    AtString(Text<'static>),
    Calls,
    Cap,
    ContextFull,
    Blocked,
}

impl Stop {
    pub fn unknown(reason: &str) -> Cause {
        Cause::naming("it ended with the reason {}, which is no normal ending", reason)
    }

    pub fn is_cut_short(&self) -> bool {
        matches!(self, Stop::Cap | Stop::ContextFull | Stop::Blocked)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Text,
    Reasoning,
    Call { id: Text<'static>, name: Text<'static> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub kind: Kind,
    /// For a call, its arguments.
    pub text: Text<'static>,
    pub seal: Option<Text<'static>>,
}

impl Block {
    pub fn is_call(&self) -> bool {
        matches!(self.kind, Kind::Call { .. })
    }

    /// A call's arguments, on one line. `None` unless they are a whole object.
    pub fn arguments(&self) -> Option<Value<'static>> {
        let plain = self.text.plain()?;
        Json::parse(&plain).filter(|it| it.raw().starts_with('{')).map(|it| Value::Raw(it.compact().into()))
    }
}

/// One event of a stream, or a whole reply.
#[derive(Debug, PartialEq)]
pub struct Event {
    /// Empty in a protocol whose events have none.
    pub name: &'static str,
    /// On one line.
    pub data: String,
}

/// What the gate knows of a reply before it begins.
#[derive(Clone, Debug)]
pub struct ReplyHead {
    /// The ids in the reply are made from it.
    pub nonce: u64,
    pub unix_seconds: u64,
    /// Until the provider names its own.
    pub model: Text<'static>,
    pub streams: bool,
}

/// What has been written of a reply.
pub struct Output {
    pub head: ReplyHead,
    pub hides_usage: bool,
    pub events: Vec<Event>,
    /// How many events there have been.
    pub sequence: u64,
    /// The blocks that are closed.
    pub blocks: Vec<Block>,
    /// How many of them are calls.
    pub calls: u64,
}

impl Output {
    pub fn emit(&mut self, name: &'static str, data: Value) {
        self.events.push(Event { name, data: data.to_json(256) });
        self.sequence += 1;
    }

    /// The place of the block that is open.
    pub fn index(&self) -> u64 {
        self.blocks.len() as u64
    }

    pub fn id(&self, prefix: &str) -> String {
        format!("{prefix}{:016x}", self.head.nonce)
    }
}

/// A stream is `start`, then `open`, any `add` and `close` for each block, then `end`. A plain reply is `whole`.
pub trait ReplyWriter: Sync {
    fn start(&self, out: &mut Output);
    fn open(&self, out: &mut Output, kind: &Kind);
    fn add(&self, out: &mut Output, kind: &Kind, text: &Text);
    fn close(&self, out: &mut Output, block: &Block);
    fn end(&self, out: &mut Output, stop: &Stop, usage: Option<Usage>);
    fn whole(&self, out: &Output, stop: &Stop, usage: Option<Usage>) -> String;
}
