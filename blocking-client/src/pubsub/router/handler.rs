//! A handler with its settings, as a subscriber and a router both take it.

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::Duration;

use super::middleware::{Middleware, layer};
use super::pipeline::{Pipeline, Settings};
use super::state::{NewRunner, runner};
use crate::Result;
use crate::deadline::clamp;
use crate::pubsub::error::HandlerError;
use crate::pubsub::subscribing::{Batch, Batching, Received, Subscriber, Workers};

/// A function that handles messages, and how it is run: with state, in order by key, or on batches. Give it to
/// [`Subscriber::start`] or to a [`Route`](crate::pubsub::Route). `R` is what it returns.
///
/// ```
/// use harebell::Queue;
/// use harebell::pubsub::{Handler, Preset, Subscriber};
/// # let config = harebell_testkit::Broker::new().config();
///
/// let count = Handler::with_state(|| Ok(0), |seen: &mut u64, order| {
///     *seen += 1;
///     Ok(println!("this worker's order {seen}: {}", order.text()?))
/// });
/// let subscriber = Subscriber::open_with(config, Preset::work_queue().queue(Queue::single_active_consumer))?;
/// let workers = subscriber.start("orders", count.workers(8).ordered_by_metadata("customer"))?;
/// # workers.close()?;
/// # Ok::<(), harebell::Error>(())
/// ```
#[must_use = "a handler does nothing until it is started"]
pub struct Handler<R = ()> {
    new_runner: Box<NewRunner<R>>,
    settings: Settings,
}

impl<R: 'static> Handler<R> {
    /// Runs `handler` on each message, on one worker unless told otherwise.
    pub fn new(handler: impl Fn(&Received) -> Result<R, HandlerError> + Send + Sync + 'static) -> Handler<R> {
        Handler { new_runner: runner(|| Ok(()), move |(), batch| handler(&batch[0])), settings: Settings::new() }
    }

    /// Gives each worker a state of its own, such as a database connection. It need not be `Send` or `Sync`.
    ///
    /// `make` runs on the worker's thread before that takes a message. If it fails, it is tried again after a
    /// [pause](crate::pubsub::Preset::backoff), at no cost to any message. The state is made again after a panic in
    /// `handler`, and is dropped when its worker ends.
    pub fn with_state<S: 'static>(
        make: impl Fn() -> Result<S, HandlerError> + Send + Sync + 'static,
        handler: impl Fn(&mut S, &Received) -> Result<R, HandlerError> + Send + Sync + 'static,
    ) -> Handler<R> {
        let settings = Settings { has_state: true, ..Settings::new() };
        Handler { new_runner: runner(make, move |state, batch| handler(state, &batch[0])), settings }
    }

    /// How many threads run it.
    pub fn workers(mut self, workers: usize) -> Handler<R> {
        self.settings.workers = workers;
        self
    }

    /// Runs the messages of one key one at a time and in the queue's order, while those of other keys go on. A message
    /// that fails holds up its key until it succeeds or is given up. A batch has one message of each key at most.
    ///
    /// The start fails with a prefetch of 0, or unless the queue has one consumer at a time, as with
    /// `Preset::queue(Queue::single_active_consumer)`. It also fails for more workers than the default
    /// [prefetch](crate::pubsub::Preset::prefetch) has messages for. A message whose key can't be read is a
    /// [permanent](HandlerError::permanent) failure.
    pub fn ordered_by<K: Hash>(
        mut self,
        key: impl Fn(&Received) -> Result<K, HandlerError> + Send + Sync + 'static,
    ) -> Handler<R> {
        let hasher = RandomState::new();
        self.settings.key_of = Some(Box::new(move |message| Ok(hasher.hash_one(key(message)?))));
        self
    }

    /// As [`ordered_by`](Self::ordered_by), with the value of this metadata as the key. Messages without it share one key.
    pub fn ordered_by_metadata(self, name: impl Into<String>) -> Handler<R> {
        let name = name.into();
        self.ordered_by(move |message| Ok(message.get(&name).map(ToOwned::to_owned)))
    }

    /// Adds middleware round it. The first added is the outermost.
    pub fn middleware(mut self, middleware: impl Middleware) -> Handler<R> {
        self.settings.middleware.push(layer(middleware));
        self
    }

    pub(super) fn into_parts(self) -> (Box<NewRunner<R>>, Settings) {
        (self.new_runner, self.settings)
    }
}

impl Handler {
    /// Runs `handler` on `size` messages at once, or on fewer once the first has waited for `wait`. The prefetch follows.
    ///
    /// `Ok` acks them all, but for those that it has [failed](Batch::fail). After an error or a panic it is run on each
    /// half, and so on, until the bad messages are alone. Only they have failed then. So a call that fails should leave
    /// nothing done, as a transaction does.
    pub fn batches(
        size: usize,
        wait: Duration,
        handler: impl Fn(&Batch) -> Result<(), HandlerError> + Send + Sync + 'static,
    ) -> Handler {
        let mut batches = Handler::batches_with_state(size, wait, || Ok(()), move |(), batch| handler(batch));
        batches.settings.has_state = false;
        batches
    }

    /// [`batches`](Self::batches), [with a state](Self::with_state) for each worker.
    pub fn batches_with_state<S: 'static>(
        size: usize,
        wait: Duration,
        make: impl Fn() -> Result<S, HandlerError> + Send + Sync + 'static,
        handler: impl Fn(&mut S, &Batch) -> Result<(), HandlerError> + Send + Sync + 'static,
    ) -> Handler {
        let batching = Some(Batching { size, wait: clamp(wait) });
        Handler {
            new_runner: runner(make, handler),
            settings: Settings { has_state: true, batching, ..Settings::new() },
        }
    }
}

impl Subscriber {
    /// As [`handle`](Self::handle), for a [`Handler`]. It also fails if that has settings that can't work.
    pub fn start(&self, topic: &str, handler: Handler) -> Result<Workers> {
        let Handler { new_runner, settings } = handler;
        let pipeline = Pipeline { new_runner, to_outputs: |()| Vec::new(), outputs: None };
        Workers::start(vec![pipeline.into_job(settings, self, topic.into(), String::new())?])
    }
}

impl<R> fmt::Debug for Handler<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handler")
            .field("workers", &self.settings.workers)
            .field("is_ordered", &self.settings.key_of.is_some())
            .field("batching", &self.settings.batching)
            .finish_non_exhaustive()
    }
}
