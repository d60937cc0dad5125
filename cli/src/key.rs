//! `weirgate key new`.

use std::io::{self, Write};

use anyhow::Result;
use clap::Subcommand;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use weirgate_core::printable::json_line;

#[derive(Subcommand)]
pub enum Key {
    /// Make a caller's or an operator's key, and print it with its entry for the policy
    New {
        /// The tenant that it stands for
        #[arg(long, value_name = "NAME", default_value = "default")]
        tenant: String,
        /// For decision records, and to revoke it by [default: the tenant's, with a random ending]
        #[arg(long, value_name = "NAME")]
        name: Option<String>,
        /// It is refused from then on, such as 2027-03-31 or 2027-03-31T18:00:00Z [default: never]
        #[arg(long, value_name = "DATE")]
        expires: Option<String>,
        /// Make the token of this operator instead
        #[arg(long, value_name = "NAME", conflicts_with_all = ["tenant", "name", "expires"])]
        operator: Option<String>,
        /// The overrides that the operator may make, such as pause,revoke [default: none]
        #[arg(long, value_name = "ACTIONS", value_delimiter = ',', requires = "operator")]
        may: Vec<String>,
        /// Print one JSON object, with `key` and `policy`
        #[arg(long)]
        json: bool,
    },
}

pub(crate) fn random_hex<const BYTES: usize>() -> String {
    hex::encode(rand::random::<[u8; BYTES]>())
}

impl Key {
    pub fn run(&self) -> Result<()> {
        let Key::New { tenant, name, expires, operator, may, json } = self;
        let key = format!("wg-{}", random_hex::<24>());
        let hash = hex::encode(Sha256::digest(&key));
        let (path, entry) = match operator {
            Some(operator) => (vec!["operators", operator], json!({"token_sha256": hash, "may": may})),
            None => {
                let name = name.clone().unwrap_or_else(|| format!("{tenant}-{}", random_hex::<3>()));
                let mut entry = json!({"name": name, "sha256": hash});
                expires.iter().for_each(|date| entry["expires"] = date.as_str().into());
                (vec!["identity", "tenant", "api_keys", tenant], json!([entry]))
            }
        };
        let part = path.iter().rev().fold(entry.clone(), |inner, step| json!({*step: inner}));
        check(&part)?;
        if *json {
            return Ok(writeln!(io::stdout(), "{}", json_line(&json!({"key": key, "policy": part})))?);
        }
        let mut out = format!("The key, which is not kept anywhere:\n\n{key}\n\nIts entry for the policy:\n\n");
        for (depth, step) in path.iter().enumerate() {
            let step = if depth + 1 == path.len() { json_line(step) } else { step.to_string() };
            out += &format!("{}{step}:\n", "  ".repeat(depth));
        }
        let (mark, entry) = entry.get(0).map_or(("", &entry), |only| ("- ", only));
        Ok(writeln!(io::stdout(), "{out}{}{mark}{}", "  ".repeat(path.len()), json_line(entry))?)
    }
}

/// What is printed must load.
fn check(part: &Value) -> Result<()> {
    let mut policy = part.clone();
    (policy["version"], policy["pools"]) = (1.into(), json!({"main": {"max_active": 1}}));
    Ok(weirgate_config::from_value(policy).map(drop)?)
}
