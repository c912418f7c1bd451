//! Work on the messages of one queue. A job has a connection of its own, so that an alarm which has blocked a publish
//! does not stop a purge, and whatever the job holds goes back when it ends. One job runs at a time for a queue, since
//! each would hide messages from the other.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use harebell::admin::{self, Backlog};
use harebell::pubsub::DeadLetters;
use harebell::routing::{Directory, QueueName, Routing, RoutingOptions};
use harebell::{Connection, ErrorKind, ReplyCode};
use tokio::sync::{Mutex as Turn, OwnedMutexGuard};

use super::counts::CountsBeforeJobs;
use super::failure::{Answer, Code, Failure};

/// A job stops in time for its answer to get through a proxy, which commonly waits for 60 seconds.
const TIME_LIMIT: Duration = Duration::from_secs(30);

/// The broker does not answer a close while it blocks the connection, or waits for a queue that is down.
const BRIEF_CLOSE: Duration = Duration::from_millis(500);

/// After this long without an answer from a queue, the directory is asked whether it is down.
const FIRST_WAIT: Duration = Duration::from_secs(1);

type Dial = dyn Fn() -> harebell::Result<Connection> + Send + Sync;

pub(super) struct Jobs {
    dial: Box<Dial>,
    /// Only one that is known to be this broker's, since it decides whether a look is safe.
    directory: Option<Arc<dyn Directory>>,
    turns: Mutex<HashMap<String, Weak<Turn<()>>>>,
    counts: CountsBeforeJobs,
}

impl Jobs {
    pub(super) fn new(
        dial: impl Fn() -> harebell::Result<Connection> + Send + Sync + 'static,
        directory: Option<impl Directory>,
    ) -> Jobs {
        let directory = directory.map(|directory| Arc::new(directory) as Arc<dyn Directory>);
        Jobs { dial: Box::new(dial), directory, turns: Mutex::default(), counts: CountsBeforeJobs::default() }
    }

    /// The ready count that a job began with, if one has had the queue since `time`.
    pub(super) fn count_before(&self, queue: &str, time: Instant) -> Option<u32> {
        self.counts.since(queue, time)
    }

    /// Waits until no other job has the queue.
    pub(super) async fn turn(&self, queue: &str) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(queue).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(queue.into(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }

    /// Blocks. The job stops early if nobody holds `client` any more.
    pub(super) fn run<T>(&self, queue: String, client: Weak<()>, work: impl FnOnce(&Job) -> Answer<T>) -> Answer<T> {
        if !(1..=255).contains(&queue.len()) {
            return Err(Failure::new(Code::InvalidRequest, "a queue's name has 1 to 255 bytes"));
        }
        let limit = Arc::new(Limit { deadline: Instant::now() + TIME_LIMIT, client, was_reached: false.into() });
        let job = Job { connection: (self.dial)()?, queue, directory: self.directory.clone(), limit };
        let ready = job.require_queue().inspect_err(|_| job.close_within(BRIEF_CLOSE))?;
        let _held = self.counts.hold(&job.queue, ready);
        let answer = work(&job);
        let is_blocked = job.connection.blocked().is_some();
        job.close_within(if is_blocked { BRIEF_CLOSE } else { job.connection.timeout() });
        answer
    }
}

struct Limit {
    deadline: Instant,
    client: Weak<()>,
    was_reached: AtomicBool,
}

pub(super) struct Job {
    connection: Connection,
    queue: String,
    directory: Option<Arc<dyn Directory>>,
    limit: Arc<Limit>,
}

impl Job {
    pub(super) fn backlog(&self) -> Answer<Backlog> {
        let backlog = Backlog::new(&self.connection, &self.queue)?.watch(self.watcher());
        Ok(self.directory.clone().into_iter().fold(backlog, Backlog::directory))
    }

    pub(super) fn letters(&self) -> Answer<DeadLetters> {
        let letters = DeadLetters::in_queue(&self.connection, &self.queue)?.watch(self.watcher());
        Ok(self.directory.clone().into_iter().fold(letters, DeadLetters::directory))
    }

    /// Of ready messages, and of consumers.
    pub(super) fn counts(&self) -> Answer<(u32, u32)> {
        let queue = self.connection.channel()?.inspect_busy_queue(self.queue.as_str())?;
        Ok((queue.message_count(), queue.consumer_count()))
    }

    pub(super) fn purge(&self) -> Answer<u32> {
        Ok(self.connection.channel()?.purge_queue(self.queue.as_str())?)
    }

    /// Routing does it, so that the server's own listing has the change at once.
    pub(super) fn delete(&self) -> Answer<u32> {
        let options = self.directory.clone().into_iter().fold(RoutingOptions::new(), RoutingOptions::directory);
        Ok(Routing::with_options(&self.connection, options)?.delete_queue(QueueName::verbatim(&self.queue))?)
    }

    pub(super) fn has_timed_out(&self) -> bool {
        self.limit.was_reached.load(Ordering::Relaxed)
    }

    /// The outcome is known by now, and a link that fails gives back what it holds too.
    fn close_within(&self, time: Duration) {
        let _ = self.connection.with_timeout(time).close();
    }

    fn watcher(&self) -> impl Fn(u32, u32) -> ControlFlow<()> + Send + Sync + 'static {
        let limit = self.limit.clone();
        move |_, _| {
            if Instant::now() < limit.deadline && limit.client.strong_count() > 0 {
                return ControlFlow::Continue(());
            }
            limit.was_reached.store(true, Ordering::Relaxed);
            ControlFlow::Break(())
        }
    }

    /// Gives its count of ready messages.
    fn require_queue(&self) -> Answer<u32> {
        let queue = self.queue.as_str();
        let inspect = |time| self.connection.channel()?.with_timeout(time).inspect_queue(queue);
        // Of a queue whose node is down, RabbitMQ says that it is not found, or nothing at all.
        let found = match inspect(self.connection.timeout().min(FIRST_WAIT)) {
            Err(error) if matches!(error.reply_code(), Some(ReplyCode::NOT_FOUND) | None) && self.is_down() => {
                let message = format!("the queue {queue:?} is down, as when its node is");
                return Err(Failure::new(Code::QueueUnavailable, message));
            }
            Err(error) if error.kind() == ErrorKind::Timeout => inspect(self.connection.timeout()),
            found => found,
        };
        found.map(|found| found.message_count()).map_err(|error| match error.reply_code() {
            Some(ReplyCode::NOT_FOUND) => Failure::new(Code::MissingQueue, format!("there is no queue {queue:?}")),
            Some(ReplyCode::RESOURCE_LOCKED) => {
                Failure::new(Code::Conflict, format!("the queue {queue:?} is exclusive to another connection"))
            }
            _ => error.into(),
        })
    }

    fn is_down(&self) -> bool {
        let list = |directory| admin::queue_statuses(directory, self.connection.timeout()).ok();
        let statuses = self.directory.as_deref().and_then(list).unwrap_or_default();
        statuses.iter().any(|status| status.name() == self.queue && status.is_down())
    }
}
