//! What a request's conversation says of its size, and of where its prompt is cached.

use super::route::RoutedRequest;
use crate::admission::{Claim, EarlierTurn, Ledger, PoolChoice, PoolReason, SHORTEST_CACHED, Turn, narrow};
use crate::conversation::Match;
use crate::policy::Pool;
use crate::{Id, Instant};

/// The same prompt may be counted a little higher the next time, by one part in so many.
const RECOUNT: u64 = 64;

/// The earlier request that the same model has answered.
fn known(ask: RoutedRequest) -> Option<Match> {
    let is_stored = ask.body.links.previous_response.is_some();
    ask.conversation?.longest.filter(|it| is_stored || it.entry.model == Id::of(&ask.route.name))
}

/// The most tokens that the prompt can have: those that were measured, and one for each byte that is new.
pub fn tokens_at_worst(ask: RoutedRequest) -> u64 {
    match known(ask).filter(|it| it.entry.is_measured || it.added == ask.body.prompt) {
        Some(Match { entry, added, .. }) => {
            u64::from(entry.tokens) + u64::from(entry.tokens) / RECOUNT + added.tokens_at_worst()
        }
        None => ask.body.prompt.tokens_at_worst(),
    }
}

/// The prompt's likely tokens, and those of them that the claim's pool should have cached.
pub fn input(ask: RoutedRequest, claim: &Claim, ledger: &Ledger, now: Instant) -> (u64, u64) {
    let estimate = |tokens| ledger.usage_estimates().input(claim.class, claim.model, tokens, now);
    let (all, kept) = match known(ask) {
        Some(Match { entry, added, is_fresh }) => {
            let earlier = u64::from(entry.tokens);
            let is_kept = is_fresh
                && entry.pool == claim.pool
                && ledger.is_under_way(claim.pool, claim.tenant, now - entry.at, now);
            (earlier + estimate(added.tokens()), if is_kept { earlier } else { 0 })
        }
        None => {
            let has_stem = ask.conversation.is_some_and(|it| it.stem_pools.contains(&claim.pool));
            let stem = has_stem.then(|| estimate(ask.body.links.prefixes.stem.size.tokens()));
            (estimate(ask.body.prompt.tokens()), stem.unwrap_or(0))
        }
    };
    let is_cached = ask.body.may_be_cached && kept >= SHORTEST_CACHED.into();
    (all, if is_cached { (kept as f64 * ledger.hit_share(claim.pool, claim.tenant)) as u64 } else { 0 })
}

/// The pool on which all the Envoys of a fleet agree for this conversation, by rendezvous hashing.
pub fn by_hash<'a>(ask: RoutedRequest, pools: impl Iterator<Item = &'a Pool>) -> Option<Id> {
    let name = ask.caller.id.with(&ask.body.links.prefixes.name.to_string());
    let distance = |pool: &Pool| {
        let draw = name.with(&pool.name).number() as f64 / u64::MAX as f64;
        (-draw.ln() / f64::from(pool.terms.max_active)).abs().to_bits()
    };
    pools.min_by_key(|pool| distance(pool)).map(|pool| pool.id)
}

/// The request as a turn, unless it is short and begins nothing; and a pool for it to prefer.
/// `agreed` is set in a fleet, for a model in several pools.
pub fn place(
    ask: RoutedRequest,
    agreed: Option<Id>,
    ledger: &Ledger,
    now: Instant,
) -> (Option<Box<Turn>>, Option<PoolChoice>) {
    let (Some(conversation), links, known) = (ask.conversation, &ask.body.links, known(ask)) else {
        return (None, None);
    };
    let is_long = ask.body.prompt.tokens() >= SHORTEST_CACHED.into();
    let is_begun = !links.prefixes.earlier.is_empty() || links.previous_response.is_some();
    let earlier = match (known, agreed.zip(links.prefixes.earlier.first())) {
        (Some(Match { entry, is_fresh: true, .. }), _) if is_begun => {
            Some(EarlierTurn { id: entry.turn, pool: entry.pool, tokens: entry.tokens, pause: Some(now - entry.at) })
        }
        (None, Some((pool, prompt))) if conversation.session_pool.is_none() => {
            Some(EarlierTurn { id: conversation.turn, pool, tokens: narrow(prompt.size.tokens()), pause: None })
        }
        _ => None,
    };
    let is_under_way =
        earlier.is_some_and(|it| it.pause.is_none_or(|pause| ledger.is_under_way(it.pool, ask.caller.id, pause, now)));
    let favourites = [
        (known.filter(|_| is_long || is_begun).map(|it| it.entry.pool), PoolReason::Warm),
        (agreed.filter(|_| is_long), PoolReason::Hash),
        (conversation.session_pool, PoolReason::Session),
    ];
    let favourite = favourites.into_iter().find_map(|(pool, reason)| Some(PoolChoice { pool: pool?, reason }));
    let turn = (is_long || earlier.is_some()).then(|| Box::new(Turn { id: conversation.turn, earlier, is_under_way }));
    (turn, favourite)
}
