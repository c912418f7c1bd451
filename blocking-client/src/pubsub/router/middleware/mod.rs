//! Code that runs round a [`Handler`](crate::pubsub::Handler), or round all of a [`Router`](crate::pubsub::Router)'s.
//!
//! | Middleware | Does |
//! |---|---|
//! | [`CorrelationId`] | Carries `correlation_id` from each input to its outputs |
//! | [`Deduplicate`] | Skips a message whose id has been handled |
//! | [`PoisonQueue`] | Moves a message that fails to another topic, with the reason |
//! | [`DelayedRetry`] | Lets a message that fails wait in the broker |
//! | [`Retry`] | Runs the handler again, on the same worker |
//! | [`RateLimit`] | Lets only so many messages begin in a given time |
//! | [`CircuitBreaker`] | Pauses while what the handler needs is down, at no cost in attempts |
//!
//! Added in that order, each gets the failures that those after it have given up on.

mod breaker;
mod chain;
mod correlation;
mod deduplicate;
mod delayed;
mod layers;
mod poison;
mod rate_limit;
mod retry;
mod retry_queues;

pub use breaker::CircuitBreaker;
pub use chain::{Handled, Middleware, Next};
pub(super) use chain::{Layer, PendingResult};
pub use correlation::CorrelationId;
pub use deduplicate::Deduplicate;
pub use delayed::DelayedRetry;
pub(super) use layers::{built_ins, find_misfit, layer};
pub use poison::PoisonQueue;
pub use rate_limit::RateLimit;
pub use retry::Retry;
