//! Takes the chosen messages out of a queue, and sends copies of them elsewhere unless they are to be removed. A message
//! is acked only once its copy is confirmed. One that can't be copied stays, and does not hold up the others.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::thread;
use std::time::{Duration, Instant};

use log::Level::Warn;

use super::choice::Choice;
use super::copies::{Copied, Copies};
use super::pass::Pass;
use super::targets::Targets;
use crate::contain::{describe, log_contained};
use crate::log_target::PUBSUB;
use crate::{Delivery, Error, ErrorKind, Message, Result};

/// The messages that can't be copied are logged one by one, up to this many.
const MOST_REPORTS: u32 = 100;
/// With a rate, a window lasts about this long, so that its acks are not held back.
const WINDOWS_A_SECOND: u32 = 4;
/// But where messages are passed over, it has at least this many, or finding a few would be slow.
const SMALLEST_SELECTIVE_WINDOW: u32 = 64;

/// Says where each message goes, and in what form.
pub(crate) trait Copier {
    fn target(&mut self, message: &Delivery, targets: &mut Targets<'_>) -> Result<String>;

    /// A copy with no address yet. `login` is the user that will publish it.
    fn copy<'m>(&self, message: &'m Delivery, target: &str, login: Option<&str>) -> Result<Message<'m>>;

    /// Whether a message that the target drops comes back, so that there is no loss to look for.
    fn gets_drops_back(&self) -> bool {
        false
    }
}

struct Sending<'a> {
    copier: &'a mut dyn Copier,
    targets: Targets<'a>,
    copies: Copies,
    login: Option<String>,
    /// For each target, the places of its copies among those of this window.
    places: BTreeMap<String, Vec<usize>>,
    has_sent: bool,
    /// The work was stopped to keep a target from dropping messages.
    has_met_a_limit: bool,
}

impl Sending<'_> {
    fn copy<'m>(&mut self, message: &'m Delivery, place: usize) -> Result<Message<'m>> {
        let target = self.copier.target(message, &mut self.targets)?;
        let copy = self.copier.copy(message, &target, self.login.as_deref())?;
        let admitted = self.targets.admit(&target, &copy);
        admitted.inspect_err(|error| self.has_met_a_limit |= error.kind() == ErrorKind::Interrupted)?;
        self.has_sent = true;
        match self.places.get_mut(&target) {
            // One that is sent again is there already.
            Some(places) if places.last() >= Some(&place) => {}
            Some(places) => places.push(place),
            None => drop(self.places.insert(target.clone(), vec![place])),
        }
        Ok(copy.to(target))
    }

    /// Waits for the copies of these messages, and tells what came of each.
    fn finish(&mut self, messages: &[&Delivery]) -> Vec<Copied> {
        let mut outcomes = self.await_copies(messages);
        let by_target = std::mem::take(&mut self.places);
        // After a failure the work ends anyway, and the broker may not answer.
        if self.copier.gets_drops_back() || outcomes.iter().any(|outcome| matches!(outcome, Copied::Failed(_))) {
            return outcomes;
        }
        for (target, mut places) in by_target {
            places.retain(|&place| matches!(outcomes[place], Copied::Confirmed));
            if let Err(loss) = self.targets.check_kept(&target, places.len() as u32) {
                self.has_met_a_limit = true;
                places.into_iter().for_each(|place| outcomes[place] = Copied::Failed(loss.clone()));
            }
        }
        outcomes
    }

    /// If the broker closed the channel for one of the copies, nothing tells for which, so those that are in doubt are
    /// sent again one by one.
    fn await_copies(&mut self, messages: &[&Delivery]) -> Vec<Copied> {
        let mut outcomes = self.copies.finish();
        let Some(first) = outcomes.iter().position(Copied::is_refusal_of_some_copy) else { return outcomes };
        self.targets.begin_window();
        for (place, (message, outcome)) in messages.iter().zip(&mut outcomes).enumerate().skip(first) {
            if matches!(outcome, Copied::Failed(_)) {
                *outcome = self.copy(message, place).map_or_else(Copied::after, |copy| self.copies.send_alone(copy));
            }
            if matches!(outcome, Copied::Failed(_)) {
                break;
            }
        }
        outcomes
    }
}

pub(crate) struct Transfer<'a> {
    choice: Choice<'a>,
    go_on: &'a mut dyn FnMut() -> bool,
    /// `None` if the messages are removed.
    sending: Option<Sending<'a>>,
    rate: Option<NonZeroU32>,
    next_turn: Instant,
    done: u32,
    /// How many messages could not be copied, and why the first.
    left_behind: Option<(u32, Error)>,
    fails_for_left_behind: bool,
}

impl<'a> Transfer<'a> {
    /// It asks `go_on` for each message.
    pub(crate) fn removing(choice: Choice<'a>, go_on: &'a mut dyn FnMut() -> bool) -> Transfer<'a> {
        Transfer {
            choice,
            go_on,
            sending: None,
            rate: None,
            next_turn: Instant::now(),
            done: 0,
            left_behind: None,
            fails_for_left_behind: false,
        }
    }

    /// Makes it send copies, up to `rate` a second.
    pub(crate) fn sending(self, copier: &'a mut dyn Copier, targets: Targets<'a>, rate: Option<NonZeroU32>) -> Self {
        let (copies, login) = (Copies::new(targets.connection()), targets.connection().login());
        let places = BTreeMap::new();
        let sending = Sending { copier, targets, copies, login, places, has_sent: false, has_met_a_limit: false };
        Transfer { sending: Some(sending), rate, ..self }
    }

    /// How many have been moved or removed.
    pub(crate) fn done(&self) -> u32 {
        self.done
    }

    /// Says what a failure has left in `source`. After a lost link or a timeout, copies may have arrived without a
    /// confirm, and acks may not have arrived.
    pub(crate) fn aftermath(&self, source: &str, failure: &Error) -> String {
        let is_refusal =
            matches!(failure.kind(), ErrorKind::Nacked | ErrorKind::Returned) || self.fails_for_left_behind;
        let is_in_doubt = self.sending.as_ref().is_some_and(|it| it.has_sent && !it.has_met_a_limit) && !is_refusal;
        let doubt = if is_in_doubt { " (some may be in both queues)" } else { "" };
        format!("after moving {}, and the rest stay in {source:?}{doubt}", self.done)
    }

    pub(super) fn run(&mut self, pass: &mut Pass<'_>) -> Result<()> {
        if let Some(sending) = self.sending.as_mut().filter(|_| pass.has_more()) {
            sending.copies.check()?;
        }
        let mut asked_ahead = 0;
        while self.choice.wanted() > 0 {
            let size = if asked_ahead > 0 { asked_ahead } else { self.window_size(pass, 0) };
            if size == 0 {
                break;
            }
            let first = pass.position() + 1;
            let messages = pass.take(size)?;
            let may_ask_ahead = self.rate.is_none() && pass.can_ask_ahead();
            asked_ahead = if may_ask_ahead { self.window_size(pass, messages.len() as u32) } else { 0 };
            pass.ask_ahead(asked_ahead);
            let outcomes = self.send(&messages, pass);
            self.settle(pass, first, messages, outcomes)?;
        }
        self.fails_for_left_behind = self.left_behind.is_some();
        self.left_behind.take().map_or(Ok(()), |(count, first)| {
            let message = match count {
                1 => format!("1 {} can't be copied", pass.noun()),
                _ => format!("{count} {}s can't be copied; the first", pass.noun()),
            };
            Err(Error::caused_by(first.kind(), message, first))
        })
    }

    /// How many to take beyond those in hand. Where every message is to go, `go_on` is asked before they are taken, so
    /// that none has to be put back.
    fn window_size(&mut self, pass: &Pass<'_>, in_hand: u32) -> u32 {
        let wanted = self.choice.wanted_beyond(in_hand);
        if wanted == 0 || !pass.has_more() || !pass.report(wanted) {
            self.choice.end_after(in_hand);
            return 0;
        }
        let smallest = if self.choice.is_selective() { SMALLEST_SELECTIVE_WINDOW } else { 1 };
        let by_rate = self.rate.map_or(u32::MAX, |rate| (rate.get() / WINDOWS_A_SECOND).max(smallest));
        let size = pass.window_size(wanted.min(by_rate)) as u32;
        if self.choice.is_selective() {
            return size;
        }
        let allowed = (0..size).take_while(|_| (self.go_on)()).count() as u32;
        if allowed < size {
            self.choice.end_after(in_hand + allowed);
        }
        allowed
    }

    /// What came of each message, or `None` for one that was passed over.
    fn send(&mut self, messages: &[Delivery], pass: &Pass<'_>) -> Vec<Option<Copied>> {
        if let Some(sending) = &mut self.sending {
            sending.targets.begin_window();
        }
        let chosen: Vec<bool> = messages.iter().map(|message| self.send_if_chosen(message, pass)).collect();
        let sent: Vec<_> = messages.iter().zip(&chosen).filter(|(_, chosen)| **chosen).map(|(one, _)| one).collect();
        let mut outcomes = self.sending.as_mut().map(|sending| sending.finish(&sent).into_iter());
        let mut outcome = || outcomes.as_mut().map_or(Some(Copied::Confirmed), Iterator::next);
        chosen.into_iter().map(|is_chosen| if is_chosen { outcome() } else { None }).collect()
    }

    fn send_if_chosen(&mut self, message: &Delivery, pass: &Pass<'_>) -> bool {
        if !self.choice.takes(message) {
            return false;
        }
        if self.choice.is_selective() && !((self.go_on)() && pass.report(u32::MAX)) {
            self.choice.end();
            return false;
        }
        let Some(sending) = &mut self.sending else { return true };
        let copy = sending.copy(message, sending.copies.added());
        if let Some(rate) = self.rate.filter(|_| copy.is_ok() && !sending.copies.has_failed()) {
            wait_for_turn(&mut self.next_turn, rate);
        }
        sending.copies.add(copy);
        true
    }

    /// `first` is the place of the first message in the queue, from 1.
    fn settle(
        &mut self,
        pass: &mut Pass<'_>,
        first: u32,
        messages: Vec<Delivery>,
        outcomes: Vec<Option<Copied>>,
    ) -> Result<()> {
        let (mut staying, mut failure) = (Vec::new(), None);
        for ((message, outcome), place) in messages.into_iter().zip(outcomes).zip(first..) {
            match outcome {
                Some(Copied::Confirmed) => {
                    self.done += 1;
                    pass.ack(message);
                    continue;
                }
                Some(Copied::Impossible(cause)) => self.leave_behind(pass, place, cause),
                Some(Copied::Failed(cause)) => failure = failure.or(Some(cause)),
                None => {}
            }
            staying.push(message);
        }
        let Some(failure) = failure else { return pass.keep(staying) };
        if failure.kind() == ErrorKind::Timeout {
            staying.into_iter().for_each(|message| pass.hold(message));
        } else if let Err(second) = pass.keep(staying)
            && second.kind() != ErrorKind::Interrupted
        {
            log_contained!(target: PUBSUB, Warn, "{}", describe(&second));
        }
        Err(explain(failure))
    }

    fn leave_behind(&mut self, pass: &Pass<'_>, place: u32, cause: Error) {
        let why = describe(&cause);
        let (count, _) = self.left_behind.get_or_insert((0, cause));
        *count += 1;
        if *count <= MOST_REPORTS {
            log_contained!(target: PUBSUB, Warn, "{} can't be copied, and stays: {why}", pass.name(place));
        }
    }
}

/// Time that was lost between two windows is made up for, but no more than that.
fn wait_for_turn(next_turn: &mut Instant, rate: NonZeroU32) {
    const SLACK: Duration = Duration::from_millis(20);
    let now = Instant::now();
    thread::sleep(next_turn.saturating_duration_since(now));
    let lateness = now.saturating_duration_since(*next_turn);
    *next_turn += lateness.saturating_sub(SLACK) + Duration::from_secs(1) / rate.get();
}

fn explain(cause: Error) -> Error {
    match cause.kind() {
        ErrorKind::Nacked => Error::caused_by(cause.kind(), "the queue is full or unavailable", cause),
        ErrorKind::Returned => Error::caused_by(cause.kind(), "the queue has been deleted", cause),
        _ => cause,
    }
}
