//! Subscribing to topics, with handlers or to pull from.
//!
//! The [`machine`] makes every decision. The rest is threads that do the I/O and run the application's code:
//!
//! | Thread | Does |
//! |---|---|
//! | [`controller`], one for each subscription | Passes on deliveries and the time, and ends the shutdown |
//! | [`workers`], or the callers of an [`inbox`] | Make the [`attempts`] |
//! | [`copier`], one for each subscriber while it has work | Publishes dead letters and renewals |

mod attempts;
mod batch;
mod controller;
mod copier;
mod copies;
mod health;
mod inbox;
mod isolation;
#[cfg(feature = "serde")]
mod json;
mod machine;
#[cfg(feature = "metrics")]
mod metrics;
mod pause_signal;
mod received;
#[cfg(test)]
mod simulation;
mod subscriber;
mod subscription;
mod subscriptions;
mod work;
mod worker_loop;
mod worker_threads;
mod workers;

pub use self::batch::Batch;
pub use self::health::{HandlerHealth, Health};
pub use self::inbox::{Inbox, Pulled};
#[cfg(feature = "serde")]
pub use self::json::json;
pub(crate) use self::machine::Batching;
pub(crate) use self::received::Origin;
pub use self::received::Received;
pub use self::subscriber::Subscriber;
pub(crate) use self::work::{BatchResult, KeyOf, MayRun, Success, Work, Worker};
pub(crate) use self::workers::Job;
pub use self::workers::Workers;
