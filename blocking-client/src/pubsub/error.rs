//! How the application's code fails: by an error of any type, or by a panic.

use std::error::Error as StdError;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;
use std::{fmt, iter};

use crate::contain::contain;
use crate::{Error, ErrorKind};

/// An error may be its own source.
const MOST_SOURCES: usize = 32;

type Cause = Box<dyn StdError + Send + Sync>;

/// Why a handler failed. `?` makes one of any error, and `.into()` of a string.
///
/// ```
/// use harebell::pubsub::{Envelope, HandlerError, Received};
///
/// fn charge(message: &Received) -> Result<(), HandlerError> {
///     let cents: u64 = message.text()?.parse().map_err(HandlerError::permanent)?;
///     if cents > 10_000 { Err("the bank is not answering".into()) } else { Ok(()) }
/// }
///
/// assert!(charge(&Received::new(Envelope::new("lots"))).unwrap_err().is_permanent());
/// assert!(!charge(&Received::new(Envelope::new("20000"))).unwrap_err().is_permanent());
/// ```
///
/// A function with another error type, such as `anyhow::Error`, becomes a handler as `|message| Ok(work(message)?)`.
/// This type is no `std::error::Error`, so to pass one on with `?`, as in a test, take out what it holds:
///
/// ```
/// use harebell::pubsub::{Envelope, HandlerError, Received};
///
/// fn handle(message: &Received) -> Result<(), HandlerError> {
///     Ok(println!("{}", message.text()?))
/// }
///
/// handle(&Received::new(Envelope::new("tea"))).map_err(HandlerError::into_inner)?;
/// # Ok::<(), Box<dyn std::error::Error + Send + Sync>>(())
/// ```
pub struct HandlerError {
    cause: Cause,
    pub(crate) fault: Fault,
    /// The last attempt that was made within the middleware that gave this, or 0.
    pub(crate) attempt: u32,
}

/// What a failure says about the next attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// It may succeed.
    Passing,
    /// It can't.
    Permanent,
    /// The handler succeeded, but the broker did not take what was to be published.
    Output,
    /// A copy of the message, or one of its outputs, can never be sent. The broker dead-letters the message at once
    /// if its queue has a dead-letter exchange. It is never dropped.
    Unsendable,
    /// Delayed retry has made its last attempt.
    Exhausted,
    /// A shutdown cut the attempt short, so it does not count. Without one, a lost link has cut its retries short.
    Stopping,
    /// What the handler needs is down, so the attempt does not count, and no message begins for the time of the `rest`.
    /// One that `steps_aside` then waits until another has succeeded, or there is no other.
    Postponed { rest: Duration, steps_aside: bool },
}

impl HandlerError {
    /// A failure that no retry can mend. The message is dead-lettered at once, or dropped if its queue has no
    /// dead-letter exchange.
    pub fn permanent(cause: impl Into<HandlerError>) -> HandlerError {
        cause.into().with_fault(Fault::Permanent)
    }

    pub(crate) fn stopping() -> HandlerError {
        HandlerError::from("the subscription is shutting down").with_fault(Fault::Stopping)
    }

    /// The attempt does not count, and no message begins for the time of the `rest`.
    pub(crate) fn postponed(why: impl Into<HandlerError>, rest: Duration) -> HandlerError {
        why.into().with_fault(Fault::Postponed { rest, steps_aside: false })
    }

    /// This failure, after middleware could not move the message. Whatever it was, the message must now be kept.
    /// `is_final` says that the copy can never be sent.
    pub(crate) fn not_moved(&self, whither: &str, cause: &Error, is_final: bool) -> HandlerError {
        // A message whose outputs the broker did not take is still not at fault.
        let fault = if is_final && self.fault != Fault::Output { Fault::Unsendable } else { Fault::Output };
        HandlerError::from(format!("{}; and it could not be moved {whither}: {cause:#}", self.with_causes()))
            .with_fault(fault)
            .after(self.attempt)
    }

    /// Its text, and that of each of its sources, unless it has been quoted already.
    pub(crate) fn with_causes(&self) -> String {
        let print = || {
            let sources = iter::successors(self.cause.source(), |&error| error.source()).take(MOST_SOURCES);
            sources.map(ToString::to_string).fold(self.to_string(), |text, source| {
                if text.contains(&source) { text } else { format!("{text}: {source}") }
            })
        };
        contain(print).unwrap_or_else(|| "an error that panics when it is printed".into())
    }

    pub(crate) fn after(self, attempt: u32) -> HandlerError {
        HandlerError { attempt: self.attempt.max(attempt), ..self }
    }

    pub(crate) fn with_fault(self, fault: Fault) -> HandlerError {
        HandlerError { fault, ..self }
    }

    /// Whether it is [`permanent`](Self::permanent).
    pub fn is_permanent(&self) -> bool {
        self.fault == Fault::Permanent
    }

    /// The error that it was made of, which can be downcast.
    pub fn get_ref(&self) -> &(dyn StdError + Send + Sync + 'static) {
        &*self.cause
    }

    /// The error that it was made of.
    pub fn into_inner(self) -> Box<dyn StdError + Send + Sync> {
        self.cause
    }

    /// Converts it to the client's error type. If it already has that type, it keeps its kind.
    pub(crate) fn into_error(self, message: impl Into<String>) -> Error {
        let kind = self.cause.downcast_ref::<Error>().map_or(ErrorKind::Hook, Error::kind);
        Error::caused_by(kind, message, self.cause)
    }
}

// This is why it can't be a `std::error::Error` itself.
impl<E: Into<Cause>> From<E> for HandlerError {
    fn from(cause: E) -> HandlerError {
        HandlerError { cause: cause.into(), fault: Fault::Passing, attempt: 0 }
    }
}

impl fmt::Display for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.cause, f)
    }
}

impl fmt::Debug for HandlerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.cause, f)
    }
}

/// Runs code of the application's, and takes a panic for a failure.
pub(crate) fn catching<T>(call: impl FnOnce() -> Result<T, HandlerError>) -> Result<T, HandlerError> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Err(format!("panicked: {}", text.unwrap_or("no message")).into())
    })
}
