//! Publishing what a handler returns, and whose fault it is if that fails.

use crate::observer::{Observer, Token};
use crate::pubsub::error::{Fault, HandlerError};
use crate::pubsub::format::Envelope;
use crate::pubsub::publishing::Publisher;
use crate::pubsub::stop_signal::StopSignal;
use crate::{Error, ErrorKind};

/// Where a route's outputs go.
pub(super) struct Outputs {
    topic: String,
    pub(super) publisher: Publisher,
    /// Has the testkit wait for handlers before it skips time, since an output may have a delay.
    _observed: Option<Token>,
}

impl Outputs {
    pub(super) fn new(topic: String, publisher: Publisher) -> Outputs {
        let observed = publisher.connection().driver().observer().map(Observer::delay_token);
        Outputs { topic, publisher, _observed: observed }
    }

    pub(super) fn stop_if_closed(&self, stop: &StopSignal) -> Result<(), HandlerError> {
        let cause = self.publisher.end();
        stop.raise_for(cause.map(|cause| Error::caused_by(cause.kind(), "its publisher has closed", cause)))
    }

    pub(super) fn publish(&self, envelopes: &[Envelope], stop: &StopSignal) -> Result<(), HandlerError> {
        let Err(error) = self.publisher.publish_outputs(&self.topic, envelopes, stop) else { return Ok(()) };
        self.stop_if_closed(stop)?;
        let fault = match error.cause.kind() {
            _ if error.is_final => Fault::Unsendable,
            // A marshaler or a hook has failed, which counts as the handler's failure and not the broker's.
            ErrorKind::Hook | ErrorKind::NotText | ErrorKind::Malformed => Fault::Passing,
            ErrorKind::Timeout if stop.is_raised() => Fault::Stopping,
            _ => Fault::Output,
        };
        Err(HandlerError::from(error.cause).with_fault(fault))
    }
}
