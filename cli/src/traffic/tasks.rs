//! An agent's calls, in a closed loop: each turn follows the answer to the last, and each task the last task.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal};

use super::agent::Agent;
use super::conversation::{Role, Turn};
use super::record::{Ending, Try};
use super::workload::{Call, Caller};

/// Of the log-normal lengths of answers.
const LENGTH_SIGMA: f64 = 0.4;
const SYSTEM_PROMPTS: u64 = 3;
/// Before it starts anew, after it has had to give up a task.
const SETBACK: Duration = Duration::from_secs(1);

impl Agent {
    fn opening(&self, conversation: u64) -> Turn {
        let mut random = StdRng::seed_from_u64(conversation);
        let system = (random.random_range(0..SYSTEM_PROMPTS), self.system_prompt);
        Turn::first(conversation, Some(system), random.random_range(self.opening.clone()))
    }

    fn call(&self, caller: &Arc<Caller>, turn: Turn, at: Duration, random: &mut StdRng) -> Call {
        let answer = self.median_answer * (LENGTH_SIGMA * random.sample::<f64, _>(StandardNormal)).exp();
        Call { at, input_tokens: turn.tokens(), turn: Some(turn), ..Call::new(caller.clone(), answer.ceil() as u32) }
    }
}

/// The first calls of `count` agents, which start at random times `during` that span.
pub fn first_calls(caller: &Arc<Caller>, count: usize, during: Range<Duration>, random: &mut StdRng) -> Vec<Call> {
    let first = |agent: &Agent| {
        let at = during.start + (during.end - during.start).mul_f64(random.random());
        agent.call(caller, agent.opening(random.random()), at, random)
    };
    caller.agent.iter().cycle().take(count).map(first).collect()
}

impl Call {
    /// The call that its caller makes next, if that is an agent. It has no id yet.
    ///
    /// Its size and its pause depend on the seed alone, so that every gateway is given the same tasks.
    pub fn next(&self, last: &Try) -> Option<Call> {
        let (agent, turn) = self.caller.agent.as_ref().zip(self.turn.as_ref())?;
        let mut random = StdRng::seed_from_u64(turn.conversation.wrapping_add(1 + u64::from(turn.number)));
        let next_task = || agent.opening(StdRng::seed_from_u64(!turn.conversation).random());
        let pause = agent.pause.mul_f64(random.sample(Exp1));
        let role = if agent.uses_tools { Role::Tool } else { Role::User };
        let (next, pause) = match last.ending {
            Ending::Unfinished => return None,
            Ending::Whole if self.is_last_turn() => (next_task(), pause),
            Ending::Whole => (turn.then((self.id, self.output_tokens), role, agent.added), pause),
            _ => (next_task(), pause + SETBACK),
        };
        Some(agent.call(&self.caller, next, last.ended + pause, &mut random)).filter(|call| call.at < agent.until)
    }

    /// Whether it completes an agent's task.
    pub fn is_last_turn(&self) -> bool {
        self.caller.agent.as_ref().zip(self.turn.as_ref()).is_some_and(|(agent, turn)| turn.number + 1 == agent.turns)
    }
}
