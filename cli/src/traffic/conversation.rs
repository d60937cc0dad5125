//! A call as a turn of a conversation, which sends all its messages again.

use std::fmt::Write;
use std::iter;
use std::sync::Arc;

use serde::Serialize;

use super::BYTES_PER_TOKEN;

pub const TOOLS: &str = r#""tools":[{"type":"function","function":{"name":"run","parameters":{"type":"object"}}}],"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Its text is the same in every conversation that has a system prompt with its id.
    System,
    User,
    /// Its id is that of the call that it answered.
    Assistant,
    Tool,
}

#[derive(Debug, PartialEq)]
pub struct Message {
    pub role: Role,
    pub id: u64,
    pub tokens: u32,
    pub earlier: Option<Arc<Message>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Turn {
    /// It decides the text of all but the system prompt.
    pub conversation: u64,
    /// From 0.
    pub number: u32,
    #[serde(skip)]
    pub last: Arc<Message>,
}

/// What an assistant's message has beside its text.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    pub calls_tools: bool,
    pub signs_thinking: bool,
}

/// In the form in which gateways pass Claude's thinking through Chat Completions.
pub fn signed_thinking(call_id: u64) -> String {
    format!(r#""thinking_blocks":[{{"type":"thinking","thinking":"","signature":"signed-{call_id}"}}]"#)
}

impl Turn {
    /// `system` is the id and the size of its system prompt.
    pub fn first(conversation: u64, system: Option<(u64, u32)>, tokens: u32) -> Self {
        let system = system.map(|(id, tokens)| Arc::new(Message { role: Role::System, id, tokens, earlier: None }));
        Self { conversation, number: 0, last: Arc::new(Message { role: Role::User, id: 0, tokens, earlier: system }) }
    }

    /// Adds an answer, by its id and size, and then a message of `tokens`.
    pub fn then(&self, (id, answer): (u64, u32), role: Role, tokens: u32) -> Self {
        let answer = Message { role: Role::Assistant, id, tokens: answer, earlier: Some(self.last.clone()) };
        let last = Arc::new(Message { role, id, tokens, earlier: Some(answer.into()) });
        Self { number: self.number + 1, last, ..*self }
    }

    fn messages(&self) -> impl Iterator<Item = &Message> {
        let all: Vec<_> = iter::successors(Some(&*self.last), |message| message.earlier.as_deref()).collect();
        all.into_iter().rev()
    }

    fn text_id(&self, message: &Message) -> u64 {
        if message.role == Role::System { message.id } else { self.conversation.wrapping_add(message.id) }
    }

    /// As `Ask::prompt`.
    pub fn parts(&self) -> Vec<(u64, u32)> {
        self.messages().map(|message| (self.text_id(message), message.tokens)).collect()
    }

    pub fn tokens(&self) -> u32 {
        self.messages().fold(0, |sum, message| sum.saturating_add(message.tokens))
    }

    /// The items of `messages`.
    pub fn to_json(&self, extras: Extras) -> String {
        let mut json = String::new();
        for message @ &Message { role, id, tokens, .. } in self.messages() {
            let (mut text, bytes) = (format!("{:x} ", self.text_id(message)), tokens as usize * BYTES_PER_TOKEN);
            text += &"x".repeat(bytes.saturating_sub(text.len()));
            let name = ["system", "user", "assistant", "tool"][role as usize];
            _ = write!(json, r#"{{"role":"{name}","content":"{}""#, &text[..bytes]);
            if role == Role::Tool {
                _ = write!(json, r#","tool_call_id":"call_{id}""#);
            }
            if role == Role::Assistant && extras.calls_tools {
                let function = r#""type":"function","function":{"name":"run","arguments":"{}"}"#;
                _ = write!(json, r#","tool_calls":[{{"id":"call_{id}",{function}}}]"#);
            }
            if role == Role::Assistant && extras.signs_thinking {
                _ = write!(json, ",{}", signed_thinking(id));
            }
            json += "},";
        }
        json.pop();
        json
    }
}
