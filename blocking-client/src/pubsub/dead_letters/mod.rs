//! Looking at dead letters, sending them back and removing them. A letter that is sent back leaves its queue only once
//! the broker has confirmed a copy of it.

mod filter;
mod foreign;
mod letter;
mod replay;
mod summary;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::num::NonZeroU32;
use std::ops::ControlFlow;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use log::Level::Warn;

pub use self::filter::LetterFilter;
use self::filter::Verdict;
pub use self::letter::Letter;
use self::replay::Replay;
use self::summary::Tally;
pub use self::summary::{LetterGroup, Summary};
use super::scan::{self, Choice, Copier, Purpose, Source, Targets, Transfer, exists};
use crate::contain::log_contained;
use crate::log_target::PUBSUB;
use crate::routing::Directory;
use crate::{Connection, Content, Delivery, Error, ErrorKind, Result};

/// The dead letters of a queue, which are in `<queue>.dead`, or those [in any queue](Self::in_queue).
///
/// Each call goes through those that are there when it starts, and fails if the link is lost. It opens channels of its
/// own, and waits for the broker as long as the connection's handle does. It has up to 4,000 letters in memory, and
/// fewer if they are large.
///
/// ```
/// use std::ops::ControlFlow;
///
/// use harebell::pubsub::{DeadLetters, LetterFilter};
/// # use harebell::pubsub::{Preset, Subscriber};
/// # let connection = harebell_testkit::Broker::new().connect()?;
/// # Subscriber::new(&connection, Preset::work_queue()).declare("orders")?;
/// # let letter = harebell::Message::new("tea").header("customer", 42);
/// # connection.channel()?.publish(letter.to("orders.dead"))?.wait()?;
///
/// let dead = DeadLetters::new(&connection, "orders")?;
/// dead.list(|delivery| {
///     let letter = dead.describe(delivery);
///     println!("{:?} failed with {:?}", letter.handler(), letter.error());
///     ControlFlow::Continue(())
/// })?;
/// assert_eq!(dead.filter(LetterFilter::new().header("customer", "42")).replay()?, 1);
/// # Ok::<(), harebell::Error>(())
/// ```
#[derive(Clone)]
pub struct DeadLetters {
    source: Source,
    /// The queue that they died in, if they are in its own dead-letter queue.
    work: Option<String>,
    target: Option<String>,
    filter: LetterFilter,
    rate: Option<NonZeroU32>,
}

// It only calls its directory and its watcher, and keeps nothing that a panic there could leave half changed.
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
            return Ok(DeadLetters::of(Source::new(connection, dead), Some(queue.into())));
        }
        refuse(match (exists(connection, queue)?, queue.strip_suffix(".dead")) {
            (true, Some(work)) => format!("{queue:?} is itself a dead-letter queue: name its work queue, {work:?}"),
            (true, None) => format!("the queue {queue:?} has no dead-letter queue {dead:?}"),
            (false, _) => format!("there is no queue {queue:?}, and no {dead:?}"),
        })
    }

    /// The dead letters in a queue that is named outright, such as another program's. It fails with
    /// [`ErrorKind::InvalidInput`] if there is no such queue.
    pub fn in_queue(connection: &Connection, dead_letter_queue: &str) -> Result<DeadLetters> {
        Ok(DeadLetters::of(Source::existing(connection, dead_letter_queue)?, None))
    }

    fn of(source: Source, work: Option<String>) -> DeadLetters {
        DeadLetters { source, target: work.clone(), work, filter: LetterFilter::new(), rate: None }
    }

    /// Where to read policies and bindings, which AMQP does not show. On RabbitMQ that is `routing::Management`.
    ///
    /// With it, [`list`](Self::list) needs no copies on a queue without a delivery limit, each call logs a warning for
    /// each policy that would lose letters, and a replay stops before it makes a full queue drop its oldest message. If
    /// it fails, that is logged, and the call goes on without it.
    #[must_use]
    pub fn directory(mut self, directory: impl Directory) -> DeadLetters {
        self.source.set_directory(Arc::new(directory));
        self
    }

    /// Makes every call be for these letters only. The others stay, as they do in a [listing](Self::list).
    #[must_use]
    pub fn filter(self, filter: LetterFilter) -> DeadLetters {
        DeadLetters { filter, ..self }
    }

    /// Makes a replay go to this queue, wherever the letters came from.
    #[must_use]
    pub fn to(self, queue: impl Into<String>) -> DeadLetters {
        DeadLetters { target: Some(queue.into()), ..self }
    }

    /// Makes a replay send at most this many letters a second.
    #[must_use]
    pub fn rate(self, letters_a_second: NonZeroU32) -> DeadLetters {
        DeadLetters { rate: Some(letters_a_second), ..self }
    }

    /// Tells `watcher` now and then how many letters a call has gone through, and of how many. If it breaks off, the
    /// call puts things in order and ends as if there were no more letters.
    #[must_use]
    pub fn watch(mut self, watcher: impl Fn(u32, u32) -> ControlFlow<()> + Send + Sync + 'static) -> DeadLetters {
        self.source.set_watcher(Arc::new(watcher));
        self
    }

    /// The name of the queue that holds the letters.
    pub fn queue(&self) -> &str {
        self.source.queue()
    }

    /// Which message one of these letters is, and why it died.
    pub fn describe<'a>(&self, letter: &'a Content) -> Letter<'a> {
        Letter::found(letter, self.work.as_deref(), Some(self.queue()))
    }

    /// Shows each letter to `visit`, oldest first, until that breaks off. They all stay, in their order.
    ///
    /// A quorum queue erases a letter that is given back too often. So it first finds out what is safe:
    ///
    /// | Their queue | Each letter is |
    /// |---|---|
    /// | A classic queue, or a quorum queue for which the [directory](Self::directory) shows no delivery limit | Given back at the end |
    /// | Any other quorum queue | Replaced by a confirmed copy, which needs the permission to write to `amq.default` |
    ///
    /// It fails before it takes a letter if neither is safe, or if the queue has another reader. It also fails if
    /// letters went elsewhere before it could show them.
    pub fn list(&self, mut visit: impl FnMut(&Delivery) -> ControlFlow<()>) -> Result<()> {
        let listed = self.choosing(|choice| scan::look(&self.source, Purpose::List, choice, &mut visit));
        listed
            .map(drop)
            .map_err(|cause| Error::caused_by(cause.kind(), format!("listing {:?} failed", self.queue()), cause))
    }

    /// Counts the letters by error and handler. It goes through them as [`list`](Self::list) does.
    pub fn summary(&self) -> Result<Summary> {
        let mut tally = Tally::default();
        self.list(|letter| {
            tally.add(&self.describe(letter));
            ControlFlow::Continue(())
        })?;
        Ok(tally.finish())
    }

    /// Moves each letter back to the queue that it came from, and to no other, as if it were new. It gives how many it
    /// moved. Each keeps its [`routing_key`](super::Received::routing_key) for the handler.
    ///
    /// For letters [in any queue](Self::in_queue), that is the [queue that the letter names](Letter::queue). Else it is
    /// the one that their own queue is named after, as `orders_error` and `orders.dlq` are. Else it is the only one
    /// that the [directory](Self::directory) shows for the letter's first exchange and routing key.
    ///
    /// A letter that can't be copied, or has no queue to go to, is logged and stays. The others are moved, and then the
    /// call fails.
    ///
    /// If it fails, the error says how many were moved. The rest are still where they were, and after a lost link or a
    /// timeout up to 4,000 may be in both queues.
    pub fn replay(&self) -> Result<u32> {
        self.replay_while(|| true)
    }

    /// As [`replay`](Self::replay), but it asks before each letter whether to go on. It may ask for many in a row.
    pub fn replay_while(&self, mut go_on: impl FnMut() -> bool) -> Result<u32> {
        let (mut replay, targets) = self.prepare_replay()?;
        self.choosing(|choice| {
            let mut transfer = Transfer::removing(choice, &mut go_on).sending(&mut replay, targets, self.rate);
            self.take_out(&mut transfer).map_err(|cause| {
                let to = self.target.as_ref().map_or(String::new(), |queue| format!(" to {queue:?}"));
                let message = format!("the replay{to} failed {}", transfer.aftermath(self.queue(), &cause));
                Error::caused_by(cause.kind(), message, cause)
            })
        })
    }

    /// Shows each letter with the queue that a replay would send it to, or with why it has none. It moves nothing, and
    /// goes through them as [`list`](Self::list) does.
    pub fn preview_replay(&self, mut visit: impl FnMut(&Delivery, Result<String>) -> ControlFlow<()>) -> Result<()> {
        let (mut replay, mut targets) = self.prepare_replay()?;
        self.list(|letter| visit(letter, replay.target(letter, &mut targets)))
    }

    /// Deletes the letters for good, and gives how many. If it fails, the error says how many were deleted.
    pub fn remove(&self) -> Result<u32> {
        let mut go_on = || true;
        self.choosing(|choice| {
            let mut transfer = Transfer::removing(choice, &mut go_on);
            self.take_out(&mut transfer).map_err(|cause| {
                let message =
                    format!("deleting letters of {:?} failed after at most {}", self.queue(), transfer.done());
                Error::caused_by(cause.kind(), message, cause)
            })
        })
    }

    fn prepare_replay(&self) -> Result<(Replay<'_>, Targets<'_>)> {
        let mut targets = Targets::new(self.source.connection(), self.source.directory());
        let (target, dead) = (self.target.as_deref(), self.queue());
        let refusal = match target {
            Some(queue) if queue == dead => format!("the letters are in {dead:?} already"),
            Some(queue) if !targets.exists(queue)? => {
                format!("there is no queue {queue:?} to replay to, so the dead letters stay in {dead:?}")
            }
            _ => return Ok((Replay::new(&self.source, self.work.as_deref(), target), targets)),
        };
        Err(Error::new(ErrorKind::InvalidInput, refusal))
    }

    fn take_out(&self, transfer: &mut Transfer<'_>) -> Result<u32> {
        let purpose = Purpose::TakeLetters { is_selective: self.filter.is_selective() };
        scan::transfer(&self.source, purpose, transfer).map(|()| transfer.done())
    }

    fn choosing<T>(&self, work: impl FnOnce(Choice<'_>) -> T) -> T {
        let (filter, without_time) = (RefCell::new(self.filter.clone()), Cell::new(0));
        let test = |letter: &Delivery| {
            let verdict = filter.borrow_mut().judge(&self.describe(letter));
            without_time.update(|count| count + u32::from(verdict == Verdict::HasNoTime));
            verdict == Verdict::Chosen
        };
        let result = work(Choice::new(self.filter.most(), self.filter.is_selective().then_some(&test)));
        let without_time = without_time.get();
        if without_time > 0 {
            log_contained!(
                target: PUBSUB, Warn,
                "{without_time} of the letters in {:?} do not say when they died, so they were not chosen", self.queue()
            );
        }
        result
    }
}

impl fmt::Debug for DeadLetters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (connection, queue) = (self.source.connection(), self.work.as_deref().unwrap_or(self.queue()));
        f.debug_struct("DeadLetters").field("connection", connection).field("queue", &queue).finish_non_exhaustive()
    }
}
