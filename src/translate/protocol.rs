//! The protocols that can be translated.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Chat,
    Responses,
    Messages,
    Gemini,
}

impl Protocol {
    pub const ALL: [Protocol; 4] = [Self::Chat, Self::Responses, Self::Messages, Self::Gemini];
}
