//! The scenarios that ship inside the command. They are ordinary scenario files.

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../scenarios/", $name, ".yaml")))),*] };
}

/// Each one's name and text.
pub const BUILT_IN: [(&str, &str); 14] = files![
    "throttling",
    "slowdown",
    "outage",
    "stalled-streams",
    "partial-failure",
    "background-flood",
    "loud-tenant",
    "retry-storm",
    "budget-burn",
    "cache-eligibility",
    "recovery",
    "deferred-recovery",
    "agent-surge",
    "lost-deployment"
];
