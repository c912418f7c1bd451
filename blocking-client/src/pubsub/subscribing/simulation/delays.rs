//! The rules for a message that is published with a delay and an expiration.

use std::time::Duration;

use harebell_testkit::Profile;

use super::plan::Storage;
use super::report::require;
use super::world::World;

/// The broker cuts the time of a death to whole seconds, and a subscriber allows for that.
const MARGIN: Duration = Duration::from_secs(1);

impl World {
    /// A message has come into its queue.
    pub(super) fn note_arrival(&mut self, number: usize) {
        let message = &mut self.ledger.messages[number];
        message.due_at.get_or_insert(self.now);
        if let Some((sent_at, delayed)) = message.delayed_at.zip(self.plan.delayed.get(&number)) {
            require!(self.now >= sent_at + delayed.delay, "no message comes before its delay is over", "{number}");
        }
    }

    /// A subscriber has read a message, or has refused it as expired.
    pub(super) fn check_expiration(&mut self, number: usize, is_refused: bool) {
        let Some(delayed) = self.plan.delayed.get(&number).copied() else {
            require!(!is_refused, "only what has waited for its expiration expires", "{number}");
            return;
        };
        let message = &mut self.ledger.messages[number];
        let sent_at = message.delayed_at.expect("it has been delivered");
        if is_refused {
            let is_late = self.now > sent_at + delayed.delay + delayed.expiration;
            require!(is_late, "only what has waited for its expiration expires", "{number}");
            message.has_expired = true;
            return self.reach("a delayed message expires");
        }
        if self.plan.storage == Storage::Stream && self.plan.profile == Profile::RabbitMq3_10 {
            return self.reach("exempt: an old stream drops the time at which a message was due");
        }
        // A dead letter that comes back does not expire.
        let is_in_time = message.due_at.is_some_and(|due| self.now <= due + delayed.expiration + MARGIN);
        require!(is_in_time || message.has_been_a_letter, "no expired message is handed over", "{number}");
        if delayed.delay > delayed.expiration + MARGIN {
            self.reach("a delayed message outlives a delay longer than its expiration");
        }
    }

    pub(super) fn awaits_delayed_messages(&self) -> bool {
        self.ledger.messages.iter().any(|message| message.delayed_at.is_some() && message.due_at.is_none())
    }
}
