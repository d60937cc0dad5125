//! Callers and providers on a fake clock, with a gateway between them.
//!
//! A call has at most one try and one link to a provider at a time, so its index names both.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use weirgate::sim::Head;

use super::reply_stream::{Link, Part};
use crate::traffic::{Answer, Ask, Backend, Behaviour, Call, Caller, Outcome, Output, Reading, Record, Stop, Try};

/// A stream's chunks are passed on together, this far apart at most. Only the first and the last are timed exactly.
const STRIDE: Duration = Duration::from_secs(1);

pub trait Gateway {
    fn on_request(&mut self, world: &mut World, call: usize);
    fn on_reply(&mut self, world: &mut World, call: usize, part: Part);
    /// The world has already closed the try, and its link.
    fn on_hang_up(&mut self, world: &mut World, call: usize);

    fn next_poll(&self) -> Option<Duration> {
        None
    }

    fn poll(&mut self, _: &mut World) {}

    /// Whether it has work left that no caller waits for.
    fn has_jobs(&self) -> bool {
        false
    }

    /// What a job's URL says, if anything.
    fn job_status(&mut self, _: &Caller, _url: &str) -> Option<String> {
        None
    }

    /// The shortest pause in a stream that it would act on.
    fn shortest_stall(&self) -> Option<Duration> {
        None
    }
}

/// What is played.
#[derive(Clone, Copy)]
pub struct Script<'a> {
    /// In order of arrival.
    pub calls: &'a [Call],
    /// One for each pool.
    pub providers: &'a [Behaviour],
    /// Calls that are still open then count as unfinished.
    pub end: Duration,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Try,
    /// For the try that has this many before it.
    Patience(usize),
    /// For the link with this serial number.
    Provider(u64),
}

#[derive(Default)]
struct Progress {
    tries: Vec<Try>,
    reading: Option<Box<Reading>>,
    link: Option<Box<Link>>,
}

pub struct World<'a> {
    script: Script<'a>,
    now: Duration,
    /// Each with its time, a serial number that breaks ties, and its call.
    events: BinaryHeap<Reverse<(Duration, u64, usize, Event)>>,
    serial: u64,
    /// How many of the script's calls have arrived.
    arrived: usize,
    /// Agents' later calls, which are numbered on from the script's.
    later_calls: Vec<Call>,
    progress: Vec<Progress>,
    open_calls: usize,
    backends: Vec<Backend>,
    stride: Duration,
}

pub fn play(script: Script, gateway: &mut impl Gateway) -> Record {
    let mut world = World {
        script,
        now: Duration::ZERO,
        events: BinaryHeap::new(),
        serial: 0,
        arrived: 0,
        later_calls: Vec::new(),
        progress: script.calls.iter().map(|_| Progress::default()).collect(),
        open_calls: 0,
        backends: script.providers.iter().cloned().map(Backend::new).collect(),
        stride: gateway.shortest_stall().map_or(STRIDE, |stall| STRIDE.min(stall / 2)),
    };
    while world.step(gateway) {}
    let mut record = world.into_record();
    for (call, seen) in &mut record.calls {
        seen.job = seen.last().job_url.as_ref().and_then(|url| gateway.job_status(&call.caller, url));
    }
    record
}

impl World<'_> {
    pub fn now(&self) -> Duration {
        self.now
    }

    pub fn call(&self, call: usize) -> &Call {
        self.script.calls.get(call).unwrap_or_else(|| &self.later_calls[call - self.script.calls.len()])
    }

    pub fn earlier_tries(&self, call: usize) -> usize {
        self.progress[call].tries.len()
    }

    /// Sends a call to a provider, with the model and the cap that its body now has.
    pub fn connect(&mut self, call: usize, pool: usize, model: &str, max_tokens: Option<u32>, wants_usage: bool) {
        let sent @ &Call { id, input_tokens, output_tokens, pace, .. } = self.call(call);
        let (caller, prompt, signs_thinking) = (sent.caller.clone(), &sent.parts(), sent.signs_thinking());
        let ask = Ask { call_id: id, model, input_tokens, prompt, signs_thinking, output_tokens, max_tokens, pace };
        let answer = self.ask(pool, ask);
        let stride = caller.patience.map_or(self.stride, |patience| self.stride.min(patience / 2));
        self.serial += 1;
        let link = Link::new(self.serial, pool, self.now, answer, caller.streams, wants_usage, stride);
        self.keep_link(call, Box::new(link));
    }

    /// The answer's output holds a slot until it is given to `end`.
    pub fn ask(&mut self, pool: usize, ask: Ask) -> Answer {
        self.backends[pool].begin(self.now, ask)
    }

    pub fn end(&mut self, pool: usize, output: &Output) {
        self.backends[pool].end(self.now, output);
    }

    pub fn disconnect(&mut self, call: usize) {
        if let Some(link) = self.progress[call].link.take()
            && let Some(output) = link.output()
        {
            self.end(link.pool, output);
        }
    }

    pub fn pass_head(&mut self, call: usize, head: &Head) {
        if let Some(reading) = &mut self.progress[call].reading {
            reading.head(head.status, |name| head.get(name));
        }
    }

    pub fn pass_piece(&mut self, call: usize, piece: &[u8]) {
        if let Some(reading) = self.progress[call].reading.as_mut().filter(|_| !piece.is_empty()) {
            reading.piece(self.now, piece);
        }
    }

    /// Ends the call's present try. Its caller may make another.
    pub fn close(&mut self, call: usize, stop: Stop) {
        self.disconnect(call);
        let Progress { tries, reading, .. } = &mut self.progress[call];
        let Some(reading) = reading.take() else { return };
        tries.reserve_exact(1);
        tries.push(reading.stop(self.now, stop));
        let (tries, sent) = (&self.progress[call].tries, self.call(call));
        if let Some(wait) = sent.retry_in(tries) {
            return self.schedule(self.now + wait, call, Event::Try);
        }
        match tries.last().and_then(|last| sent.next(last)) {
            Some(next) => {
                self.schedule(next.at, self.progress.len(), Event::Try);
                self.later_calls.push(Call { id: self.progress.len() as u64, ..next });
                self.progress.push(Progress::default());
            }
            None => self.open_calls -= 1,
        }
    }

    /// Returns false once nothing is left to play.
    fn step(&mut self, gateway: &mut impl Gateway) -> bool {
        let arrival = self.script.calls.get(self.arrived).map(|call| call.at);
        let (poll, event) = (gateway.next_poll(), self.events.peek().map(|next| next.0.0));
        let next = [poll, event, arrival].into_iter().flatten().min().filter(|next| *next < self.script.end);
        let Some(now) = next.filter(|_| arrival.is_some() || self.open_calls > 0 || gateway.has_jobs()) else {
            return false;
        };
        self.now = self.now.max(now);
        if next == poll {
            gateway.poll(self);
        } else if next != event {
            (self.arrived, self.open_calls) = (self.arrived + 1, self.open_calls + 1);
            self.begin_try(gateway, self.arrived - 1);
        } else if let Some(Reverse((_, _, call, event))) = self.events.pop() {
            match event {
                Event::Try => self.begin_try(gateway, call),
                Event::Patience(tries) if tries == self.earlier_tries(call) => self.check_patience(gateway, call),
                Event::Patience(_) => {}
                Event::Provider(serial) => self.hear(gateway, call, serial),
            }
        }
        true
    }

    fn schedule(&mut self, at: Duration, call: usize, event: Event) {
        self.serial += 1;
        self.events.push(Reverse((at, self.serial, call, event)));
    }

    fn begin_try(&mut self, gateway: &mut impl Gateway, call: usize) {
        self.progress[call].reading = Some(Box::new(Reading::new(self.now, self.call(call))));
        gateway.on_request(self, call);
        self.check_patience(gateway, call);
    }

    fn check_patience(&mut self, gateway: &mut impl Gateway, call: usize) {
        match self.progress[call].reading.as_ref().and_then(|reading| reading.gives_up_at()) {
            Some(at) if at > self.now => self.schedule(at, call, Event::Patience(self.earlier_tries(call))),
            Some(_) => {
                self.close(call, Stop::OutOfPatience);
                gateway.on_hang_up(self, call);
            }
            None => {}
        }
    }

    fn keep_link(&mut self, call: usize, link: Box<Link>) {
        if let Some(at) = link.due() {
            self.schedule(at, call, Event::Provider(link.serial));
        }
        self.progress[call].link = Some(link);
    }

    fn hear(&mut self, gateway: &mut impl Gateway, call: usize, serial: u64) {
        let Some(mut link) = self.progress[call].link.take_if(|link| link.serial == serial) else { return };
        let part = link.advance();
        self.keep_link(call, link);
        if matches!(part, Part::Last(_) | Part::Reset) {
            self.disconnect(call);
        }
        gateway.on_reply(self, call, part);
    }

    fn into_record(mut self) -> Record {
        self.now = self.script.end;
        (0..self.progress.len()).for_each(|call| self.close(call, Stop::RunEnded));
        let outcomes = self.progress.into_iter().map(|it| Outcome { tries: it.tries, job: None, expected_wait: None });
        let providers = self.script.providers.iter().zip(self.backends);
        let providers = providers.map(|(behaviour, backend)| (behaviour.slots, backend.attempts().to_vec()));
        let calls = self.script.calls.iter().cloned().chain(self.later_calls).zip(outcomes);
        Record::new(calls.filter(|(_, seen)| !seen.tries.is_empty()).collect(), providers)
    }
}
