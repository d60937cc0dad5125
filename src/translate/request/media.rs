//! Images, documents and recordings. The gate never fetches one.

use crate::json::Text;
use crate::loss::{Cause, Result, refuse};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MediaKind {
    Image,
    Pdf,
    Audio,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source<'a> {
    /// In base64.
    Inline {
        media_type: String,
        data: Text<'a>,
    },
    Url(Text<'a>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Media<'a> {
    pub kind: MediaKind,
    pub source: Source<'a>,
}

impl MediaKind {
    pub fn of(media_type: &str) -> Result<MediaKind> {
        match media_type.split_once('/') {
            Some(("image", _)) => Ok(MediaKind::Image),
            Some(("audio", _)) => Ok(MediaKind::Audio),
            Some(("application", "pdf")) => Ok(MediaKind::Pdf),
            _ => Err(Cause::naming("it has media of the type {}, which only some providers read", media_type)),
        }
    }
}

impl<'a> Media<'a> {
    pub fn inline(media_type: &Text, data: Text<'a>) -> Result<Media<'a>> {
        let media_type = media_type.plain().unwrap_or_default().to_ascii_lowercase();
        // Google's SDKs use the alphabet for URLs, which no one else reads.
        let data = match data.escaped().contains(['-', '_']) {
            true => Text::owning(&data.plain().unwrap_or_default().replace('-', "+").replace('_', "/")),
            false => data,
        };
        Ok(Media { kind: MediaKind::of(&media_type)?, source: Source::Inline { media_type, data } })
    }

    /// `url` may be a `data:` URL, which then says the kind itself.
    pub fn at(url: Text<'a>, kind: MediaKind) -> Result<Media<'a>> {
        if !url.escaped().starts_with("data:") {
            return Ok(Media { kind, source: Source::Url(url) });
        }
        let (head, data) = url.split_once(',').unwrap_or_default();
        match head.plain().unwrap_or_default().strip_prefix("data:").filter(|it| it.ends_with(";base64")) {
            Some(head) => Media::inline(&Text::of(head.split(';').next().unwrap_or_default()), data),
            None => refuse("one of its `data:` URLs is not in base64"),
        }
    }

    pub fn url(&self) -> Text<'_> {
        match &self.source {
            Source::Inline { media_type, data } => data.between(&format!("data:{media_type};base64,"), ""),
            Source::Url(url) => url.borrowed(),
        }
    }
}
