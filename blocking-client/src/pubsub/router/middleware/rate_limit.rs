//! Spacing out the starts of a handler.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::chain::{BuiltIn, Handled, Middleware, Next, Placement};
use crate::deadline::clamp;
use crate::pubsub::error::HandlerError;
use crate::pubsub::subscribing::{Origin, Received};
use crate::sync::{self, Mutex, lock};

/// A worker that has overslept by up to this much may catch up, or short intervals could not be kept.
const CATCH_UP: Duration = Duration::from_millis(10);

/// Lets messages begin at an even rate, and no faster. A worker waits for its turn, and a pause, a lost link or a
/// shutdown ends that wait.
///
/// A [batch](crate::pubsub::Handler::batches) takes one turn for each of its messages: it begins at the first, and
/// the next batch after the last.
///
/// Clones share one limit, as do all the handlers of a router that has it. It holds within one process.
///
/// ```
/// use harebell::pubsub::Handler;
/// use harebell::pubsub::middleware::RateLimit;
///
/// let mailer = Handler::new(|_mail| Ok(())).workers(4).middleware(RateLimit::per_second(50));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RateLimit {
    /// `None` for a rate of 0.
    interval: Option<Duration>,
    turns: Arc<Mutex<Turns>>,
}

/// Each turn is known by its end.
#[derive(Debug, Default)]
struct Turns {
    last_used: Option<Instant>,
    /// Those that workers wait for. One that is not used is free again.
    booked: BTreeSet<Instant>,
}

impl Turns {
    /// Books the next turn of this length, and gives its start.
    fn book(&mut self, length: Duration, now: Instant) -> Instant {
        let last_end = self.booked.last().copied().max(self.last_used);
        let start = last_end.filter(|end| *end + CATCH_UP >= now).unwrap_or(now);
        self.booked.insert(start + length);
        start
    }

    fn release(&mut self, end: Instant, is_used: bool) {
        self.booked.remove(&end);
        self.last_used = self.last_used.max(is_used.then_some(end));
    }
}

impl RateLimit {
    /// This many messages in each `period`.
    pub fn new(messages: u32, period: Duration) -> RateLimit {
        let interval = clamp(period).checked_div(messages).filter(|_| !period.is_zero());
        RateLimit { interval, turns: Arc::default() }
    }

    /// This many messages a second.
    pub fn per_second(messages: u32) -> RateLimit {
        RateLimit::new(messages, Duration::from_secs(1))
    }

    /// `origin` is `None` in a test with no broker.
    fn wait_for_turn(&self, messages: usize, origin: Option<&Origin>) -> Result<(), HandlerError> {
        let length = clamp(self.interval.unwrap_or_default().saturating_mul(messages.try_into().unwrap_or(u32::MAX)));
        let now = sync::now();
        let start = lock(&self.turns).book(length, now);
        let waited = if start > now { sleep_until(start, origin) } else { Ok(()) };
        lock(&self.turns).release(start + length, waited.is_ok());
        waited
    }
}

fn sleep_until(time: Instant, origin: Option<&Origin>) -> Result<(), HandlerError> {
    let Some(origin) = origin else {
        sync::sleep(time.saturating_duration_since(sync::now()));
        return Ok(());
    };
    match sync::wait_for_ring(&[origin.stop.raised(), &origin.pause.paused()], Some(time)) {
        None => Ok(()),
        Some(0) => Err(HandlerError::stopping()),
        Some(_) => {
            Err(HandlerError::postponed("the handler was paused, or lost its link, before its turn", Duration::ZERO))
        }
    }
}

impl Middleware for RateLimit {
    fn handle(&self, message: &Received, next: Next<'_>) -> Result<Handled, HandlerError> {
        self.wait_for_turn(1, next.origin)?;
        next.run(message)
    }
}

impl BuiltIn for RateLimit {
    fn check(&self, _placement: Placement) -> Result<(), &'static str> {
        self.interval.map(drop).ok_or("needs a number of messages and a period that are not 0")
    }

    fn before_batch(&self, size: usize, origin: &Origin) -> Result<(), HandlerError> {
        self.wait_for_turn(size, Some(origin))
    }

    fn after_batch(&self, message: &Received, next: Next<'_>) -> Result<Handled, HandlerError> {
        next.run(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TURN: Duration = Duration::from_millis(100);

    #[test]
    fn turns_are_even_and_idle_time_is_not_saved_up() {
        let (mut turns, zero) = (Turns::default(), Instant::now());
        let start_at = |millis| (turns.book(TURN, zero + Duration::from_millis(millis)) - zero).as_millis();
        assert_eq!([0, 0, 0, 305, 305, 5000, 5000].map(start_at), [0, 100, 200, 300, 400, 5000, 5100]);
    }

    #[test]
    fn turns_that_were_not_used_are_free_again() {
        let (mut turns, zero) = (Turns::default(), Instant::now());
        let [used, second, third] = [(); 3].map(|()| turns.book(TURN, zero) + TURN);
        turns.release(used, true);
        turns.release(second, false);
        turns.release(third, false);
        assert_eq!(turns.book(TURN, zero), used);
    }
}
