//! The threads that run handlers, and the handle that steers them.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use super::health::Health;
use super::machine::Takers;
use super::subscription::{TopicSubscription, close_all, wait_all};
use super::subscriptions::{Subscriptions, check_sharing};
use super::work::Work;
use super::worker_loop::WorkerLoop;
use crate::contain::{contain, contain_panic};
use crate::sync::{Mutex, lock};
use crate::{Connection, Error, ErrorKind, Result, State};

/// A handler that is yet to be started.
pub(crate) struct Job {
    pub(super) subscriber: Arc<Subscriptions>,
    pub(super) topic: String,
    pub(super) name: String,
    pub(super) workers: usize,
    pub(super) handler: Arc<Work>,
}

/// Handlers that are running. Clones are handles to the same ones, so another thread can stop them.
///
/// They run until they are stopped, or their [`Subscriber`](super::Subscriber) is closed or dropped. This keeps the subscriber alive.
///
/// ```
/// use harebell::pubsub::{Preset, Subscriber};
/// # let broker = harebell_testkit::Broker::new();
///
/// let workers = Subscriber::open_with(broker.config(), Preset::work_queue())?.handle("jobs", 2, |_| Ok(()))?;
///
/// let remote = workers.clone();
/// std::thread::spawn(move || remote.stop());
/// workers.wait()?;
/// # Ok::<(), harebell::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "the handlers stop when this and their subscriber have been dropped"]
pub struct Workers {
    subscriptions: Arc<[Arc<TopicSubscription>]>,
    /// One for each subscription. Only the threads own them, so that a close releases what they have captured.
    /// The lock lets one change of the number of workers happen at a time.
    handlers: Arc<Mutex<Vec<Weak<Work>>>>,
    _subscribers: Arc<[Arc<Subscriptions>]>,
}

impl Workers {
    /// Every topic is subscribed to before any handler runs, so that one's output finds another's queue.
    pub(crate) fn start(jobs: Vec<Job>) -> Result<Workers> {
        let mut topics = HashMap::new();
        for job in &jobs {
            check_count(job.workers, &job.topic)?;
            let names = job.subscriber.preset().names(&job.topic)?;
            check_sharing(&names, topics.entry(names.queue().to_owned()).or_insert(&job.topic))?;
        }
        let mut subscriptions = Vec::new();
        for job in &jobs {
            let is_keyed = job.handler.key_of.is_some();
            let takers = Takers::Workers { count: job.workers, is_keyed, batching: job.handler.batching };
            let opened = job.subscriber.open(&job.topic, &job.name, takers);
            subscriptions.push(opened.inspect_err(|_| drop(close_all(&subscriptions)))?);
        }
        let workers = Workers {
            subscriptions: subscriptions.into(),
            handlers: Arc::new(Mutex::new(jobs.iter().map(|job| Arc::downgrade(&job.handler)).collect())),
            _subscribers: jobs.iter().map(|job| Arc::clone(&job.subscriber)).collect(),
        };
        for (job, subscription) in jobs.iter().zip(workers.subscriptions.iter()) {
            (0..job.workers)
                .try_for_each(|_| workers.spawn(subscription, &job.handler))
                .inspect_err(|_| workers.stop())?;
        }
        Ok(workers)
    }

    /// Lets no more handlers begin until [`resume`](Self::resume). Those that are running finish, and a wait for a
    /// [`RateLimit`](crate::pubsub::middleware::RateLimit) ends. It returns at once, so a handler can call it too.
    ///
    /// This costs no message an attempt or its place. The consumers stay subscribed, and may keep what they had
    /// prefetched until the broker's consumer timeout takes that back.
    ///
    /// ```
    /// # use harebell::pubsub::{Preset, Subscriber};
    /// # let subscriber = Subscriber::open_with(harebell_testkit::Broker::new().config(), Preset::work_queue())?;
    /// let workers = subscriber.handle("jobs", 2, |_| Ok(()))?;
    ///
    /// workers.pause();
    /// assert!(workers.is_paused() && workers.is_running());
    /// workers.set_count(8)?;
    /// workers.resume();
    /// # workers.close()?;
    /// # Ok::<(), harebell::Error>(())
    /// ```
    pub fn pause(&self) {
        self.subscriptions.iter().for_each(|subscription| subscription.set_paused(true));
    }

    /// Lets handlers begin again.
    pub fn resume(&self) {
        self.subscriptions.iter().for_each(|subscription| subscription.set_paused(false));
    }

    /// Whether they are paused.
    pub fn is_paused(&self) -> bool {
        self.subscriptions.iter().all(|subscription| subscription.is_paused())
    }

    /// Changes the number of threads of each handler. It returns at once; a thread that is to end first finishes its
    /// message. The prefetch follows, unless it is [set](crate::pubsub::Preset::prefetch): then no more run at once than
    /// it allows.
    ///
    /// It fails for 0, for which there is [`pause`](Self::pause), and once a shutdown has begun. A consumer that can't be
    /// replaced, such as a single active one, keeps the prefetch that it chose at its start. Then it fails for more
    /// workers than that allows.
    pub fn set_count(&self, workers: usize) -> Result<()> {
        self.subscriptions.iter().try_for_each(|subscription| check_new_count(workers, subscription))?;
        (0..self.subscriptions.len()).try_for_each(|index| self.set_count_at(index, workers))
    }

    /// As [`set_count`](Self::set_count), for the one handler of a router that has this name.
    pub fn set_count_of(&self, handler: &str, workers: usize) -> Result<()> {
        let index = self.subscriptions.iter().position(|subscription| subscription.origin().handler == handler);
        let unknown = || Error::new(ErrorKind::InvalidInput, format!("there is no handler named {handler:?}"));
        self.set_count_at(index.ok_or_else(unknown)?, workers)
    }

    /// Starts a graceful shutdown and returns at once, so a handler can call it too.
    ///
    /// No more handlers begin, and those that are running get the
    /// [shutdown timeout](crate::pubsub::Preset::shutdown_timeout) to finish. Every other message goes back to its
    /// queue: prefetched, pausing after a failure, or still in a handler by then. A single active consumer keeps its
    /// turn until its handlers have finished.
    pub fn stop(&self) {
        self.subscriptions.iter().for_each(|subscription| subscription.stop(None));
    }

    /// Waits until they have shut down and their threads have ended, for as long as it takes.
    ///
    /// It fails if they ended unasked, as when recovery gives up, or with [`ErrorKind::Timeout`] if a handler was still
    /// running at the shutdown timeout, or a worker was still in a hook or dropping its state. That thread runs on, and a
    /// handler's result is ignored.
    pub fn wait(&self) -> Result<()> {
        wait_all(&self.subscriptions)
    }

    /// [`stop`](Self::stop), then [`wait`](Self::wait). If a handler calls it, that handler's own message goes back.
    /// A [fate hook](crate::pubsub::Preset::on_fate) can call it too. Neither waits for its own worker's state to be dropped.
    pub fn close(&self) -> Result<()> {
        close_all(&self.subscriptions)
    }

    /// Whether no shutdown has begun. They also count as running while the connection recovers.
    pub fn is_running(&self) -> bool {
        self.subscriptions.iter().all(|subscription| subscription.is_running())
    }

    /// How the handlers stand now, for readiness and liveness probes. It waits for neither the broker nor a handler.
    pub fn health(&self) -> Health {
        let can_publish = |connection: &Connection| connection.state() == State::Open && connection.blocked().is_none();
        let handlers: Vec<_> = lock(&self.handlers).iter().map(Weak::upgrade).collect();
        let outputs = handlers.iter().map(|work| work.as_ref().and_then(|work| work.output_connection.as_ref()));
        let both = self.subscriptions.iter().zip(outputs);
        Health(both.map(|(subscription, output)| subscription.health(output.is_none_or(can_publish))).collect())
    }

    fn set_count_at(&self, index: usize, workers: usize) -> Result<()> {
        let subscription = &self.subscriptions[index];
        check_new_count(workers, subscription)?;
        let handler = lock(&self.handlers)[index].upgrade().filter(|_| subscription.is_running());
        let handler = handler.ok_or_else(|| Error::new(ErrorKind::Closed, "the workers have been stopped"))?;
        let _one_change_at_a_time = lock(&self.handlers);
        let missing = subscription.set_workers(workers);
        (0..missing).try_for_each(|started| {
            self.spawn(subscription, &handler).inspect_err(|_| subscription.forget_workers(missing - started))
        })
    }

    fn spawn(&self, subscription: &Arc<TopicSubscription>, handler: &Arc<Work>) -> Result<()> {
        let own = Arc::clone(subscription);
        let all = Arc::clone(&self.subscriptions);
        let has_state = handler.has_state;
        if has_state {
            subscription.add_unprepared();
        }
        let handler = Arc::clone(handler);
        let spawned = subscription.threads().spawn(move || work(&own, &all, handler));
        if has_state && spawned.is_err() {
            subscription.remove_unprepared();
        }
        spawned.map_err(|cause| Error::caused_by(ErrorKind::InvalidInput, "can't start so many workers", cause))
    }
}

fn check_count(workers: usize, topic: &str) -> Result<()> {
    match workers {
        0 => Err(Error::new(ErrorKind::InvalidInput, format!("the handler of topic {topic:?} has no workers"))),
        _ => Ok(()),
    }
}

fn check_new_count(workers: usize, subscription: &TopicSubscription) -> Result<()> {
    let topic = &subscription.origin().topic;
    if let Some(most) = subscription.most_workers().filter(|most| workers > *most)
        && subscription.preset().prefetch.is_none()
    {
        let message = format!(
            "the handler of topic {topic:?} has a prefetch for {most} workers and not {workers}, and its consumer can't \
             be replaced to raise that: start it with a larger `Preset::prefetch`"
        );
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    check_count(workers, topic)
}

fn work(subscription: &Arc<TopicSubscription>, all: &[Arc<TopicSubscription>], handler: Arc<Work>) {
    if let Err(death) = contain_panic("a worker", || WorkerLoop::new(subscription, &handler).run()) {
        subscription.stop(Some(death));
    }
    if !subscription.is_running() {
        // A router with one handler missing would look healthy.
        all.iter().for_each(|other| other.stop(None));
    }
    contain(|| drop(handler));
}

impl fmt::Debug for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topics: Vec<_> = self.subscriptions.iter().map(|subscription| &subscription.origin().topic).collect();
        f.debug_struct("Workers").field("topics", &topics).field("is_running", &self.is_running()).finish()
    }
}
