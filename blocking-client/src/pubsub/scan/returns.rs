//! Gives messages back to a quorum queue in their order. Closing their channel would shuffle them, and so would a nack
//! that covers two windows.

use std::thread;
use std::time::{Duration, Instant};

use super::holder::Holder;
use crate::{Receipt, Result};

/// The most nacks that are sent without waiting for the queue. Past 32 RabbitMQ holds those for a quorum queue back,
/// and applies them out of order.
const BURST: usize = 16;
/// Before RabbitMQ 4.0 a quorum queue shuffles the messages of a nack that covers more than this.
const ORDERED_NACK_BEFORE_4: usize = 32;
/// How long messages that were given back may take to show in the queue. If they don't, another consumer has them.
const RETURN_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Returns<'a> {
    queue: &'a str,
    most_in_a_nack: usize,
    /// No other consumer is known to take what comes back.
    is_alone: bool,
}

impl<'a> Returns<'a> {
    pub(super) fn new(queue: &'a str, is_before_4: bool, is_alone: bool) -> Returns<'a> {
        Returns { queue, most_in_a_nack: if is_before_4 { ORDERED_NACK_BEFORE_4 } else { usize::MAX }, is_alone }
    }

    /// It waits until they are back, since those of the next channel could overtake them.
    pub(super) fn give_back(&mut self, holder: &mut Holder) -> Result<()> {
        let mut ready = self.ready(holder)?;
        let mut unanswered = 0;
        for window in holder.take_windows() {
            let mut window = window.into_iter();
            while window.len() > 0 {
                let together: Vec<_> = window.by_ref().take(self.most_in_a_nack).collect();
                ready += together.len();
                unanswered += Receipt::nack_oldest(together)?;
                if unanswered >= BURST {
                    ready = self.await_ready(holder, ready)?;
                    unanswered = 0;
                }
            }
        }
        self.await_ready(holder, ready).map(drop)
    }

    /// Waits until the queue has `expected` messages, unless another consumer takes them. Gives how many it has.
    fn await_ready(&mut self, holder: &mut Holder, expected: usize) -> Result<usize> {
        let start = Instant::now();
        let mut ready = self.ready(holder)?;
        while self.is_alone && ready < expected {
            thread::sleep(Duration::from_millis(1));
            ready = self.ready(holder)?;
            self.is_alone = start.elapsed() < RETURN_TIMEOUT;
        }
        Ok(ready)
    }

    fn ready(&self, holder: &mut Holder) -> Result<usize> {
        Ok(holder.inspect(self.queue)?.message_count() as usize)
    }
}
