//! Chooses the prefetch, so that few messages are held that no worker has begun. Each of those is counted against its
//! delivery limit when a link breaks or the process ends.
//!
//! A new prefetch needs a new consumer, and RabbitMQ counts a return for a delivery that crosses the cancel. So the
//! prefetch changes only while it is full, when nothing can be on the way.

use std::time::{Duration, Instant};

use super::pace::Pace;

const MOST_AHEAD: usize = 1000;
/// An outage downstream spends the attempts of only about this many messages at a time.
const MOST_FAILING: usize = 100;
const MOST_FOR_AN_INBOX: usize = 100;
/// How long settlements may be held back so that the prefetch fills.
const FILL_TIME: Duration = Duration::from_millis(250);
/// So that a pace near a threshold does not change the prefetch to and fro.
const LEAST_TIME_BEFORE_SHRINKING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Sizing {
    Fixed,
    /// And one for each message that waits out a pause.
    OneForEachTaker,
    /// And a little work ahead.
    Measured,
}

/// The messages that are held, of every start of the consumer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    /// Waiting for a worker, or with one.
    pub(super) active: usize,
    /// Waiting out a pause, or for a copy.
    pub(super) parked: usize,
    /// Of the latest start only: those whose settlement is about to be sent.
    pub(super) leaving: usize,
    pub(super) is_paused: bool,
}

#[derive(Debug)]
pub(super) struct Prefetch {
    sizing: Sizing,
    /// The workers, or how many an inbox's user has wanted at once.
    takers: usize,
    is_inbox: bool,
    pace: Pace,
    /// Of the consumer's latest start.
    size: usize,
    unsettled: usize,
    started_at: Instant,
    is_changing: bool,
    /// The deliveries since `turn_began`. A turn ends when they are as many as the prefetch.
    turn_deliveries: usize,
    turn_began: Instant,
    /// The last turn was quick, so the queue has enough to fill the prefetch.
    is_busy: bool,
    filling_until: Option<Instant>,
    /// Until then, a message that may kill the process runs alone.
    alone_until: Option<Instant>,
}

impl Prefetch {
    /// With no number of workers, it is for an inbox.
    pub(super) fn new(sizing: Sizing, workers: Option<usize>, now: Instant) -> Prefetch {
        Prefetch {
            sizing,
            takers: workers.unwrap_or(1),
            is_inbox: workers.is_none(),
            pace: Pace::default(),
            size: 0,
            unsettled: 0,
            started_at: now,
            is_changing: true,
            turn_deliveries: 0,
            turn_began: now,
            is_busy: false,
            filling_until: None,
            alone_until: None,
        }
    }

    pub(super) fn pace(&mut self) -> &mut Pace {
        &mut self.pace
    }

    pub(super) fn takers(&self) -> usize {
        self.takers
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn set_workers(&mut self, workers: usize) {
        self.takers = workers;
    }

    /// An inbox's user holds this many messages and has asked for another, but none is waiting.
    pub(super) fn note_demand(&mut self, in_hand: usize) {
        if in_hand >= self.takers {
            self.takers = MOST_FOR_AN_INBOX.min(2 * in_hand);
        }
    }

    pub(super) fn consumer_started(&mut self, size: u16, now: Instant) {
        self.size = size.into();
        self.unsettled = 0;
        self.started_at = now;
        self.is_changing = false;
        self.turn_deliveries = 0;
        self.is_busy = false;
    }

    pub(super) fn consumer_lost(&mut self) {
        self.is_changing = true;
        self.filling_until = None;
        self.alone_until = None;
        if self.is_inbox {
            self.takers = 1;
        }
    }

    pub(super) fn delivered(&mut self, size: usize, now: Instant) {
        self.unsettled += 1;
        self.pace.add_size(size);
        if self.turn_deliveries == 0 {
            self.turn_began = now;
        }
        self.turn_deliveries += 1;
        if self.turn_deliveries >= self.size {
            self.is_busy = now <= self.turn_began + FILL_TIME;
            self.turn_deliveries = 0;
        }
    }

    /// This many settlements of the latest start have been sent.
    pub(super) fn settled(&mut self, count: usize) {
        self.unsettled = self.unsettled.saturating_sub(count);
    }

    /// Keeps it to one active message until then.
    pub(super) fn run_alone_until(&mut self, until: Option<Instant>) {
        self.alone_until = until.filter(|_| !self.is_inbox);
    }

    pub(super) fn is_running_alone(&self) -> bool {
        self.alone_until.is_some()
    }

    /// Whether the broker can send nothing before the next settlement.
    pub(super) fn is_full(&self) -> bool {
        !self.is_changing && self.size > 0 && self.unsettled >= self.size
    }

    /// Whether settlements are to be held back.
    pub(super) fn is_filling(&self) -> bool {
        self.filling_until.is_some()
    }

    pub(super) fn stop_changing(&mut self) {
        self.sizing = Sizing::Fixed;
        self.filling_until = None;
        self.alone_until = None;
    }

    pub(super) fn next_timeout(&self) -> Option<Instant> {
        self.filling_until.into_iter().chain(self.alone_until).min()
    }

    /// The prefetch to restart the consumer with, if that is to be done now.
    pub(super) fn poll_change(&mut self, load: Load, now: Instant) -> Option<u16> {
        self.alone_until.take_if(|until| *until <= now);
        if self.sizing == Sizing::Fixed || self.is_changing {
            return None;
        }
        if !self.is_full() {
            if self.filling_until.take_if(|until| *until <= now).is_some() {
                self.is_busy = false;
            } else if std::mem::take(&mut self.is_busy) && self.better_size(load).is_some() {
                self.filling_until.get_or_insert(now + FILL_TIME);
            }
            return None;
        }
        self.filling_until = None;
        let size = self.size_for_idle_takers(load).or(self.better_size(load)).or(self.smaller_size(load, now))?;
        self.is_changing = true;
        Some(size.try_into().unwrap_or(u16::MAX))
    }

    /// How many active messages the takers need, and how many are best.
    fn needed_and_best(&self) -> (usize, usize) {
        let ahead = match self.sizing {
            _ if self.is_running_alone() => return (1, 1),
            Sizing::Measured if self.is_inbox => self.pace.ahead(1).min(MOST_FOR_AN_INBOX - self.takers),
            Sizing::Measured => self.pace.ahead(self.takers).min(MOST_AHEAD),
            Sizing::Fixed | Sizing::OneForEachTaker => 0,
        };
        (self.takers, self.takers.saturating_add(ahead))
    }

    /// The most active messages that may be asked for.
    fn room(&self, load: Load) -> usize {
        match load.parked {
            _ if load.is_paused => 0,
            0 => usize::MAX,
            parked => MOST_FAILING.max(self.takers).saturating_sub(parked),
        }
    }

    /// Only right while it is full.
    fn size_for_idle_takers(&self, load: Load) -> Option<usize> {
        let (needed, best) = self.needed_and_best();
        let room = self.room(load);
        let needed = needed.min(room);
        // What the last start holds comes on top of the new prefetch. Behind slow work, that would wait too long.
        let is_exact = self.pace.is_slow() && !self.is_inbox;
        (load.active + load.leaving < needed).then(|| if is_exact { needed - load.active } else { best.min(room) })
    }

    fn better_size(&self, load: Load) -> Option<usize> {
        let best = self.needed_and_best().1.min(self.room(load));
        (!self.pace.is_slow() && load.active < best && best.saturating_mul(2) >= 3 * self.size).then_some(best)
    }

    fn smaller_size(&self, load: Load, now: Instant) -> Option<usize> {
        if load.is_paused || load.parked > MOST_FAILING.max(self.takers) {
            return (self.size > 1).then_some(1);
        }
        let best = self.needed_and_best().1;
        let is_due = now >= self.started_at + LEAST_TIME_BEFORE_SHRINKING && !self.is_running_alone();
        // What is held already counts, and the prefetch grows again once that is done.
        (is_due && self.size / 2 >= best).then(|| best.saturating_sub(load.active).max(1))
    }
}
