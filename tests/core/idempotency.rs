//! A request with an `Idempotency-Key` runs once.

use crate::world::{Answer, Call, Ending, MINUTE, MS, SECOND, World, call, every};

const POLICY: &str = "pools: {main: {max_active: 1000}}";
const IN_FLIGHT: (u16, &str) = (409, "duplicate_in_flight");
const HAS_RUN: (u16, &str) = (409, "duplicate_request");
const SERVED: (u16, &str) = (200, "none");

fn keyed(key: impl ToString) -> Call {
    call("only").with("idempotency-key", key)
}

#[test]
fn duplicates_on_any_worker_run_once_and_other_tenants_are_apart() {
    let world = World::new(POLICY);
    world.send_all(every(0, 20, keyed("k")));
    world.finish();
    assert_eq!((world.count(|it| it.is_whole), world.count(|it| it.refusal() == IN_FLIGHT)), (1, 19));
    assert_eq!(world.ask(keyed("\"k\"")).refusal(), HAS_RUN);
    assert_eq!(world.ask(keyed("k").tokens(21, 1)).refusal(), (400, "invalid_request"));
    assert_eq!(world.ask(keyed("k").of("other")).refusal(), SERVED);
}

#[test]
fn only_a_request_of_which_nothing_came_frees_its_key() {
    let cut = Answer { ending: Ending::Reset, ..Answer::ok() };
    let hang_up = Call { hangs_up_after: Some(10 * MS), ..keyed("k") };
    for (answer, first, expected) in [
        (Answer::error(503), keyed("k"), SERVED),
        (Answer::error(400), keyed("k"), SERVED),
        (Answer::empty(Ending::Error("{}")), keyed("k"), SERVED),
        (Answer::ok(), keyed("k").with("x-weirgate-timeout", "0s"), SERVED),
        (cut, keyed("k"), HAS_RUN),
        (Answer::ok(), hang_up, HAS_RUN),
    ] {
        let world = World::new(POLICY);
        let fails = answer.clone();
        world.set_provider(move |visit| if visit.now < SECOND { fails.clone() } else { Answer::ok() });
        world.ask(first);
        assert_eq!(world.ask(keyed("k").at(MINUTE)).refusal(), expected, "{answer:?}");
    }
}

#[test]
fn a_key_is_kept_through_the_backoff_of_its_own_retry() {
    let world = World::new(&format!("{POLICY}\nclasses: {{only: {{retry: {{}}}}}}"));
    world.set_provider(|visit| if visit.now < MS { Answer::error(429).with("retry-after", 3) } else { Answer::ok() });
    let first = world.send(keyed("k"));
    assert_eq!(world.ask(keyed("k").at(2 * SECOND)).refusal(), IN_FLIGHT);
    world.finish();
    assert!(world.record(first).is_whole);
}

#[test]
fn a_full_table_costs_the_loudest_tenant_its_oldest_key() {
    let world = World::seeded(POLICY, 1, 1);
    world.ask(keyed("k").of("quiet"));
    let start = world.now();
    world.send_all((0..20_000).map(|at| keyed(at).at(start + at * MS).lasting(MS)));
    world.finish();
    let refusals = [keyed("k").of("quiet"), keyed(1), keyed(0)].map(|again| world.ask(again).status);
    assert_eq!(refusals, [409, 409, 200]);
}
