//! Routing by the producer. An [`Address`] is resolved to queues, and each queue gets a confirmed copy of its own. So
//! the sender learns where a message went, and one that matches nothing is an error.
//!
//! ```
//! use harebell::Message;
//! use harebell::routing::{Address, Routing};
//! # let broker = harebell_testkit::Broker::new();
//! # let (connection, directory) = (broker.connect()?, broker);
//!
//! let routing = Routing::new(&connection, directory)?; // on RabbitMQ, the directory is `Management`
//! routing.create_queue("orders.eu")?;
//! routing.create_queue("orders.us")?;
//!
//! let published = routing.publish(&Address::topic("orders")?, Message::new("hello"))?;
//! let queues: Vec<_> = published.copies().iter().map(|copy| copy.queue().as_str()).collect();
//! assert_eq!(queues, ["orders.eu", "orders.us"]);
//! # Ok::<(), harebell::Error>(())
//! ```
//!
//! AMQP can't list queues, so topics and fan-outs need a [`Directory`]. The feature `management` provides
//! `Management`, which asks RabbitMQ's management API.

mod address;
mod cache;
mod copies;
mod directory;
mod error;
mod fanouts;
mod handle;
mod listing;
#[cfg(feature = "management")]
mod management;
mod matching;
mod name_checks;
mod names;
mod published;
mod publishing;
pub(crate) mod queue_settings;
mod queues;
mod reasons;
mod reports;
pub(crate) mod routes;

pub use address::Address;
pub use copies::PendingCopies;
pub use directory::Directory;
pub use error::{RoutingError, RoutingErrorKind};
pub use fanouts::Fanout;
pub use handle::{Routing, RoutingOptions};
#[cfg(feature = "management")]
pub use management::Management;
pub use name_checks::{ToFanoutName, ToQueueName};
pub use names::{FanoutName, QueueName};
pub use published::{Published, QueueCopy};
pub(crate) use reports::Contents;
pub use reports::{Definitions, QueueDetails, QueueReport};

/// The header whose value, a long string, is the same in every copy of one publish.
pub const TAG_HEADER: &str = "x-exchange-tag";

/// The namespace whose queues have no prefix on the broker.
pub const DEFAULT_NAMESPACE: &str = "default";
