//! Makes the ids of calls and the names of tools fit a protocol. One that fits is kept.

use siphasher::sip128::SipHasher13;

use crate::json::Text;
use crate::protocol::Protocol;

const LONGEST_NAME: usize = 64;

fn is_safe(letter: char) -> bool {
    matches!(letter, 'a'..='z' | 'A'..='Z' | '0'..='9' | '_' | '-')
}

fn is_all_safe(text: &str) -> bool {
    text.bytes().all(|byte| is_safe(byte.into()))
}

/// 32 letters. Replacing bad letters instead could make two names alike.
pub fn digest(text: &Text, salt: u64) -> String {
    format!("{:032x}", SipHasher13::new_with_keys(salt, 0).hash(text.escaped().as_bytes()).as_u128())
}

pub fn fits_as_id(id: &Text, protocol: Protocol) -> bool {
    let longest = if protocol == Protocol::Chat { 40 } else { 64 };
    (1..=longest).contains(&id.escaped().len()) && is_all_safe(id.escaped())
}

/// It fits every protocol.
pub fn new_id(old: &Text, salt: u64) -> Text<'static> {
    Text::owning(&format!("call_{}", digest(old, salt)))
}

/// `None` if the name fits as it is.
pub fn new_name(name: &Text, protocol: Protocol) -> Option<Text<'static>> {
    let text = name.escaped();
    let fits = match protocol {
        Protocol::Gemini => {
            text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
                && text.len() <= 128
                && text.chars().all(|it| is_safe(it) || ".:".contains(it))
        }
        _ => (1..=LONGEST_NAME).contains(&text.len()) && is_all_safe(text),
    };
    (!fits).then(|| {
        let readable: String = text.chars().take(48).map(|it| if is_safe(it) { it } else { '_' }).collect();
        Text::owning(&format!("_{readable}_{}", &digest(name, 0)[..12]))
    })
}
