//! `weirgate explain`: what a policy does, in plain words. The filter's own gate gives every verdict.

mod cache;
mod limits;
mod matrix;
mod request;
mod words;

use std::fs;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Error, Result, anyhow, ensure};
use clap::Args;
use clap::builder::PossibleValuesParser;
use http::HeaderName;
use weirgate::explain::{Question, State};
use weirgate::gate::preview::{Explanation, USES};
use weirgate_core::policy::Policy;

use crate::policy_file::PolicyFile;
use crate::text;
use crate::traffic::CHAT_PATH;

const DEFAULT_TOKENS: u64 = 100;

#[derive(Args, Debug)]
pub struct Explain {
    /// A YAML or JSON file
    pub policy: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten, next_help_heading = "The request")]
    request: Option<Request>,
}

#[derive(Args, Debug)]
struct Request {
    /// The model that it asks for
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Who sends it, taken as proven
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// The class that it asks for
    #[arg(long, value_name = "NAME")]
    class: Option<String>,
    /// The workload that it states
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
    /// The app that it states
    #[arg(long, value_name = "NAME")]
    app: Option<String>,
    /// The labels of its data, with commas between them
    #[arg(long, value_name = "LABELS")]
    sensitivity: Option<String>,
    /// Its path, which tells the API [default: /v1/chat/completions]
    #[arg(long)]
    path: Option<String>,
    /// Another header; may be repeated
    #[arg(long = "header", value_name = "NAME: VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
    /// A file with its JSON body
    #[arg(long, value_name = "FILE", conflicts_with_all = ["uses", "tokens", "max_tokens"])]
    body: Option<PathBuf>,
    /// What it uses besides text, with commas between them
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = PossibleValuesParser::new(USES))]
    uses: Vec<String>,
    /// The size of its prompt [default: 100]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(..=50_000_000))]
    tokens: Option<u64>,
    /// Its output cap [default: none]
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// A pool that is not idle and well: full, contain, reduce, reroute, open, probing or ramping; may be repeated
    #[arg(long = "state", value_name = "POOL=STATE", value_parser = state)]
    states: Vec<(String, State)>,
}

fn header(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once(':').context("write it as 'NAME: VALUE'")?;
    Ok((name.trim().parse::<HeaderName>()?.to_string(), value.trim().to_owned()))
}

fn state(text: &str) -> Result<(String, State)> {
    let (pool, name) = text.rsplit_once('=').context("write it as POOL=STATE, as in main=open")?;
    let unknown = || anyhow!("there is no such state; use one of: {}", State::ALL.map(State::name).join(", "));
    Ok((pool.trim().to_owned(), State::named(name.trim()).ok_or_else(unknown)?))
}

impl Explain {
    /// Returns what to print.
    pub fn run(&self, file: &PolicyFile) -> Result<String> {
        let policy = file.policy();
        let (text, json) = match &self.request {
            Some(request) => request::describe(policy, &ask(file.policy(), &request.question()?)?),
            None => matrix::describe(policy, file.document())?,
        };
        Ok(if self.json { format!("{json:#}\n") } else { text })
    }
}

fn ask(policy: &Policy, question: &Question) -> Result<Explanation> {
    weirgate::explain::explain(policy, question).map_err(Error::msg)
}

impl Request {
    fn question(&self) -> Result<Question> {
        for (at, (pool, state)) in self.states.iter().enumerate() {
            let clashes =
                |(other, its): &(String, State)| other == pool && (*its == State::Full) == (*state == State::Full);
            ensure!(
                !self.states[..at].iter().any(clashes),
                "give the pool `{pool}` one stage, and `full` at most once"
            );
        }
        let stated = [
            ("class", &self.class),
            ("workload", &self.workload),
            ("app", &self.app),
            ("sensitivity", &self.sensitivity),
        ];
        let stated =
            stated.into_iter().filter_map(|(name, value)| Some((format!("x-weirgate-{name}"), value.clone()?)));
        let is_binary = self.headers.iter().any(|(name, value)| {
            name.eq_ignore_ascii_case("content-encoding") || value.starts_with("multipart/form-data")
        });
        let read = |path: &PathBuf| {
            let body = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            if !is_binary {
                text::require_utf8(&body).with_context(|| path.display().to_string())?;
            }
            anyhow::Ok(body)
        };
        Ok(Question {
            path: self.path.clone().unwrap_or_else(|| CHAT_PATH.into()),
            headers: stated.chain(self.headers.clone()).collect(),
            tenant: self.tenant.clone(),
            body: self.body.as_ref().map(read).transpose()?,
            prompt_tokens: self.tokens.unwrap_or(DEFAULT_TOKENS),
            model: self.model.clone(),
            cap: self.max_tokens,
            uses: self.uses.clone(),
            states: self.states.clone(),
            unix_ms: SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis().try_into()?,
        })
    }
}
