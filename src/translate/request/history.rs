//! Repairs a history for its target. Each turn depends only on those before it, so that prompt caches keep working.

use hashbrown::{HashMap, HashSet};

use super::form::{Content, Part, Request, Role, ToolChoice, Turn};
use super::names;
use super::target::Target;
use crate::json::Text;
use crate::loss::{Result, refuse};
use crate::model::Family;
use crate::protocol::Protocol;

/// Claude Code opens its system prompt with this block. It changes with each request, and only Claude skips it.
const BILLING_BLOCK: &str = "x-anthropic-billing-header";
/// Anthropic and OpenAI both take this many.
const MAX_MARKS: usize = 4;

/// The caller's names of the tools that were renamed, by their new ones.
pub type Renamed = Vec<(Text<'static>, Text<'static>)>;

pub fn repair(request: &mut Request, target: &Target) -> Result<Renamed> {
    let is_billing = |part: &Part| part.text().is_some_and(|text| text.escaped().starts_with(BILLING_BLOCK));
    request.system.retain(|part| target.model.family == Family::Claude || !is_billing(part));
    remove_blanks(&mut request.system);
    for turn in std::mem::take(&mut request.turns) {
        add_turn(request, turn, target);
    }
    if request.turns.is_empty() {
        return refuse("it has no message with any content");
    }
    if request.system.iter().any(|part| part.text().is_none()) {
        return refuse("its instructions hold more than text");
    }
    if request.tools.is_empty() {
        (request.tool_choice, request.is_serial) = (None, false);
    }
    pair_results(&mut request.turns, target.protocol)?;
    limit_marks(request, if target.model.takes_cache_marks() { MAX_MARKS } else { 0 });
    Ok(rename_tools(request, target.protocol))
}

/// A blank text may be the space between two others.
fn remove_blanks(parts: &mut Vec<Part>) {
    parts.dedup_by(|part, before| {
        let Some(blank) = part.text().filter(|text| text.is_blank()) else { return false };
        before.is_marked |= part.is_marked;
        if let Content::Text(text) = &mut before.content {
            text.push(blank);
        }
        true
    });
    parts.retain(|part| !part.text().is_some_and(Text::is_blank));
}

fn add_turn<'a>(request: &mut Request<'a>, Turn { mut role, mut parts }: Turn<'a>, target: &Target) {
    let count = parts.len();
    parts.retain(|it| !matches!(&it.content, Content::Proof(proof) if proof.audience.escaped() != target.audience));
    request.dropped.note_if(parts.len() < count, "past_reasoning");
    remove_blanks(&mut parts);
    // Reasoning is valid only with what followed it.
    while parts.pop_if(|part| part.is_proof()).is_some() {}

    // Later instructions stay where they are, since moving them to the top would spoil the cached prefix.
    let awaits_results =
        || request.turns.last().is_some_and(|it| it.role == Role::Assistant && it.parts.iter().any(Part::is_call));
    if role == Role::System && !parts.is_empty() && (!target.is_openai || awaits_results()) {
        role = Role::User;
        for part in &mut parts {
            if let Content::Text(text) = &mut part.content {
                *text = text.between("<system>\n", "\n</system>");
            }
        }
    }
    for mut part in parts {
        if let Content::Result(result) = &mut part.content {
            remove_blanks(&mut result.parts);
            part.is_marked |= result.parts.iter_mut().fold(false, |any, it| std::mem::take(&mut it.is_marked) | any);
        }
        request.push(role, part);
    }
}

/// Gives each call an id that fits and is its own. Its result gets that id, its name, and its place in the order.
fn pair_results(turns: &mut [Turn], protocol: Protocol) -> Result<()> {
    let (mut used, mut order) = (HashSet::with_capacity(turns.len()), Vec::new());
    // The calls of the latest turn. Each is listed under its old id or, with none, under its name.
    let (mut calls, mut unanswered) = (Vec::new(), HashMap::<Text, Vec<usize>>::new());
    for Turn { role, parts } in turns {
        if *role == Role::Assistant {
            calls.clear();
            unanswered = HashMap::new();
            for part in parts {
                let Content::Call(call) = &mut part.content else { continue };
                for key in [&call.id, &call.name].into_iter().filter(|key| !key.is_empty()) {
                    unanswered.entry(key.clone()).or_default().push(calls.len());
                }
                if !names::fits_as_id(&call.id, protocol) || used.contains(&call.id) {
                    call.id = names::new_id(&call.id, used.len() as u64);
                }
                used.insert(call.id.clone());
                calls.push(Some((call.id.clone(), call.name.clone())));
            }
            unanswered.values_mut().for_each(|places| places.reverse());
            continue;
        }
        // Where each part belongs: the results in the order of their calls, and then the others.
        order.clear();
        for (place, part) in parts.iter_mut().enumerate() {
            let Content::Result(result) = &mut part.content else {
                order.push(calls.len() + place);
                continue;
            };
            let mut answer = |key: &Text| {
                let places = unanswered.get_mut(&key.clone().into_owned())?;
                std::iter::from_fn(|| places.pop()).find_map(|at| Some((at, calls[at].take()?)))
            };
            let Some((at, (id, name))) = answer(&result.id).or_else(|| answer(&result.name)) else {
                return refuse("one of its tool results answers no call of the turn before it");
            };
            (result.id, result.name) = (id, name);
            order.push(at);
        }
        if !order.is_sorted() {
            let mut placed: Vec<_> = order.iter().zip(std::mem::take(parts)).collect();
            placed.sort_unstable_by_key(|(at, _)| **at);
            *parts = placed.into_iter().map(|(_, part)| part).collect();
        }
    }
    Ok(())
}

/// The latest marks are worth the most.
fn limit_marks(Request { tools, system, turns, dropped, .. }: &mut Request, most: usize) {
    let parts = system.iter_mut().chain(turns.iter_mut().flat_map(|turn| &mut turn.parts));
    let marks = tools.iter_mut().map(|tool| &mut tool.is_marked).chain(parts.map(|part| &mut part.is_marked));
    for mark in marks.rev().filter(|is_marked| **is_marked).skip(most) {
        *mark = false;
        dropped.note("cache_control");
    }
}

fn rename_tools(request: &mut Request, protocol: Protocol) -> Renamed {
    let mut renamed = Renamed::new();
    for tool in &mut request.tools {
        if let Some(name) = names::new_name(&tool.name, protocol) {
            renamed.push((name.clone(), std::mem::replace(&mut tool.name, name).into_owned()));
        }
    }
    let parts = request.turns.iter_mut().flat_map(|turn| &mut turn.parts);
    let in_history = parts.filter_map(|part| match &mut part.content {
        Content::Call(call) => Some(&mut call.name),
        Content::Result(result) => Some(&mut result.name),
        _ => None,
    });
    let chosen = if let Some(ToolChoice::Named(name)) = &mut request.tool_choice { Some(name) } else { None };
    for name in in_history.chain(chosen) {
        if let Some(new) = names::new_name(name, protocol) {
            *name = new;
        }
    }
    renamed
}
