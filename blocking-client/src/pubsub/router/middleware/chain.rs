//! What middleware is, and how one runs the next.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::pubsub::error::{HandlerError, catching};
use crate::pubsub::format::Envelope;
use crate::pubsub::stop_signal::StopSignal;
use crate::pubsub::subscribing::{BatchResult, Origin, Received};

/// Code that runs round a handler and the publishing of its outputs.
///
/// ```
/// use harebell::pubsub::middleware::{Handled, Middleware, Next};
/// use harebell::pubsub::{Envelope, HandlerError, Received};
///
/// struct SkipTests;
///
/// impl Middleware for SkipTests {
///     fn handle(&self, message: &Received, next: Next) -> Result<Handled, HandlerError> {
///         if message.get("test").is_some() { Ok(Handled::Done) } else { next.run(message) }
///     }
/// }
///
/// let message = Received::new(Envelope::new("").with_metadata("test", "yes"));
/// assert!(SkipTests.handle(&message, Next::new(&|_| Err("it was not skipped".into()))).is_ok());
/// ```
pub trait Middleware: Send + Sync + 'static {
    /// Deals with a message, usually by running `next`. `Ok` acks it, and an error counts as the handler's.
    fn handle(&self, message: &Received, next: Next<'_>) -> Result<Handled, HandlerError> {
        next.run(message)
    }

    /// Changes an output before it is published. The innermost middleware has it first. An error counts as the
    /// handler's, and none of that attempt's outputs is published.
    fn on_output(&self, input: &Received, output: &mut Envelope) -> Result<(), HandlerError> {
        let _ = (input, output);
        Ok(())
    }

    /// Whether it may be used with a handler of [batches](crate::pubsub::Handler::batches). There it gets each message
    /// only after its batch has run: the first `next.run` gives that result, and a further one runs the message alone.
    /// So it suits middleware that acts on results, and not a filter.
    ///
    /// [`RateLimit`](super::RateLimit) and [`CircuitBreaker`](super::CircuitBreaker) say no, since they also have to act
    /// before the batch. They can be added to such a handler, but not from within other middleware.
    fn works_on_batches(&self) -> bool {
        false
    }
}

/// Where middleware is in one handler.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub(crate) is_ordered_by_key: bool,
    pub(crate) has_batches: bool,
    /// Middleware within it [moves failures](BuiltIn::moves_failures).
    pub(crate) is_round_mover: bool,
}

/// What our own middleware can do beyond [`Middleware`].
pub(crate) trait BuiltIn: Middleware {
    /// Asked at the start. The error completes a sentence that names the middleware.
    fn check(&self, _placement: Placement) -> Result<(), &'static str> {
        Ok(())
    }

    /// Whether it is a *mover*, which acks a message that has failed.
    fn moves_failures(&self) -> bool {
        false
    }

    /// Whether a batch may be run now. If not, its messages come one by one to [`handle`](Middleware::handle).
    fn admits_batches(&self) -> bool {
        true
    }

    /// Runs before each call of the handler on a batch of this size. After an error there is no call.
    fn before_batch(&self, _size: usize, _origin: &Origin) -> Result<(), HandlerError> {
        Ok(())
    }

    /// Takes the place of [`handle`](Middleware::handle) while `next` has the result of a batch to give.
    fn after_batch(&self, message: &Received, next: Next<'_>) -> Result<Handled, HandlerError> {
        self.handle(message, next)
    }
}

/// Middleware that has been added to a handler or a router.
#[derive(Clone)]
pub(crate) struct Layer {
    pub(crate) type_name: &'static str,
    pub(crate) middleware: Arc<dyn Middleware>,
    /// The same, if it is one of ours.
    pub(crate) built_in: Option<Arc<dyn BuiltIn>>,
}

/// Why a message can be acked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Handled {
    /// Its work is done.
    Done,
    /// It failed, and the broker has confirmed a copy in another queue, from which it may come again.
    Moved,
}

type Innermost<'a> = dyn Fn(&Received) -> Result<(), HandlerError> + 'a;

/// What lies within a [`Middleware`]: further middleware, then the handler, then the publishing of its outputs.
#[derive(Clone, Copy)]
pub struct Next<'a> {
    rest: &'a [Layer],
    innermost: &'a Innermost<'a>,
    pub(super) stop: Option<&'a StopSignal>,
    pub(super) origin: Option<&'a Origin>,
    /// It takes the place of the handler's first run.
    batch: Option<&'a PendingResult>,
}

/// The result that a batch has given one message, on its way through the middleware.
pub(crate) struct PendingResult(RefCell<Option<BatchResult>>);

impl PendingResult {
    pub(crate) fn new(result: BatchResult) -> PendingResult {
        PendingResult(RefCell::new(Some(result)))
    }
}

impl<'a> Next<'a> {
    /// A handler alone, to test middleware with no broker.
    pub fn new(handler: &'a (dyn Fn(&Received) -> Result<(), HandlerError> + 'a)) -> Next<'a> {
        Next { rest: &[], innermost: handler, stop: None, origin: None, batch: None }
    }

    pub(crate) fn within(
        rest: &'a [Layer],
        innermost: &'a Innermost<'a>,
        origin: &'a Origin,
        batch: Option<&'a PendingResult>,
    ) -> Next<'a> {
        Next { rest, innermost, stop: Some(&origin.stop), origin: Some(origin), batch }
    }

    /// Runs it, as often as need be. A panic comes back as an error.
    pub fn run(&self, message: &Received) -> Result<Handled, HandlerError> {
        let result = catching(|| {
            let Some((first, rest)) = self.rest.split_first() else {
                let pending = self.batch.and_then(|batch| batch.0.take());
                return pending.map_or_else(|| (self.innermost)(message), |it| it.result).map(|()| Handled::Done);
            };
            let next = Next { rest, ..*self };
            match &first.built_in {
                Some(built_in) if self.has_batch_result(|_| true) => built_in.after_batch(message, next),
                _ => first.middleware.handle(message, next),
            }
        });
        result.map_err(|error| error.after(message.attempt()))
    }

    /// Whether its next run gives the result of a batch, and that one passes the test.
    pub(super) fn has_batch_result(&self, test: impl FnOnce(&BatchResult) -> bool) -> bool {
        self.batch.is_some_and(|batch| batch.0.borrow().as_ref().is_some_and(test))
    }

    /// Sleeps. If a shutdown begins, it fails at once, with an error that gives the message back by a nack.
    pub fn sleep(&self, time: Duration) -> Result<(), HandlerError> {
        let Some(stop) = self.stop else {
            std::thread::sleep(time);
            return Ok(());
        };
        if stop.sleep_unless_raised(time) { Ok(()) } else { Err(HandlerError::stopping()) }
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").field("middleware", &self.rest.len()).finish_non_exhaustive()
    }
}
