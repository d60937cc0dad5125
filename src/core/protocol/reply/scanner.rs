//! Follows JSON as its bytes arrive, in constant memory, and reports the few values that matter.
//!
//! A reply can be far larger than is worth holding (vectors, images, a whole answer repeated in the last
//! event) with its usage at the very end. Arrays do not appear in paths, and nothing is validated.

use memchr::memchr2;

use crate::protocol::marks::MARK_BYTES;

const MAX_PATH: usize = 5;
const PREFIX_BYTES: usize = MARK_BYTES;
/// Real usage and error objects are a few hundred bytes. A larger one is cut short, and then fails to parse.
const MAX_CAPTURE_BYTES: usize = 16 * 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Field {
    #[default]
    Other,
    BlockReason,
    Candidates,
    Choices,
    Code,
    Content,
    Delta,
    Error,
    FinishReason,
    Id,
    IncompleteDetails,
    Item,
    Message,
    Output,
    /// Ollama's counts, which stand at the top.
    OutputCount,
    PromptCount,
    Parts,
    Reason,
    Response,
    Role,
    /// A signature, or encrypted reasoning.
    Sealed,
    SearchQueries,
    ServiceTier,
    StopReason,
    /// Text that the model wrote, under any of its names.
    Text,
    Type,
    Usage,
    /// Groq's streams have their usage in it.
    Extension,
}

impl Field {
    fn of(name: &[u8]) -> Field {
        match name {
            b"blockReason" => Field::BlockReason,
            b"candidates" => Field::Candidates,
            b"choices" => Field::Choices,
            b"code" => Field::Code,
            b"content" => Field::Content,
            b"delta" => Field::Delta,
            b"error" => Field::Error,
            b"eval_count" => Field::OutputCount,
            b"finish_reason" | b"finishReason" => Field::FinishReason,
            b"id" => Field::Id,
            b"item" => Field::Item,
            b"signature" | b"thoughtSignature" | b"encrypted_content" => Field::Sealed,
            b"incomplete_details" => Field::IncompleteDetails,
            b"prompt_eval_count" => Field::PromptCount,
            b"reason" => Field::Reason,
            b"service_tier" => Field::ServiceTier,
            b"stop_reason" => Field::StopReason,
            b"webSearchQueries" => Field::SearchQueries,
            b"x_groq" => Field::Extension,
            b"message" => Field::Message,
            b"output" => Field::Output,
            b"parts" => Field::Parts,
            b"response" => Field::Response,
            b"role" => Field::Role,
            b"text" | b"thinking" | b"partial_json" => Field::Text,
            b"type" => Field::Type,
            b"usage" | b"usageMetadata" => Field::Usage,
            _ => Field::Other,
        }
    }
}

pub trait Reader {
    /// An object starts at `path`. Returning true asks for its bytes.
    fn enters(&mut self, path: &[Field]) -> bool;
    fn object(&mut self, path: &[Field], json: &[u8]);
    /// A string of `length` bytes, of which `prefix` is the start.
    fn string(&mut self, path: &[Field], prefix: &[u8], length: usize);
    /// A count at the top of the document, as far as it has come.
    fn count(&mut self, key: Field, so_far: u32);
}

#[derive(Debug, Default)]
pub struct ReplyScanner {
    path: [Field; MAX_PATH],
    /// Open objects.
    depth: usize,
    /// One bit for each open container, the innermost lowest: set for an object.
    containers: u64,
    /// The open containers, and those beyond them that the bits have no room for. Nothing that deep matters.
    levels: u32,
    ignored_levels: usize,
    count: u32,
    expects_key: bool,
    is_in_string: bool,
    is_escaped: bool,
    /// The start of a string that has come in pieces, or has escapes.
    prefix: Vec<u8>,
    string_length: usize,
    /// The depth at which the wanted object started.
    captures_at: Option<usize>,
    captured: Vec<u8>,
}

impl ReplyScanner {
    pub fn feed(&mut self, input: &[u8], reader: &mut impl Reader) {
        let (mut at, mut capture_from) = (0, 0);
        while let Some(&byte) = input.get(at) {
            if self.is_in_string {
                at += self.read_string(input.get(at..).unwrap_or_default(), reader);
                continue;
            }
            at += 1;
            match byte {
                b'"' => (self.is_in_string, self.string_length) = (true, 0),
                b'[' | b'{' if self.levels == u64::BITS => self.ignored_levels = self.ignored_levels.saturating_add(1),
                b']' | b'}' if self.ignored_levels > 0 => self.ignored_levels -= 1,
                _ if self.ignored_levels > 0 => {}
                b',' => self.expects_key = self.containers & 1 == 1,
                b'[' => (self.containers, self.levels) = (self.containers << 1, self.levels + 1),
                b']' => (self.containers, self.levels) = (self.containers >> 1, self.levels.saturating_sub(1)),
                b'0'..=b'9' if self.depth == 1 && matches!(self.path[0], Field::OutputCount | Field::PromptCount) => {
                    self.count = self.count.saturating_mul(10).saturating_add((byte - b'0').into());
                    reader.count(self.path[0], self.count);
                }
                b'{' => {
                    if self.captures_at.is_none() && reader.enters(self.path()) {
                        (self.captures_at, capture_from) = (Some(self.depth), at - 1);
                    }
                    self.depth = self.depth.saturating_add(1);
                    (self.containers, self.levels) = (self.containers << 1 | 1, self.levels + 1);
                    self.expects_key = true;
                }
                b'}' => {
                    self.depth = self.depth.saturating_sub(1);
                    (self.containers, self.levels) = (self.containers >> 1, self.levels.saturating_sub(1));
                    self.expects_key = false;
                    if self.captures_at.take_if(|depth| *depth == self.depth).is_some() {
                        self.capture(input.get(capture_from..at));
                        reader.object(self.path(), &self.captured);
                        self.captured.clear();
                    }
                }
                _ => {}
            }
        }
        if self.captures_at.is_some() {
            self.capture(input.get(capture_from..));
        }
    }

    /// Whether the bytes so far stop within a value.
    pub fn is_in_value(&self) -> bool {
        self.levels > 0
    }

    /// Forgets a broken document, so that it cannot spoil the next.
    pub fn restart(&mut self) {
        self.prefix.clear();
        *self = ReplyScanner { prefix: std::mem::take(&mut self.prefix), ..ReplyScanner::default() };
    }

    fn path(&self) -> &[Field] {
        self.path.get(..self.depth).unwrap_or(&self.path)
    }

    fn capture(&mut self, bytes: Option<&[u8]>) {
        self.captured.extend(bytes.unwrap_or_default().iter().take(MAX_CAPTURE_BYTES - self.captured.len()));
    }

    /// Returns how many bytes it took.
    fn read_string(&mut self, input: &[u8], reader: &mut impl Reader) -> usize {
        if std::mem::take(&mut self.is_escaped) {
            self.string_length = self.string_length.saturating_add(1);
            self.keep(input.get(..1).unwrap_or_default());
            return 1;
        }
        let (text, rest) = input.split_at(memchr2(b'"', b'\\', input).unwrap_or(input.len()));
        let before = self.string_length;
        self.string_length = before.saturating_add(text.len());
        let is_closed = rest.first() == Some(&b'"');
        if is_closed && before == 0 {
            self.end_string(text.get(..PREFIX_BYTES).unwrap_or(text), reader);
        } else {
            self.keep(text);
            self.is_escaped = !is_closed && !rest.is_empty();
            if is_closed {
                let mut prefix = std::mem::take(&mut self.prefix);
                self.end_string(&prefix, reader);
                prefix.clear();
                self.prefix = prefix;
            }
        }
        input.len().min(text.len() + 1)
    }

    fn keep(&mut self, text: &[u8]) {
        self.prefix.extend_from_slice(text.get(..PREFIX_BYTES - self.prefix.len()).unwrap_or(text));
    }

    fn end_string(&mut self, prefix: &[u8], reader: &mut impl Reader) {
        (self.is_in_string, self.count) = (false, 0);
        if self.ignored_levels > 0 {
            return;
        }
        if !std::mem::take(&mut self.expects_key) {
            reader.string(self.path(), prefix, self.string_length);
        } else if let Some(key) = self.path.get_mut(self.depth.wrapping_sub(1)) {
            *key = Field::of(prefix);
        }
    }
}
