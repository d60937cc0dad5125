//! The driver and the simulated provider, with no gateway between them.

use std::time::Duration;

use http::StatusCode;
use weirgate_cli::traffic::{Call, Caller, Driver, Ending, Pace, Provider};

use crate::support::{LIMIT, call, far_off, until};

const SILENT: Pace = Pace { first_output: LIMIT, ..Pace::TYPICAL };

#[tokio::test]
async fn an_answer_comes_whole_and_frees_its_slot_in_time_for_the_next() {
    let provider = Provider::start(1, Pace::TYPICAL).unwrap();
    let driver = Driver::new(provider.address);
    for streams in [true, false, true] {
        let caller = Caller { streams, ..Caller::new("interactive", "acme") }.into();
        let seen = driver.call(&Call { caller, ..call(25) }, far_off()).await;
        assert_eq!(seen.ending, Ending::Whole);
        assert!(seen.first_output.unwrap() >= Pace::TYPICAL.first_output, "the opener is not output");
    }
    let held: Vec<_> = provider.occupancies().iter().map(|slot| slot.until.unwrap() - slot.from).collect();
    assert!(held.len() == 3 && held.iter().all(|&time| time >= Duration::from_millis(150)), "{held:?}");
}

#[tokio::test]
async fn a_full_provider_answers_429_until_a_caller_hangs_up() {
    let provider = Provider::start(1, SILENT).unwrap();
    let driver = Driver::new(provider.address);
    let first = call(1);
    tokio::select! {
        seen = driver.call(&first, far_off()) => panic!("the first call ended: {seen:?}"),
        second = async {
            until(|| !provider.occupancies().is_empty()).await;
            driver.call(&call(1), far_off()).await
        } => assert_eq!(second.ending, Ending::Failed(StatusCode::TOO_MANY_REQUESTS)),
    }
    assert_eq!(provider.peak_demand(), 2);
    until(|| provider.occupancies()[0].until.is_some()).await;
}

#[tokio::test]
async fn a_caller_tells_an_outage_from_silence_and_from_a_cut() {
    let provider = Provider::start(2, SILENT).unwrap();
    let driver = Driver::new(provider.address);
    provider.set_down(true);
    assert_eq!(driver.call(&call(1), far_off()).await.ending, Ending::Failed(StatusCode::SERVICE_UNAVAILABLE));

    provider.set_down(false);
    let caller = Caller { patience: Some(Duration::from_millis(20)), ..Caller::new("interactive", "acme") }.into();
    assert_eq!(driver.call(&Call { caller, ..call(1) }, far_off()).await.ending, Ending::HungUp);

    let patient = Call { id: 7, ..call(1) };
    let (seen, ()) = tokio::join!(driver.call(&patient, far_off()), async {
        until(|| provider.occupancies().iter().any(|slot| slot.call_id == patient.id)).await;
        drop(provider);
    });
    assert_eq!(seen.ending, Ending::Cut);
}

#[tokio::test]
async fn a_token_limit_counts_the_prompt_and_the_answer() {
    let provider = Provider::start(1, Pace::TYPICAL).unwrap();
    let driver = Driver::new(provider.address);
    provider.limit_tokens(100);
    let too_many = Ending::Failed(StatusCode::TOO_MANY_REQUESTS);
    for (input_tokens, ending) in [(91, &too_many), (90, &Ending::Whole), (90, &too_many)] {
        assert_eq!(&driver.call(&Call { input_tokens, ..call(10) }, far_off()).await.ending, ending);
    }
    assert_eq!(provider.rejections().len(), 2);
}
