//! The whole policy: what becomes of each class in each state of a pool, and which models it may use.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use weirgate::explain::{Question, State};
use weirgate::gate::preview::Fate;
use weirgate_core::policy::{
    Abilities, Class, ClassIndex, Deployment, Fallback, Feature, Model, Policy, PoolIndex, Reduce, Workloads,
};

use super::words::{self, list, section, word};
use super::{ask, limits};
use crate::humanize::paragraph;
use crate::table::word_table;
use crate::traffic::CHAT_PATH;

/// Each state, and the heading of its column.
const COLUMNS: [(&str, &str); 5] =
    [("full", "Full"), ("contain", "Slow"), ("reduce", "Slower"), ("reroute", "Slowest"), ("open", "Failing")];
const LEGEND: &str = "Full: every slot is taken. Slow, slower and slowest: the stages contain, reduce and reroute, which \
    a pool climbs while it stays slow; a dash means that its speed is not watched. Failing: its breaker is open, and a request \
    that is tried there all the same is refused once the pool serves nothing at all. A request \
    moves only to a model that supports what it uses, is trusted with its data and fits its budget.";

/// Requests that the policy treats alike.
#[derive(Serialize)]
struct Row {
    class: String,
    models: Vec<String>,
    /// `None` stands for all that have no row of their own.
    workload: Option<String>,
    /// By state. `None` for one that the pool never reaches.
    actions: BTreeMap<&'static str, Option<String>>,
}

pub fn describe(policy: &Policy, document: &Value) -> Result<(String, Value)> {
    let open = weirgate_config::from_value(without_conditions(policy, document))?;
    let rows = policy.classes.iter().map(|class| rows(policy, &open, class)).collect::<Result<Vec<_>>>()?;
    let rows: Vec<_> = rows.into_iter().flatten().collect();

    let header = [&["Class", "Asks for", "Workload"], &COLUMNS.map(|(_, heading)| heading)[..]].concat();
    let table = word_table(&header, rows.iter().map(|row| cells(policy, &rows, row)));
    let mut text = format!("What happens to a request when all its model's pools are in trouble\n\n{table}\n\n");
    text += &(paragraph(LEGEND, "") + "\n\n");
    text += &section("Calls that the table does not hold for", policy.models.iter().filter_map(|it| lacks(policy, it)));
    let observed: Vec<_> = policy.classes.iter().filter(|it| it.terms.is_observed).map(|it| it.name.as_str()).collect();
    text += &section("Not enforced", (!observed.is_empty()).then(|| words::only_observed(&observed)));
    for (at, class) in policy.classes.iter_enumerated() {
        let sentences = [users(policy, at)].into_iter().chain(limits::of_class(class));
        let cached = class.cache.as_ref().map(|terms| super::cache::of_class(terms, &scope(&terms.workloads)));
        let sentences =
            sentences.chain([reduction(class.reduce.as_ref())]).chain(cached).chain(fallbacks(&class.fallbacks));
        text +=
            &section(&format!("A request of the class {} (priority {})", class.name, class.terms.priority), sentences);
    }
    text += &section("Models", policy.models.iter().map(|it| model(policy, it)));

    let classes = policy.classes.iter().map(|class| {
        let approved = class.fallbacks.iter().map(|it| {
            let spill_after_ms = it.spill_after.map(|wait| wait.as_millis());
            json!({"from": it.from, "to": it.to_name, "workloads": it.workloads, "spill_after_ms": spill_after_ms})
        });
        let (limits, approved) = (limits::class_as_json(class), approved.collect::<Value>());
        json!({"name": class.name, "limits": limits, "reduce": class.reduce, "fallbacks": approved})
    });
    let models = policy.models.iter().map(
        |model @ Model { name, abilities: Abilities { context, supports, protocols }, .. }| {
            let pool = &policy.pools[model.home().pool];
            let pools = model.deployments.iter().map(|Deployment { pool, is_overflow, .. }| {
                let pool = &policy.pools[*pool];
                json!({"pool": pool.name, "trusted_for": pool.trusted_for, "overflow": is_overflow})
            });
            json!({
                "name": name, "pool": pool.name, "trusted_for": pool.trusted_for, "pools": pools.collect::<Value>(),
                "context": context, "supports": supports, "protocols": protocols,
            })
        },
    );
    let json = json!({"matrix": rows, "classes": classes.collect::<Value>(), "models": models.collect::<Value>()});
    Ok((text.trim_end().to_owned() + "\n", json))
}

/// The policy as it is for a caller that may use every class, and whose protocol every model speaks.
fn without_conditions(policy: &Policy, document: &Value) -> Value {
    let mut open = document.clone();
    let every_class: Vec<_> = policy.classes.iter().map(|class| &class.name).collect();
    open["tenants"] = json!({"*": {"classes": every_class}});
    if let Some(keys) = open.as_object_mut() {
        keys.retain(|key, _| !["identity", "rules", "escalations"].contains(&key.as_str()));
    }
    let models = open.get_mut("models").and_then(Value::as_object_mut).into_iter().flat_map(|it| it.values_mut());
    models.filter_map(Value::as_object_mut).for_each(|model| _ = model.remove("protocols"));
    open
}

fn rows(policy: &Policy, open: &Policy, class: &Class) -> Result<Vec<Row>> {
    let names = policy.models.iter().map(|model| &model.name).chain(class.fallbacks.iter().map(|it| &it.from));
    let mut groups: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for name in names.map(|name| name.as_str()).collect::<BTreeSet<_>>() {
        let Some(model) = policy.model_entry(name) else { continue };
        let applying: Vec<_> = class.fallbacks.iter().map(|fallback| fallback.from.matches(name)).collect();
        groups.entry((name == "*", model.pools().collect::<Vec<_>>(), applying)).or_default().push(name);
    }

    let mut rows: Vec<Row> = Vec::new();
    for ((_, pools, _), models) in groups {
        let named = class.fallbacks.iter().map(|it| &it.workloads).chain(class.reduce.iter().map(|it| &it.workloads));
        let usual = actions(policy, open, (class, &pools, models[0]), None)?;
        let mut cases = Vec::new();
        for workload in named.flat_map(|it| it.0.iter().flatten()).collect::<BTreeSet<_>>() {
            let own = actions(policy, open, (class, &pools, models[0]), Some(workload))?;
            cases.extend((own != usual).then(|| (Some(workload.clone()), own)));
        }
        for (workload, actions) in cases.into_iter().chain([(None, usual)]) {
            let models = models.iter().map(|name| name.to_string()).collect();
            rows.push(Row { class: class.name.clone(), models, workload, actions });
        }
    }
    Ok(rows)
}

/// Asks the gate about a short text that could be reduced in every way.
fn actions(
    policy: &Policy,
    open: &Policy,
    (class, pools, model): (&Class, &[PoolIndex], &str),
    workload: Option<&String>,
) -> Result<BTreeMap<&'static str, Option<String>>> {
    let (pools, turn) =
        (pools.iter().map(|pool| &policy.pools[*pool]), json!({"role": "user", "content": "word ".repeat(60)}));
    let body = json!({"model": model, "messages": [turn, turn, turn], "reasoning_effort": "high"});
    let headers = [("x-weirgate-class", Some(&class.name)), ("x-weirgate-workload", workload)];
    let mut question = Question {
        path: CHAT_PATH.into(),
        headers: headers.into_iter().filter_map(|(name, value)| Some((name.into(), value?.clone()))).collect(),
        body: Some(body.to_string().into_bytes()),
        ..Question::default()
    };
    let mut actions = BTreeMap::new();
    for state in COLUMNS.into_iter().filter_map(|(name, _)| State::named(name)) {
        let reached = pools.clone().filter(|pool| pool.terms.slowdown.is_some() || !state.needs_slowdown());
        question.states = reached.map(|pool| (pool.name.clone(), state)).collect();
        let is_reached = !question.states.is_empty();
        let explanation = is_reached.then(|| ask(open, &question)).transpose()?;
        let in_state =
            |action: String| if state.name() == "open" && action == "served" { "tried".into() } else { action };
        actions.insert(state.name(), explanation.map(|explanation| in_state(action(&explanation.fate))));
    }
    Ok(actions)
}

fn action(fate: &Fate) -> String {
    match fate {
        Fate::Admitted { is_paused: true, .. } => "paused".into(),
        Fate::Refused { reason, .. } if reason == "paused" => "paused".into(),
        Fate::Admitted { waits: true, .. } => "waits".into(),
        Fate::Admitted { action, model, .. } if action.contains("rerouted") => format!("goes to {model}"),
        Fate::Admitted { reduced: Some(_), .. } => "reduced".into(),
        Fate::Admitted { .. } | Fate::Passed => "served".into(),
        Fate::Deferred { .. } => "deferred".into(),
        Fate::Refused { .. } => "refused".into(),
    }
}

fn cells(policy: &Policy, rows: &[Row], row: &Row) -> Vec<String> {
    let models: Vec<_> = row.models.iter().map(|name| model_name(policy, name)).collect();
    let has_named = rows.iter().any(|it| (&it.class, &it.models) == (&row.class, &row.models) && it.workload.is_some());
    let workload = row.workload.as_deref().unwrap_or(if has_named { "any other" } else { "any" });
    let actions = COLUMNS.map(|(state, _)| row.actions[state].clone().unwrap_or_else(|| "-".into()));
    [row.class.clone(), models.join("\n"), workload.into()].into_iter().chain(actions).collect()
}

fn model_name(policy: &Policy, name: &str) -> String {
    if name == "*" && policy.models.len() == 1 { "any model".into() } else { words::model(name) }
}

fn users(policy: &Policy, class: ClassIndex) -> String {
    let listed = policy.listed_tenants().filter(|(_, tenant)| tenant.classes.contains(&class));
    let mut users: Vec<_> = listed.map(|(name, _)| format!("the tenant {name}")).collect();
    if policy.unlisted_tenant.classes.contains(&class) {
        let is_everyone = users.len() == policy.tenants.len();
        users =
            if is_everyone { vec!["every tenant".into()] } else { [users, vec!["unlisted tenants".into()]].concat() };
    }
    let rules = policy.rules.iter().zip(1..).filter(|(rule, _)| rule.sets_class == Some(class));
    users.extend(rules.map(|(_, number)| format!("requests that match rule {number}")));
    match (users.is_empty(), class == policy.default_class) {
        (true, _) => "No one may use this class.".into(),
        (false, true) => format!("This is the default class, open to {}.", list(&users)),
        (false, false) => format!("This class is open to {}.", list(&users)),
    }
}

fn scope(workloads: &Workloads) -> String {
    workloads.0.as_ref().map_or("any workload".into(), |names| format!("the workload {}", names.join(" or ")))
}

fn reduction(reduce: Option<&Reduce>) -> String {
    let Some(reduce) = reduce else { return "It is never reduced.".into() };
    let ways = [
        reduce.duplicates.then(|| "repeated context is dropped".into()),
        reduce.max_output_tokens.map(|cap| format!("an answer in free text is capped at {cap} tokens")),
        reduce.reasoning_effort.map(|effort| format!("reasoning effort is at most {}", word(effort))),
    ];
    let ways: Vec<_> = ways.into_iter().flatten().collect();
    format!("It may be reduced, for {}: {}.", scope(&reduce.workloads), list(&ways))
}

fn fallbacks(fallbacks: &[Fallback]) -> Vec<String> {
    let approved = fallbacks.iter().map(|Fallback { from, to_name: to, workloads, spill_after, .. }| {
        let from = if from.as_str() == "*" { "any model" } else { from.as_str() };
        let spill = spill_after.map(|wait| format!(", also to save a wait of over {}", wait));
        format!("It may go to {to} in place of {from}, for {}{}.", scope(workloads), spill.unwrap_or_default())
    });
    approved.chain(fallbacks.is_empty().then(|| "It never goes to another model.".into())).collect()
}

fn is_fallback(policy: &Policy, model: &Model) -> bool {
    policy.classes.iter().flat_map(|class| &class.fallbacks).any(|fallback| policy.models[fallback.to].id == model.id)
}

fn lacks(policy: &Policy, model: &Model) -> Option<String> {
    let missing: Vec<_> = Feature::ALL.iter().filter(|it| !model.abilities.supports.contains(it)).map(word).collect();
    (is_fallback(policy, model) && !missing.is_empty()).then(|| {
        format!(
            "A call does not go to {} if it uses what its `supports` lacks: {}.",
            model.name.as_str(),
            list(&missing)
        )
    })
}

fn model(policy: &Policy, model: &Model) -> String {
    let place = |deployment: &Deployment| {
        let pool = &policy.pools[deployment.pool];
        let data = match pool.trusted_for.is_empty() {
            true => "takes no sensitive".into(),
            false => format!("may take {}", list(&pool.trusted_for)),
        };
        let when = if deployment.is_overflow { "for overflow " } else { "" };
        format!("{when}in the pool {}, which {data} data", pool.name)
    };
    let places: Vec<_> = model.deployments.iter().map(place).collect();
    let mut text = format!("{}: {}.", model_name(policy, model.name.as_str()), places.join("; "));
    if is_fallback(policy, model) {
        let takes: Vec<_> = ["text".into()].into_iter().chain(model.abilities.supports.iter().map(word)).collect();
        text += &format!(" As a fallback it takes {}", list(&takes));
        text.extend(model.abilities.context.map(|tokens| format!(", up to {tokens} tokens")));
        let protocols = model.abilities.protocols.as_ref().map(|spoken| spoken.iter().map(word).collect::<Vec<_>>());
        text.extend(protocols.map(|spoken| format!(", through {}", list(&spoken))));
        text.push('.');
    }
    text
}
