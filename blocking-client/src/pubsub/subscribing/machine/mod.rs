//! Decides the fate of each message of one subscription. It has no thread, lock or clock, and runs none of the
//! application's code: the threads tell it what happened, and do what it asks.
//!
//! It keeps these true:
//!
//! - A message is acked only once it is handled, or once the broker has confirmed a copy of it.
//! - A stale message is never handed over, and nothing is while it is paused or stopping.
//! - Messages of one [key](keys) begin one at a time, in the order of their delivery.
//! - Returns that were no failures do not use up a delivery limit. The [prefetch](prefetch) keeps them rare. A message
//!   that has had many all the same is *renewed*: a copy at the back of its queue replaces it.
//!
//! Every use begins with [`read_session`](Machine::read_session) and ends with [`advance`](Machine::advance) and
//! [`write_session`](Machine::write_session).
//!
//! Only this file touches the fields of [`Machine`]. The other files own its parts, and are lent what they need.

mod batches;
mod command;
mod fate;
mod held;
mod history;
mod keys;
mod pace;
mod prefetch;
mod rules;
mod stop;
mod suspects;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use harebell_core::connection::Settlement;
use harebell_core::session::{ConsumerKey, ConsumerStatus, Delivery, Session};

use self::batches::Candidates;
pub(crate) use self::command::{Attempt, CopyKind, CopyRequest, DeliveryId, Request, Task, Written};
use self::command::{Command, write_commands};
pub(crate) use self::fate::{Fate, Verdict};
use self::held::{AfterPause, Held, Messages};
pub(crate) use self::keys::Key;
use self::prefetch::{Load, Prefetch};
pub(crate) use self::rules::{Batching, Rules, Takers};
use self::stop::{Stop, Stopping};
use self::suspects::{Admission, HoldBack};
use crate::Error;
use crate::pubsub::error::Fault;

/// With no prefetch, the rest stays in the session. That stops reading when it holds too much.
const MOST_WAITING_WITHOUT_PREFETCH: usize = 100;

#[derive(Debug)]
pub(crate) struct Machine {
    rules: Rules,
    prefetch: Prefetch,
    messages: Messages,
    hold_back: HoldBack,
    status: ConsumerStatus,
    last_id: DeliveryId,
    losses: u64,
    is_paused: bool,
    /// Nothing begins until then, since a message has been postponed.
    resting_until: Option<Instant>,
    /// The time of this use.
    now: Instant,
    /// Of an inbox: its last handover, until it is next asked.
    last_handover: Option<Instant>,
    /// Why the consumer has ended. It is of kind `Closed` after a cancel or a close.
    end: Option<Error>,
    stop: Option<Stop>,
    commands: VecDeque<Command>,
}

impl Machine {
    pub(crate) fn new(rules: Rules, now: Instant) -> Machine {
        let workers = match rules.takers() {
            Takers::Workers { count, .. } => Some(count.saturating_mul(rules.batch_size())),
            Takers::Inbox => None,
        };
        Machine {
            prefetch: Prefetch::new(rules.sizing(), workers, now),
            messages: Messages::new(rules.is_keyed()),
            rules,
            hold_back: HoldBack::default(),
            status: ConsumerStatus::default(),
            last_id: DeliveryId::default(),
            losses: 0,
            is_paused: false,
            resting_until: None,
            now,
            last_handover: None,
            end: None,
            stop: None,
            commands: VecDeque::new(),
        }
    }

    /// Learns what has become of the consumer, and takes its deliveries.
    pub(crate) fn read_session(&mut self, session: &mut Session, consumer: ConsumerKey, now: Instant) {
        self.now = now;
        self.resting_until.take_if(|until| *until <= now);
        let status = session.consumer_status(consumer);
        if status != self.status {
            self.status_changed(status, now);
        }
        while self.end.is_none() && self.has_room(MOST_WAITING_WITHOUT_PREFETCH.max(self.rules.batch_size())) {
            match session.take(consumer) {
                Ok(Some(delivery)) => self.delivered(delivery, now),
                Ok(None) => break,
                Err(end) => self.end = Some(end),
            }
        }
    }

    /// Whether [`read_session`](Self::read_session) is due as soon as the consumer is readable.
    pub(crate) fn awaits_deliveries(&self) -> bool {
        self.end.is_none() && self.has_room(self.rules.batch_size())
    }

    pub(crate) fn has_commands(&self) -> bool {
        !self.commands.is_empty()
    }

    pub(crate) fn write_session(&mut self, session: &mut Session, consumer: ConsumerKey, now: Instant) -> Written {
        write_commands(self.commands.drain(..), session, consumer, now)
    }

    /// Hands over the next message or batch, if there is one that may begin.
    pub(crate) fn begin(&mut self, now: Instant) -> Option<Task> {
        if let Some(handover) = self.last_handover.take() {
            self.prefetch.pace().add_message(now.saturating_duration_since(handover));
        }
        while self.may_begin()
            && let Some(first) = self.next_place()
        {
            let task = match self.candidates(first) {
                None => self.begin_at(first, now).map(Task::Attempt),
                Some(candidates) => self.begin_batch(candidates.places().collect(), now),
            };
            if task.is_some() {
                return task;
            }
        }
        if self.may_begin() && self.messages.has_keys_to_read() {
            return self.messages.keys().map(|keys| Task::ReadKeys(keys.begin_reading()));
        }
        self.want_more();
        None
    }

    /// Ends a [`Task::ReadKeys`]. A message with no key waits for no other.
    pub(crate) fn set_keys(&mut self, read: Vec<(DeliveryId, Option<Key>)>) {
        if let Some(keys) = self.messages.keys() {
            keys.end_reading(read);
        }
    }

    /// Whether a message that has been handed over may be run once more.
    pub(crate) fn is_still_in_hand(&self, id: DeliveryId) -> bool {
        self.messages.is_still_in_hand(id)
    }

    /// It rises whenever all the messages in hand become stale.
    pub(crate) fn losses(&self) -> u64 {
        self.losses
    }

    /// An inbox's user is ready for another message.
    pub(crate) fn want_more(&mut self) {
        if self.rules.is_inbox() && self.messages.waiting().len() == 0 && self.messages.suspect().is_none() {
            self.prefetch.note_demand(self.messages.running().len());
        }
    }

    /// An attempt is over.
    pub(crate) fn finish(&mut self, id: DeliveryId, verdict: Verdict, now: Instant) -> Fate {
        let Some((mut held, began)) = self.messages.take_running(id) else { return Fate::Stale };
        self.hold_back.message_ends(&held, &mut self.messages, &self.rules, now);
        if let Verdict::Failed { fault: Fault::Postponed { rest, steps_aside }, .. } = verdict {
            return self.postpone(held, now + rest, steps_aside);
        }
        self.measure(now.saturating_duration_since(began));
        let (fault, attempt, error) = match verdict {
            Verdict::Done if held.is_stale && self.rules.is_inbox() => {
                self.messages.settle(held, Settlement::Ack);
                return Fate::Stale;
            }
            Verdict::Done => {
                self.messages.bring_back(usize::MAX);
                return self.messages.ack(held);
            }
            // A stream would not send it again.
            Verdict::NotNow if self.status.reads_stream => {
                self.messages.wait_again(held);
                return Fate::GivenBack;
            }
            Verdict::NotNow => {
                let fate = if held.is_stale { Fate::Stale } else { Fate::GivenBack };
                self.messages.settle(held, Settlement::Nack);
                return fate;
            }
            Verdict::Failed { fault: Fault::Stopping, .. } if self.stop.is_some() => {
                self.messages.wait_again(held);
                return Fate::GivenBack;
            }
            Verdict::Failed { fault, attempt, error } => (fault, attempt, error),
        };
        self.messages.note_failure(&mut held);
        let fate = match held.is_stale {
            true => Fate::Stale,
            false => self.rules.after_failure(fault, attempt, &held.history, self.status.reads_stream),
        };
        match fate {
            Fate::Retried(pause) | Fate::RetriedUnlessLimited(pause) => {
                self.messages.park(held, now + pause, AfterPause::Reject)
            }
            Fate::RetriedHere(pause) => self.messages.park(held, now + pause, AfterPause::Run),
            Fate::Renewed(pause) => self.messages.park(held, now + pause, AfterPause::Renew),
            Fate::DeadLettered(reason) => {
                self.messages.copy(held, CopyKind::DeadLetter { reason, attempts: attempt, error }, now);
            }
            Fate::Discarded => self.messages.discard(held),
            // If it only seems to be a stream, nothing is lost so.
            Fate::Skipped if fault != Fault::Permanent => self.messages.settle(held, Settlement::Reject),
            Fate::Skipped => self.messages.discard(held),
            Fate::Stale | Fate::GivenBack | Fate::Handled | Fate::Postponed => {
                self.messages.settle(held, Settlement::Reject);
            }
        }
        fate
    }

    /// Takes a message away from whoever has it, to give it back at the stop.
    pub(crate) fn abandon(&mut self, id: DeliveryId) {
        if let Some((held, _)) = self.messages.take_running(id) {
            self.messages.wait_again(held);
        }
    }

    /// A copy has been confirmed, or can't be made.
    pub(crate) fn copy_ended(&mut self, id: DeliveryId, is_confirmed: bool, now: Instant) {
        if let Some(held) = self.messages.end_copy(id, is_confirmed) {
            self.hold_back.message_ends(&held, &mut self.messages, &self.rules, now);
            self.messages.ack(held);
        }
    }

    /// Begins the stop, unless it has begun.
    pub(crate) fn stop(&mut self, now: Instant) {
        if self.stop.is_none() {
            self.stop = Some(Stop::begin(&self.rules, &mut self.commands, now));
            self.prefetch.stop_changing();
        }
    }

    /// When the handlers' time is over, once it is stopping.
    pub(crate) fn stop_deadline(&self) -> Option<Instant> {
        self.stop.as_ref().map(Stop::deadline)
    }

    /// Once the channel may be closed: how many handlers were still running at the deadline.
    pub(crate) fn overdue_at_end(&self) -> Option<usize> {
        self.stop.as_ref()?.overdue_at_end()
    }

    pub(crate) fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub(crate) fn workers(&self) -> usize {
        self.prefetch.takers() / self.rules.batch_size()
    }

    /// How many workers can have messages at once, if the prefetch never changes.
    pub(crate) fn most_workers(&self) -> Option<usize> {
        self.rules.most_workers()
    }

    pub(crate) fn set_workers(&mut self, workers: usize) {
        self.prefetch.set_workers(workers.saturating_mul(self.rules.batch_size()));
    }

    /// Whether nothing begins for now, since a message has been postponed.
    pub(crate) fn is_resting(&self) -> bool {
        self.resting_until.is_some_and(|until| until > self.now)
    }

    /// How many messages are here that no taker has.
    pub(crate) fn waiting(&self) -> usize {
        self.messages.waiting().len() + self.messages.parked()
    }

    /// Whether [`begin`](Self::begin) is likely to give a message.
    pub(crate) fn has_work(&self) -> bool {
        self.may_begin() && (self.next_place().is_some() || self.messages.has_keys_to_read())
    }

    /// Whether anything is under way, or will be without a resume. `buffered` deliveries are still in the session.
    pub(crate) fn is_busy(&self, buffered: usize, idle_workers: usize) -> bool {
        // A worker runs the hooks after its attempt has ended.
        (!self.rules.is_inbox() && idle_workers < self.workers())
            || self.messages.has_any_under_way()
            || (!self.is_paused && buffered + self.waiting() > 0)
    }

    /// Why the consumer has ended, if it has.
    pub(crate) fn end(&self) -> Option<&Error> {
        self.end.as_ref()
    }

    pub(crate) fn poll_request(&mut self) -> Option<Request> {
        self.messages.poll_request()
    }

    /// When [`advance`](Self::advance) is next due.
    pub(crate) fn next_timeout(&self) -> Option<Instant> {
        let first = self.rules.batching().and_then(|_| self.hold_back.next_place(&self.messages, &self.rules));
        let batch = first.and_then(|first| self.candidates(first)).map(|candidates| candidates.due());
        let to_come = [batch, self.resting_until].into_iter().flatten().filter(|time| *time > self.now);
        let pause =
            self.messages.next_end_of_pause().into_iter().chain(self.hold_back.next_timeout()).chain(to_come).min();
        let copy = self.messages.next_copy_deadline();
        let stop = self.stop.as_ref().and_then(Stop::next_timeout);
        [pause.filter(|_| self.stop.is_none()), copy, stop, self.prefetch.next_timeout()].into_iter().flatten().min()
    }

    /// Takes every step that is due.
    pub(crate) fn advance(&mut self, now: Instant) {
        self.messages.give_up_late_copies(now);
        let holds_settlements_back = if let Some(stop) = &mut self.stop {
            let stopping = Stopping {
                messages: &mut self.messages,
                commands: &mut self.commands,
                rules: &self.rules,
                has_consumer_ended: self.end.is_some(),
                is_prefetch_full: self.prefetch.is_full(),
                reads_stream: self.status.reads_stream,
            };
            stop.advance(stopping, now);
            stop.holds_settlements_back()
        } else {
            self.hold_back.advance(now);
            self.messages.end_pauses(now);
            if !self.is_resting() && self.messages.running().len() == 0 && self.messages.free_places().next().is_none()
            {
                self.messages.bring_back(usize::from(!self.messages.has_keys_to_read()));
            }
            self.adjust_prefetch(now);
            self.prefetch.is_filling()
        };
        if !holds_settlements_back {
            self.send_settlements();
        }
    }

    fn adjust_prefetch(&mut self, now: Instant) {
        let leaving = if self.prefetch.is_full() { self.messages.unsent_settlements_of(self.status.starts) } else { 0 };
        let load =
            Load { active: self.messages.active(), parked: self.messages.parked(), leaving, is_paused: self.is_paused };
        if let Some(size) = self.prefetch.poll_change(load, now) {
            self.commands.push_back(Command::Restart(size));
            // Other consumers can have them. One worker is promised its order, so it keeps them.
            if self.is_paused && self.rules.counts_attempts() && self.prefetch.takers() > 1 {
                self.messages.nack_waiting_if(|held| self.rules.can_nack_for_free(&held.history));
            }
        }
    }

    fn may_begin(&self) -> bool {
        !self.is_paused && self.stop.is_none() && !self.is_resting()
    }

    /// The place of the message that can begin now, alone or as the first of a batch.
    fn next_place(&self) -> Option<usize> {
        let first = self.hold_back.next_place(&self.messages, &self.rules)?;
        let Some(candidates) = self.candidates(first) else { return Some(first) };
        // Pausing messages may take up the prefetch that the batch would need.
        let cannot_grow = self.messages.parked() > 0 && self.prefetch.is_full() && self.messages.running().len() == 0;
        let is_ready = candidates.due() <= self.now || cannot_grow || candidates.is_full();
        (is_ready && !self.messages.has_keys_to_read()).then_some(first)
    }

    fn candidates(&self, first: usize) -> Option<Candidates<'_>> {
        Some(Candidates { batching: self.rules.batching()?, messages: &self.messages, rules: &self.rules, first })
    }

    /// `None` if the message turns out to be done.
    fn begin_at(&mut self, place: usize, now: Instant) -> Option<Attempt> {
        let held = self.messages.take_waiting(place)?;
        let held = self.unless_done(held)?;
        if self.messages.suspect() == Some(held.id) {
            self.hold_back.suspect_begins(&held.history, &self.rules, &mut self.prefetch, now);
        }
        let lacks_key = self.messages.keys().is_some_and(|keys| !keys.has_key(held.id));
        let attempt =
            Attempt { id: held.id, content: Arc::clone(&held.content), earlier: held.history.attempts(), lacks_key };
        self.messages.run(held, now);
        self.last_handover = self.rules.is_inbox().then_some(now);
        Some(attempt)
    }

    fn begin_batch(&mut self, places: Vec<usize>, now: Instant) -> Option<Task> {
        let begun = places.into_iter().enumerate().filter_map(|(taken, place)| self.begin_at(place - taken, now));
        Some(begun.collect::<Vec<_>>()).filter(|attempts| !attempts.is_empty()).map(Task::Batch)
    }

    fn postpone(&mut self, held: Held, rest_ends: Instant, steps_aside: bool) -> Fate {
        self.resting_until = self.resting_until.max(Some(rest_ends));
        if held.is_stale {
            self.messages.settle(held, Settlement::Nack);
            return Fate::Stale;
        }
        if held.history.returns() > 0 && held.can_be_renewed && self.rules.cannot_afford_return(&held.history) {
            // It was a suspect, and nothing protects it any more.
            self.messages.renew(held, self.now);
        } else if steps_aside {
            self.messages.set_aside(held)
        } else {
            self.messages.wait_again(held)
        }
        Fate::Postponed
    }

    fn has_room(&self, most_waiting: usize) -> bool {
        self.status.prefetch > 0 || self.stop.is_some() || self.messages.waiting().len() < most_waiting
    }

    fn status_changed(&mut self, status: ConsumerStatus, now: Instant) {
        let before = std::mem::replace(&mut self.status, status);
        if status.channel_opening != before.channel_opening {
            self.messages.forget_settlements();
            // A stream goes on after what we have, and would not send it again.
            if !status.reads_stream {
                drop(self.note_loss());
            }
            self.prefetch.consumer_lost();
        } else if status.timeouts != before.timeouts {
            // The broker does not say which deliveries it has taken back. This nack is free.
            self.note_loss().into_iter().for_each(|held| self.messages.settle(held, Settlement::Nack));
            self.prefetch.consumer_lost();
        }
        if status.starts != before.starts {
            self.prefetch.consumer_started(status.prefetch, now);
        }
    }

    fn note_loss(&mut self) -> Vec<Held> {
        self.losses += 1;
        self.hold_back.clear();
        self.messages.note_loss()
    }

    fn delivered(&mut self, delivery: Delivery, now: Instant) {
        let Some(receipt) = delivery.receipt else { return };
        self.last_id = self.last_id.next();
        self.prefetch.delivered(delivery.content.body().len(), now);
        let history = self.messages.memory().history_of(&delivery.content, delivery.redelivered);
        let id = self.last_id;
        let content = Arc::new(delivery.content);
        let start = self.status.starts;
        let held = Held { id, receipt, content, history, arrived: now, start, is_stale: false, can_be_renewed: true };
        let Some(held) = self.unless_done(held) else { return };
        if let Some(keys) = self.messages.keys() {
            keys.add(id, &held.content);
        }
        if self.stop.is_some() {
            return self.messages.wait(held);
        }
        let admission = Admission {
            messages: &mut self.messages,
            prefetch: &mut self.prefetch,
            rules: &self.rules,
            is_paused: self.is_paused,
        };
        admission.admit(held, now);
    }

    /// Acks a message that keeps returning although it has been handled, and gives any other back to the caller.
    fn unless_done(&mut self, held: Held) -> Option<Held> {
        // Some queues count nothing for a consumer timeout, so a second late success shows as much as a count.
        let enough = if self.rules.keeps_returning(&held.history) { 1 } else { 2 };
        if self.messages.memory().late_successes(&held.history) < enough {
            return Some(held);
        }
        self.messages.ack(held);
        None
    }

    fn send_settlements(&mut self) {
        for (receipt, how, start) in self.messages.take_settlements() {
            self.prefetch.settled(usize::from(start == self.status.starts));
            self.commands.push_back(Command::Settle(receipt, how));
        }
    }

    /// An inbox's user may work on a message before it settles it, or after.
    fn measure(&mut self, in_hand: Duration) {
        if self.rules.is_inbox() {
            let at_once = self.prefetch.takers().try_into().unwrap_or(u32::MAX);
            self.prefetch.pace().add_time(in_hand / at_once);
        } else {
            self.prefetch.pace().add_message(in_hand);
        }
    }
}
