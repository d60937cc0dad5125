//! How many tokens and how much money a request may use, and what it is charged in the end.

use super::affordable::{self, SAFE_CAP};
use super::route::RoutedRequest;
use super::warmth;
use crate::admission::{CapRule, Claim, Ledger, Moment, Tokens, narrow};
use crate::protocol::reply::Seen;
use crate::protocol::{CapPlace, Counting, OutputCounting, Protocol, Rules, provider};
use crate::translate::Family;
use crate::{Reason, Refusal, Usage};

/// The output expected of a request with no cap, until its class and model have samples.
const FIRST_GUESS: u64 = 512;
/// The most that a model with no `context` in the policy is taken to write.
const LONGEST_ANSWER: u64 = 131_072;
/// A prompt may have this much more tokens than its bytes suggest, and an added cap still fits the context.
const PROMPT_MARGIN: f64 = 4.0 / 3.0;

#[derive(Clone, Copy, Default)]
pub struct Grant {
    /// The cap to write into the request, if its own is too high, missing or in a field that would not hold.
    pub cap: Option<u64>,
    pub cap_place: CapPlace,
    /// The output that a budget has held money for.
    pub worst_output: Option<u64>,
}

/// The highest cap to add beside a prompt. Its size is only an estimate, which must not leave the answer nothing.
fn room(context: u64, prompt: u64) -> u64 {
    let with_margin = context.saturating_sub((prompt as f64 * PROMPT_MARGIN) as u64);
    with_margin.max(context.saturating_sub(prompt) / 2).max(SAFE_CAP.min(context.div_ceil(8)))
}

/// Fills in the claim's tokens and price, with its output below `ceiling`.
pub fn grant(
    ask: RoutedRequest,
    ceiling: Option<u64>,
    claim: &mut Claim,
    ledger: &Ledger,
    now: Moment,
) -> Result<Grant, Refusal> {
    let RoutedRequest { policy, profile, body, route, .. } = ask;
    let (asked, model) = (body.cap(), route.model(policy));
    let class_cap = policy.classes[profile.class].max_output_tokens;
    let limit = class_cap.into_iter().chain(ceiling).min().filter(|_| body.can_be_capped());
    // The caller chose its cap for another model, or by another protocol's habits.
    let is_translated = route.api != ask.endpoint.api();
    let traits = (route.is_fallback || is_translated).then(|| route.traits(policy)).filter(|_| body.can_be_capped());
    let fitted = |cap: u64| cap.min(traits.and_then(|it| it.largest_cap()).unwrap_or(cap));
    let mut cap = asked.into_iter().chain(limit).min().map(fitted);
    let has_budget = ledger.budgets(claim, now.hour).next().is_some();
    let is_priced = has_budget || profile.max_cost.is_some();
    let rule = if is_priced || limit.is_some() { ledger.cap_rule(claim) } else { CapRule::default() };
    let name = route.name_there(policy);
    let room = model.abilities.context.map(|context| room(context, body.prompt.tokens()));
    let mut worst_output = None;
    if is_priced {
        let tariff = route.deployment(policy).price.as_ref();
        let worst =
            tariff.ok_or(Refusal::invalid("This model has no price in the policy; drop `x-weirgate-max-cost`."))?;
        let worst = worst.at_worst(body, warmth::tokens_at_worst(ask), route.service(policy, body.service));
        let longest = if body.can_be_capped() { model.abilities.context.unwrap_or(LONGEST_ANSWER) } else { SAFE_CAP };
        let highest_added = if rule.takes_only_small { SAFE_CAP } else { provider::highest_added_cap(name) };
        let open = affordable::Open { longest, highest_added };
        cap = affordable::cap(ask, &worst, cap, open, || ledger.budgets(claim, now.hour))?.map(fitted);
        if has_budget {
            let output = cap.unwrap_or(longest) * body.choices;
            (claim.price, worst_output) = (worst.with(output), Some(output));
        }
    }
    if is_translated && route.api.protocol == Some(Protocol::Messages) && cap.is_none() {
        // Messages needs one.
        let is_known = traits.is_some_and(|it| it.family == Family::Claude) || room.is_some();
        cap = Some(if is_known { fitted(provider::highest_added_cap(name)) } else { SAFE_CAP });
    }
    if asked.is_none() {
        cap = cap.filter(|_| body.can_be_capped()).map(|cap| cap.min(room.unwrap_or(cap)));
    }
    let is_lowered = asked.is_some() && cap < asked;
    let usual_place = Rules::of(route.pool(policy).provider, ask.endpoint).cap_place(name, is_lowered);
    let cap_place = rule.field.map_or(usual_place, |field| CapPlace { field, is_only: true });
    let must_move = (is_priced || limit.is_some()) && !is_translated && body.needs_cap_field(cap_place);
    let written = cap.filter(|cap| must_move || asked.is_none_or(|asked| *cap < asked));
    if written.is_some_and(|cap| cap < body.lowest_cap() && Some(cap) != asked) {
        let message = format!(
            "It needs an output cap of {}, which its class does not allow; turn thinking off or use another class.",
            body.lowest_cap()
        );
        return Err(Refusal::denied(message));
    }

    let of_tenant = claim.account.as_deref().and_then(|(_, limits)| limits.tokens).map(|rate| (rate, "this tenant"));
    let rates = route.pool(policy).terms.tokens.map(|rate| (rate, "this model's pool")).into_iter().chain(of_tenant);
    let (per_minute, owner) = rates.map(|(rate, owner)| (rate.burst as u64, owner)).min().unwrap_or((u64::MAX, ""));
    let (counting, (input, cached)) = (counting(ask, name, claim, ledger), warmth::input(ask, claim, ledger, now.at));
    let counted_input = if counting.has_free_reads { input - cached.min(input) } else { input };
    let counted_cap = asked.and(cap).filter(|_| counting.output != OutputCounting::Free);
    let prompt = if counted_input < input { counted_input } else { body.prompt.tokens() };
    let needed = prompt + counted_cap.unwrap_or(0) * body.choices;
    if needed > per_minute {
        let message = format!(
            "It asks for about {needed} tokens, but the limit of {owner} is {per_minute} a minute; \
             shorten the prompt or lower the output cap."
        );
        return Err(Refusal::new(Reason::TooLarge, message));
    }
    let expected = ledger.usage_estimates().output(claim.class, claim.model, now.at).or(asked).unwrap_or(FIRST_GUESS);
    let most = per_minute.saturating_sub(counted_input).max(1);
    let output = (expected.min(cap.unwrap_or(u64::MAX)) * body.choices).min(most);
    let [input, cached, output, cap] = [input, cached, output, cap.unwrap_or(0) * body.choices].map(narrow);
    claim.tokens = Tokens { input, cached, output, cap, counting };
    Ok(Grant { cap: written, cap_place, worst_output })
}

fn counting(ask: RoutedRequest, model: &str, claim: &Claim, ledger: &Ledger) -> Counting {
    let usual = provider::counting(ask.route.pool(ask.policy).provider, ask.route.api, model);
    Counting {
        has_free_reads: usual.has_free_reads
            || ask.conversation.is_some() && ledger.has_free_reads(claim.pool, claim.source()),
        // A cap that the gate adds is no request of the caller's.
        output: match usual.output {
            OutputCounting::Cap if ask.body.cap().is_none() => OutputCounting::Written,
            usual => usual,
        },
    }
}

/// What a request that reached the model is charged, and whether that is an estimate.
pub fn charge(expected: Tokens, seen: Option<&Seen>, is_whole: bool) -> (Usage, bool) {
    let reported = seen.and_then(Seen::usage);
    if let Some(usage) = reported.filter(|_| is_whole) {
        return (usage, false);
    }
    // With nothing to count, the whole expected output is charged: a timeout does not prove that the model stopped.
    let output = seen.filter(|seen| seen.has_output()).map_or(expected.output.into(), Seen::output_estimate);
    let output = if expected.cap > 0 { output.min(expected.cap.into()) } else { output };
    let so_far = reported.unwrap_or(Usage { input: expected.input.into(), ..Usage::default() });
    (Usage { output: output.max(so_far.output), ..so_far }, true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_prompt_leaves_room_for_an_answer() {
        let rooms = [30_000, 100_000, 140_000].map(|prompt| room(128_000, prompt));
        assert_eq!(rooms, [88_000, 14_000, 4096]);
    }

    #[test]
    fn an_estimate_never_passes_the_cap() {
        let charged = [0, 30, 80]
            .map(|cap| charge(Tokens { input: 10, output: 50, cap, ..Tokens::default() }, None, false).0.output);
        assert_eq!(charged, [50, 30, 50]);
    }
}
