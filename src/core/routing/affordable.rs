//! The output cap that keeps a request within its budgets, if it needs one.

use super::route::RoutedRequest;
use crate::admission::Funding;
use crate::policy::Payer;
use crate::tariff::WorstCase;
use crate::{HOUR, Money, Reason, Refusal, time};

/// Every current model accepts this cap.
pub const SAFE_CAP: u64 = 4096;
/// As a budget runs out, caps are lowered to what it still buys, but not below these: for a cap that the
/// caller chose, and for one that it left open.
const LEAST_CHOSEN_CAP: u64 = 1024;
const LEAST_OPEN_CAP: u64 = 16;
/// While other requests hold some of a budget, an added cap takes at most this part of the rest, down to `SAFE_CAP`.
const PART_BESIDE_OTHERS: f64 = 1.0 / 8.0;
/// The same while none does, so that the next request need not wait.
const PART_ALONE: f64 = 3.0 / 4.0;

/// For a request that has no cap.
#[derive(Clone, Copy)]
pub struct Open {
    /// The most that the model could write.
    pub longest: u64,
    /// The highest cap that it is known to take.
    pub highest_added: u64,
}

fn owner(ask: RoutedRequest, budget: &Funding) -> String {
    match budget.payer {
        Payer::Tenant(_) => format!("the tenant `{}`", ask.caller.tenant),
        Payer::Class(_) => format!("the class `{}`", ask.policy.classes[ask.profile.class].name),
    }
}

/// The highest cap, up to `cap`, whose worst case can be paid. `None` if the request can do without.
pub fn cap<B: Iterator<Item = Funding>>(
    ask: RoutedRequest,
    worst: &WorstCase,
    cap: Option<u64>,
    open: Open,
    budgets: impl Fn() -> B,
) -> Result<Option<u64>, Refusal> {
    let (body, max_cost) = (ask.body, ask.profile.max_cost);
    let cost = |cap: u64| worst.with(cap * body.choices);
    let is_chosen = body.cap().is_some();
    let least = match cap {
        None if !body.can_be_capped() => open.longest,
        _ if is_chosen => LEAST_CHOSEN_CAP,
        _ => LEAST_OPEN_CAP,
    };
    let least = least.max(body.lowest_cap()).min(cap.unwrap_or(u64::MAX));
    check_whole(ask, cost(cap.filter(|_| is_chosen).unwrap_or(least)), budgets())?;
    if let Some(budget) = budgets().filter(|budget| cost(least) > budget.unspent).max_by_key(|budget| budget.turns_at) {
        let turns_at = time::timestamp(u64::from(budget.turns_at) * (HOUR.as_millis())).replace(":00.000Z", "Z");
        let message = format!(
            "It could cost {}, but the budget of {} has only {} left until {turns_at}; wait until then, or ask the operator.",
            cost(least).rounded_up(),
            owner(ask, &budget),
            budget.unspent,
        );
        return Err(Refusal::new(Reason::BudgetExhausted, message));
    }
    let buys = |amount: Money| worst.output_for(amount) / body.choices;
    let affordable = budgets().map(|budget| budget.unspent).chain(max_cost).map(buys).min().unwrap_or(u64::MAX);
    if let Some(cap) = cap {
        return Ok(Some(cap.min(affordable)));
    }
    // Half of a budget is left for requests with a cap, which hold far less, so that they need not wait for refunds.
    let is_covered = |it: Funding| it.held == Money::ZERO || it.held + cost(open.longest) <= it.unspent.scaled(0.5);
    if affordable == u64::MAX / body.choices || affordable >= open.longest && budgets().all(is_covered) {
        return Ok(None);
    }
    let part = |it: &Funding| if it.held > Money::ZERO { PART_BESIDE_OTHERS } else { PART_ALONE };
    let shares = budgets().map(|it| (it.unspent - it.held).scaled(part(&it)));
    let share = shares.map(|share| buys(share).max(SAFE_CAP)).min().unwrap_or(u64::MAX);
    Ok(Some(affordable.min(share).min(open.highest_added).min(open.longest)))
}

/// Fails if the request could never be paid for, however long it waited.
fn check_whole(ask: RoutedRequest, needed: Money, budgets: impl Iterator<Item = Funding>) -> Result<(), Refusal> {
    let own = ask
        .profile
        .max_cost
        .filter(|limit| needed > *limit)
        .map(|limit| (limit, "`x-weirgate-max-cost`".into(), "raise it"));
    let mut too_small = budgets.filter(|budget| needed > budget.amount);
    let of_budget =
        |it: Funding| (it.amount, format!("the whole budget of {}", owner(ask, &it)), "ask the operator for one");
    let Some((limit, name, remedy)) = own.or_else(|| too_small.next().map(of_budget)) else { return Ok(()) };
    let message = match limit {
        Money::ZERO => format!("This model is not free, and {name} is 0; {remedy}."),
        _ => format!(
            "It could cost {}, but {name} is {limit}; shorten the prompt or lower the output cap.",
            needed.rounded_up()
        ),
    };
    Err(Refusal::new(Reason::BudgetExhausted, message))
}
