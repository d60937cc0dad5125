//! All that the gate must be told of one kind of call.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::vendor::Vendor;
use crate::protocol::reply::ReplyFormat;
use crate::protocol::request::RequestFormat;

/// Each is a `static` in its API's folder.
pub struct Api {
    pub name: &'static str,
    /// What a policy's `protocols` calls it.
    pub protocol: Option<Protocol>,
    /// `None` if its path does not say.
    pub vendor: Option<&'static Vendor>,
    /// Its answer is vectors.
    pub embeds: bool,
    /// Whether a tidy path, in lower case, is for it.
    pub recognise: fn(&str) -> Option<PathMatch>,
    pub request: RequestFormat,
    pub reply: ReplyFormat,
}

impl Api {
    /// Whether it is read by the general rule, which knows of a model, a cap and usage, and of nothing else.
    pub fn is_general(&self) -> bool {
        self.request.quirks.is_general
    }

    /// `None` if it has no codec.
    pub fn translatable(&self) -> Option<weirgate_translate::Protocol> {
        use weirgate_translate::Protocol::{Chat, Gemini, Messages, Responses};
        match self.protocol.filter(|_| !self.embeds)? {
            Protocol::Chat => Some(Chat),
            Protocol::Responses => Some(Responses),
            Protocol::Messages => Some(Messages),
            Protocol::Gemini => Some(Gemini),
            Protocol::Embeddings | Protocol::Azure | Protocol::Vertex => None,
        }
    }
}

impl PartialEq for Api {
    fn eq(&self, other: &Api) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for Api {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name)
    }
}

/// An API, or a cloud's own paths for one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    Chat,
    Responses,
    Embeddings,
    Messages,
    Gemini,
    Azure,
    Vertex,
}

/// What a path asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Purpose {
    #[default]
    Call,
    Stream,
    /// It only counts tokens, so it takes no capacity.
    Count,
    /// It is no call, even if it names a model.
    Manage,
    /// Only its body can suggest that it is a call.
    Unfamiliar,
}

#[derive(Default)]
pub struct PathMatch {
    pub purpose: Purpose,
    pub model_at: Option<Range<usize>>,
}

impl PathMatch {
    /// Matches the end of the path, so that an API may be mounted under any prefix. Azure names a deployment before it.
    pub fn ending(path: &str, ending: &str, purpose: Purpose) -> Option<PathMatch> {
        let start = path.strip_suffix(ending)?;
        let (parent, name) = start.rsplit_once('/').unwrap_or_default();
        Some(PathMatch {
            purpose,
            model_at: parent.ends_with("/deployments").then(|| start.len() - name.len()..start.len()),
        })
    }

    /// For Google's `PARENT/MODEL:METHOD`. `purpose` is given those three.
    pub fn method(path: &str, purpose: fn(&str, &str, &str) -> Option<Purpose>) -> Option<PathMatch> {
        let (start, method) = path.rsplit_once(':')?;
        let (parent, model) = start.rsplit_once('/')?;
        Some(PathMatch {
            purpose: purpose(parent, model, method)?,
            model_at: Some(start.len() - model.len()..start.len()),
        })
    }
}
