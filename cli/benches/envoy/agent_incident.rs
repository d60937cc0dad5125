//! The five incidents with agents: their traffic, their providers, and the one policy for all.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum, value_parser};
use http::StatusCode;
use serde_json::{Map, json};
use weirgate_cli::policy_file::PolicyFile;
use weirgate_cli::simulate::{Script, USUAL_START, play_policy};
use weirgate_cli::traffic::{
    Agent, AgentScore, Behaviour, Call, Caller, Effect, Fault, Flow, Pace, Record, Server, schedule,
};

const CHAT_ON_TIME: Duration = Duration::from_secs(1);
const CHAT_CALLS_A_SECOND: f64 = 3.0;
/// The last chat calls get this long to end.
const DRAIN: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Incident {
    /// About one agent for each slot
    Replicas,
    /// Far more agents than the caches hold
    Thrash,
    /// The caches hold fewer conversations than there are slots
    Tight,
    /// One of four replicas answers 503
    Loss,
    /// Three accounts with limits on tokens
    Accounts,
}

/// How an incident differs from its usual form.
#[derive(Clone, Copy, Debug, Parser)]
pub struct Setting {
    /// Multiplies the number of deployments, of agents and of chat calls
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=16))]
    pub size: u32,
    /// Multiplies the prompts, and with them the caches, the reading speeds and the limits on tokens
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=16))]
    pub prompts: u32,
    /// The turns of a task
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(2..=100))]
    pub turns: u32,
    /// The mean pause between two turns
    #[arg(long, default_value = "300ms", value_parser = humantime::parse_duration)]
    pub pause: Duration,
    /// How long a run lasts. Its first quarter is not counted
    #[arg(long, default_value = "40s", value_parser = humantime::parse_duration)]
    pub length: Duration,
    /// The providers report no cached tokens
    #[arg(long)]
    pub unreported: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Score {
    pub agents: AgentScore,
    pub turns_a_second: f64,
    /// These two are shares: of chat calls, and of all attempts.
    pub chat_on_time: f64,
    pub throttled: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub incident: Incident,
    pub setting: Setting,
    pub seed: u64,
}

impl Run {
    /// Agents, deployments, and each one's slots, cache and reading speed.
    fn sizes(self) -> (u32, u32, usize, u32, u32) {
        match self.incident {
            Incident::Replicas => (36, 4, 8, 160_000, 20_000),
            Incident::Thrash => (160, 4, 8, 160_000, 20_000),
            Incident::Tight => (90, 3, 16, 130_000, 30_000),
            Incident::Loss => (60, 4, 8, 160_000, 20_000),
            Incident::Accounts => (60, 3, 64, 100_000_000, 100_000),
        }
    }

    pub fn end(self) -> Duration {
        self.setting.length + DRAIN
    }

    fn counted(self) -> Range<Duration> {
        self.setting.length / 4..self.setting.length
    }

    pub fn providers(self) -> Vec<Behaviour> {
        let ((_, count, slots, cache, speed), Setting { size, prompts, .. }) = (self.sizes(), self.setting);
        let is_replica = self.incident != Incident::Accounts;
        let server = Server {
            cache_tokens: (cache * prompts).into(),
            reading_speed: (speed * prompts).into(),
            is_replica,
            reports_cache: !self.setting.unreported,
        };
        let outage = Fault {
            during: self.setting.length * 3 / 8..Duration::MAX,
            share: 1.0,
            effect: Effect::Error { status: StatusCode::SERVICE_UNAVAILABLE, retry_after: None },
        };
        let provider = |at: u32| Behaviour {
            server: Some(server),
            tokens_per_minute: (!is_replica).then_some(240_000 * prompts),
            tokens_at_start: 1.0 / 6.0,
            faults: (self.incident == Incident::Loss && at < size).then(|| outage.clone()).into_iter().collect(),
            ..Behaviour::healthy(slots, Pace::TYPICAL)
        };
        (0..count * size).map(provider).collect()
    }

    /// It is told the slots and nothing else. The simulator needs no `urls`.
    pub fn policy(self, urls: &[String]) -> Result<PolicyFile> {
        let pool =
            |(at, it): (usize, Behaviour)| (format!("p{at}"), json!({"url": urls.get(at), "max_active": it.slots}));
        let pools: Map<_, _> = self.providers().into_iter().enumerate().map(pool).collect();
        let policy = json!({
            "version": 1,
            "pools": pools,
            "models": {"big": {"pools": pools.keys().collect::<Vec<_>>()}},
            "classes": {
                "interactive": {"priority": 1, "deadline": "30s", "max_wait": "1s", "reserve": "15%"},
                "agents": {"priority": 2, "deadline": "10m", "max_wait": "2m", "max_queue": 1000},
            },
        });
        PolicyFile::parse(policy.to_string().as_bytes())
    }

    pub fn calls(self, session_header: Option<&'static str>) -> Result<Vec<Call>> {
        let Setting { size, prompts, turns, pause, length, .. } = self.setting;
        let agent = Agent {
            turns,
            system_prompt: 2000 * prompts,
            opening: 3000 * prompts..=9000 * prompts,
            added: 600 * prompts,
            median_answer: 100.0,
            pause,
            uses_tools: false,
            signs_thinking: false,
            until: length,
        };
        let (retries, insists_after) = (u32::MAX, Some(Duration::from_millis(500)));
        let agents =
            Caller { agent: Some(agent), retries, insists_after, session_header, ..Caller::new("agents", "all") };
        let mut chat = Flow { input_tokens: 200, ..Flow::new(Caller::new("interactive", "all"), 1.0, 100.0) };
        chat.slots = CHAT_CALLS_A_SECOND * f64::from(size) / chat.calls_per_second(Pace::TYPICAL);
        schedule(&[Flow::new(agents, (self.sizes().0 * size).into(), 0.0), chat], Pace::TYPICAL, length, self.seed)
    }

    pub fn score(self, record: &Record) -> Score {
        let counted = self.counted();
        let agents = record.agent_score(&counted, |_| true);
        let chat = record.calls.iter().filter(|(call, _)| call.turn.is_none() && counted.contains(&call.at));
        let on_time = chat.clone().filter(|(_, seen)| seen.is_whole_within(CHAT_ON_TIME)).count();
        Score {
            agents,
            turns_a_second: agents.turns as f64 / (counted.end - counted.start).as_secs_f64(),
            chat_on_time: on_time as f64 / chat.count() as f64,
            throttled: record.throttled(&counted).1,
        }
    }

    /// Through the filter's own core, on a fake clock.
    pub fn simulate(self) -> Result<Record> {
        let script = Script { calls: &self.calls(None)?, providers: &self.providers(), end: self.end() };
        play_policy(script, self.policy(&[])?.policy(), USUAL_START, self.seed)
    }
}
