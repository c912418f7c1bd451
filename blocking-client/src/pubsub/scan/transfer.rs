//! Takes the chosen messages out of a queue, and sends copies of them elsewhere unless they are to be removed. A message
//! is acked only once its copy is confirmed. One that can't be copied stays, and does not hold up the others.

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
}

struct Sending<'a> {
    copier: &'a mut dyn Copier,
    targets: Targets<'a>,
    copies: Copies,
    login: Option<String>,
}

impl Sending<'_> {
    fn copy<'m>(&mut self, message: &'m Delivery) -> Result<Message<'m>> {
        let target = self.copier.target(message, &mut self.targets)?;
        let copy = self.copier.copy(message, &target, self.login.as_deref())?;
        self.targets.admit(&target).map(|()| copy.to(target))
    }

    /// Waits for the copies of these messages. If the broker closed the channel for one of them, nothing tells for which,
    /// so those that are in doubt are sent again one by one.
    fn finish(&mut self, messages: &[&Delivery]) -> Vec<Copied> {
        let mut outcomes = self.copies.finish();
        let Some(first) = outcomes.iter().position(Copied::is_refusal_of_some_copy) else { return outcomes };
        self.targets.begin_window();
        for (message, outcome) in messages.iter().zip(&mut outcomes).skip(first) {
            if matches!(outcome, Copied::Failed(_)) {
                *outcome = self.copy(message).map_or_else(Copied::after, |copy| self.copies.send_alone(copy));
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
}

impl<'a> Transfer<'a> {
    /// It asks `go_on` for each message.
    pub(crate) fn removing(choice: Choice<'a>, go_on: &'a mut dyn FnMut() -> bool) -> Transfer<'a> {
        Transfer { choice, go_on, sending: None, rate: None, next_turn: Instant::now(), done: 0, left_behind: None }
    }

    /// Makes it send copies, up to `rate` a second.
    pub(crate) fn sending(self, copier: &'a mut dyn Copier, targets: Targets<'a>, rate: Option<NonZeroU32>) -> Self {
        let (copies, login) = (Copies::new(targets.connection()), targets.connection().login());
        Transfer { sending: Some(Sending { copier, targets, copies, login }), rate, ..self }
    }

    /// How many have been moved or removed.
    pub(crate) fn done(&self) -> u32 {
        self.done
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
        let copy = sending.copy(message);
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
