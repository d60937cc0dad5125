//! What a request uses that not every model or account can give it.
//!
//! Nothing here ever clears a need, so a body that can be read in two ways has the needs of both.

use weirgate_json::{each_field, each_inner_field, each_item};

use super::json::is_nothing;
use super::lenient_key::Word;

/// How the types of the tools that the caller runs begin. Any other type is taken to run at the provider.
const CALLERS_TOOLS: [&str; 10] = [
    "function",
    "custom",
    "namespace",
    "shell",
    "localshell",
    "applypatch",
    "computer",
    "bash",
    "texteditor",
    "memory",
];

/// Where a word means more in one API than in the others.
#[derive(Clone, Copy)]
pub struct Quirks {
    /// It is read by the general rule, and may have its prompt and its media at the top.
    pub is_general: bool,
    /// A tool's kind is one of its keys, and not its `type`.
    pub names_tools_by_key: bool,
    /// Its system prompt and its tools can be marked for the provider's cache.
    pub has_cache_marks: bool,
}

impl Quirks {
    pub const NONE: Quirks = Quirks { is_general: false, names_tools_by_key: false, has_cache_marks: false };
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Needs {
    /// It declares tools, or carries tool calls or their results.
    pub tools: bool,
    /// It declares tools that the provider runs, which may act before any output.
    pub hosted_tools: bool,
    /// The reply must be valid JSON, with or without a schema.
    pub json: bool,
    /// In or out.
    pub images: bool,
    /// In or out.
    pub audio: bool,
    /// Documents and video.
    pub files: bool,
    /// Another model could not resolve it. Signed and encrypted reasoning counts: it would get a 400.
    pub server_state: bool,
    /// That state is kept by one account, so the same model in another pool could not either.
    pub is_bound: bool,
    /// Some of it was put there by a request that is no call, as a file is.
    pub has_uploads: bool,
    pub reasoning: bool,
}

/// Calls `visit` for each field that holds something, in an object or in a list of them.
fn each_setting(raw: &str, mut visit: impl FnMut(&[u8], &str)) -> bool {
    each_inner_field(raw, |key, value| {
        if !is_nothing(value) {
            visit(Word::of(key).get(), value);
        }
    })
    .is_ok()
}

impl Needs {
    pub(super) fn note_upload_if(&mut self, holds: bool) {
        self.has_uploads |= holds;
        self.bind_if(holds);
    }

    pub(super) fn bind_if(&mut self, holds: bool) {
        (self.server_state, self.is_bound) = (self.server_state || holds, self.is_bound || holds);
    }

    /// Notes a top-level field that holds something other than a number or `false`.
    pub(super) fn add_setting(&mut self, quirks: Quirks, key: &Word, raw: &str) {
        match key.get() {
            b"tools" => self.add_tools(quirks.names_tools_by_key, raw),
            b"functions" => self.tools = true,
            b"mcpservers" | b"websearchoptions" => self.add_hosted_tool(),
            b"responseformat" | b"outputformat" => self.add_format(raw),
            // As vLLM and llama.cpp take a schema.
            b"guidedjson" | b"structuredoutputs" | b"jsonschema" => self.json = true,
            b"text" | b"outputconfig" | b"reasoning" | b"thinking" | b"generationconfig" | b"resumption" => {
                each_setting(raw, |inner, value| self.add_option(key, inner, value));
            }
            b"reasoningeffort" => self.reasoning |= !Word::in_value(raw).is("none"),
            b"modalities" => self.add_modalities(raw),
            b"audio" => self.audio = true,
            b"conversation" | b"prompt" | b"cachedcontent" => self.note_upload_if(true),
            b"previousresponseid" | b"container" | b"thread" | b"continuationtoken" | b"fallbackcredittoken" => {
                self.bind_if(true)
            }
            // Its answer is fetched later, from the account that the caller knows.
            b"background" => self.server_state = true,
            _ => {}
        }
    }

    fn add_option(&mut self, setting: &Word, key: &[u8], raw: &str) {
        match key {
            b"format" | b"responseformat" => self.add_format(raw),
            b"responseschema" | b"responsejsonschema" => self.json = true,
            b"responsemimetype" => self.json |= Word::in_value(raw).contains("json"),
            b"responsemodalities" => self.add_modalities(raw),
            b"speechconfig" => self.audio = true,
            b"effort" => self.reasoning |= !Word::in_value(raw).is("none"),
            b"type" if setting.is("thinking") => self.reasoning |= !Word::in_value(raw).is("disabled"),
            b"summary" | b"mode" if setting.is("reasoning") => self.reasoning = true,
            b"token" if setting.is("resumption") => self.bind_if(true),
            b"thinkingconfig" => _ = each_setting(raw, |_, value| self.reasoning |= !matches!(value, "0" | "false")),
            _ => {}
        }
    }

    fn add_format(&mut self, raw: &str) {
        let is_read = each_setting(raw, |key, value| match key {
            // Gemini gives a format for each kind of output.
            b"text" => _ = each_setting(value, |key, value| self.add_text_format(key, value)),
            b"audio" => self.audio = true,
            b"image" => self.images = true,
            _ => self.add_text_format(key, value),
        });
        self.json |= !is_read;
    }

    fn add_text_format(&mut self, key: &[u8], raw: &str) {
        match key {
            b"schema" | b"jsonschema" => self.json = true,
            b"type" => match Word::in_value(raw).get() {
                b"text" => {}
                b"jsonobject" => self.json = true,
                _ => self.json = true,
            },
            b"mimetype" => self.json |= Word::in_value(raw).contains("json"),
            _ => {}
        }
    }

    fn add_modalities(&mut self, raw: &str) {
        let mut add = |modality: &str| match Word::in_value(modality).get() {
            b"audio" => self.audio = true,
            b"image" => self.images = true,
            b"video" => self.files = true,
            _ => {}
        };
        // Google reads a lone value as a list of one.
        if each_item(raw, &mut add).is_err() {
            add(raw);
        }
    }

    fn add_tools(&mut self, is_named_by_key: bool, raw: &str) {
        let is_read = each_setting(raw, |key, value| {
            self.tools = true;
            self.hosted_tools |= match key {
                b"functiondeclarations" | b"computeruse" => false,
                b"type" => {
                    let kind = Word::in_value(value);
                    !CALLERS_TOOLS.iter().any(|start| kind.starts_with(start))
                }
                // A shell runs at the provider if it is given a container there.
                b"environment" => value.contains("container"),
                _ => is_named_by_key,
            };
            self.note_upload_if(match key {
                b"vectorstoreids" | b"filesearch" | b"retrieval" => true,
                b"container" | b"environment" | b"inputimagemask" => {
                    (key == b"container" && value.starts_with('"')) || holds_id(value)
                }
                _ => false,
            });
        });
        if !is_read {
            self.add_hosted_tool();
        }
    }

    fn add_hosted_tool(&mut self) {
        (self.hosted_tools, self.tools) = (true, true);
    }

    /// Notes a field of a turn or of a part that holds something.
    pub(super) fn add_content(&mut self, key: &Word, raw: &str) {
        match key.get() {
            b"role" => self.tools |= matches!(Word::in_value(raw).get(), b"tool" | b"function"),
            b"type" => self.add_kind(&Word::in_value(raw)),
            b"tools" => self.add_tools(false, raw),
            b"toolcalls"
            | b"toolcallid"
            | b"functioncall"
            | b"functionresponse"
            | b"toolcall"
            | b"toolresponse"
            | b"executablecode"
            | b"codeexecutionresult" => self.tools = true,
            b"imageurl" => self.images = true,
            b"inputaudio" | b"audiourl" => self.audio = true,
            // An earlier spoken answer, by its id.
            b"audio" => (self.audio, self.server_state, self.is_bound) = (true, true, true),
            b"fileurl" | b"videourl" => self.files = true,
            b"file" | b"filedata" | b"inlinedata" => self.add_media(raw),
            b"signature" | b"thoughtsignature" => self.server_state = true,
            b"fileid" => self.note_upload_if(true),
            b"encryptedcontent" => self.bind_if(true),
            _ => {}
        }
    }

    fn add_kind(&mut self, kind: &Word) {
        match kind.get() {
            b"image" | b"imageurl" | b"inputimage" | b"computerscreenshot" => self.images = true,
            b"audio" | b"audiourl" | b"inputaudio" => self.audio = true,
            b"document" | b"file" | b"inputfile" | b"video" | b"videourl" | b"inputvideo" => self.files = true,
            b"redactedthinking" => self.server_state = true,
            b"itemreference" | b"reasoning" | b"containerupload" => self.bind_if(true),
            // What the provider's own tools found is kept there, or comes back encrypted.
            b"servertooluse"
            | b"websearchcall"
            | b"filesearchcall"
            | b"codeinterpretercall"
            | b"imagegenerationcall"
            | b"mcpapprovalresponse" => (self.tools, self.server_state, self.is_bound) = (true, true, true),
            _ => self.tools |= ["tool", "call", "mcp", "program"].iter().any(|part| kind.contains(part)),
        }
    }

    fn add_media(&mut self, raw: &str) {
        let mut has_type = false;
        _ = each_field(raw, |key, value| match Word::of(key).get() {
            b"mimetype" => {
                let kind = Word::in_value(value);
                has_type = true;
                match (kind.starts_with("image/"), kind.starts_with("audio/")) {
                    (true, _) => self.images = true,
                    (_, true) => self.audio = true,
                    _ => self.files = true,
                }
            }
            b"fileid" | b"fileuri" => self.note_upload_if(!is_nothing(value)),
            _ => {}
        });
        self.files |= !has_type;
    }

    /// For content that could not be read.
    pub fn add_any_media(&mut self) {
        (self.images, self.audio, self.files) = (true, true, true);
    }
}

fn holds_id(object: &str) -> bool {
    let mut holds = false;
    each_setting(object, |key, _| holds |= matches!(key, b"fileid" | b"fileids" | b"containerid"));
    holds
}
