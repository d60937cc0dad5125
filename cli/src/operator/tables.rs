//! The operator routes' answers, for people. Every cell passes through `printable`.

use std::time::Duration;

use comfy_table::presets::NOTHING;
use comfy_table::{CellAlignment, Table};
use jiff::Timestamp;
use serde_json::Value;

use super::answers::{Budget, Class, Fleet, Granted, Member, Pool, Scarcity, Status};
use super::printable;
use crate::humanize::time;

const ACTIONS: [&str; 7] = ["pause", "drain", "revoke", "promote", "limit", "budget", "approve"];
/// The columns that hold figures.
const FIGURES: [&str; 9] =
    ["conversations", "cache tokens", "active", "queued", "oldest", "remaining", "amount", "share", "wanted"];

pub fn status(status: &Status, now: Timestamp) -> String {
    let Status { policy, workers, .. } = status;
    let name = policy.name.as_deref().map(|name| format!(" {name}")).unwrap_or_default();
    let title = format!("Policy{name} {:.12}, mode {}, workers {workers}, at {now:.0}", policy.hash, policy.mode);
    let sections = [
        Some(printable::line(&title)),
        policy
            .rejected
            .as_ref()
            .map(|why| printable::line(&format!("Its file is rejected, so this is the old policy: {why}"))),
        table(["pool", "active", "queued", "oldest", "state"], status.pools.iter().flat_map(|it| pool(it, now))),
        table(["pool", "conversations", "cache tokens", "chosen as"], status.pools.iter().filter_map(placements)),
        status.fleet.as_ref().map(fleet),
        Some(overrides(&status.overrides, now)),
        table(["budget", "remaining", "amount", "per"], status.budgets.iter().map(budget)),
        table(["scarce pool", "from", "for", "worst stage", "impact"], status.scarcity.iter().map(|it| event(it, now))),
    ];
    sections.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

pub fn overrides(overrides: &[Granted], now: Timestamp) -> String {
    let row = |it: &Granted| {
        let ends = it.until.map_or("with its condition".into(), |until| format!("in {}", span(now, until)));
        [plain(&it.id), action(it), it.by.clone(), ends, it.reason.clone().unwrap_or_default()]
    };
    table(["id", "override", "by", "ends", "reason"], overrides.iter().map(row)).unwrap_or("No overrides.".into())
}

/// Such as `pause background`, or `limit pool=main max_active=4`.
pub fn action(granted: &Granted) -> String {
    let Some((name, value)) = ACTIONS.iter().find_map(|name| granted.rest.get_key_value(*name)) else {
        return "unknown to this command".into();
    };
    let Some(fields) = value.as_object() else { return format!("{name} {}", plain(value)) };
    let mut fields: Vec<_> = fields.iter().filter(|(_, value)| !value.is_null()).collect();
    fields.sort_by_key(|(key, _)| !["pool", "tenant", "class", "workload"].contains(&key.as_str()));
    fields.into_iter().fold(name.clone(), |text, (key, value)| format!("{text} {key}={}", plain(value)))
}

fn pool(pool: &Pool, now: Timestamp) -> impl Iterator<Item = [String; 5]> {
    let oldest = |millis: Option<u64>| millis.filter(|ms| *ms > 0).map(|ms| time(Duration::from_millis(ms)));
    let scarce = pool.scarce_since.map(|since| format!(", scarce for {}", span(since, now)));
    let fault = pool.fault.as_ref().map(|fault| format!(" ({fault})")).unwrap_or_default();
    let drained = if pool.drained { ", drained" } else { "" };
    let total = [
        pool.name.clone(),
        pool.limit.map_or(pool.active.to_string(), |limit| format!("{} of {limit}", pool.active)),
        pool.classes.iter().map(|class| u128::from(class.queued)).sum::<u128>().to_string(),
        String::new(),
        format!("{}{fault}{drained}{}{}", pool.stage, scarce.unwrap_or_default(), lowering(pool).unwrap_or_default()),
    ];
    let class = move |class: &Class| {
        let marks = [class.paused.then_some("paused"), (class.mode == "observe").then_some("observed")];
        [
            format!("  {}", class.name),
            class.active.to_string(),
            class.queued.to_string(),
            oldest(class.oldest_queued_ms).unwrap_or_default(),
            marks.into_iter().flatten().collect::<Vec<_>>().join(", "),
        ]
    };
    [total].into_iter().chain(pool.classes.iter().map(class))
}

/// `None` if it has no conversation, and has never been chosen among several.
fn placements(pool: &Pool) -> Option<[String; 4]> {
    let (under_way, cache) = pool.conversations.as_ref().map_or((0, None), |it| (it.under_way, it.cache_tokens));
    let chosen: Vec<_> = pool.chosen.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    let cache = cache.map(|tokens| tokens.to_string()).unwrap_or_default();
    (under_way > 0 || !chosen.is_empty()).then(|| [pool.name.clone(), under_way.to_string(), cache, chosen.join(", ")])
}

fn lowering(pool: &Pool) -> Option<String> {
    let causes = pool.lowered_by.iter().map(|cause| match cause.as_str() {
        "fleet" => "this Envoy's share (it grows with demand)",
        "adaptive" => "the adaptive limit",
        "health" => "the pool's health",
        other => other,
    });
    let causes = Some(causes.collect::<Vec<_>>()).filter(|causes| !causes.is_empty())?;
    Some(format!(", max_active {} is now {} by {}", pool.max_active?, pool.limit?, causes.join(" and ")))
}

fn fleet(fleet: &Fleet) -> String {
    let title = match (fleet.connected, &fleet.members) {
        (false, _) => "this Envoy is not connected, and serves at its floor",
        (true, None) => "etcd did not list the members in time",
        (true, Some(_)) => "the pools above are this Envoy's share",
    };
    let rows = |member: &Member| {
        let own = if Some(&member.id) == fleet.member.as_ref() { ", this one" } else { "" };
        let slots = member.shares.iter().filter(|share| share.of == "slots");
        let rows = slots.filter_map(|it| {
            let [share, held, wanted] = [it.share, it.held, it.wanted].map(figure);
            let (node, state) = (member.node.clone().unwrap_or_default(), format!("{}{own}", member.state));
            Some([member.id.clone(), node, state, it.pool.clone()?, share, held, wanted])
        });
        rows.collect::<Vec<_>>()
    };
    let members = table(
        ["member", "node", "state", "pool", "share", "active", "wanted"],
        fleet.members.iter().flatten().flat_map(rows),
    );
    [printable::line(&format!("Fleet {}: {title}.", fleet.name))]
        .into_iter()
        .chain(members)
        .collect::<Vec<_>>()
        .join("\n")
}

fn budget(budget: &Budget) -> [String; 4] {
    let owners = [("tenant", &budget.tenant), ("class", &budget.class)];
    let owner = owners.into_iter().find_map(|(kind, name)| Some(format!("{kind} {}", name.as_ref()?)));
    [
        owner.unwrap_or_default(),
        budget.remaining.map_or("unknown".into(), figure),
        figure(budget.amount),
        budget.per.clone(),
    ]
}

fn event(event: &Scarcity, now: Timestamp) -> [String; 5] {
    let impact = event.impact.iter().filter_map(|(class, counts)| {
        let counts: Vec<_> = counts.iter().filter(|(_, n)| **n > 0).map(|(what, n)| format!("{n} {what}")).collect();
        (!counts.is_empty()).then(|| format!("{class}: {}", counts.join(", ")))
    });
    [
        event.pool.clone(),
        format!("{:.0}", event.start),
        event.end.map_or(format!("{} so far", span(event.start, now)), |end| span(event.start, end)),
        event.worst_stage.clone(),
        impact.collect::<Vec<_>>().join("; "),
    ]
}

/// Adding zero drops the sign of minus zero.
fn figure(number: f64) -> String {
    ((number * 1e4).round() / 1e4 + 0.0).to_string()
}

fn span(from: Timestamp, to: Timestamp) -> String {
    let seconds = to.duration_since(from).as_secs_f64().round() as u64;
    humantime::format_duration(Duration::from_secs(seconds)).to_string()
}

fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// `None` if it has no rows.
fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Option<String> {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header).add_rows(rows.map(|row| row.map(|cell| printable::line(&cell))));
    for (column, name) in table.column_iter_mut().zip(header) {
        column.set_padding((0, 2));
        column.set_cell_alignment(if FIGURES.contains(&name) { CellAlignment::Right } else { CellAlignment::Left });
    }
    (!table.is_empty()).then(|| table.trim_fmt())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lowered_limit_is_explained_and_zero_has_no_sign() {
        let shares = json!([{"pool": "main", "of": "slots", "share": 150.0, "held": 0.0, "wanted": -0.0}]);
        let answer = json!({
            "policy": {"hash": "d1", "mode": "enforce"}, "workers": 2, "budgets": [], "overrides": [], "scarcity": [],
            "pools": [{
                "name": "main", "stage": "normal", "active": 0, "classes": [],
                "limit": 150, "max_active": 200, "lowered_by": ["fleet"],
            }],
            "fleet": {"name": "prod", "connected": true, "members": [{"id": "a", "state": "leader", "shares": shares}]},
        });
        let page = status(&serde_json::from_value(answer).unwrap(), Timestamp::UNIX_EPOCH);
        assert!(page.contains("normal, max_active 200 is now 150 by this Envoy's share (it grows"), "{page}");
        assert!(!page.contains("-0 ") && !page.contains("-0\n"), "{page}");
    }
}
