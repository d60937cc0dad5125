//! The driver and the simulated provider, with no gateway between them.

use std::time::Duration;

use http::StatusCode;
use weirgate_cli::traffic::{Behaviour, Call, Caller, Effect, Ending, Fault, Pace, Provider};

use crate::support::{LIMIT, call, driver, far_off, provider, until};

fn always(effect: Effect, slots: usize) -> Provider {
    let faults = vec![Fault { during: Duration::ZERO..Duration::MAX, share: 1.0, effect }];
    Provider::start(Behaviour { faults, ..Behaviour::healthy(slots, Pace::TYPICAL) }).unwrap()
}

fn from(change: impl FnOnce(&mut Caller), output_tokens: u32) -> Call {
    let mut caller = Caller::new("interactive", "acme");
    change(&mut caller);
    Call::new(caller, output_tokens)
}

#[tokio::test]
async fn an_answer_comes_whole_and_frees_its_slot_in_time_for_the_next() {
    let provider = provider(1);
    let driver = driver(provider.address);
    for (streams, max_tokens) in [(true, None), (false, None), (true, Some(21)), (false, Some(21))] {
        let call = from(|caller| (caller.streams, caller.max_tokens) = (streams, max_tokens), 25);
        let seen = driver.call(&call, far_off()).await;
        assert_eq!((seen.ending(), seen.last().is_cut_short), (&Ending::Whole, max_tokens.is_some()));
        assert!(seen.first_output().unwrap() >= Pace::TYPICAL.first_output, "the opener is not output");
    }
    let billed: Vec<_> = provider.attempts().iter().map(|attempt| attempt.output_tokens).collect();
    assert_eq!(billed, [25, 25, 21, 21]);
}

#[tokio::test]
async fn a_full_provider_answers_429_until_a_caller_hangs_up() {
    let provider = always(Effect::Slow { first_output: LIMIT }, 1);
    let driver = driver(provider.address);
    let first = call(1);
    tokio::select! {
        seen = driver.call(&first, far_off()) => panic!("the first call ended: {seen:?}"),
        second = async {
            until(|| !provider.attempts().is_empty()).await;
            driver.call(&call(1), far_off()).await
        } => assert_eq!(second.ending(), &Ending::Failed(429)),
    }
    until(|| provider.attempts()[0].until.is_some()).await;
}

#[tokio::test]
async fn a_caller_tells_each_fault_from_the_others() {
    let outage = Effect::Error { status: StatusCode::SERVICE_UNAVAILABLE, retry_after: Some(Duration::from_millis(1)) };
    for (effect, ending, has_output, tries) in [
        (outage, Ending::Failed(503), false, 3),
        (Effect::ErrorEvent, Ending::Cut, false, 1),
        (Effect::Reset, Ending::Cut, false, 1),
        (Effect::Cut, Ending::Cut, true, 1),
        (Effect::Silence, Ending::HungUp, false, 1),
        (Effect::Stall, Ending::HungUp, true, 1),
    ] {
        let provider = always(effect, 1);
        let patience = (ending == Ending::HungUp).then_some(Duration::from_secs(2));
        let call = from(|caller| (caller.retries, caller.patience) = (2, patience), 40);
        let seen = driver(provider.address).call(&call, far_off()).await;
        let found = (seen.ending(), seen.first_output().is_some(), seen.tries.len(), provider.attempts().len());
        assert_eq!(found, (&ending, has_output, tries, tries), "{effect:?}");
    }
}

#[tokio::test]
async fn a_token_limit_counts_the_prompt_and_the_answer() {
    let behaviour = Behaviour { tokens_per_minute: Some(100), ..Behaviour::healthy(1, Pace::TYPICAL) };
    let provider = Provider::start(behaviour).unwrap();
    let driver = driver(provider.address);
    for (input_tokens, ending) in [(91, Ending::Failed(429)), (90, Ending::Whole), (90, Ending::Failed(429))] {
        assert_eq!(driver.call(&Call { input_tokens, ..call(10) }, far_off()).await.ending(), &ending);
    }
}
