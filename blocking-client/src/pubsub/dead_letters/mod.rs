//! Looking at a queue's dead letters, and sending them back. A letter leaves its queue only once the broker has
//! confirmed a copy of it.

mod copies;
mod plan;
mod probe;
mod reader;
mod replay;
mod scan;

use std::fmt;
use std::ops::ControlFlow;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use self::plan::Plan;
use self::probe::exists;
use self::replay::Replay;
use self::scan::{Purpose, Scan};
use crate::routing::Directory;
use crate::{Connection, Delivery, Error, ErrorKind, Result};

/// The dead letters of a queue, which are in `<queue>.dead`.
///
/// Each call goes through those that are there when it starts, and fails if the link is lost. It opens channels of its
/// own, and waits for the broker as long as the connection's handle does.
///
/// ```
/// use std::ops::ControlFlow;
///
/// use harebell::pubsub::{DeadLetters, Failure};
/// # use harebell::pubsub::{Preset, Subscriber};
/// # let connection = harebell_testkit::Broker::new().connect()?;
/// # Subscriber::new(&connection, Preset::work_queue()).declare("orders")?;
/// # connection.channel()?.publish(harebell::Message::new("tea").to("orders.dead"))?.wait()?;
///
/// let dead = DeadLetters::new(&connection, "orders")?;
/// dead.list(|letter| {
///     match Failure::of(letter) {
///         Some(failure) => println!("{:?} failed with {:?}", failure.handler(), failure.error()),
///         None => println!("the broker gave it up: {:?}", letter.deaths()),
///     }
///     ControlFlow::Continue(())
/// })?;
/// assert_eq!(dead.replay()?, 1);
/// # Ok::<(), harebell::Error>(())
/// ```
#[derive(Clone)]
pub struct DeadLetters {
    connection: Connection,
    queue: String,
    dead: String,
    directory: Option<Arc<dyn Directory>>,
}

// It only asks its directory, and keeps nothing that a panic there could leave half changed.
impl UnwindSafe for DeadLetters {}
impl RefUnwindSafe for DeadLetters {}

impl DeadLetters {
    /// `queue` is the one that the messages died in. It fails with [`ErrorKind::InvalidInput`] if there is no
    /// `<queue>.dead`.
    pub fn new(connection: &Connection, queue: &str) -> Result<DeadLetters> {
        let refuse = |why: String| Err(Error::new(ErrorKind::InvalidInput, why));
        if queue.is_empty() {
            return refuse("the queue's name is empty".into());
        }
        let dead = format!("{queue}.dead");
        if exists(connection, &dead)? {
            return Ok(DeadLetters { connection: connection.clone(), queue: queue.into(), dead, directory: None });
        }
        refuse(match (exists(connection, queue)?, queue.strip_suffix(".dead")) {
            (true, Some(work)) => format!("{queue:?} is itself a dead-letter queue: name its work queue, {work:?}"),
            (true, None) => format!("the queue {queue:?} has no dead-letter queue {dead:?}"),
            (false, _) => format!("there is no queue {queue:?}, and no {dead:?}"),
        })
    }

    /// Where to read the policies of `<queue>.dead`, which AMQP does not show. On RabbitMQ that is
    /// `routing::Management`.
    ///
    /// With it, [`list`](Self::list) needs no copies on a queue without a delivery limit, and each call logs a warning
    /// for each policy that would lose letters. If it fails, that is logged, and the call goes on without it.
    #[must_use]
    pub fn directory(mut self, directory: impl Directory) -> DeadLetters {
        self.directory = Some(Arc::new(directory));
        self
    }

    /// Shows each letter to `visit`, oldest first, until that breaks off. They all stay, in their order. One body is in
    /// memory at a time.
    ///
    /// A quorum queue erases a letter that is given back too often. So it first finds out what is safe:
    ///
    /// | `<queue>.dead` | Each letter is |
    /// |---|---|
    /// | A classic queue, or a quorum queue for which the [directory](Self::directory) shows no delivery limit | Given back at the end |
    /// | Any other quorum queue | Replaced by a confirmed copy, which needs the permission to write to `amq.default` |
    ///
    /// It fails before it takes a letter if neither is safe, or if the queue has another reader. It also fails if
    /// letters went elsewhere before it could show them.
    pub fn list(&self, mut visit: impl FnMut(&Delivery) -> ControlFlow<()>) -> Result<()> {
        let listed = self.scan(Purpose::List, |scan| {
            while let Some(letter) = scan.take()? {
                if scan.keep_and_show(letter, &mut visit)?.is_break() {
                    return Ok(());
                }
            }
            scan.check_none_missed()
        });
        listed.map_err(|cause| Error::caused_by(cause.kind(), format!("listing {:?} failed", self.dead), cause))
    }

    /// Moves the letters back to their queue, and to no other, as if they were new. It gives how many it moved.
    /// Each keeps its [`routing_key`](super::Received::routing_key) for the handler.
    ///
    /// A letter that can't be copied is logged and stays. The others are moved, and then the call fails.
    ///
    /// If it fails, the error says how many. The rest are still in `<queue>.dead`, and after a lost link or a timeout a
    /// few may be in both queues.
    pub fn replay(&self) -> Result<u32> {
        self.replay_while(|| true)
    }

    /// As [`replay`](Self::replay), but it asks before each letter whether to go on.
    pub fn replay_while(&self, go_on: impl FnMut() -> bool) -> Result<u32> {
        let DeadLetters { connection, queue, dead, .. } = self;
        if !exists(connection, queue)? {
            let message = format!("there is no queue {queue:?} to replay to, so its dead letters stay in {dead:?}");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let mut replay = Replay::new(connection, queue);
        let replayed = self.scan(Purpose::Replay, |scan| replay.run(scan, go_on));
        let moved = replay.moved();
        replayed.map(|()| moved).map_err(|cause| {
            let message = format!("the replay to {queue:?} failed after moving {moved}, and the rest stay in {dead:?}");
            Error::caused_by(cause.kind(), message, cause)
        })
    }

    fn scan(&self, purpose: Purpose, work: impl FnOnce(&mut Scan<'_>) -> Result<()>) -> Result<()> {
        let plan = Plan::find(&self.connection, &self.dead, self.directory.as_deref())?;
        Scan::run(&self.connection, &self.dead, plan, purpose, work)
    }
}

impl fmt::Debug for DeadLetters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let DeadLetters { connection, queue, .. } = self;
        f.debug_struct("DeadLetters").field("connection", connection).field("queue", queue).finish_non_exhaustive()
    }
}
