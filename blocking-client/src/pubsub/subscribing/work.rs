//! What workers are given to do, with the application's types erased.

use std::sync::Arc;

use super::batch::Batch;
use super::machine::{Batching, Key};
use super::received::{Origin, Received};
use crate::Connection;
use crate::pubsub::error::HandlerError;
use crate::pubsub::stop_signal::StopSignal;

pub(crate) type KeyOf = dyn Fn(&Received) -> Result<Key, HandlerError> + Send + Sync;

/// Says whether the handler may still be run on a message. Middleware can take long, so it is asked before each run.
pub(crate) type MayRun<'a> = &'a dyn Fn() -> bool;

/// One handler, as all its workers share it.
pub(crate) struct Work {
    /// It is called on each worker's thread.
    pub(crate) new_worker: Box<dyn Fn() -> Box<dyn Worker> + Send + Sync>,
    pub(crate) has_state: bool,
    pub(crate) key_of: Option<Box<KeyOf>>,
    pub(crate) batching: Option<Batching>,
    /// Where its outputs go.
    pub(crate) output_connection: Option<Connection>,
}

/// Why a message is acked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Success {
    Handled,
    Moved,
}

/// What a batch has made of one of its messages.
pub(crate) struct BatchResult {
    pub(crate) result: Result<(), HandlerError>,
    /// Of the messages of the same call.
    pub(crate) has_any_succeeded: bool,
}

/// One handler, on one thread. Any of these may panic.
pub(crate) trait Worker {
    /// Whether it has its state.
    fn is_prepared(&self) -> bool {
        true
    }

    fn prepare(&self) -> Result<(), HandlerError> {
        Ok(())
    }

    fn handle(&self, message: &Received, stop: &StopSignal, may_run: MayRun) -> Result<Success, HandlerError>;

    /// Whether a batch may be run now. If not, one message may be [handled](Self::handle), as a probe.
    fn admits_batches(&self) -> bool {
        true
    }

    /// Waits until a batch of this size may begin. It fails if a pause, a lost link or a stop comes first.
    fn before_batch(&self, _size: usize, _origin: &Origin) -> Result<(), HandlerError> {
        Ok(())
    }

    /// Runs the handler with no middleware.
    fn run_batch(&self, _batch: &Batch) -> Result<(), HandlerError> {
        Err("this handler takes no batches".into())
    }

    /// Runs the middleware on a message whose batch has given it this result.
    fn after_batch(&self, _message: &Received, batch: BatchResult, _: MayRun) -> Result<Success, HandlerError> {
        batch.result.map(|()| Success::Handled)
    }
}

impl Work {
    /// A function, and nothing more.
    pub(crate) fn plain(
        handler: impl Fn(&Received, &StopSignal) -> Result<(), HandlerError> + Send + Sync + 'static,
    ) -> Work {
        struct Plain<F>(Arc<F>);

        impl<F: Fn(&Received, &StopSignal) -> Result<(), HandlerError>> Worker for Plain<F> {
            fn handle(&self, message: &Received, stop: &StopSignal, _: MayRun) -> Result<Success, HandlerError> {
                (self.0)(message, stop).map(|()| Success::Handled)
            }
        }

        let handler = Arc::new(handler);
        Work {
            new_worker: Box::new(move || Box::new(Plain(Arc::clone(&handler)))),
            has_state: false,
            key_of: None,
            batching: None,
            output_connection: None,
        }
    }
}
