//! What one worker does until it leaves: it makes its state, reads keys, and runs the handler on messages and batches.

use std::ops::ControlFlow;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use log::Level;

use super::attempts;
use super::batch::Batch;
use super::isolation::Isolation;
use super::machine::{Attempt, DeliveryId, Fate, Task};
use super::received::Received;
use super::subscription::{Next, TopicSubscription};
use super::work::{BatchResult, Success, Work, Worker};
use crate::Text;
use crate::contain::{contain, log_contained};
use crate::deadline::Deadline;
use crate::log_target::PUBSUB;
use crate::pubsub::error::{HandlerError, catching};
use crate::pubsub::spans::AttemptFailure;

type InHand = (DeliveryId, Received);

pub(super) struct WorkerLoop<'a> {
    subscription: &'a Arc<TopicSubscription>,
    work: &'a Work,
    worker: Box<dyn Worker>,
    /// How many batches in a row were given up with no success.
    outages: u32,
}

impl<'a> WorkerLoop<'a> {
    pub(super) fn new(subscription: &'a Arc<TopicSubscription>, work: &'a Work) -> WorkerLoop<'a> {
        WorkerLoop { subscription, work, worker: (work.new_worker)(), outages: 0 }
    }

    pub(super) fn run(mut self) {
        // It was counted as unprepared before its thread began.
        let mut goes_on = !self.work.has_state || self.prepare();
        while goes_on && let Next::Task(task) = self.subscription.next(Deadline::Never) {
            match task {
                Task::Attempt(attempt) => self.handle(&attempt),
                Task::Batch(attempts) => self.handle_batch(&attempts),
                Task::ReadKeys(attempts) => self.read_keys(&attempts),
            }
            if !self.worker.is_prepared() {
                self.subscription.add_unprepared();
                goes_on = self.prepare();
            }
        }
        contain(|| drop(self.worker));
    }

    /// Makes its state before it takes a message, so that no message pays for a failure. False if it is to leave.
    fn prepare(&self) -> bool {
        let origin = self.subscription.origin();
        let mut failures = 0u32;
        let is_prepared = loop {
            if self.subscription.may_leave() {
                break false;
            }
            let Err(error) = self.subscription.watch(|| catching(|| self.worker.prepare())) else { break true };
            failures = failures.saturating_add(1);
            let pause = self.subscription.preset().backoff.after(failures).max(Duration::from_millis(1));
            let text = Text::from(error.with_causes());
            contain(|| drop(error));
            log_contained!(
                target: PUBSUB, Level::Warn,
                "a worker of topic {:?} can't make its state, and tries again in {pause:?}: {text}", origin.topic
            );
            origin.stop.sleep_unless_raised(pause);
        };
        self.subscription.remove_unprepared();
        is_prepared
    }

    fn read_keys(&self, attempts: &[Attempt]) {
        let key_of = |attempt: &Attempt| {
            let message = Received::read(attempt, self.subscription.origin(), self.subscription.preset()).ok()?;
            self.work.key_of.as_ref()?(&message).ok()
        };
        let keys = attempts.iter().map(|attempt| (attempt.id, contain(|| key_of(attempt)).flatten()));
        self.subscription.set_keys(self.subscription.watch(|| keys.collect()));
    }

    /// A message that can't be unmarshalled, or whose key can't be read, has failed for good.
    fn read(&self, attempt: &Attempt) -> Option<InHand> {
        let message = attempts::read(self.subscription, attempt)?;
        if let Some(key_of) = self.work.key_of.as_ref().filter(|_| attempt.lacks_key) {
            // Only for the error. It has no place in the order, even if this succeeds.
            let why =
                catching(|| key_of(&message)).map_or_else(|error| error.with_causes(), |_| "it failed once".into());
            let error = HandlerError::permanent(format!("its key can't be read: {why}"));
            attempts::fail(self.subscription, attempt.id, &message, error);
            return None;
        }
        Some((attempt.id, message))
    }

    fn handle(&self, attempt: &Attempt) {
        if let Some(message) = self.read(attempt) {
            self.handle_alone(message);
        }
    }

    fn handle_alone(&self, (id, message): InHand) -> Fate {
        let stop = &self.subscription.origin().stop;
        let span = self.subscription.origin().process_span(slice::from_ref(&message));
        let _entered = span.enter();
        let may_run = || self.may_run(id);
        // Unmarshalling may have taken long.
        let handle = || {
            if stop.is_raised() { Err(HandlerError::stopping()) } else { self.worker.handle(&message, stop, &may_run) }
        };
        let result = catching(handle);
        span.record_failure(match &result {
            Ok(success) => (*success == Success::Moved).then_some(AttemptFailure::Moved),
            Err(error) => AttemptFailure::of(error),
        });
        self.end(id, &message, result)
    }

    /// Once the broker has taken a message back, another process may be past it in its key.
    fn may_run(&self, id: DeliveryId) -> bool {
        self.work.key_of.is_none() || self.subscription.is_still_in_hand(id)
    }

    fn handle_batch(&mut self, attempts: &[Attempt]) {
        let stop = &self.subscription.origin().stop;
        let mut isolation = Isolation::new(attempts.iter().filter_map(|attempt| self.read(attempt)).collect());
        let mut is_held_back = false;
        while !is_held_back
            && !stop.is_raised()
            && self.has_state()
            && let Some(part) = isolation.next_part()
        {
            is_held_back = self.admit_part(part, &mut isolation).is_break();
        }
        let mut rest = isolation.into_rest().peekable();
        self.outages = self.outages.saturating_add(u32::from(!is_held_back && rest.peek().is_some()));
        // Middleware that holds a batch back has its own pause.
        let time = if is_held_back { Duration::ZERO } else { self.subscription.preset().backoff.after(self.outages) };
        rest.for_each(|(id, message)| self.postpone(id, &message, time));
    }

    /// Runs as much of a part as the middleware allows, and puts the rest back. It breaks if no more may be run.
    fn admit_part(&mut self, mut part: Vec<InHand>, isolation: &mut Isolation<InHand>) -> ControlFlow<()> {
        self.give_back_stale(&mut part);
        if part.is_empty() {
            return ControlFlow::Continue(());
        }
        if !self.worker.admits_batches() {
            let probe = part.remove(0);
            isolation.run_again(part);
            let fate = self.handle_alone(probe);
            return if fate == Fate::Handled { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
        }
        if self.worker.before_batch(part.len(), self.subscription.origin()).is_err() {
            isolation.run_again(part);
            return ControlFlow::Break(());
        }
        // That may have taken long.
        self.give_back_stale(&mut part);
        if !part.is_empty() {
            self.run_part(part, isolation);
        }
        ControlFlow::Continue(())
    }

    fn give_back_stale(&self, part: &mut Vec<InHand>) {
        for (id, message) in self.subscription.take_out_stale(part) {
            self.postpone(id, &message, Duration::ZERO);
        }
    }

    /// A panic in an earlier part of the batch has cost it.
    fn has_state(&self) -> bool {
        self.worker.is_prepared() || contain(|| self.worker.prepare().is_ok()) == Some(true)
    }

    fn run_part(&mut self, part: Vec<InHand>, isolation: &mut Isolation<InHand>) {
        let (ids, messages): (Vec<_>, Vec<_>) = part.into_iter().unzip();
        let span = self.subscription.origin().process_span(&messages);
        let _entered = span.enter();
        let batch = Batch::new(&messages);
        let result = catching(|| self.worker.run_batch(&batch));
        let mut failures = batch.into_failures();
        span.record_failure(result.as_ref().err().or(failures.values().next()).and_then(AttemptFailure::of));
        let mut named = Vec::new();
        let mut others = Vec::new();
        for (index, message) in ids.into_iter().zip(messages).enumerate() {
            match failures.remove(&index) {
                Some(error) => named.push((message, Err(error))),
                None => others.push(message),
            }
        }
        let has_any_succeeded = result.is_ok() && !others.is_empty();
        if result.is_ok() {
            self.outages = 0;
        }
        let ended = if result.is_err() && !named.is_empty() {
            isolation.run_again(others);
            Vec::new()
        } else {
            isolation.add_result(others, result)
        };
        // The successes first, since middleware may take long over a failure.
        self.end_together(ended, has_any_succeeded);
        self.end_together(named, has_any_succeeded);
    }

    /// It reports none until all have their fate, since a hook that closes gives back what this worker still has.
    fn end_together(&self, results: Vec<(InHand, Result<(), HandlerError>)>, has_any_succeeded: bool) {
        let end = |((id, message), result): (InHand, _)| {
            let batch = BatchResult { result, has_any_succeeded };
            let result = catching(|| self.worker.after_batch(&message, batch, &|| self.may_run(id)));
            (attempts::end_with(self.subscription, id, &message, result), message)
        };
        for (ended, message) in results.into_iter().map(end).collect::<Vec<_>>() {
            ended.report(self.subscription, Some(&message));
        }
    }

    fn postpone(&self, id: DeliveryId, message: &Received, rest: Duration) {
        self.end(id, message, Err(HandlerError::postponed("its batch was not finished", rest)));
    }

    fn end(&self, id: DeliveryId, message: &Received, result: Result<Success, HandlerError>) -> Fate {
        attempts::end_with(self.subscription, id, message, result).report(self.subscription, Some(message))
    }
}
