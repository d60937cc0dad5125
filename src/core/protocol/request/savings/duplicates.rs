//! Chooses the repeated turns and parts to drop. The first copy always stays.

use std::collections::HashSet;

use super::turns::{Conversation, Role, Turn};
use crate::protocol::request::content_scan::BodyScan;
use crate::protocol::request::json::Splice;

/// Anything smaller that is said twice is conversation, not context.
const MIN_TOKENS: u64 = 64;
/// A provider reads all that follows a change again, uncached, so at least one part in this many must be saved.
const WORTHWHILE_PART: u64 = 4;

/// Cuts that are made together or not at all.
struct Repeat {
    first_turn: usize,
    cuts: Vec<Splice>,
    tokens: u64,
}

/// Returns the cuts, and the tokens that they save.
pub fn find(body: &str, conversation: &Conversation) -> (Vec<Splice>, u64) {
    let repeats = repeats(body, conversation);
    let (mut saved, mut following, mut counted_from) = (0, 0, conversation.turns.len());
    let (mut first_repeat, mut tokens) = (repeats.len(), 0);
    for (at, repeat) in repeats.iter().enumerate().rev() {
        let turns = conversation.turns.get(repeat.first_turn..counted_from).unwrap_or_default();
        following += turns.iter().map(|turn| BodyScan::tokens_in(turn.raw)).sum::<u64>();
        (saved, counted_from) = (saved + repeat.tokens, repeat.first_turn);
        if saved * WORTHWHILE_PART >= following {
            (first_repeat, tokens) = (at, saved);
        }
    }
    (repeats.into_iter().skip(first_repeat).flat_map(|repeat| repeat.cuts).collect(), tokens)
}

/// Turns go only where that puts no roles side by side that were not so before: some servers demand alternation.
fn repeats(body: &str, conversation: &Conversation) -> Vec<Repeat> {
    // Tool results come in user turns too; the question that led to them lies further back.
    let last_question = conversation.turns.iter().rposition(|turn| turn.role == Role::User && !turn.answers_tool);
    let turns = conversation.turns.get(..last_question.map_or(0, |at| at + 1)).unwrap_or_default();
    let (mut seen, mut repeats) = (Seen::default(), Vec::new());
    let (mut at, mut role_before) = (0, Role::Other);
    while let Some([turn, next, rest @ ..]) = turns.get(at..) {
        let is_free = turn.is_plain && at >= conversation.fixed_turns;
        let is_repeat = !seen.turns.insert(turn.raw) && is_free && BodyScan::tokens_in(turn.raw) >= MIN_TOKENS;
        let is_exchange = (turn.role, next.role) == (Role::User, Role::Assistant) && next.is_plain;
        let is_repeated_exchange = is_exchange && !seen.exchanges.insert((turn.raw, next.raw));
        let is_between_exchanges =
            role_before == Role::Assistant && rest.first().is_some_and(|it| it.role == Role::User);
        let dropped = if is_repeat && (turn.role == role_before || (turn.role == next.role && next.is_plain)) {
            1
        } else if is_repeat && is_repeated_exchange && is_between_exchanges {
            2
        } else {
            0
        };
        if dropped == 0 {
            let parts = seen.repeated_parts(turn);
            repeats.extend(is_free.then(|| without_parts(body, at, turn, parts)).flatten());
            (at, role_before) = (at + 1, turn.role);
        } else {
            let with_turn_before = turns.get(at.saturating_sub(1)..at + dropped).unwrap_or_default();
            repeats.push(without_turns(body, at, with_turn_before));
            at += dropped;
        }
    }
    repeats
}

#[derive(Default)]
struct Seen<'a> {
    turns: HashSet<&'a str>,
    exchanges: HashSet<(&'a str, &'a str)>,
    parts: HashSet<(Role, &'a str)>,
}

impl<'a> Seen<'a> {
    /// Notes a turn's parts. Gives for each the tokens that dropping it would save, if it is repeated context.
    fn repeated_parts(&mut self, turn: &Turn<'a>) -> Vec<Option<u64>> {
        let repeated = |part: &&'a str| (!self.parts.insert((turn.role, part))).then(|| BodyScan::tokens_in(part));
        turn.parts.iter().map(repeated).map(|tokens| tokens.filter(|tokens| *tokens >= MIN_TOKENS)).collect()
    }
}

/// Drops all of `turns` but the first.
fn without_turns(body: &str, first_turn: usize, turns: &[Turn]) -> Repeat {
    let pairs = || turns.iter().zip(turns.iter().skip(1));
    Repeat {
        first_turn,
        cuts: pairs().map(|(before, turn)| Splice::cut(body, turn.raw, before.raw)).collect(),
        tokens: pairs().map(|(_, turn)| BodyScan::tokens_in(turn.raw)).sum(),
    }
}

fn without_parts(body: &str, first_turn: usize, turn: &Turn, mut savings: Vec<Option<u64>>) -> Option<Repeat> {
    // No turn is left empty.
    let first_kept = savings.iter().position(Option::is_none).unwrap_or(0);
    *savings.get_mut(first_kept)? = None;
    let cut = |at: usize| {
        let neighbour = if at < first_kept { at + 1 } else { at - 1 };
        Some(Splice::cut(body, turn.parts.get(at)?, turn.parts.get(neighbour)?))
    };
    let dropped = savings.iter().enumerate().filter(|(_, tokens)| tokens.is_some());
    let cuts = dropped.map(|(at, _)| cut(at)).collect::<Option<Vec<_>>>()?;
    (!cuts.is_empty()).then(|| Repeat { first_turn, cuts, tokens: savings.iter().flatten().sum() })
}
