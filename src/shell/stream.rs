//! The callbacks of one HTTP request.

use std::cell::RefCell;
use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action as Flow, BufferType, MapType};
use weirgate_core::request::REQUEST_ID;
use weirgate_core::telemetry::record;
use weirgate_core::{Headers, RequestId};

use super::worker::{self, Worker};
use super::{abi, headers, origin};
use crate::gate::{Action, ReplyPiece, ReplyStart};

pub struct Stream {
    id: RequestId,
    worker: Rc<RefCell<Worker>>,
    body_size: usize,
    is_forwarded: bool,
    /// Those of the request while its body arrives, and then those of the reply while they are held.
    headers: Option<Headers>,
}

impl Stream {
    pub fn new(id: RequestId, worker: Rc<RefCell<Worker>>) -> Stream {
        Stream { id, worker, body_size: 0, is_forwarded: false, headers: None }
    }

    fn with_worker<T>(&self, event: impl FnOnce(&mut Worker) -> T) -> T {
        let worker = &mut *self.worker.borrow_mut();
        let result = event(worker);
        worker.arm();
        result
    }

    /// To go on from its own callback a request must return `Continue`; a resume there loses the body on HTTP/2.
    fn follow(&mut self, action: Option<Action>, body: &[u8]) -> Flow {
        self.is_forwarded |= action.is_some_and(|action| worker::carry_out(action, self.headers.take().as_ref(), body));
        if self.is_forwarded { Flow::Continue } else { Flow::Pause }
    }

    fn end(&self) -> Option<String> {
        self.with_worker(|worker| {
            worker.held.remove(&self.id);
            worker.gate.on_end(self.id, &origin::of_stream)
        })
    }

    fn finish_request(&mut self) -> Flow {
        let mut body = Vec::new();
        let action = self.with_worker(|Worker { gate, .. }| {
            body = gate.wants_body(self.id).then(|| abi::read(BufferType::HttpRequestBody, 0, self.body_size))?;
            gate.on_request_body(self.id, &body)
        });
        let flow = self.follow(action, &body);
        // There may be thousands of waiters.
        self.headers = None;
        flow
    }
}

impl Context for Stream {
    /// Comes once for every request, however it ended, even one that is not logged.
    fn on_done(&mut self) -> bool {
        self.end();
        true
    }
}

impl HttpContext for Stream {
    /// Comes just before Envoy writes its access logs.
    fn on_log(&mut self) {
        if let Some(record) = self.end() {
            let status =
                abi::property(&["response", "code"]).and_then(|code| Some(u16::from_le_bytes(*code.first_chunk()?)));
            abi::set_property("weirgate", &record::with_status(record, status.filter(|status| *status > 0)));
        }
    }

    fn on_http_request_headers(&mut self, _: usize, is_last: bool) -> Flow {
        let headers = abi::headers(MapType::HttpRequestHeaders);
        #[cfg(feature = "crash-on-request")]
        assert!(headers.get("x-weirgate-crash").is_none(), "a test asked for this crash");
        self.headers = Some(headers.clone());
        match self.with_worker(|worker| worker.gate.on_request_headers(self.id, headers, &abi::property)) {
            None if is_last => self.finish_request(),
            action => self.follow(action, &[]),
        }
    }

    fn on_http_request_body(&mut self, size: usize, is_last: bool) -> Flow {
        if self.is_forwarded {
            return Flow::Continue;
        }
        self.body_size = size;
        match self.with_worker(|worker| worker.gate.on_request_size(self.id, size)) {
            None if is_last => self.finish_request(),
            action => self.follow(action, &[]),
        }
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Flow {
        self.finish_request()
    }

    fn on_http_response_headers(&mut self, _: usize, is_last: bool) -> Flow {
        let mut present = None;
        let start = self.with_worker(|Worker { gate, .. }| {
            let is_watched = gate.watches(self.id);
            // The gate names a call's reply itself.
            if let Some(name) = gate.name_of(self.id).filter(|_| !is_watched || !gate.is_in_flight(self.id)) {
                abi::set_header(MapType::HttpResponseHeaders, REQUEST_ID, &name.to_string());
            }
            present = is_watched.then(|| abi::headers(MapType::HttpResponseHeaders));
            let start = gate.on_response_headers(self.id, present.as_ref()?, &origin::of_stream);
            let released = is_last.then(|| gate.on_response_body(self.id, &[], true).start).flatten();
            released.map(ReplyStart::Pass).or(start)
        });
        self.headers = None;
        match start {
            Some(ReplyStart::Pass(edit)) => headers::edit(MapType::HttpResponseHeaders, present.as_ref(), &edit),
            Some(ReplyStart::Replace(reply)) => {
                worker::send(&reply);
                return Flow::Pause;
            }
            Some(ReplyStart::Hold) => {
                self.headers = present;
                return Flow::Pause;
            }
            None => {}
        }
        Flow::Continue
    }

    fn on_http_response_body(&mut self, size: usize, is_last: bool) -> Flow {
        const BODY: BufferType = BufferType::HttpResponseBody;
        let Worker { gate, held, .. } = &mut *self.worker.borrow_mut();
        if !gate.watches(self.id) {
            return Flow::Continue;
        }
        let seen = held.get(&self.id).map_or(0, |seen| size.min(*seen));
        let ReplyPiece { replacement, is_held, start } =
            gate.on_response_body(self.id, &abi::read(BODY, seen, size - seen), is_last);
        if let Some(bytes) = &replacement {
            abi::replace_start(BODY, size, &[&abi::read(BODY, 0, seen)[..], bytes].concat());
        }
        if let Some(edit) = &start {
            headers::edit(MapType::HttpResponseHeaders, self.headers.take().as_ref(), edit);
            held.remove(&self.id);
        }
        if !is_held {
            return Flow::Continue;
        }
        held.insert(self.id, replacement.map_or(size, |bytes| seen + bytes.len()));
        Flow::Pause
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Flow {
        let piece = self.with_worker(|worker| worker.gate.on_response_body(self.id, &[], true));
        // Envoy takes this only while it holds the body. Otherwise it is half an event, which clients discard too.
        if let Some(unfinished) = &piece.replacement {
            abi::append(BufferType::HttpResponseBody, unfinished);
        }
        if let Some(edit) = &piece.start {
            headers::edit(MapType::HttpResponseHeaders, None, edit);
        }
        if piece.is_held {
            self.worker.borrow_mut().held.entry(self.id).or_default();
            return Flow::Pause;
        }
        Flow::Continue
    }
}
