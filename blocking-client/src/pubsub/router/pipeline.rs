//! Joins a handler, its middleware and its outputs into a job for workers.

use std::cell::{Cell, RefCell};
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use super::middleware::{Handled, Layer, Next, PendingResult, built_ins, find_misfit};
use super::outputs::Outputs;
use super::state::{NewRunner, Runner};
use crate::pubsub::error::{Fault, HandlerError};
use crate::pubsub::format::Envelope;
use crate::pubsub::stop_signal::StopSignal;
use crate::pubsub::subscribing::{
    Batch, BatchResult, Batching, Job, KeyOf, MayRun, Origin, Received, Subscriber, Success, Work, Worker,
};
use crate::{Error, ErrorKind, Result};

/// How a handler is to be run.
pub(super) struct Settings {
    pub(super) workers: usize,
    pub(super) has_state: bool,
    pub(super) key_of: Option<Box<KeyOf>>,
    pub(super) batching: Option<Batching>,
    /// The outermost first.
    pub(super) middleware: Vec<Layer>,
}

impl Settings {
    pub(super) fn new() -> Settings {
        Settings { workers: 1, has_state: false, key_of: None, batching: None, middleware: Vec::new() }
    }
}

pub(super) struct Pipeline<R> {
    pub(super) new_runner: Box<NewRunner<R>>,
    pub(super) to_outputs: fn(R) -> Vec<Envelope>,
    pub(super) outputs: Option<Outputs>,
}

impl<R: 'static> Pipeline<R> {
    pub(super) fn into_job(
        self,
        settings: Settings,
        subscriber: &Subscriber,
        topic: String,
        name: String,
    ) -> Result<Job> {
        let Settings { workers, has_state, key_of, batching, middleware } = settings;
        if let Some((misfit, why)) = find_misfit(&middleware, key_of.is_some(), batching.is_some()) {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                format!("the middleware {misfit} of topic {topic:?} {why}"),
            ));
        }
        let output_connection = self.outputs.as_ref().map(|outputs| outputs.publisher.connection().clone());
        let pipeline = Arc::new(self);
        let new_worker = Box::new(move || -> Box<dyn Worker> {
            Box::new(PipelineWorker {
                runner: RefCell::new((pipeline.new_runner)()),
                has_state,
                pipeline: Arc::clone(&pipeline),
                middleware: middleware.clone(),
            })
        });
        Ok(subscriber.job(topic, name, workers, Work { new_worker, has_state, key_of, batching, output_connection }))
    }
}

struct PipelineWorker<R> {
    runner: RefCell<Box<dyn Runner<R>>>,
    has_state: bool,
    pipeline: Arc<Pipeline<R>>,
    middleware: Vec<Layer>,
}

impl<R> PipelineWorker<R> {
    /// Runs the handler on one message, and publishes its outputs.
    fn run_one(&self, message: &Received, stop: &StopSignal) -> Result<(), HandlerError> {
        let pipeline = &self.pipeline;
        let batch = Batch::new(slice::from_ref(message));
        let returned = self.runner.borrow_mut().run(&batch);
        batch.into_failures().into_values().try_for_each(Err)?;
        let (mut envelopes, Some(outputs)) = ((pipeline.to_outputs)(returned?), &pipeline.outputs) else {
            return Ok(());
        };
        for envelope in &mut envelopes {
            self.middleware.iter().rev().try_for_each(|layer| layer.middleware.on_output(message, envelope))?;
        }
        outputs.publish(&envelopes, stop)
    }

    fn run_middleware(
        &self,
        message: &Received,
        batch: Option<&PendingResult>,
        may_run: MayRun,
    ) -> Result<Success, HandlerError> {
        let origin = &message.origin;
        let has_run = Cell::new(batch.is_some());
        // Publishing is the innermost step, so no middleware takes a message for done whose outputs were lost.
        let innermost = |message: &Received| {
            if !self.middleware.is_empty() && !may_run() {
                return Err(taken_back(has_run.get()));
            }
            has_run.set(true);
            self.run_one(message, &origin.stop)
        };
        Ok(match Next::within(&self.middleware, &innermost, origin, batch).run(message)? {
            Handled::Done => Success::Handled,
            Handled::Moved => Success::Moved,
        })
    }
}

/// No middleware retries or moves a message for this. A failure before it still counts, or one whose retries outlast the
/// consumer timeout would never be given up.
fn taken_back(has_failed: bool) -> HandlerError {
    let error = HandlerError::postponed("the broker has taken the message back", Duration::ZERO);
    if has_failed { error.with_fault(Fault::Stopping) } else { error }
}

impl<R> Worker for PipelineWorker<R> {
    fn is_prepared(&self) -> bool {
        !self.has_state || self.runner.borrow().is_prepared()
    }

    fn prepare(&self) -> Result<(), HandlerError> {
        self.runner.borrow_mut().prepare()
    }

    fn handle(&self, message: &Received, stop: &StopSignal, may_run: MayRun) -> Result<Success, HandlerError> {
        // Otherwise the whole input would be handled in vain, and dead-lettered.
        self.pipeline.outputs.iter().try_for_each(|outputs| outputs.stop_if_closed(stop))?;
        self.run_middleware(message, None, may_run)
    }

    fn admits_batches(&self) -> bool {
        built_ins(&self.middleware).all(|middleware| middleware.admits_batches())
    }

    fn before_batch(&self, size: usize, origin: &Origin) -> Result<(), HandlerError> {
        built_ins(&self.middleware).try_for_each(|middleware| middleware.before_batch(size, origin))
    }

    fn run_batch(&self, batch: &Batch) -> Result<(), HandlerError> {
        self.runner.borrow_mut().run(batch).map(drop)
    }

    fn after_batch(&self, message: &Received, result: BatchResult, may_run: MayRun) -> Result<Success, HandlerError> {
        self.run_middleware(message, Some(&PendingResult::new(result)), may_run)
    }
}
