//! OpenAI, Anthropic and Gemini on the wire. Nothing here knows of policies or queues.

pub mod doubts;
pub mod embeddings;
pub mod encoding;
pub mod endpoint;
pub mod errors;
pub mod incidental;
pub mod keys;
pub mod model_list;
pub mod other_paths;
pub mod provider;
pub mod reply;
pub mod request;
pub mod tier;

/// The shape of a call's request and reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Chat,
    Responses,
    Embeddings,
    Messages,
    Gemini,
    GeminiEmbeddings,
    /// OpenAI's older `/completions`, and Ollama's own calls. They are as `Other`, but the place of their cap is known.
    Completions,
    Ollama,
    /// Any other `POST`. It is a call if it names a model.
    Other,
}

/// Whose errors and keys a caller expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    OpenAi,
    Anthropic,
    Google,
}

impl Api {
    /// `None` if the path does not say.
    pub fn vendor(self) -> Option<Vendor> {
        match self {
            Self::Chat | Self::Responses | Self::Embeddings | Self::Completions | Self::Ollama => Some(Vendor::OpenAi),
            Self::Messages => Some(Vendor::Anthropic),
            Self::Gemini | Self::GeminiEmbeddings => Some(Vendor::Google),
            Self::Other => None,
        }
    }

    /// Whether it is read by the general rule, which knows of a model, a cap and usage, and of nothing else.
    pub fn is_general(self) -> bool {
        matches!(self, Self::Completions | Self::Ollama | Self::Other)
    }
}

/// A rough rule for English text and code. Reported usage corrects it.
pub const BYTES_PER_TOKEN: u64 = 4;
