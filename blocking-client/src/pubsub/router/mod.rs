//! Named handlers, each from a topic and perhaps to another, with middleware round them.

mod handler;
pub mod middleware;
mod outputs;
mod pipeline;
mod route;
mod state;

use std::collections::HashSet;
use std::fmt;

pub use self::handler::Handler;
use self::middleware::{Layer, Middleware, layer};
pub use self::route::Route;
use crate::pubsub::preset::Preset;
use crate::pubsub::publishing::Publisher;
use crate::pubsub::subscribing::{Subscriber, Workers};
use crate::{Config, Error, ErrorKind, Result};

/// Runs several named handlers as one service. An input is acked only when the broker has confirmed its outputs.
///
/// ```
/// use harebell::pubsub::middleware::CorrelationId;
/// use harebell::pubsub::{Envelope, Preset, Route, Router};
/// # let broker = harebell_testkit::Broker::new();
///
/// let workers = Router::open_with(broker.config(), Preset::work_queue())?
///     .middleware(CorrelationId::new())
///     .route(Route::between("shout", "words", "shouts", |word| Ok(vec![Envelope::new(word.text()?.to_uppercase())])))
///     .route(Route::new("print", "shouts", |shout| Ok(println!("{}", shout.text()?))))
///     .start()?;
/// workers.close()?;
/// # Ok::<(), harebell::Error>(())
/// ```
#[must_use = "a router does nothing until it is started"]
pub struct Router {
    subscriber: Subscriber,
    publisher: Publisher,
    middleware: Vec<Layer>,
    routes: Vec<Route>,
}

impl Router {
    /// Connects to the broker of a URI: once to subscribe and once to publish.
    pub fn open(uri: &str, preset: Preset) -> Result<Router> {
        Router::open_with(Config::from_uri(uri)?, preset)
    }

    /// Connects twice as `config` says.
    pub fn open_with(config: Config, preset: Preset) -> Result<Router> {
        Ok(Router::new(&Subscriber::open_with(config.clone(), preset.clone())?, &Publisher::open_with(config, preset)?))
    }

    /// Uses a subscriber and a publisher that are open. Stopping the router closes neither.
    ///
    /// Give each its own connection: an alarm blocks one that publishes, and with it the acks. If they share one,
    /// [`start`](Self::start) logs a warning.
    pub fn new(subscriber: &Subscriber, publisher: &Publisher) -> Router {
        let (subscriber, publisher) = (subscriber.clone(), publisher.clone());
        Router { subscriber, publisher, middleware: Vec::new(), routes: Vec::new() }
    }

    /// Adds middleware round every handler. The first added is the outermost, and a route's own lies within.
    pub fn middleware(mut self, middleware: impl Middleware) -> Router {
        self.middleware.push(layer(middleware));
        self
    }

    /// Adds a handler.
    pub fn route(mut self, route: Route) -> Router {
        self.routes.push(route);
        self
    }

    /// Its publisher, such as for middleware that publishes.
    pub fn publisher(&self) -> &Publisher {
        &self.publisher
    }

    /// Its subscriber.
    pub fn subscriber(&self) -> &Subscriber {
        &self.subscriber
    }

    /// Subscribes to every route's topic, and then starts the handlers. If one subscription ends for good, all stop.
    ///
    /// It fails if there is no route, if two have one name, or if two have different topics and queues of one name,
    /// since each would get the other's messages.
    pub fn start(self) -> Result<Workers> {
        let refuse = |why: String| Err(Error::new(ErrorKind::InvalidInput, why));
        let mut names = HashSet::new();
        for route in &self.routes {
            if !names.insert(&route.name) {
                return refuse(format!("the router has two handlers named {:?}", route.name));
            }
            if route.output.as_deref() == Some("") {
                return refuse(format!("the handler {:?} publishes to an empty topic", route.name));
            }
        }
        if names.is_empty() {
            return refuse("the router has no route".into());
        }
        let jobs =
            self.routes.into_iter().map(|route| route.into_job(&self.subscriber, &self.publisher, &self.middleware));
        Workers::start(jobs.collect::<Result<_>>()?)
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Router").field("routes", &self.routes).finish_non_exhaustive()
    }
}
