//! The four incidents: who offers what load, and who must be protected.

use std::time::Duration;

use clap::ValueEnum;
use weirgate_cli::traffic::{Caller, Flow};

const FOREGROUND_TOKENS: f64 = 100.0;
const BACKGROUND_TOKENS: f64 = 800.0;
const FOREGROUND_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Incident {
    /// A background flood, while interactive and critical calls go on
    Flood,
    /// One loud tenant beside three quiet ones
    Neighbour,
    /// Interactive overload, which must not starve background
    Starvation,
    /// Nearly all background, which should get nearly every slot
    Night,
}

impl Incident {
    /// Class, tenant, and offered load as a multiple of capacity.
    fn loads(self) -> &'static [(&'static str, &'static str, f64)] {
        match self {
            Self::Flood => &[("background", "etl", 3.0), ("interactive", "chat", 0.35), ("critical", "oncall", 0.05)],
            Self::Neighbour => &[
                ("interactive", "loud", 3.0),
                ("interactive", "quiet-1", 0.12),
                ("interactive", "quiet-2", 0.12),
                ("interactive", "quiet-3", 0.12),
            ],
            Self::Starvation => {
                &[("interactive", "chat", 2.0), ("background", "etl", 0.5), ("critical", "oncall", 0.05)]
            }
            Self::Night => &[("background", "etl", 3.0), ("critical", "oncall", 0.02)],
        }
    }

    pub fn protects(self, caller: &Caller) -> bool {
        match self {
            Self::Flood => caller.class != "background",
            Self::Neighbour => caller.tenant != "loud",
            Self::Starvation | Self::Night => caller.class == "critical",
        }
    }

    pub fn flows(self, slots: usize) -> Vec<Flow> {
        let flow = |&(class, tenant, load): &(&str, &str, f64)| {
            let (median_tokens, patience) = match class {
                "background" => (BACKGROUND_TOKENS, None),
                _ => (FOREGROUND_TOKENS, Some(FOREGROUND_PATIENCE)),
            };
            Flow {
                caller: Caller { patience, ..Caller::new(class, tenant) },
                slots: load * slots as f64,
                median_tokens,
            }
        };
        self.loads().iter().map(flow).collect()
    }
}
