//! A message from a queue, and the receipt that settles it. Settling takes them by value, so it happens once.

use std::fmt;
use std::ops::{Deref, RangeInclusive};
use std::sync::Arc;

use harebell_core::connection::Settlement;
use harebell_core::session::{self, ChannelKey, Session};

use crate::observer::{Observer, Token};
use crate::owners::OpenChannel;
use crate::{Content, Error, ErrorKind, Result};

/// The sizes of body whose memory is worth using again.
const RECYCLED: RangeInclusive<usize> = 16 << 10..=128 << 10;

/// A message from a queue. It reads as its [`Content`], and is settled once, with [`ack`](Self::ack),
/// [`nack`](Self::nack), [`reject`](Self::reject) or [`discard`](Self::discard).
///
/// If its link or channel has been lost meanwhile, the broker delivers it again. Settling this copy then sends nothing
/// and gives [`Settled::Stale`]. That is no error, so a loop with `ack()?` goes on through recovery. Settling fails only
/// if the channel has closed for good. A stream is the exception: it goes on after the last message handed over, so
/// there a stale delivery does not come again.
///
/// Dropping it unsettled is logged. It then takes up prefetch, and goes back to its queue when its consumer ends.
///
/// ```
/// # use harebell::{Message, Queue};
/// # let channel = harebell_testkit::Broker::new().connect()?.channel()?;
/// # let jobs = channel.declare_queue(Queue::durable("jobs"))?;
/// # channel.publish(Message::new("resize").header("width", 640u16).to(&jobs))?;
/// let delivery = channel.consume("jobs")?.recv()?;
/// assert_eq!(delivery.text()?, "resize");
/// assert_eq!(delivery.headers()?.get_i64("width"), Some(640));
/// delivery.ack()?;
/// # Ok::<(), harebell::Error>(())
/// ```
///
/// It can't be settled twice, and there is no settling by tag, so it can't be settled on another channel:
///
/// ```compile_fail,E0382
/// fn twice(delivery: harebell::Delivery) -> harebell::Result<harebell::Settled> {
///     delivery.ack()?;
///     delivery.ack()
/// }
/// ```
#[derive(Debug)]
#[must_use = "a delivery must be settled"]
pub struct Delivery {
    content: Content,
    redelivered: bool,
    remaining: Option<u32>,
    receipt: Receipt,
}

/// The part of a [`Delivery`] that settles it. It is small, can move between threads, and settles in batches.
///
/// ```
/// # use harebell::{Message, Queue, Receipt};
/// # let channel = harebell_testkit::Broker::new().connect()?.channel()?;
/// # let rows = channel.declare_queue(Queue::durable("rows"))?;
/// # for _ in 0..10 { channel.publish(Message::new("row").to(&rows))?; }
/// let (mut bodies, mut receipts) = (Vec::new(), Vec::new());
/// for delivery in channel.consume("rows")?.take(10) {
///     let (content, receipt) = delivery?.split();
///     bodies.push(content.into_body());
///     receipts.push(receipt);
/// }
/// // Store the bodies, and then:
/// Receipt::ack_all(receipts)?;
/// # Ok::<(), harebell::Error>(())
/// ```
#[must_use = "a delivery must be settled"]
pub struct Receipt {
    unsettled: Option<(Arc<OpenChannel>, session::Receipt)>,
    _observed: Option<Token>,
}

/// What came of settling a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settled {
    /// The answer is on its way. If the link breaks before it arrives, the message is delivered again.
    Sent,
    /// Nothing was sent: the broker had taken the delivery back with its link or channel, to deliver it again.
    Stale,
}

impl Settled {
    /// Whether this is [`Settled::Stale`].
    pub fn is_stale(self) -> bool {
        self == Settled::Stale
    }
}

macro_rules! settlements {
    ($($(#[$doc:meta])* $name:ident $all:ident $how:ident;)*) => {
        impl Delivery {$(
            $(#[$doc])*
            #[inline]
            pub fn $name(self) -> Result<Settled> {
                self.into_receipt().$name()
            }
        )*}

        impl Receipt {$(
            $(#[$doc])*
            #[inline]
            pub fn $name(self) -> Result<Settled> {
                self.settle(Settlement::$how)
            }

            #[doc = concat!("Does [`", stringify!($name), "`](Self::", stringify!($name), ") for each receipt or delivery.")]
            /// It goes through them all, and gives the first error or else [`Settled::Stale`] if any was stale.
            pub fn $all(receipts: impl IntoIterator<Item = impl Into<Receipt>>) -> Result<Settled> {
                Receipt::settle_all(receipts.into_iter().map(Into::into).collect(), Settlement::$how)
            }
        )*}
    };
}

settlements! {
    /// Done with it: the broker forgets it. With auto-ack or no-ack, where that has happened, this does nothing.
    ack ack_all Ack;
    /// Not now: it goes back to its queue at once. From RabbitMQ 4.3 this does not count toward a delivery limit.
    nack nack_all Nack;
    /// The attempt failed: it goes back to its queue at once, and this counts toward a quorum queue's delivery limit.
    /// A classic queue has no limit, so there a message that always fails spins; [`discard`](Self::discard) ends that.
    reject reject_all Reject;
    /// It failed for good: it is dead-lettered, or dropped if its queue has no dead-letter exchange.
    discard discard_all Discard;
}

impl Delivery {
    #[inline]
    pub(crate) fn new(channel: &Arc<OpenChannel>, delivery: session::Delivery, remaining: Option<u32>) -> Delivery {
        let receipt = Receipt {
            unsettled: delivery.receipt.map(|receipt| (Arc::clone(channel), receipt)),
            _observed: channel.driver().observer().map(Observer::delivery_token),
        };
        Delivery { content: delivery.content, redelivered: delivery.redelivered, remaining, receipt }
    }

    /// Whether it may have been delivered before.
    pub fn redelivered(&self) -> bool {
        self.redelivered
    }

    /// How many messages were left in the queue, if it was fetched with [`get`](crate::BaseChannel::get).
    pub fn remaining(&self) -> Option<u32> {
        self.remaining
    }

    /// Whether the broker has taken it back, to deliver it again.
    pub fn is_stale(&self) -> bool {
        self.receipt.is_stale()
    }

    /// The message, and the receipt that settles it.
    #[inline]
    pub fn split(self) -> (Content, Receipt) {
        (self.content, self.receipt)
    }

    #[inline]
    fn into_receipt(self) -> Receipt {
        if RECYCLED.contains(&self.content.body().len())
            && let Some((channel, _)) = &self.receipt.unsettled
        {
            channel.driver().run(|state| state.session_mut().recycle(self.content));
        }
        self.receipt
    }
}

impl Deref for Delivery {
    type Target = Content;

    #[inline]
    fn deref(&self) -> &Content {
        &self.content
    }
}

impl From<Delivery> for Receipt {
    fn from(delivery: Delivery) -> Receipt {
        delivery.receipt
    }
}

impl Receipt {
    /// Whether the broker has taken the delivery back, to deliver it again.
    pub fn is_stale(&self) -> bool {
        self.unsettled
            .as_ref()
            .is_some_and(|(channel, receipt)| channel.driver().look(|state| state.session().is_stale(receipt)))
    }

    #[inline]
    fn settle(mut self, how: Settlement) -> Result<Settled> {
        let Some((channel, receipt)) = self.unsettled.take() else { return needs_no_settling(how) };
        channel.driver().run(|state| settle(state.session_mut(), channel.key(), receipt, how))
    }

    /// Gives back deliveries of one channel, and says how many nacks that took. It takes one if they are the oldest that
    /// the channel holds, in order.
    pub(crate) fn nack_oldest(mut receipts: Vec<Receipt>) -> Result<usize> {
        let (channels, receipts): (Vec<_>, Vec<_>) = receipts.iter_mut().filter_map(|one| one.unsettled.take()).unzip();
        let Some(channel) = channels.first() else { return Ok(0) };
        channel.driver().run(|state| {
            let session = state.session_mut();
            if session.nack_oldest(&receipts) {
                return Ok(1);
            }
            let count = receipts.len();
            combine(receipts.into_iter().map(|one| settle(session, channel.key(), one, Settlement::Nack)))
                .map(|_| count)
        })
    }

    fn settle_all(mut receipts: Vec<Receipt>, how: Settlement) -> Result<Settled> {
        let mut receipts = receipts.iter_mut().map(|receipt| receipt.unsettled.take()).peekable();
        let mut results = Vec::new();
        while let Some(first) = receipts.next() {
            let Some((channel, first)) = first else {
                results.push(needs_no_settling(how));
                continue;
            };
            // Those of one channel that follow each other leave together.
            let is_same = |next: &Option<(Arc<OpenChannel>, _)>| {
                next.as_ref().is_some_and(|(other, _)| Arc::ptr_eq(other, &channel))
            };
            let rest = std::iter::from_fn(|| receipts.next_if(is_same)?).map(|(_, receipt)| receipt);
            results.push(channel.driver().run(|state| {
                combine([first].into_iter().chain(rest).map(|one| settle(state.session_mut(), channel.key(), one, how)))
            }));
        }
        combine(results.into_iter())
    }
}

#[inline]
fn settle(session: &mut Session, channel: ChannelKey, receipt: session::Receipt, how: Settlement) -> Result<Settled> {
    match session.settle(receipt, how) {
        Ok(()) => Ok(Settled::Sent),
        Err(_) => stale(session, channel),
    }
}

fn needs_no_settling(how: Settlement) -> Result<Settled> {
    match how {
        Settlement::Ack => Ok(Settled::Sent),
        _ => Err(Error::new(ErrorKind::InvalidInput, "with auto-ack or no-ack a delivery can't be given back")),
    }
}

/// Goes through them all, and gives the first error, or else `Stale` if any was.
fn combine(results: impl Iterator<Item = Result<Settled>>) -> Result<Settled> {
    let mut combined = Ok(Settled::Sent);
    for result in results {
        combined = combined.and_then(|so_far| result.map(|next| if next.is_stale() { next } else { so_far }));
    }
    combined
}

impl Drop for Receipt {
    #[inline]
    fn drop(&mut self) {
        if let Some((channel, receipt)) = self.unsettled.take() {
            drop_unsettled(&channel, receipt);
        }
    }
}

#[cold]
fn stale(session: &Session, channel: ChannelKey) -> Result<Settled> {
    match session.check_channel(channel) {
        Err(cause) if cause.kind() != ErrorKind::WouldBlock => {
            Err(Error::caused_by(cause.kind(), "the delivery was not settled, and goes back to its queue", cause))
        }
        _ => Ok(Settled::Stale),
    }
}

#[cold]
fn drop_unsettled(channel: &OpenChannel, receipt: session::Receipt) {
    let was_live = channel.driver().tell(|session, _| {
        let was_live = !session.is_stale(&receipt);
        session.drop_unsettled(receipt);
        was_live
    });
    if was_live {
        let text = || "a delivery was dropped unsettled; it goes back when its consumer or channel ends".into();
        channel.driver().log().add(crate::log_target::CONSUME, log::Level::Warn, None, text);
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receipt").field("needs_settling", &self.unsettled.is_some()).finish()
    }
}
