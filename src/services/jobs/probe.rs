//! Finds out whether the store honours conditional writes, on which all else rests.

use hex::FromHex;

use crate::name::Salt;
use crate::store::{Client, Object, Result, StoreError, hmac};

const SALT: &str = "salt";

/// Returns the store's salt, or else the header that it ignores. The salt is written back as it is, which does no
/// harm in a store that ignores the conditions, and leaves nothing behind.
pub async fn probe(store: Client, nonce: u128) -> Result<std::result::Result<Salt, &'static str>> {
    let raced =
        || StoreError::passing("another Envoy was checking it at the same time, or it refuses every `If-Match`");
    let found = match store.get(SALT).await? {
        None => {
            let salt = hmac(store.bucket.keys()?.secret.as_bytes(), &nonce.to_le_bytes());
            store.put_if(SALT, &None, hex::encode(salt).into()).await?;
            store.get(SALT).await?
        }
        found => found,
    };
    let Object { bytes, etag } = found.ok_or(StoreError::lasting("it does not show what was just written"))?;
    let salt = Salt::from_hex(&bytes).or(Err(StoreError::lasting("its object `salt` is damaged; remove it")))?;
    let wrong_etag = format!("\"{}\"", "0".repeat(32));
    for (version, header) in [(None, "If-None-Match"), (Some(wrong_etag), "If-Match")] {
        if store.put_if(SALT, &version, bytes.clone()).await?.is_some() {
            return Ok(Err(header));
        }
    }
    store.put_if(SALT, &Some(etag), bytes).await?.ok_or_else(raced)?;
    Ok(Ok(salt))
}
