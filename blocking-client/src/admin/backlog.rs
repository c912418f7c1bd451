//! The messages that wait in a queue: looking at them, saving them, and moving them to another queue.

use std::fmt;
use std::num::NonZeroU32;
use std::ops::ControlFlow;
use std::sync::Arc;

use crate::pubsub::format::copy::MessageCopy;
use crate::pubsub::format::headers::Address;
use crate::pubsub::scan::{self, Choice, Copier, Purpose, Source, Targets, Transfer};
use crate::routing::Directory;
use crate::{Connection, Delivery, Error, Message, Result};

/// The messages that wait in a queue.
///
/// Each call goes through those that are ready when it starts, and fails if the link is lost. It opens channels of its
/// own, and waits for the broker as long as the connection's handle does. It has up to 4,000 messages in memory, and
/// fewer if they are large.
///
/// ```
/// use std::ops::ControlFlow;
///
/// use harebell::admin::Backlog;
/// # let connection = harebell_testkit::Broker::new().connect()?;
/// # let channel = connection.channel()?;
/// # channel.declare_queue(harebell::Queue::durable("orders"))?;
/// # channel.declare_queue(harebell::Queue::durable("parked"))?;
/// # channel.publish(harebell::Message::new("tea").to("orders"))?.wait()?;
///
/// let orders = Backlog::new(&connection, "orders")?.count(10);
/// orders.peek(|message| {
///     println!("{:?}", message.text());
///     ControlFlow::Continue(())
/// })?;
/// assert_eq!(orders.move_to(&Backlog::new(&connection, "parked")?)?, 1);
/// # Ok::<(), harebell::Error>(())
/// ```
#[derive(Clone)]
pub struct Backlog {
    source: Source,
    count: Option<u32>,
    rate: Option<NonZeroU32>,
    may_copy: bool,
    #[cfg(feature = "dump")]
    allows_consumers: bool,
}

impl Backlog {
    /// It fails with [`InvalidInput`](crate::ErrorKind::InvalidInput) if there is no such queue.
    pub fn new(connection: &Connection, queue: &str) -> Result<Backlog> {
        Ok(Backlog {
            source: Source::existing(connection, queue)?,
            count: None,
            rate: None,
            may_copy: false,
            #[cfg(feature = "dump")]
            allows_consumers: false,
        })
    }

    /// Where to read the queue's policies, which AMQP does not show. On RabbitMQ that is `routing::Management`. If it
    /// fails, that is logged, and the call goes on without it.
    #[must_use]
    pub fn directory(mut self, directory: impl Directory) -> Backlog {
        self.source.set_directory(Arc::new(directory));
        self
    }

    /// Makes every call be for the first so many messages only.
    #[must_use]
    pub fn count(self, messages: u32) -> Backlog {
        Backlog { count: Some(messages), ..self }
    }

    /// Makes a move send at most this many messages a second.
    #[must_use]
    pub fn rate(self, messages_a_second: NonZeroU32) -> Backlog {
        Backlog { rate: Some(messages_a_second), ..self }
    }

    /// Lets a look go on where a message can't safely be given back. Each is then replaced by a confirmed copy at the
    /// back of the queue, whose delivery count and time to live start again. All the others follow, so that the order
    /// stays, unless the queue has consumers.
    #[must_use]
    pub fn by_copy(self) -> Backlog {
        Backlog { may_copy: true, ..self }
    }

    /// Tells `watcher` now and then how many messages a call has gone through, and of how many. If it breaks off, the
    /// call puts things in order and ends as if there were no more messages.
    #[must_use]
    pub fn watch(mut self, watcher: impl Fn(u32, u32) -> ControlFlow<()> + Send + Sync + 'static) -> Backlog {
        self.source.set_watcher(Arc::new(watcher));
        self
    }

    /// Shows each message to `visit`, from the head on, until that breaks off. They all stay, and are marked as
    /// redelivered. Those that a consumer holds are not shown.
    ///
    /// A quorum queue erases or dead-letters a message that is given back more often than its delivery limit allows. So
    /// unless the [directory](Self::directory) shows that it has none, this fails before it takes a message, or works
    /// [by copy](Self::by_copy) if that is allowed.
    pub fn peek(&self, mut visit: impl FnMut(&Delivery) -> ControlFlow<()>) -> Result<()> {
        self.look(true, &mut visit).map(drop)
    }

    /// Says whether it came to the end.
    fn look(&self, beside_consumers: bool, visit: &mut dyn FnMut(&Delivery) -> ControlFlow<()>) -> Result<bool> {
        let purpose = Purpose::Peek { may_copy: self.may_copy, beside_consumers };
        scan::look(&self.source, purpose, Choice::new(self.count, None), visit).map_err(|cause| {
            Error::caused_by(cause.kind(), format!("looking into {:?} failed", self.source.queue()), cause)
        })
    }

    /// Moves the messages to the back of another queue, which may be on another broker, and gives how many it moved.
    /// Each leaves only once its copy is confirmed. If `target` has a [directory](Self::directory), the move stops
    /// before it makes a full queue drop its oldest message.
    ///
    /// A message that can't be copied is logged and stays. The others are moved, and then the call fails.
    ///
    /// If it fails, the error says how many were moved. The rest are still here, and after a lost link or a timeout up
    /// to 4,000 may be in both queues. An alarm blocks a connection that publishes, so give `target` one of its own.
    pub fn move_to(&self, target: &Backlog) -> Result<u32> {
        let (from, to) = (self.source.queue(), target.source.queue());
        let (mut go_on, mut copier) = (|| true, ToOneQueue(to));
        let targets = Targets::new(target.source.connection(), target.source.directory());
        let transfer = Transfer::removing(Choice::new(self.count, None), &mut go_on);
        let mut transfer = transfer.sending(&mut copier, targets, self.rate);
        let result = scan::transfer(&self.source, Purpose::Move, &mut transfer);
        result.map(|()| transfer.done()).map_err(|cause| {
            let message = format!("the move to {to:?} failed {}", transfer.aftermath(from, &cause));
            Error::caused_by(cause.kind(), message, cause)
        })
    }
}

#[cfg(feature = "dump")]
impl Backlog {
    /// Lets a [dump](Self::dump) go on although the queue has consumers. It then lacks the messages that they hold, or
    /// take meanwhile.
    #[must_use]
    pub fn beside_consumers(self) -> Backlog {
        Backlog { allows_consumers: true, ..self }
    }

    /// Writes the messages as a [dump](super::DumpWriter), and gives how many. It needs the feature `dump`.
    ///
    /// It goes through them as [`peek`](Self::peek) does, but fails if the queue has another reader, or if the watcher
    /// breaks off. The dump then lacks its last line, so it is known to be cut short.
    pub fn dump(&self, output: impl std::io::Write) -> Result<u32> {
        let queue = self.source.queue();
        let (mut output, mut writer, mut count, mut written) = (Some(output), None, 0, Ok(()));
        // Nothing is written before the look is known to be safe.
        let mut begin = |writer: &mut Option<_>| -> std::io::Result<()> {
            if let Some(output) = output.take() {
                *writer = Some(super::dump::DumpWriter::new(output, queue)?);
            }
            Ok(())
        };
        let is_whole = self.look(self.allows_consumers, &mut |message| {
            written = begin(&mut writer).and_then(|()| writer.iter_mut().try_for_each(|writer| writer.write(message)));
            count += u32::from(written.is_ok());
            if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        let cut_short = format!("the dump of {queue:?} was cut short");
        if written.is_ok() && !is_whole {
            return Err(Error::new(crate::ErrorKind::Interrupted, format!("{cut_short}: it was stopped")));
        }
        let finished = written.and_then(|()| begin(&mut writer));
        let finished = finished.and_then(|()| writer.map_or(Ok(()), |writer| writer.finish().map(drop)));
        finished.map(|()| count).map_err(|cause| Error::caused_by(crate::ErrorKind::Interrupted, cut_short, cause))
    }
}

impl fmt::Debug for Backlog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (connection, queue) = (self.source.connection(), self.source.queue());
        f.debug_struct("Backlog").field("connection", connection).field("queue", &queue).finish_non_exhaustive()
    }
}

struct ToOneQueue<'a>(&'a str);

impl Copier for ToOneQueue<'_> {
    fn target(&mut self, _: &Delivery, _: &mut Targets<'_>) -> Result<String> {
        Ok(self.0.into())
    }

    /// A dead letter keeps its history, unless it goes back to where it died: RabbitMQ 3 would take its next death
    /// there for a cycle, and drop it.
    fn copy<'m>(&self, message: &'m Delivery, target: &str, login: Option<&str>) -> Result<Message<'m>> {
        let copy = MessageCopy::of(message, login)?.for_one_queue();
        let copy = match Address::before_death(message, target) {
            Some(first) => copy.without_history().first_published_to(Some(first)),
            None => copy.first_published_to((!message.exchange().is_empty()).then(|| Address::of(message))),
        };
        Ok(copy.into_message())
    }
}
