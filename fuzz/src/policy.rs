//! A policy, as the command reads it and as the filter does. One that is accepted must also work.

use weirgate_cli::policy_file::PolicyFile;
use weirgate_core::{Duration, MINUTE, SECOND};

use crate::message::Message;
use crate::rig::{Rig, new_host};

const REQUEST: &[u8] = b"POST /v1/chat/completions\n\n{\"model\":\"big\",\"messages\":[],\"stream\":true}";
const STATUS: &[u8] = b"GET /weirgate/v1/status\nauthorization: Bearer secret";

pub fn run(input: &[u8]) -> bool {
    let from_file = PolicyFile::parse(input).ok().map(|file| {
        weirgate_config::from_configuration(file.document().to_string().as_bytes())
            .expect("the filter takes what `check` does")
    });
    let Some(policy) = from_file.or_else(|| weirgate_config::from_configuration(input).ok()) else { return false };

    let mut rig = Rig::new(&policy, new_host(), 1);
    for id in 1..=3 {
        rig.send(id, &Message::of(REQUEST));
    }
    for pause in [Duration::ZERO, SECOND, MINUTE] {
        rig.poll_after(pause);
    }
    rig.send(4, &Message::of(STATUS));
    for id in 1..=4 {
        rig.hang_up(id);
    }
    true
}
