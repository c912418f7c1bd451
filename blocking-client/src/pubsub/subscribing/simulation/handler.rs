//! What the application's code does with each message.

use std::time::Duration;

use super::plan::{Nature, User, millis};
use super::world::World;

/// How an attempt ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ending {
    Done,
    Declined,
    Postponed,
    Failed,
    FailedForGood,
    /// It is refused before the handler.
    Expired,
    Killed,
}

pub(super) fn error_text(number: usize, attempt: u32) -> String {
    format!("attempt {attempt} at {number} failed")
}

impl World {
    /// How the attempt that begins now will end, and after how long.
    pub(super) fn attempt_at(&self, number: usize) -> (Ending, Duration) {
        let message = &self.ledger.messages[number];
        // With nowhere to die, such a message would come back for ever. So the application is fixed in the end.
        let is_fixed = self.is_calm && !self.plan.has_dead_queue();
        let ending = match message.nature {
            Nature::FailsAtFirst(times) if message.failures.len() < times => Ending::Failed,
            Nature::DeclinedAtFirst if message.attempts == 0 => Ending::Declined,
            Nature::PostponedAtFirst(times) if message.attempts < times => Ending::Postponed,
            Nature::FailsForGood => Ending::FailedForGood,
            Nature::AlwaysFails if !is_fixed => Ending::Failed,
            Nature::Kills if !is_fixed => Ending::Killed,
            _ => Ending::Done,
        };
        let time = match message.nature {
            // An inbox's user learns that its ack came too late, and gets the message again.
            Nature::OverdueAtFirst(times)
                if message.attempts < if self.plan.user == User::Workers { times } else { 1 } =>
            {
                self.plan.consumer_timeout.map_or(millis(8000), |timeout| timeout * 3 / 2)
            }
            _ => message.job_time,
        };
        (ending, time)
    }
}
