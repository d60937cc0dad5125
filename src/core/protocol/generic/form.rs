//! A body in `multipart/form-data`, as calls with audio or images are sent. Only its model and its size matter.

use memchr::memmem;

use crate::protocol::request::{Body, Caps, MAX_MODEL_BYTES, Place};
use crate::{Headers, Refusal};

/// The value of a header's parameter.
fn parameter<'a>(value: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = value.split(';').filter_map(|pair| pair.split_once('='));
    pairs.find(|(own, _)| own.trim().eq_ignore_ascii_case(name)).map(|(_, value)| value.trim().trim_matches('"'))
}

/// `None` if the body is no form.
pub fn boundary(headers: &Headers) -> Option<&str> {
    let kind = headers.text("content-type")?;
    kind.get(.."multipart/".len()).filter(|start| start.eq_ignore_ascii_case("multipart/"))?;
    parameter(kind, "boundary")
}

pub fn read(boundary: &str, bytes: &[u8]) -> Result<Body, Refusal> {
    let mut body = Body { is_form: true, caps: Caps::unlimited(), ..Body::new(bytes) };
    let delimiter = format!("\r\n--{boundary}");
    // The first delimiter may lack its line break.
    let mut start = bytes.starts_with(&delimiter.as_bytes()[2..]).then_some(delimiter.len() - 2);
    for end in memmem::find_iter(bytes, &delimiter) {
        let part = start.replace(end + delimiter.len()).and_then(|start| bytes.get(start..end)).unwrap_or_default();
        let Some(gap) = memmem::find(part, b"\r\n\r\n") else { continue };
        let (head, content) = (String::from_utf8_lossy(&part[..gap]), &part[gap + 4..]);
        // Servers differ on which of several names counts, so any that says `model` does.
        let named = |name| head.split([';', '\r', '\n']).filter_map(move |pair| parameter(pair, name));
        if named("name").any(|name| name.eq_ignore_ascii_case("model")) {
            let name = str::from_utf8(content)
                .ok()
                .filter(|name| name.len() <= MAX_MODEL_BYTES && !name.contains(char::is_control));
            let name = name.filter(|_| body.model.is_none());
            body.model =
                Some(name.ok_or(Refusal::invalid("The form's `model` must be one short line, given once."))?.into());
            body.model_places.push(Place::at(end - content.len()..end));
        } else if named("filename").next().is_some() {
            body.prompt.add_long_media(content);
            body.needs.add_any_media();
        } else {
            body.prompt.add_text(content);
        }
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::request::Changes;

    fn form(parts: &[(&str, &[u8])]) -> Vec<u8> {
        let part = |(names, content): &(&str, &[u8])| {
            [format!("--b\r\nContent-Disposition: form-data; {names}\r\n\r\n").as_bytes(), content, b"\r\n"].concat()
        };
        parts.iter().flat_map(part).chain(*b"--b--\r\n").collect()
    }

    #[test]
    fn the_model_is_found_and_rewritten_and_a_file_is_not_taken_for_text() {
        let file = (r#"name="file"; filename="model""#, &[0xff; 100_000][..]);
        let bytes = form(&[file, (r#"name="model""#, b"whisper")]);
        let body = read("b", &bytes).unwrap();
        assert_eq!((body.model.as_deref(), body.prompt.tokens()), (Some("whisper"), 2100));
        let edit = body.edit(&Changes { model: Some("whisper-1"), ..Changes::default() });
        assert_eq!(edit.apply(&bytes), form(&[file, (r#"name="model""#, b"whisper-1")]));
    }

    #[test]
    fn two_models_are_refused() {
        for second in [r#"name="model""#, "name=z; name=model", "name=z\r\nContent-Disposition: form-data; name=model"]
        {
            assert!(read("b", &form(&[("name=model", b"a"), (second, b"b")])).is_err(), "{second}");
        }
    }
}
