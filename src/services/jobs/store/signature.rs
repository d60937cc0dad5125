//! AWS Signature Version 4, as S3 takes it.

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use weirgate_core::policy::Keys;
use weirgate_core::{HeaderList, sorted, time};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";

/// Its path and query are encoded already, and the query is sorted.
pub struct Unsigned<'a> {
    pub method: &'a str,
    pub host: &'a str,
    pub path: &'a str,
    pub query: &'a str,
    pub headers: HeaderList,
    pub body: &'a [u8],
}

pub fn hmac(key: &[u8], text: &[u8]) -> [u8; 32] {
    // HMAC takes a key of any length.
    Hmac::<Sha256>::new_from_slice(key).map(|mac| mac.chain_update(text).finalize().into_bytes().0).unwrap_or_default()
}

/// Returns all the headers to send, with Envoy's pseudo-headers.
pub fn sign(request: Unsigned, keys: &Keys, region: &str, unix_ms: u64) -> HeaderList {
    let Unsigned { method, host, path, query, mut headers, body } = request;
    let digits: String = time::timestamp(unix_ms).chars().filter(char::is_ascii_digit).collect();
    let (day, time) = (&digits[..8], &digits[8..14]);
    let (moment, payload) = (format!("{day}T{time}Z"), hex::encode(Sha256::digest(body)));
    headers.push(("host".into(), host.into()));
    headers.push(("x-amz-content-sha256".into(), payload.clone()));
    headers.push(("x-amz-date".into(), moment.clone()));
    headers.extend(keys.token.clone().map(|token| ("x-amz-security-token".into(), token)));
    sorted::sort_by(&mut headers, Ord::cmp);

    let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
    let names = headers.iter().map(|(name, _)| &**name).collect::<Vec<_>>().join(";");
    let canonical = hex::encode(Sha256::digest(format!("{method}\n{path}\n{query}\n{lines}\n{names}\n{payload}")));
    let scope = format!("{day}/{region}/s3/aws4_request");
    let first_key = format!("AWS4{}", keys.secret).into_bytes();
    let key = scope.split('/').fold(first_key, |key, step| hmac(&key, step.as_bytes()).to_vec());
    let signature = hex::encode(hmac(&key, format!("{ALGORITHM}\n{moment}\n{scope}\n{canonical}").as_bytes()));

    let target = if query.is_empty() { path.into() } else { format!("{path}?{query}") };
    let proof = format!("{ALGORITHM} Credential={}/{scope}, SignedHeaders={names}, Signature={signature}", keys.id);
    let line = [(":method", method.into()), (":path", target), (":authority", host.into()), ("authorization", proof)];
    let signed = headers.into_iter().filter(|(name, _)| name != "host");
    line.into_iter().map(|(name, value)| (name.into(), value)).chain(signed).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The examples in the S3 API reference, under "Signature Calculations for the Authorization Header".
    #[test]
    fn gives_the_signatures_that_aws_publishes() {
        const MAY_24_2013: u64 = 1_369_353_600_000;
        let (id, secret) = ("AKIAIOSFODNN7EXAMPLE".into(), "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY".into());
        let keys = Keys { id, secret, token: None };
        let signature = |method, path, query, headers: &[(&'static str, &str)], body: &str| {
            let headers = headers.iter().map(|(name, value)| ((*name).into(), value.to_string())).collect();
            let host = "examplebucket.s3.amazonaws.com";
            let request = Unsigned { method, host, path, query, headers, body: body.as_bytes() };
            let signed = sign(request, &keys, "us-east-1", MAY_24_2013);
            let (_, proof) = signed.into_iter().find(|(name, _)| name == "authorization").unwrap();
            proof.split_once("Signature=").unwrap().1.to_owned()
        };
        assert_eq!(
            signature("GET", "/test.txt", "", &[("range", "bytes=0-9")], ""),
            "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41"
        );
        let headers = [("x-amz-storage-class", "REDUCED_REDUNDANCY"), ("date", "Fri, 24 May 2013 00:00:00 GMT")];
        assert_eq!(
            signature("PUT", "/test%24file.text", "", &headers, "Welcome to Amazon S3."),
            "98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd"
        );
        assert_eq!(
            signature("GET", "/", "max-keys=2&prefix=J", &[], ""),
            "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"
        );
    }
}
