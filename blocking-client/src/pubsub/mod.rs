//! Publish to a topic, and run a function on each message. A message that fails comes again after a pause, and in
//! the end goes to a dead-letter queue.
//!
//! ```
//! use harebell::pubsub::{Envelope, Preset, Publisher, Subscriber};
//!
//! # let broker = harebell_testkit::Broker::new();
//! # let uri = &broker.uri().unwrap();
//! # let (done, handled) = std::sync::mpsc::channel();
//! let workers = Subscriber::open(uri, Preset::work_queue())?.handle("orders", 4, move |order| {
//!     println!("{}", order.text()?);
//!     # done.send(())?;
//!     Ok(())
//! })?;
//!
//! Publisher::open(uri, Preset::work_queue())?.publish("orders", Envelope::new("two teas"))?;
//! # handled.recv().unwrap();
//! workers.close()?;
//! # Ok::<(), harebell::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | Say what a topic is in the broker | [`Preset`], [`Naming`] |
//! | Publish | [`Publisher`], [`Envelope`], [`Publishing`] |
//! | Handle or pull messages | [`Subscriber`], [`Received`], [`HandlerError`], [`Workers`], [`Inbox`] |
//! | Run several handlers as one service | [`Router`], [`Route`], [`middleware`] |
//! | Ask and wait for the answer | [`rpc`] |
//! | Look at dead letters, or send them back | [`DeadLetters`], [`Letter`], [`LetterFilter`] |
//! | Change the wire format | [`Marshaler`], [`HeaderMarshaler`], [`CorrelatingMarshaler`] |
//!
//! The wire format and the `watermill_*` presets are those of Go's watermill-amqp, so services on either can share
//! queues. Failures are logged under the target `harebell::pubsub`. The feature `serde` adds typed JSON
//! payloads.

mod dead_letters;
mod error;
mod fate;
pub(crate) mod format;
pub(crate) mod layout;
mod preset;
mod publishing;
mod router;
pub mod rpc;
pub(crate) mod scan;
mod spans;
mod stop_signal;
mod subscribing;

pub use dead_letters::{DeadLetters, Letter, LetterFilter, LetterGroup, Summary};
pub use error::HandlerError;
pub use fate::{Fate, FateReport};
pub use format::{CorrelatingMarshaler, Envelope, Failure, HeaderMarshaler, Incoming, Marshaler, Outgoing};
pub use layout::{Names, Naming};
pub use preset::{Preset, Publishing};
pub use publishing::Publisher;
pub use router::{Handler, Route, Router, middleware};
#[cfg(feature = "serde")]
pub use subscribing::json;
pub use subscribing::{Batch, HandlerHealth, Health, Inbox, Pulled, Received, Subscriber, Workers};
