//! Pausing a handler while what it needs is down.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use log::Level;
use lru::LruCache;

use super::chain::{BuiltIn, Handled, Middleware, Next, Placement};
use crate::Text;
use crate::contain::log_contained;
use crate::deadline::clamp;
use crate::log_target::PUBSUB;
use crate::pubsub::error::{Fault, HandlerError};
use crate::pubsub::format::fingerprint::Fingerprint;
use crate::pubsub::subscribing::Received;
use crate::sync::{self, Mutex, lock};

/// How often the other workers look whether a probe has ended.
const RECHECK: Duration = Duration::from_millis(50);

const PATIENCE: Duration = Duration::from_secs(60 * 60);
const MESSAGES_REMEMBERED: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();

/// Pauses a handler once several attempts in a row have failed, and then probes with one message at a time until one
/// succeeds. While it is open no message spends an attempt, for as long as its [patience](Self::patience) lasts.
///
/// Messages take turns as the probe. One that fails again after another has succeeded is taken for bad: it spends its
/// attempts, and does not open the breaker. A [permanent](HandlerError::permanent) failure passes through too. Clones
/// share one breaker, as do all the handlers of a router that has it.
///
/// With [batches](crate::pubsub::Handler::batches) it counts the messages that fail in a call in which none succeeds, and
/// not the calls that it takes to find them. The probe is a batch of one.
///
/// ```
/// use std::time::Duration;
/// use harebell::pubsub::Handler;
/// use harebell::pubsub::middleware::CircuitBreaker;
///
/// let breaker = CircuitBreaker::new(5, Duration::from_secs(10));
/// let charge = Handler::new(|_order| Ok(())).middleware(breaker.clone());
/// assert!(!breaker.is_open());
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct CircuitBreaker {
    failures: u32,
    probe_interval: Duration,
    patience: Duration,
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
struct State {
    phase: Phase,
    /// Since the last success.
    failures: u32,
    successes: u64,
    /// For the messages that have failed, how many successes there had been before.
    failed: LruCache<Fingerprint, u64>,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    Closed,
    Open { since: Instant, next_probe: Instant },
    Probing { since: Instant },
}

/// A message with no id is known by its payload.
fn fingerprint(message: &Received) -> Fingerprint {
    Fingerprint::of((message.queue(), message.id(), message.payload()))
}

impl CircuitBreaker {
    /// It opens when this many attempts have failed with no success between, and then probes at this interval.
    pub fn new(failures: u32, probe_interval: Duration) -> CircuitBreaker {
        let state =
            State { phase: Phase::Closed, failures: 0, successes: 0, failed: LruCache::sparse(MESSAGES_REMEMBERED) };
        CircuitBreaker {
            failures,
            probe_interval: clamp(probe_interval),
            patience: PATIENCE,
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// Once it has been open for this long, each failed probe spends an attempt. The default is an hour.
    ///
    /// That ends the wait where only bad messages can be probed, as with `prefetch(1)` or order by key. With
    /// `Duration::MAX` no outage dead-letters a message, and such a wait lasts until somebody steps in.
    pub fn patience(self, patience: Duration) -> CircuitBreaker {
        CircuitBreaker { patience, ..self }
    }

    /// Whether it is holding messages back.
    pub fn is_open(&self) -> bool {
        !matches!(lock(&self.state).phase, Phase::Closed)
    }

    /// Whether the message is to be the probe, or else how long it has to wait.
    fn admit(&self) -> Result<bool, Duration> {
        let now = sync::now();
        let mut state = lock(&self.state);
        match state.phase {
            Phase::Closed => Ok(false),
            Phase::Open { next_probe, .. } if now < next_probe => Err(next_probe - now),
            Phase::Open { since, .. } => {
                state.phase = Phase::Probing { since };
                Ok(true)
            }
            Phase::Probing { .. } => Err(RECHECK.min(self.probe_interval)),
        }
    }

    fn note_success(&self, message: &Received, is_probe: bool) {
        let mut state = lock(&self.state);
        // One that began before the breaker opened says nothing of how things are now.
        if is_probe || matches!(state.phase, Phase::Closed) {
            state.phase = Phase::Closed;
            state.failures = 0;
            state.successes += 1;
        }
        drop(state);
        if is_probe {
            log_contained!(target: PUBSUB, Level::Info, "the circuit breaker of topic {:?} has closed", message.topic());
        }
    }

    /// Others of its batch have succeeded, so the message itself is bad.
    fn note_bad(&self, message: &Received) {
        let fingerprint = fingerprint(message);
        lock(&self.state).failed.put(fingerprint, 0);
    }

    fn note_failure(&self, message: &Received, error: HandlerError, is_probe: bool) -> HandlerError {
        let fingerprint = fingerprint(message);
        let now = sync::now();
        let mut state = lock(&self.state);
        let successes = state.successes;
        let is_bad = *state.failed.get_or_insert(fingerprint, || successes) < successes;
        let since = match state.phase {
            Phase::Closed => {
                state.failures += u32::from(!is_bad);
                if state.failures < self.failures {
                    return error;
                }
                now
            }
            Phase::Probing { since } if is_probe => since,
            _ => return HandlerError::postponed(error, Duration::ZERO),
        };
        state.phase = Phase::Open { since, next_probe: now + self.probe_interval };
        drop(state);
        log_contained!(
            target: PUBSUB, Level::Warn,
            "the circuit breaker of topic {:?} is open, and probes in {:?}: {}",
            message.topic(), self.probe_interval, Text::from(error.with_causes())
        );
        if now.saturating_duration_since(since) > self.patience {
            return error;
        }
        error.with_fault(Fault::Postponed { rest: self.probe_interval, steps_aside: true })
    }

    /// A probe has said nothing of what the handler needs, so the next message is the probe.
    fn probe_again(&self) {
        let mut state = lock(&self.state);
        if let Phase::Probing { since } = state.phase {
            state.phase = Phase::Open { since, next_probe: sync::now() };
        }
    }

    fn run(&self, message: &Received, next: Next<'_>, is_probe: bool) -> Result<Handled, HandlerError> {
        match next.run(message) {
            Ok(Handled::Done) => {
                self.note_success(message, is_probe);
                Ok(Handled::Done)
            }
            Err(error) if matches!(error.fault, Fault::Passing | Fault::Output) => {
                Err(self.note_failure(message, error, is_probe))
            }
            result => {
                if is_probe {
                    self.probe_again();
                }
                result
            }
        }
    }
}

impl Middleware for CircuitBreaker {
    fn handle(&self, message: &Received, next: Next<'_>) -> Result<Handled, HandlerError> {
        let is_probe = self.admit().map_err(|rest| HandlerError::postponed("the circuit breaker is open", rest))?;
        self.run(message, next, is_probe)
    }
}

impl BuiltIn for CircuitBreaker {
    fn check(&self, placement: Placement) -> Result<(), &'static str> {
        if placement.is_round_mover {
            return Err("would see no failure from a `PoisonQueue` or `DelayedRetry` within it: add it after them");
        }
        match self.failures == 0 || self.probe_interval.is_zero() {
            true => Err("needs a number of failures and a probe interval that are not 0"),
            false => Ok(()),
        }
    }

    fn admits_batches(&self) -> bool {
        !self.is_open()
    }

    /// The message has been run, so it is not held back even if the breaker has opened since.
    fn after_batch(&self, message: &Received, next: Next<'_>) -> Result<Handled, HandlerError> {
        if next.has_batch_result(|batch| batch.result.is_err() && batch.has_any_succeeded) {
            self.note_bad(message);
        }
        self.run(message, next, false)
    }
}
