//! A handler with one worker's state. A state that a panic has passed through is never used again.

use std::sync::Arc;
use std::time::Duration;

use crate::contain::contain;
use crate::pubsub::error::HandlerError;
use crate::pubsub::subscribing::Batch;

pub(super) type NewRunner<R> = dyn Fn() -> Box<dyn Runner<R>> + Send + Sync;

pub(super) trait Runner<R> {
    fn is_prepared(&self) -> bool;
    fn prepare(&mut self) -> Result<(), HandlerError>;
    /// A lone message is a batch of one. It prepares first, if need be.
    fn run(&mut self, batch: &Batch) -> Result<R, HandlerError>;
}

pub(super) fn runner<S: 'static, R>(
    make: impl Fn() -> Result<S, HandlerError> + Send + Sync + 'static,
    handler: impl Fn(&mut S, &Batch) -> Result<R, HandlerError> + Send + Sync + 'static,
) -> Box<NewRunner<R>> {
    let functions = Arc::new((make, handler));
    Box::new(move || Box::new(WithState { functions: Arc::clone(&functions), state: None, is_in_use: false }))
}

struct WithState<S, M, H> {
    state: Option<S>,
    /// It stays true after a panic.
    is_in_use: bool,
    functions: Arc<(M, H)>,
}

impl<S, R, M, H> Runner<R> for WithState<S, M, H>
where
    M: Fn() -> Result<S, HandlerError>,
    H: Fn(&mut S, &Batch) -> Result<R, HandlerError>,
{
    fn is_prepared(&self) -> bool {
        self.state.is_some() && !self.is_in_use
    }

    fn prepare(&mut self) -> Result<(), HandlerError> {
        // The old one goes first, since it may hold what the new one needs.
        contain(|| drop(self.state.take()));
        self.is_in_use = false;
        self.state = Some((self.functions.0)()?);
        Ok(())
    }

    fn run(&mut self, batch: &Batch) -> Result<R, HandlerError> {
        if !self.is_prepared() {
            // That is no fault of the message's.
            self.prepare().map_err(|error| HandlerError::postponed(error, Duration::ZERO))?;
        }
        let state = self.state.as_mut().expect("it has been prepared");
        self.is_in_use = true;
        let result = (self.functions.1)(state, batch);
        self.is_in_use = false;
        result
    }
}
