//! The overrides, as arguments and as the body of a request. The gate judges the names and the amounts.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, Args, Subcommand};
use serde_json::{Value, json};

#[derive(Args, Debug)]
pub struct Terms {
    /// How long it lasts, such as 15m; at most 24h
    #[arg(long = "for", value_name = "DURATION", value_parser = humantime::parse_duration)]
    length: Duration,
    /// Why, for the audit log
    #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    reason: String,
}

#[derive(Debug, Subcommand)]
pub enum Action {
    /// Start no more requests of a class
    Pause {
        class: String,
        #[command(flatten)]
        terms: Terms,
    },
    /// Start no more requests at a pool; its models' other pools take them
    Drain {
        pool: String,
        #[command(flatten)]
        terms: Terms,
    },
    /// Refuse a caller's key, until this is lifted or for a year
    Revoke {
        /// Its name in the policy, or its SHA-256
        key: String,
        /// Why, for the audit log
        #[arg(long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
        reason: String,
    },
    /// Move a tenant's or a workload's requests to a higher class
    #[command(group(ArgGroup::new("whom").required(true).multiple(true)))]
    Promote {
        #[arg(long, group = "whom", value_name = "NAME")]
        tenant: Option<String>,
        #[arg(long, group = "whom", value_name = "NAME")]
        workload: Option<String>,
        #[arg(long, value_name = "CLASS")]
        to: String,
        #[command(flatten)]
        terms: Terms,
    },
    /// Change the limits of a pool or a tenant
    #[command(group(ArgGroup::new("whose").required(true)))]
    #[command(group(ArgGroup::new("limits").required(true).multiple(true)))]
    Limit {
        #[arg(long, group = "whose", value_name = "NAME")]
        pool: Option<String>,
        #[arg(long, group = "whose", value_name = "NAME")]
        tenant: Option<String>,
        #[arg(long, group = "limits", value_name = "N")]
        max_active: Option<u64>,
        #[arg(long, group = "limits", value_name = "N")]
        requests_per_minute: Option<u64>,
        /// Requests that may start at once, within the rate
        #[arg(long, group = "limits", value_name = "N")]
        burst: Option<u64>,
        #[arg(long, group = "limits", value_name = "N")]
        tokens_per_minute: Option<u64>,
        #[command(flatten)]
        terms: Terms,
    },
    /// Change the budget of a tenant or a class
    #[command(group(ArgGroup::new("whose").required(true)))]
    Budget {
        #[arg(long, group = "whose", value_name = "NAME")]
        tenant: Option<String>,
        #[arg(long, group = "whose", value_name = "NAME")]
        class: Option<String>,
        /// The whole budget, in the prices' currency
        #[arg(long, value_name = "N", value_parser = amount)]
        amount: f64,
        /// Only for a budget that the policy does not have [default: day]
        #[arg(long, value_parser = ["hour", "day", "month"])]
        per: Option<String>,
        #[command(flatten)]
        terms: Terms,
    },
    /// Let a class fall back from one model to another
    Approve {
        #[arg(long, value_name = "NAME")]
        class: String,
        #[arg(long, value_name = "MODEL")]
        from: String,
        #[arg(long, value_name = "MODEL")]
        to: String,
        /// Only for this workload; may be repeated [default: all]
        #[arg(long = "workload", value_name = "NAME")]
        workloads: Option<Vec<String>>,
        #[command(flatten)]
        terms: Terms,
    },
}

fn amount(text: &str) -> Result<f64> {
    text.parse().ok().filter(|amount: &f64| amount.is_finite()).context("give a number, such as 50 or 12.5")
}

impl Action {
    pub fn body(&self) -> Value {
        let (key, mut action, terms) = match self {
            Self::Pause { class, terms } => ("pause", json!(class), terms),
            Self::Revoke { key, reason } => return json!({"revoke": key, "reason": reason}),
            Self::Drain { pool, terms } => ("drain", json!(pool), terms),
            Self::Promote { tenant, workload, to, terms } => {
                ("promote", json!({"tenant": tenant, "workload": workload, "to": to}), terms)
            }
            Self::Limit { pool, tenant, max_active, requests_per_minute, burst, tokens_per_minute, terms } => {
                let limit = json!({
                    "pool": pool,
                    "tenant": tenant,
                    "max_active": max_active,
                    "requests_per_minute": requests_per_minute,
                    "burst": burst,
                    "tokens_per_minute": tokens_per_minute,
                });
                ("limit", limit, terms)
            }
            Self::Budget { tenant, class, amount, per, terms } => {
                ("budget", json!({"tenant": tenant, "class": class, "amount": amount, "per": per}), terms)
            }
            Self::Approve { class, from, to, workloads, terms } => {
                ("approve", json!({"class": class, "from": from, "to": to, "workloads": workloads}), terms)
            }
        };
        if let Some(fields) = action.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        json!({key: action, "for": humantime::format_duration(terms.length).to_string(), "reason": terms.reason})
    }
}
