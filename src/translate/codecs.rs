//! Each protocol's codec, in one table.

use crate::json::{Object, Value};
use crate::loss::{Dropped, Result};
use crate::protocol::Protocol;
use crate::reply::{Answer, ReplyWriter};
use crate::request::{Request, Target};
use crate::{chat, gemini, messages, responses};

pub struct Codec {
    pub read_request: for<'a> fn(Object<'a>) -> Result<Request<'a>>,
    pub write_request: for<'a> fn(&'a Request<'a>, &'a Target, &mut Dropped) -> Result<Value<'a>>,
    pub read_reply: fn(Object, &mut Answer) -> Result<()>,
    pub read_event: fn(Object, &mut Answer) -> Result<()>,
    pub reply_writer: &'static dyn ReplyWriter,
    /// Makes a request with seals valid for a provider of its own protocol.
    pub remove_seals: for<'a> fn(Object<'a>, &mut Dropped) -> Result<Value<'a>>,
}

pub fn codec(protocol: Protocol) -> Codec {
    match protocol {
        Protocol::Chat => Codec {
            read_request: chat::read_request,
            write_request: chat::write_request,
            read_reply: chat::read_reply,
            read_event: chat::read_reply,
            reply_writer: &chat::Writer,
            // It has no field that could carry one.
            remove_seals: |body, _| Ok(body.into()),
        },
        Protocol::Responses => Codec {
            read_request: responses::read_request,
            write_request: responses::write_request,
            read_reply: responses::read_reply,
            read_event: responses::read_event,
            reply_writer: &responses::Writer,
            remove_seals: responses::remove_seals,
        },
        Protocol::Messages => Codec {
            read_request: messages::read_request,
            write_request: messages::write_request,
            read_reply: messages::read_reply,
            read_event: messages::read_event,
            reply_writer: &messages::Writer,
            remove_seals: messages::remove_seals,
        },
        Protocol::Gemini => Codec {
            read_request: gemini::read_request,
            write_request: gemini::write_request,
            read_reply: gemini::read_reply,
            read_event: gemini::read_reply,
            reply_writer: &gemini::Writer,
            remove_seals: gemini::remove_seals,
        },
    }
}
