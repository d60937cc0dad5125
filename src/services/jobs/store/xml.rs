//! The two documents that S3 answers with: a page of a listing, and an error.

use std::time::UNIX_EPOCH;

use roxmltree::{Document, Node};

#[derive(Debug, PartialEq)]
pub struct Listed {
    /// Without the folder that was listed.
    pub name: String,
    pub modified_unix_ms: u64,
}

#[derive(Debug, PartialEq)]
pub struct Page {
    pub objects: Vec<Listed>,
    /// What to ask for the next page with, if there is one.
    pub next: Option<String>,
}

fn field<'a>(node: Node<'a, '_>, name: &str) -> Option<&'a str> {
    node.children().find(|child| child.has_tag_name(name))?.text()
}

pub fn page(body: &[u8], folder: &str) -> Option<Page> {
    let document = Document::parse(str::from_utf8(body).ok()?).ok()?;
    let root = Some(document.root_element()).filter(|root| root.has_tag_name("ListBucketResult"))?;
    let object = |node| {
        let modified = humantime::parse_rfc3339(field(node, "LastModified")?).ok()?.duration_since(UNIX_EPOCH).ok()?;
        let name = field(node, "Key")?.strip_prefix(folder)?.to_owned();
        Some(Listed { name, modified_unix_ms: modified.as_millis() as u64 })
    };
    let objects = root.children().filter(|node| node.has_tag_name("Contents")).map(object).collect::<Option<_>>()?;
    let next = match field(root, "IsTruncated") {
        Some("true") => Some(field(root, "NextContinuationToken")?.to_owned()),
        _ => None,
    };
    Some(Page { objects, next })
}

/// Such as `NoSuchKey`. It is safe to log, which the rest of an error is not: that can quote the request.
pub fn error_code(body: &[u8]) -> Option<String> {
    let document = Document::parse(str::from_utf8(body).ok()?).ok()?;
    Some(field(document.root_element(), "Code")?.chars().filter(char::is_ascii_alphanumeric).take(64).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_read_whole_or_not_at_all() {
        let text = r#"<?xml version="1.0"?><ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">
            <IsTruncated>true</IsTruncated><NextContinuationToken>a&amp;b=</NextContinuationToken>
            <Contents><Key>w/one</Key><LastModified>1970-01-01T00:00:02.500Z</LastModified></Contents>
            </ListBucketResult>"#;
        let objects = vec![Listed { name: "one".into(), modified_unix_ms: 2500 }];
        assert_eq!(page(text.as_bytes(), "w/"), Some(Page { objects, next: Some("a&b=".into()) }));
        assert!((0..text.len()).all(|cut| page(&text.as_bytes()[..cut], "w/").is_none()));
        assert_eq!(page(b"<html></html>", "w/"), None);
    }
}
