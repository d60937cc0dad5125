//! What the workers of one Envoy know of a pool's short-lived credential.

use serde::{Deserialize, Serialize};

use crate::host::{SharedCell, SharedData};
use crate::policy::{Credential, Proof};
use crate::secrets::key_in_file;
use crate::{Id, Instant};

#[derive(Default, Serialize, Deserialize)]
pub struct Access {
    pub token: Option<String>,
    /// No request leaves with the token from then on.
    pub usable_until: Instant,
    pub renew_at: Instant,
    /// A worker is asking for a token. If it dies, another may ask after this time.
    pub claimed_until: Instant,
    /// When the last try ended, well or badly.
    pub tried_at: Instant,
    /// The tries that have failed in a row, and why the last one did.
    pub failures: u32,
    pub trouble: Option<String>,
}

impl Access {
    /// Pools with the same credential share it, and so does a later policy.
    pub fn cell(shared: &SharedData, credential: &Credential) -> SharedCell {
        shared.cell(format_args!("access/{}", Id::of(&credential.name())))
    }

    pub fn has_token(&self, now: Instant) -> bool {
        self.token.is_some() && now < self.usable_until
    }
}

/// The error says why there is none.
pub fn token(shared: &SharedData, credential: &Credential, now: Instant) -> Result<String, String> {
    let (access, _) = Access::cell(shared, credential).read::<Access>();
    match (access.has_token(now), access.token) {
        (true, Some(token)) => Ok(token),
        _ => Err((access.trouble.or_else(|| unread_file(shared, credential)))
            .unwrap_or_else(|| "its token server has not answered yet".into())),
    }
}

/// Why requests cannot be sent with this credential now. It names no secret, so callers may read it.
pub fn lack(shared: &SharedData, credential: &Credential, now: Instant) -> Option<String> {
    match credential.proof {
        Proof::Key(_) => unread_file(shared, credential),
        Proof::Token(_) => token(shared, credential, now).err(),
        Proof::Signature(_) => trouble(shared, credential),
    }
}

/// Why the last try failed. An earlier token may still be good.
pub fn trouble(shared: &SharedData, credential: &Credential) -> Option<String> {
    Access::cell(shared, credential).read::<Access>().0.trouble
}

fn unread_file(shared: &SharedData, credential: &Credential) -> Option<String> {
    key_in_file(shared, &credential.secret().filter(|secret| secret.file().is_some())?.source).err()
}
