//! The handle through which routing is done, and its settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::cache::{Cache, Freshness};
use super::listing::{Change, Listing, Scope};
use super::name_checks::check_namespace;
use super::{DEFAULT_NAMESPACE, Directory, RoutingError, RoutingErrorKind};
use crate::deadline::clamp;
use crate::{Channel, Connection, Result};

/// The settings of a [`Routing`].
///
/// ```
/// use std::time::Duration;
/// use harebell::routing::{Routing, RoutingOptions};
/// # let broker = harebell_testkit::Broker::new();
/// # let (connection, directory) = (broker.connect()?, broker);
///
/// let options = RoutingOptions::new().directory(directory).namespace("eu").max_age(Duration::ZERO);
/// let routing = Routing::with_options(&connection, options)?;
/// assert_eq!(routing.queue_name("orders")?.as_str(), "eu:orders");
/// # Ok::<(), harebell::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct RoutingOptions {
    directory: Option<Arc<dyn Directory>>,
    namespace: String,
    max_age: Duration,
    at_least_once: bool,
}

impl RoutingOptions {
    /// No directory, the namespace `default`, and a maximum age of one second.
    pub fn new() -> RoutingOptions {
        RoutingOptions {
            directory: None,
            namespace: DEFAULT_NAMESPACE.into(),
            max_age: Duration::from_secs(1),
            at_least_once: false,
        }
    }

    /// What lists the queues and fan-outs of the connection's virtual host. Without one there are no topics, no
    /// listings, no publishing to fan-outs and no unbinding.
    pub fn directory(mut self, directory: impl Directory) -> RoutingOptions {
        self.directory = Some(Arc::new(directory));
        self
    }

    /// The namespace that bare names and patterns are in.
    pub fn namespace(mut self, namespace: impl Into<String>) -> RoutingOptions {
        self.namespace = namespace.into();
        self
    }

    /// How long an answer of the directory is believed, and so how long a queue can be missed that is created or bound
    /// by anything but a [`Routing`] with a directory, even in this process: see [`Routing::refresh`]. Zero asks every
    /// time.
    pub fn max_age(mut self, age: Duration) -> RoutingOptions {
        self.max_age = clamp(age);
        self
    }

    /// Whether a copy whose outcome a lost link leaves unknown is sent again by itself, under the same tag and id, as
    /// on an [at-least-once channel](Connection::at_least_once_channel). By default it is reported as failed.
    pub fn at_least_once(mut self, at_least_once: bool) -> RoutingOptions {
        self.at_least_once = at_least_once;
        self
    }
}

impl Default for RoutingOptions {
    fn default() -> RoutingOptions {
        RoutingOptions::new()
    }
}

impl fmt::Debug for RoutingOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RoutingOptions")
            .field("has_directory", &self.directory.is_some())
            .field("namespace", &self.namespace)
            .field("max_age", &self.max_age)
            .field("at_least_once", &self.at_least_once)
            .finish()
    }
}

/// Publishes to [`Address`](super::Address)es, and manages the queues and fan-outs behind them.
///
/// Clones share one channel and one cache, and many threads may use them at once. It lasts through reconnects as its
/// connection does, and keeps that alive. Nothing that it declares is restored by recovery: the broker is the only
/// store.
///
/// ```
/// use harebell::Message;
/// use harebell::routing::{Address, Routing};
/// # let broker = harebell_testkit::Broker::new();
/// # let (connection, directory) = (broker.connect()?, broker);
///
/// let routing = Routing::new(&connection, directory)?;
/// routing.create_fanout("prices")?;
/// for queue in ["eu:shop", "us:shop"] {
///     routing.create_queue(queue)?;
///     routing.bind("prices", queue)?;
/// }
///
/// let published = routing.publish(&Address::fanout("prices")?, Message::new("9.99"))?;
/// assert_eq!(published.copies().len(), 2);
/// # Ok::<(), harebell::Error>(())
/// ```
#[derive(Clone)]
pub struct Routing {
    pub(super) connection: Connection,
    /// Only copies go out on it. A call that the broker may refuse gets a channel of its own.
    pub(super) channel: Channel,
    cache: Option<Arc<Cache>>,
    namespace: Arc<str>,
}

impl Routing {
    /// Opens a channel for routing, with the default settings. `directory` must list the connection's virtual host.
    pub fn new(connection: &Connection, directory: impl Directory) -> Result<Routing, RoutingError> {
        Routing::with_options(connection, RoutingOptions::new().directory(directory))
    }

    /// Opens a channel for routing as `options` say. The directory is not asked until it is needed.
    pub fn with_options(connection: &Connection, options: RoutingOptions) -> Result<Routing, RoutingError> {
        let namespace = check_namespace(&options.namespace)?.into();
        let channel = if options.at_least_once { connection.at_least_once_channel() } else { connection.channel() };
        let channel = channel.map_err(|cause| RoutingError::failed("can't open a channel for routing", cause))?;
        let cache = options.directory.map(|directory| Cache::new(directory, options.max_age, channel.events()));
        Ok(Routing { connection: connection.clone(), channel, cache, namespace })
    }

    /// A handle to the same channel and cache whose bare names and patterns are in another namespace.
    pub fn with_namespace(&self, namespace: &str) -> Result<Routing, RoutingError> {
        Ok(Routing { namespace: check_namespace(namespace)?.into(), ..self.clone() })
    }

    /// A handle to the same channel and cache whose waits for the broker and for the directory each have this
    /// deadline. The default is the connection's.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Routing {
        let connection = self.connection.with_timeout(timeout);
        let channel = self.channel.with_timeout(timeout);
        Routing { connection, channel, ..self.clone() }
    }

    /// The namespace that bare names and patterns are in.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Makes the next lookups ask the directory, as after a change that was not made through routing. It does not wait.
    pub fn refresh(&self) {
        self.cache.iter().for_each(|cache| cache.forget_all());
    }

    /// As [`refresh`](Self::refresh), but what this process has just changed still counts.
    pub(super) fn invalidate(&self) {
        self.cache.iter().for_each(|cache| cache.invalidate());
    }

    pub(super) fn look_up<T>(
        &self,
        scope: &Scope,
        freshness: Freshness<T>,
        read: impl Fn(&Listing) -> T,
    ) -> Result<T, RoutingError> {
        let failed = |kind, why: &str| {
            let message = match scope {
                Scope::Queues => format!("can't list the queues{why}"),
                Scope::Fanouts => format!("can't list the fan-outs{why}"),
                Scope::Fanout(fanout) => format!("can't look up the fan-out {fanout:?}{why}"),
            };
            RoutingError::new(kind, message)
        };
        let Some(cache) = &self.cache else {
            return Err(failed(RoutingErrorKind::Directory, " without a directory: see RoutingOptions::directory"));
        };
        cache.look_up(&self.connection, scope, freshness, read).map_err(|(kind, cause)| failed(kind, "").because(cause))
    }

    /// Reads the listing that is cached, if there is one.
    pub(super) fn read_last<T>(&self, scope: &Scope, read: impl FnOnce(&Listing) -> T) -> Option<T> {
        self.cache.as_ref()?.read_last(scope, read)
    }

    /// Makes calls on a channel of their own, since a refusal closes it.
    pub(super) fn call<T>(&self, calls: impl FnOnce(&Channel) -> Result<T>) -> Result<T> {
        calls(&self.connection.channel()?)
    }

    /// As [`call`](Self::call), for calls that make `change`.
    pub(super) fn make<T>(&self, change: &Change, calls: impl FnOnce(&Channel) -> Result<T>) -> Result<T> {
        let result = self.call(calls);
        match (&self.cache, &result) {
            (Some(cache), Ok(_)) => cache.record(change),
            (Some(cache), Err(error)) if error.reply_code().is_none() => cache.note_unknown_outcome(),
            (Some(cache), Err(_)) => cache.invalidate(),
            (None, _) => {}
        }
        result
    }

    /// Records a change that turned out to be made already. The cache may not have it yet, if another program has only
    /// just done it.
    pub(super) fn found(&self, change: &Change) {
        self.cache.iter().for_each(|cache| cache.learn(change));
    }
}

impl fmt::Debug for Routing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Routing")
            .field("namespace", &self.namespace)
            .field("has_directory", &self.cache.is_some())
            .field("state", &self.channel.state())
            .finish()
    }
}
