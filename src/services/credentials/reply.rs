//! What a token server has answered.

use serde_json::Value;
use weirgate_core::host::{Fetched, Origin};
use weirgate_core::{DAY, Duration};

const MAX_REPLY_BYTES: usize = 64 * 1024;
const MAX_TOKEN_BYTES: usize = 16 * 1024;
/// For a server that does not say.
const USUAL_LIFE: Duration = Duration::from_secs(300);
/// Those of RFC 6749, and Entra's. Callers read the cause, so no other text of the server's is repeated.
const ERRORS: [&str; 10] = [
    "access_denied",
    "invalid_client",
    "invalid_grant",
    "invalid_request",
    "invalid_resource",
    "invalid_scope",
    "server_error",
    "temporarily_unavailable",
    "unauthorized_client",
    "unsupported_grant_type",
];

pub struct Issued {
    pub token: String,
    pub life: Duration,
}

pub fn read(reply: &Fetched) -> Result<Issued, String> {
    let body = Some(&reply.body).filter(|body| body.len() <= MAX_REPLY_BYTES);
    let body: Value = body.and_then(|body| serde_json::from_slice(body).ok()).unwrap_or_default();
    match reply.status().filter(|_| reply.origin == Origin::Upstream) {
        None => Err("the connection to its token server failed".into()),
        Some(200) => issued(&body).map_err(Into::into),
        Some(504) => Err("its token server did not answer in time".into()),
        Some(status) => {
            let error = ERRORS.iter().find(|error| body["error"] == **error).map(|error| format!(" {error}"));
            let entra_code = body["error_codes"][0].as_u64().map(|code| format!(" (AADSTS{code})"));
            let [error, entra_code] = [error, entra_code].map(Option::unwrap_or_default);
            Err(format!("its token server answered {status}{error}{entra_code}"))
        }
    }
}

fn issued(body: &Value) -> Result<Issued, &'static str> {
    let fits_header =
        |token: &&str| (1..=MAX_TOKEN_BYTES).contains(&token.len()) && token.bytes().all(|it| it.is_ascii_graphic());
    let token = body["access_token"].as_str().filter(fits_header);
    let token = token.ok_or("its token server's answer has no usable `access_token`")?;
    let life = match &body["expires_in"] {
        Value::Null => USUAL_LIFE,
        // Entra's older endpoints write it as text.
        written => {
            let seconds = written.as_f64().or_else(|| written.as_str()?.parse().ok()).filter(|it| *it >= 1.0);
            let seconds = seconds.ok_or("its token server's answer has no usable `expires_in`")?;
            Duration::from_secs((seconds as u64).min(DAY.as_secs()))
        }
    };
    Ok(Issued { token: token.into(), life })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(status: u16, body: &str) -> Result<u64, String> {
        let headers = [(":status", status.to_string())].into_iter().collect();
        read(&Fetched { headers, body: body.into(), origin: Origin::Upstream }).map(|it| it.life.as_secs())
    }

    #[test]
    fn a_life_is_read_in_any_spelling_and_bounded() {
        for (written, seconds) in [("3599", 3599), (r#""3599""#, 3599), ("59.9", 59), ("null", 300), ("1e300", 86_400)]
        {
            assert_eq!(answer(200, &format!(r#"{{"access_token": "t", "expires_in": {written}}}"#)), Ok(seconds));
        }
    }

    #[test]
    fn a_bad_answer_gives_its_cause_and_none_of_its_text() {
        let long = format!(r#"{{"access_token": "{}"}}"#, "t".repeat(MAX_TOKEN_BYTES + 1));
        let entra = r#"{"error": "invalid_client", "error_description": "SECRET", "error_codes": [7000215]}"#;
        for (status, body, end) in [
            (200, "<html>", "`access_token`"),
            (200, "[]", "`access_token`"),
            (200, r#"{"access_token": "a\r\nb: c"}"#, "`access_token`"),
            (200, &long, "`access_token`"),
            (200, r#"{"access_token": "t", "expires_in": 0}"#, "`expires_in`"),
            (200, r#"{"access_token": "t", "expires_in": "NaN"}"#, "`expires_in`"),
            (401, entra, "answered 401 invalid_client (AADSTS7000215)"),
            (400, r#"{"error": "SECRET"}"#, "answered 400"),
        ] {
            let cause = answer(status, body).unwrap_err();
            assert!(cause.ends_with(end) && !cause.contains("SECRET"), "{cause}");
        }
        assert_eq!(read(&Fetched::default()).err().unwrap(), "the connection to its token server failed");
    }
}
