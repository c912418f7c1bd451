//! One handler of a router, and how it becomes a job for workers.

use std::fmt;

use super::handler::Handler;
use super::middleware::{Layer, Middleware, layer};
use super::outputs::Outputs;
use super::pipeline::{Pipeline, Settings};
use super::state::NewRunner;
use crate::Result;
use crate::contain::log_contained;
use crate::log_target::PUBSUB;
use crate::pubsub::error::HandlerError;
use crate::pubsub::format::Envelope;
use crate::pubsub::publishing::Publisher;
use crate::pubsub::subscribing::{Job, Received, Subscriber};

enum Code {
    WithoutOutputs(Box<NewRunner<()>>),
    WithOutputs(Box<NewRunner<Vec<Envelope>>>),
}

/// One named handler of a [`Router`](crate::pubsub::Router). It has one worker unless told otherwise.
///
/// ```
/// use harebell::pubsub::Route;
/// use harebell::pubsub::middleware::Retry;
///
/// let route = Route::between("audit", "orders", "audited", |order| Ok(vec![order.to_envelope()]))
///     .workers(8)
///     .middleware(Retry::new(2));
/// ```
#[must_use = "a route does nothing until it is added to a router"]
pub struct Route {
    pub(super) name: String,
    topic: String,
    pub(super) output: Option<String>,
    code: Code,
    settings: Settings,
    subscriber: Option<Subscriber>,
    publisher: Option<Publisher>,
}

impl Route {
    /// Runs `handler` on each message of a topic, as [`Subscriber::handle`] does.
    pub fn new(
        name: impl Into<String>,
        topic: impl Into<String>,
        handler: impl Fn(&Received) -> Result<(), HandlerError> + Send + Sync + 'static,
    ) -> Route {
        Route::with_handler(name, topic, Handler::new(handler))
    }

    /// As [`new`](Self::new), for a [`Handler`]: one with state, order by key, or batches.
    pub fn with_handler(name: impl Into<String>, topic: impl Into<String>, handler: Handler) -> Route {
        let (new_runner, settings) = handler.into_parts();
        Route::of(name.into(), topic.into(), None, Code::WithoutOutputs(new_runner), settings)
    }

    /// Runs `handler` on each message of the topic `from`, and publishes what it returns to the topic `to`.
    ///
    /// Outputs are confirmed even if the publisher is [unconfirmed](crate::pubsub::Publishing::Unconfirmed). If one fails, so
    /// does the attempt, and those that had arrived are published again by the next. An alarm is waited out. If the
    /// publisher closes for good, the next input goes back unhandled and the router ends with an error.
    ///
    /// An output that can never be sent, such as one over the broker's size limit, is not tried again. Unless a
    /// [`PoisonQueue`](crate::pubsub::middleware::PoisonQueue) takes the input, that is dead-lettered at once, or kept
    /// in a queue that has no dead-letter exchange.
    pub fn between(
        name: impl Into<String>,
        from: impl Into<String>,
        to: impl Into<String>,
        handler: impl Fn(&Received) -> Result<Vec<Envelope>, HandlerError> + Send + Sync + 'static,
    ) -> Route {
        Route::between_with_handler(name, from, to, Handler::new(handler))
    }

    /// As [`between`](Self::between), for a [`Handler`].
    pub fn between_with_handler(
        name: impl Into<String>,
        from: impl Into<String>,
        to: impl Into<String>,
        handler: Handler<Vec<Envelope>>,
    ) -> Route {
        let (new_runner, settings) = handler.into_parts();
        Route::of(name.into(), from.into(), Some(to.into()), Code::WithOutputs(new_runner), settings)
    }

    fn of(name: String, topic: String, output: Option<String>, code: Code, settings: Settings) -> Route {
        Route { name, topic, output, code, settings, subscriber: None, publisher: None }
    }

    /// How many threads run the handler.
    pub fn workers(mut self, workers: usize) -> Route {
        self.settings.workers = workers;
        self
    }

    /// Adds middleware round this handler alone. The first added is the outermost.
    pub fn middleware(mut self, middleware: impl Middleware) -> Route {
        self.settings.middleware.push(layer(middleware));
        self
    }

    /// Takes its input from another subscriber than the router's, such as one with another preset.
    pub fn subscriber(self, subscriber: &Subscriber) -> Route {
        Route { subscriber: Some(subscriber.clone()), ..self }
    }

    /// Gives its outputs to another publisher than the router's.
    pub fn publisher(self, publisher: &Publisher) -> Route {
        Route { publisher: Some(publisher.clone()), ..self }
    }

    /// `subscriber`, `publisher` and `outer` are the router's.
    pub(super) fn into_job(self, subscriber: &Subscriber, publisher: &Publisher, outer: &[Layer]) -> Result<Job> {
        let Route { name, topic, code, mut settings, .. } = self;
        settings.middleware = [outer, &settings.middleware].concat();
        let subscriber = self.subscriber.unwrap_or_else(|| subscriber.clone());
        let outputs = self.output.map(|topic| Outputs::new(topic, self.publisher.unwrap_or_else(|| publisher.clone())));
        // Middleware that publishes is usually given the router's publisher.
        let publishers = [
            outputs.as_ref().map(|outputs| &outputs.publisher),
            (!settings.middleware.is_empty()).then_some(publisher),
        ];
        if publishers.into_iter().flatten().any(|publisher| publisher.connection().is_same(subscriber.connection())) {
            log_contained!(
                target: PUBSUB, log::Level::Warn,
                "the handler {name:?} of topic {topic:?} subscribes on the connection of a publisher. An alarm blocks a \
                 connection that publishes, and with it the acks that would drain the queues. Give each a connection \
                 of its own, as `Router::open` does"
            );
        }
        match code {
            Code::WithoutOutputs(new_runner) => Pipeline { new_runner, to_outputs: |()| Vec::new(), outputs }.into_job(
                settings,
                &subscriber,
                topic,
                name,
            ),
            Code::WithOutputs(new_runner) => Pipeline { new_runner, to_outputs: |envelopes| envelopes, outputs }
                .into_job(settings, &subscriber, topic, name),
        }
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Route")
            .field("name", &self.name)
            .field("topic", &self.topic)
            .field("output", &self.output)
            .field("workers", &self.settings.workers)
            .finish_non_exhaustive()
    }
}
