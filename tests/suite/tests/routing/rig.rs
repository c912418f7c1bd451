//! A namespace of the test's own, and a directory that can be watched and upset.

use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use harebell::routing::{Address, Directory, QueueName, Routing, RoutingError, RoutingErrorKind, RoutingOptions};
use harebell::{Channel, Config, Connection, Delivery, Message, Queue, Result, Topology};
use harebell_suite::Subject;
use harebell_testkit::Broker;

pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
/// A maximum age that no test outlives.
pub(crate) const NEVER: Duration = Duration::from_secs(3600);

type Hook = Arc<dyn Fn() -> Result<()> + Send + Sync>;

/// Counts the questions. It has no identity, so each `Routing` on it stands for another process.
pub(crate) struct Watched {
    pub(crate) inner: Arc<dyn Directory>,
    asked: AtomicUsize,
    hook: Mutex<Hook>,
    frozen: Mutex<Option<(Vec<Queue>, Topology)>>,
}

impl Watched {
    pub(crate) fn asked(&self) -> usize {
        self.asked.load(Ordering::SeqCst)
    }

    /// `hook` runs when an answer has been made, and before it is given.
    pub(crate) fn before_answering(&self, hook: impl Fn() -> Result<()> + Send + Sync + 'static) {
        *self.hook.lock().unwrap() = Arc::new(hook);
    }

    /// From now on it tells of no change.
    pub(crate) fn freeze(&self) -> Result<()> {
        *self.frozen.lock().unwrap() = Some((self.inner.queues(PATIENCE)?, self.inner.exchanges(PATIENCE)?));
        Ok(())
    }

    fn answer<T>(&self, answer: Result<T>) -> Result<T> {
        let hook = self.hook.lock().unwrap().clone();
        self.asked.fetch_add(1, Ordering::SeqCst);
        hook().and(answer)
    }

    fn frozen(&self) -> Option<(Vec<Queue>, Topology)> {
        self.frozen.lock().unwrap().clone()
    }
}

impl Directory for Watched {
    fn queues(&self, timeout: Duration) -> Result<Vec<Queue>> {
        self.answer(self.frozen().map_or_else(|| self.inner.queues(timeout), |frozen| Ok(frozen.0)))
    }

    fn exchanges(&self, timeout: Duration) -> Result<Topology> {
        self.answer(self.frozen().map_or_else(|| self.inner.exchanges(timeout), |frozen| Ok(frozen.1)))
    }

    fn exchange(&self, name: &str, timeout: Duration) -> Result<Topology> {
        self.answer(self.frozen().map_or_else(|| self.inner.exchange(name, timeout), |frozen| Ok(frozen.1)))
    }
}

/// Every queue and exchange whose name holds `unique` is deleted at the end.
pub(crate) struct Scene {
    /// Its namespace is `unique`, and it believes an answer for ever.
    pub(crate) routing: Routing,
    pub(crate) connection: Connection,
    pub(crate) directory: Arc<Watched>,
    pub(crate) unique: String,
    /// Of another program.
    pub(crate) other: Channel,
}

impl Scene {
    pub(crate) fn new(subject: &Subject, queues: &[&str]) -> Result<Scene> {
        Scene::with_config(subject, subject.config(), queues)
    }

    pub(crate) fn in_memory(queues: &[&str]) -> Result<(Broker, Scene)> {
        let broker = Broker::new();
        Ok((broker.clone(), Scene::new(&Subject::InMemory(broker), queues)?))
    }

    pub(crate) fn with_config(subject: &Subject, config: Config, queues: &[&str]) -> Result<Scene> {
        let (connection, unique) = (Connection::open_with(config.timeout(PATIENCE))?, subject.name("routing") + "x");
        let directory = Arc::new(Watched {
            inner: subject.directory(),
            asked: AtomicUsize::new(0),
            hook: Mutex::new(Arc::new(|| Ok(()))),
            frozen: Mutex::new(None),
        });
        let options = RoutingOptions::new().directory(directory.clone()).namespace(&unique).max_age(NEVER);
        let (routing, other) = (Routing::with_options(&connection, options)?, subject.connect().channel()?);
        let scene = Scene { routing, connection, directory, unique, other };
        queues.iter().try_for_each(|name| scene.declare(name))?;
        Ok(scene)
    }

    /// Another handle on the same connection, with a cache of its own.
    pub(crate) fn routing_with(&self, options: RoutingOptions) -> Result<Routing> {
        Ok(Routing::with_options(&self.connection, options.directory(self.directory.clone()).namespace(&self.unique))?)
    }

    pub(crate) fn on_broker(&self, name: &str) -> String {
        format!("{}:{name}", self.unique)
    }

    /// Creates a queue in the namespace, as another program.
    pub(crate) fn declare(&self, name: &str) -> Result<()> {
        self.other.declare_queue(Queue::durable(self.on_broker(name)).unrecorded()).map(drop)
    }

    pub(crate) fn delete(&self, name: &str) -> Result<()> {
        self.other.delete_queue(self.on_broker(name)).map(drop)
    }

    /// A fan-out of these queues.
    pub(crate) fn fanout(&self, queues: &[&str]) -> Result<Address> {
        self.routing.create_fanout(&self.unique)?;
        queues.iter().try_for_each(|queue| self.routing.bind(&self.unique, queue))?;
        Ok(Address::fanout(&self.unique)?)
    }

    #[track_caller]
    pub(crate) fn matches(&self, address: &Address) -> Vec<String> {
        names(&self.routing.matches(address).unwrap())
    }

    /// Publishes to a queue, by its name on the broker.
    pub(crate) fn send(&self, queue: &str, body: &str) -> Result<()> {
        self.other.publish(Message::new(body).to(queue))?.wait()
    }

    /// Takes all that is in a queue of the namespace.
    pub(crate) fn take(&self, name: &str) -> Result<Vec<Delivery>> {
        let queue = self.on_broker(name);
        std::iter::from_fn(|| self.other.get(&queue).transpose()).collect()
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        let directory = &self.directory.inner;
        for queue in directory.queues(PATIENCE).unwrap_or_default() {
            if queue.name().contains(&self.unique) && !queue.is_exclusive() {
                let _ = self.other.delete_queue(queue.name());
            }
        }
        for exchange in directory.exchanges(PATIENCE).unwrap_or_default().exchanges() {
            if exchange.name().contains(&self.unique) {
                let _ = self.other.delete_exchange(exchange.name());
            }
        }
    }
}

pub(crate) fn topic(pattern: &str) -> Address {
    Address::topic(pattern).unwrap()
}

/// Without their namespaces.
pub(crate) fn names(queues: &[QueueName]) -> Vec<String> {
    queues.iter().map(|queue| queue.name().into()).collect()
}

/// Asserts a failure of this kind whose message holds these parts.
#[track_caller]
pub(crate) fn fails<T: Debug>(result: Result<T, RoutingError>, kind: RoutingErrorKind, parts: &[&str]) -> RoutingError {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && parts.iter().all(|part| format!("{error:#}").contains(part)), "{error:?}");
    error
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}
