//! The deliveries that a subscription holds. Each is in exactly one place, until its settlement has been sent.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use harebell_core::connection::Settlement;
use harebell_core::session::Receipt;

use super::command::{CopyKind, CopyRequest, DeliveryId, Request};
use super::fate::Fate;
use super::history::{History, Memory};
use super::keys::Keys;
use crate::Content;

/// How long a copy may take, with the opening of its connection.
const COPY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Held {
    pub(super) id: DeliveryId,
    pub(super) receipt: Receipt,
    pub(super) content: Arc<Content>,
    pub(super) history: History,
    pub(super) arrived: Instant,
    /// The start of the consumer that it came by.
    pub(super) start: u64,
    /// The broker has taken it back, or may have.
    pub(super) is_stale: bool,
    /// A renewal has failed, so no other is tried.
    pub(super) can_be_renewed: bool,
}

/// What follows a pause.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AfterPause {
    Reject,
    Renew,
    Run,
}

#[derive(Debug)]
struct Copying {
    held: Held,
    deadline: Instant,
    is_dead_letter: bool,
}

#[derive(Debug)]
pub(super) struct Messages {
    /// In the order of delivery.
    waiting: VecDeque<Held>,
    /// Each with the time of its handover.
    running: BTreeMap<DeliveryId, (Held, Instant)>,
    /// By the end of the pause.
    pausing: BTreeMap<(Instant, DeliveryId), (Held, AfterPause)>,
    /// Postponed, until another succeeds or there is no other. Oldest first.
    set_aside: VecDeque<Held>,
    /// In the order of their deadlines.
    copying: VecDeque<Copying>,
    /// Not sent yet, since a cancel may have to go first. Each has the start that it came by.
    settlements: Vec<(Receipt, Settlement, u64)>,
    /// The one message in danger that keeps its count. If it kills the process, it dies at the limit.
    suspect: Option<DeliveryId>,
    /// If messages are ordered by key.
    keys: Option<Keys>,
    memory: Memory,
    requests: VecDeque<Request>,
}

impl Messages {
    pub(super) fn new(is_keyed: bool) -> Messages {
        Messages {
            waiting: VecDeque::new(),
            running: BTreeMap::new(),
            pausing: BTreeMap::new(),
            set_aside: VecDeque::new(),
            copying: VecDeque::new(),
            settlements: Vec::new(),
            suspect: None,
            keys: is_keyed.then(Keys::default),
            memory: Memory::new(),
            requests: VecDeque::new(),
        }
    }

    pub(super) fn waiting(&self) -> impl ExactSizeIterator<Item = &Held> {
        self.waiting.iter()
    }

    pub(super) fn waiting_at(&self, place: usize) -> &Held {
        &self.waiting[place]
    }

    /// The places of the waiting messages that no other of their key is ahead of, in rising order.
    pub(super) fn free_places(&self) -> impl Iterator<Item = usize> {
        let place_of = |id| self.waiting.binary_search_by_key(&id, |held| held.id).ok();
        let all = 0..if self.keys.is_none() { self.waiting.len() } else { 0 };
        all.chain(self.keys.iter().flat_map(Keys::firsts).filter_map(place_of))
    }

    pub(super) fn keys(&mut self) -> Option<&mut Keys> {
        self.keys.as_mut()
    }

    pub(super) fn has_keys_to_read(&self) -> bool {
        self.keys.as_ref().is_some_and(Keys::needs_reading)
    }

    pub(super) fn running(&self) -> impl ExactSizeIterator<Item = &Held> {
        self.running.values().map(|(held, _)| held)
    }

    pub(super) fn being_renewed(&self) -> impl Iterator<Item = &Held> {
        self.copying.iter().filter(|copying| !copying.is_dead_letter).map(|copying| &copying.held)
    }

    pub(super) fn active(&self) -> usize {
        self.waiting.len() + self.running.len()
    }

    pub(super) fn parked(&self) -> usize {
        self.pausing.len() + self.set_aside.len() + self.copying.len()
    }

    pub(super) fn is_running(&self, id: DeliveryId) -> bool {
        self.running.contains_key(&id)
    }

    /// Whether it is with a worker, and is not stale.
    pub(super) fn is_still_in_hand(&self, id: DeliveryId) -> bool {
        self.running.get(&id).is_some_and(|(held, _)| !held.is_stale)
    }

    /// Whether any is with a worker, or being copied.
    pub(super) fn any_busy(&self) -> bool {
        !self.running.is_empty() || !self.copying.is_empty()
    }

    /// Whether any moves on without a taker that is free.
    pub(super) fn has_any_under_way(&self) -> bool {
        self.any_busy() || !self.pausing.is_empty() || !self.settlements.is_empty()
    }

    pub(super) fn memory(&self) -> &Memory {
        &self.memory
    }

    pub(super) fn note_failure(&mut self, held: &mut Held) {
        self.memory.note_failure(&held.content, &mut held.history);
    }

    pub(super) fn suspect(&self) -> Option<DeliveryId> {
        self.suspect
    }

    pub(super) fn set_suspect(&mut self, id: DeliveryId) {
        self.suspect = Some(id);
    }

    /// Says whether this message was the suspect. It is not any more.
    pub(super) fn clear_suspect(&mut self, id: DeliveryId) -> bool {
        self.suspect.take_if(|suspect| *suspect == id).is_some()
    }

    pub(super) fn warn_of_last_delivery(&mut self, history: &History) {
        self.requests.push_back(Request::WarnOfLastDelivery { returns: history.returns() });
    }

    pub(super) fn poll_request(&mut self) -> Option<Request> {
        self.requests.pop_front()
    }

    /// Puts it behind those that wait.
    pub(super) fn wait(&mut self, held: Held) {
        self.waiting.push_back(held);
    }

    /// Puts it back among those that wait, in the order of delivery.
    pub(super) fn wait_again(&mut self, held: Held) {
        if held.is_stale {
            return self.settle(held, Settlement::Nack);
        }
        let place = self.waiting.partition_point(|other| other.id < held.id);
        self.waiting.insert(place, held);
    }

    pub(super) fn take_waiting(&mut self, place: usize) -> Option<Held> {
        self.waiting.remove(place)
    }

    pub(super) fn nack_waiting_if(&mut self, is_meant: impl Fn(&Held) -> bool) {
        for held in std::mem::take(&mut self.waiting) {
            if is_meant(&held) {
                self.settle(held, Settlement::Nack);
            } else {
                self.wait(held);
            }
        }
    }

    pub(super) fn run(&mut self, held: Held, now: Instant) {
        self.running.insert(held.id, (held, now));
    }

    /// Gives it with the time of its handover.
    pub(super) fn take_running(&mut self, id: DeliveryId) -> Option<(Held, Instant)> {
        self.running.remove(&id)
    }

    /// Takes every message away from its worker.
    pub(super) fn abandon_running(&mut self) {
        for (held, _) in std::mem::take(&mut self.running).into_values() {
            self.wait_again(held);
        }
    }

    pub(super) fn park(&mut self, held: Held, until: Instant, then: AfterPause) {
        self.pausing.insert((until, held.id), (held, then));
    }

    pub(super) fn set_aside(&mut self, held: Held) {
        self.set_aside.push_back(held);
    }

    /// Lets up to this many of those that were set aside wait again.
    pub(super) fn bring_back(&mut self, most: usize) {
        for _ in 0..most {
            let Some(held) = self.set_aside.pop_front() else { return };
            self.wait_again(held);
        }
    }

    pub(super) fn next_end_of_pause(&self) -> Option<Instant> {
        self.pausing.first_key_value().map(|((until, _), _)| *until)
    }

    pub(super) fn end_pauses(&mut self, now: Instant) {
        while let Some(first) = self.pausing.first_entry().filter(|first| first.key().0 <= now) {
            match first.remove() {
                (held, AfterPause::Reject) => self.settle(held, Settlement::Reject),
                (held, AfterPause::Renew) => self.renew(held, now),
                (held, AfterPause::Run) => self.wait_again(held),
            }
        }
    }

    pub(super) fn take_pausing_if(&mut self, is_meant: impl Fn(&Held) -> bool) -> Option<Held> {
        self.pausing.extract_if(.., |_, (held, _)| is_meant(held)).next().map(|(_, (held, _))| held)
    }

    pub(super) fn renew(&mut self, held: Held, now: Instant) {
        let carried = held.history.carry(&held.content);
        self.copy(held, CopyKind::Renewal(carried), now);
    }

    pub(super) fn copy(&mut self, held: Held, kind: CopyKind, now: Instant) {
        let deadline = now + COPY_TIMEOUT;
        let is_dead_letter = matches!(kind, CopyKind::DeadLetter { .. });
        let request = CopyRequest { id: held.id, content: Arc::clone(&held.content), kind, deadline };
        self.requests.push_back(Request::Copy(request));
        self.copying.push_back(Copying { held, deadline, is_dead_letter });
    }

    pub(super) fn next_copy_deadline(&self) -> Option<Instant> {
        self.copying.front().map(|copying| copying.deadline)
    }

    /// Gives the message if its copy was confirmed, for the caller to ack.
    pub(super) fn end_copy(&mut self, id: DeliveryId, is_confirmed: bool) -> Option<Held> {
        let place = self.copying.iter().position(|copying| copying.held.id == id)?;
        let copying = self.copying.remove(place)?;
        if is_confirmed {
            return Some(copying.held);
        }
        self.do_without_copy(copying);
        None
    }

    pub(super) fn give_up_late_copies(&mut self, now: Instant) {
        while self.copying.front().is_some_and(|copying| copying.deadline <= now)
            && let Some(copying) = self.copying.pop_front()
        {
            self.do_without_copy(copying);
        }
    }

    pub(super) fn give_up_all_copies(&mut self) {
        for copying in std::mem::take(&mut self.copying) {
            self.do_without_copy(copying);
        }
    }

    fn do_without_copy(&mut self, Copying { held, is_dead_letter, .. }: Copying) {
        if is_dead_letter {
            self.discard(held);
        } else {
            self.wait_again(Held { can_be_renewed: false, ..held });
        }
    }

    pub(super) fn ack(&mut self, mut held: Held) -> Fate {
        let fate = if held.is_stale { Fate::Stale } else { Fate::Handled };
        if held.is_stale {
            self.memory.note_done_too_late(&held.content, &mut held.history);
        } else {
            self.memory.forget(&held.history);
        }
        self.settle(held, Settlement::Ack);
        fate
    }

    pub(super) fn discard(&mut self, held: Held) {
        self.memory.forget(&held.history);
        self.settle(held, Settlement::Discard);
    }

    pub(super) fn settle(&mut self, held: Held, how: Settlement) {
        self.clear_suspect(held.id);
        if let Some(keys) = &mut self.keys {
            keys.remove(held.id);
        }
        self.settlements.push((held.receipt, how, held.start));
    }

    /// How many unsent settlements are for deliveries of this start of the consumer.
    pub(super) fn unsent_settlements_of(&self, start: u64) -> usize {
        self.settlements.iter().filter(|(_, _, came_by)| *came_by == start).count()
    }

    /// Each with the start that it came by.
    pub(super) fn take_settlements(&mut self) -> impl Iterator<Item = (Receipt, Settlement, u64)> {
        self.settlements.drain(..)
    }

    pub(super) fn forget_settlements(&mut self) {
        self.settlements.clear();
    }

    /// Takes out those that wait or pause, in the order of their delivery.
    pub(super) fn take_idle(&mut self) -> Vec<Held> {
        let pausing = std::mem::take(&mut self.pausing).into_values().map(|(held, _)| held);
        let mut idle: Vec<Held> = self.waiting.drain(..).chain(pausing).chain(self.set_aside.drain(..)).collect();
        idle.sort_by_key(|held| held.id);
        idle
    }

    /// Marks all that is held as stale, and gives those that nothing is being done with.
    pub(super) fn note_loss(&mut self) -> Vec<Held> {
        self.suspect = None;
        let mut idle = self.take_idle();
        if let Some(keys) = &mut self.keys {
            idle.iter().for_each(|held| keys.remove(held.id));
        }
        let running = self.running.values_mut().map(|(held, _)| held);
        let copying = self.copying.iter_mut().map(|copying| &mut copying.held);
        for held in idle.iter_mut().chain(running).chain(copying) {
            held.is_stale = true;
            self.memory.note_loss(&held.content, &mut held.history);
        }
        idle
    }
}
