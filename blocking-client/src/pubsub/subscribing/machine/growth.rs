//! Raises the prefetch of a single active consumer that has been given more workers than it has messages for.
//!
//! That needs a new consumer, and the cancel passes the turn on at once. So it drains first: it holds its settlements
//! back until the prefetch is full and every message is done. Then the next consumer has none to overtake.

use std::time::{Duration, Instant};

use super::held::Messages;
use super::prefetch::Prefetch;
use super::rules::Rules;

/// A slow message keeps new ones from coming for this long. Each drain that is given up doubles it.
const FIRST_TIME_TO_DRAIN: Duration = Duration::from_secs(1);
/// Well below RabbitMQ's default consumer timeout.
const LONGEST_TIME_TO_DRAIN: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(super) struct Growth {
    draining_until: Option<Instant>,
    drains_given_up: u32,
    /// No drain begins while a message that came by then is still here, since that one may be stuck.
    gave_up_at: Option<Instant>,
}

impl Growth {
    /// Whether settlements are to be held back.
    pub(super) fn is_draining(&self) -> bool {
        self.draining_until.is_some()
    }

    pub(super) fn next_timeout(&self) -> Option<Instant> {
        self.draining_until
    }

    pub(super) fn end_drain(&mut self) {
        self.draining_until = None;
    }

    /// The prefetch to restart the consumer with, if that is to be done now.
    pub(super) fn poll_change(
        &mut self,
        prefetch: &mut Prefetch,
        messages: &Messages,
        rules: &Rules,
        now: Instant,
    ) -> Option<u16> {
        let size = rules.grown_prefetch(prefetch.takers());
        if size.is_none() || !prefetch.is_outgrown() || messages.parked() > 0 {
            self.end_drain();
            return None;
        }
        if prefetch.is_full() && messages.active() == 0 {
            *self = Growth::default();
            prefetch.begin_change();
            return size;
        }
        if self.draining_until.take_if(|until| *until <= now).is_some() {
            self.drains_given_up = self.drains_given_up.saturating_add(u32::from(messages.active() > 0));
            self.gave_up_at = Some(now);
        } else if !self.is_draining() && !self.is_held_up(messages) && prefetch.take_sign_of_backlog() {
            let time = FIRST_TIME_TO_DRAIN.saturating_mul(2u32.saturating_pow(self.drains_given_up));
            self.draining_until = Some(now + time.min(LONGEST_TIME_TO_DRAIN));
        }
        None
    }

    fn is_held_up(&self, messages: &Messages) -> bool {
        let mut oldest = messages.running().take(1).chain(messages.waiting().take(1));
        oldest.any(|held| Some(held.arrived) <= self.gave_up_at)
    }
}
