//! The four incidents: who offers what load, and who must be protected.

use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use weirgate_cli::traffic::{Caller, Flow};

use crate::factor;

const FOREGROUND_PATIENCE: Duration = Duration::from_secs(2);

/// The size and the mix at which incidents are played.
#[derive(Args, Clone, Copy, Debug)]
pub struct Shape {
    /// The provider's capacity. The load, and every gate's limits and queues, follow it
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u16).range(4..=1000))]
    pub slots: u16,
    /// Multiplies the load of critical and interactive callers
    #[arg(long, default_value_t = 1.0, value_parser = factor)]
    pub foreground_load: f64,
    /// The median length of critical and interactive answers
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(10..=10_000))]
    pub foreground_tokens: u32,
    /// The median length of background answers
    #[arg(long, default_value_t = 800, value_parser = value_parser!(u32).range(10..=10_000))]
    pub background_tokens: u32,
}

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

    pub fn flows(self, shape: Shape) -> Vec<Flow> {
        let flow = |&(class, tenant, load): &(&str, &str, f64)| {
            let (load, median_tokens, patience) = match class {
                "background" => (load, shape.background_tokens, None),
                _ => (load * shape.foreground_load, shape.foreground_tokens, Some(FOREGROUND_PATIENCE)),
            };
            Flow::new(
                Caller { patience, ..Caller::new(class, tenant) },
                load * f64::from(shape.slots),
                median_tokens.into(),
            )
        };
        self.loads().iter().map(flow).collect()
    }
}
