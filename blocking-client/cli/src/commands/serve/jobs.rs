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
use harebell::{Connection, ReplyCode};
use tokio::sync::{Mutex as Turn, OwnedMutexGuard};

use super::failure::{Answer, Code, Failure};

/// A job stops in time for its answer to get through a proxy, which commonly waits for 60 seconds.
const TIME_LIMIT: Duration = Duration::from_secs(30);

type Dial = dyn Fn() -> harebell::Result<Connection> + Send + Sync;

pub(super) struct Jobs {
    dial: Box<Dial>,
    /// Only one that is known to be this broker's, since it decides whether a look is safe.
    directory: Option<Arc<dyn Directory>>,
    turns: Mutex<HashMap<String, Weak<Turn<()>>>>,
}

impl Jobs {
    pub(super) fn new(
        dial: impl Fn() -> harebell::Result<Connection> + Send + Sync + 'static,
        directory: Option<impl Directory>,
    ) -> Jobs {
        let directory = directory.map(|directory| Arc::new(directory) as Arc<dyn Directory>);
        Jobs { dial: Box::new(dial), directory, turns: Mutex::default() }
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
        let answer = job.require_queue().and_then(|()| work(&job));
        // The outcome is known by now, and a link that fails gives back what it holds too.
        let _ = job.connection.close();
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
        let queue = self.connection.channel()?.inspect_queue(self.queue.as_str())?;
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

    fn require_queue(&self) -> Answer<()> {
        let queue = self.queue.as_str();
        let Err(error) = self.connection.channel()?.inspect_queue(queue) else { return Ok(()) };
        Err(match error.reply_code() {
            // Of a queue whose node is down, RabbitMQ says that it is not found, or nothing at all.
            Some(ReplyCode::NOT_FOUND) | None if self.is_down() => {
                Failure::new(Code::QueueUnavailable, format!("the queue {queue:?} is down, as when its node is"))
            }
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
