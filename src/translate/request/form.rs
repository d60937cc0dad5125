//! A request, whichever protocol it came in. It borrows its texts from the body.

use std::borrow::Cow;

use super::media::Media;
use super::sampling::Sampling;
use crate::effort::Effort;
use crate::json::{Json, Text};
use crate::loss::{Dropped, Result, refuse};
use crate::seal::{self, Proof};

/// A turn has one or two.
const MAX_PROOFS: usize = 65_536;

/// Sentences for `Cause::naming`.
pub const SERVER_STATE: &str = "its {} refers to state that one provider keeps";
pub const HOSTED_TOOL: &str = "it uses {}, a kind of tool that only its own provider has";
pub const OTHER_OUTPUT: &str = "its {} asks for a kind of output that cannot be carried";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request<'a> {
    pub system: Vec<Part<'a>>,
    pub turns: Vec<Turn<'a>>,
    pub tools: Vec<Tool<'a>>,
    pub tool_choice: Option<ToolChoice<'a>>,
    /// The model may make only one call at a time.
    pub is_serial: bool,
    pub format: Option<Format<'a>>,
    pub cap: Option<u64>,
    pub sampling: Sampling<'a>,
    pub stop: Vec<Text<'a>>,
    pub effort: Option<Effort>,
    pub thinking_budget: Option<u64>,
    /// The caller expects to see the model's reasoning.
    pub shows_reasoning: bool,
    /// Its own provider would cache the prompt with no mark in it.
    pub caches_unmarked: bool,
    pub cache_key: Option<Text<'a>>,
    pub user: Option<Text<'a>>,
    /// A Chat stream reports usage only if it is asked to.
    pub hides_usage: bool,
    pub dropped: Dropped,
    /// How many its seals have held.
    pub proofs: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    System,
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Turn<'a> {
    pub role: Role,
    pub parts: Vec<Part<'a>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Part<'a> {
    pub content: Content<'a>,
    /// The prompt is to be cached up to here.
    pub is_marked: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content<'a> {
    Text(Text<'a>),
    Media(Media<'a>),
    Call(Call<'a>),
    Result(ToolResult<'a>),
    Proof(Proof),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call<'a> {
    /// Gemini's may be empty.
    pub id: Text<'a>,
    pub name: Text<'a>,
    /// A JSON object.
    pub arguments: Cow<'a, str>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolResult<'a> {
    pub id: Text<'a>,
    pub name: Text<'a>,
    /// Only text and media.
    pub parts: Vec<Part<'a>>,
    pub is_error: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tool<'a> {
    pub name: Text<'a>,
    pub description: Option<Text<'a>>,
    pub schema: Cow<'a, str>,
    pub is_strict: bool,
    pub is_marked: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ToolChoice<'a> {
    Auto,
    None,
    Any,
    Named(Text<'a>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Format<'a> {
    AnyJson,
    Schema { name: Option<Text<'a>>, schema: Cow<'a, str>, is_strict: bool },
}

impl<'a> From<Content<'a>> for Part<'a> {
    fn from(content: Content<'a>) -> Part<'a> {
        Part { content, is_marked: false }
    }
}

impl<'a> Part<'a> {
    pub fn text(&self) -> Option<&Text<'a>> {
        if let Content::Text(text) = &self.content { Some(text) } else { None }
    }

    pub fn is_call(&self) -> bool {
        matches!(self.content, Content::Call(_))
    }

    pub fn is_result(&self) -> bool {
        matches!(self.content, Content::Result(_))
    }

    pub fn is_proof(&self) -> bool {
        matches!(self.content, Content::Proof(_))
    }
}

/// The texts among `parts`, as paragraphs of one.
pub fn joined<'a>(parts: impl IntoIterator<Item = &'a Part<'a>>) -> Text<'a> {
    let mut texts = parts.into_iter().filter_map(Part::text);
    let first = texts.next().map(Text::borrowed).unwrap_or_default();
    texts.fold(first, |mut all, text| {
        all.push(&text.between("\n\n", ""));
        all
    })
}

impl<'a> Call<'a> {
    /// OpenAI's protocols give the arguments as a string.
    pub fn with_text(id: Text<'a>, name: Text<'a>, arguments: Text<'a>) -> Result<Call<'a>> {
        let is_object = |text: &Cow<str>| Json::parse(text).is_some_and(|json| json.raw().starts_with('{'));
        match if arguments.is_blank() { Some("{}".into()) } else { arguments.plain().filter(is_object) } {
            Some(arguments) => Ok(Call { id, name, arguments }),
            None => refuse("the arguments of one of its tool calls are not a JSON object"),
        }
    }
}

impl<'a> Tool<'a> {
    pub fn new(name: Text<'a>, description: Option<Text<'a>>, schema: Option<Json<'a>>) -> Tool<'a> {
        let schema = schema.filter(|it| !it.is_nothing()).map_or(r#"{"type":"object","properties":{}}"#, Json::raw);
        Tool { name, description, schema: schema.into(), is_strict: false, is_marked: false }
    }
}

impl<'a> Request<'a> {
    /// Neighbours of one role make one turn.
    pub fn push(&mut self, role: Role, part: impl Into<Part<'a>>) {
        match self.turns.last_mut() {
            None if role == Role::System => self.system.push(part.into()),
            Some(turn) if turn.role == role => turn.parts.push(part.into()),
            _ => self.turns.push(Turn { role, parts: vec![part.into()] }),
        }
    }

    /// Past reasoning is of use only to its maker, which a seal may name.
    pub fn push_reasoning(&mut self, signature: Option<Text>) {
        let signature = signature.unwrap_or_default();
        self.dropped.note_if(!signature.escaped().starts_with(seal::TAG), "past_reasoning");
        for proof in seal::open(&signature) {
            self.proofs += 1;
            match self.proofs <= MAX_PROOFS {
                true => self.push(Role::Assistant, Content::Proof(proof)),
                false => self.dropped.note("past_reasoning"),
            }
        }
    }

    /// As a level, even if it was given as a budget.
    pub fn level(&self) -> Option<Effort> {
        self.effort.or(self.thinking_budget.map(Effort::of_budget))
    }

    pub fn forces_tool(&self) -> bool {
        matches!(self.tool_choice, Some(ToolChoice::Any | ToolChoice::Named(_)))
    }
}
