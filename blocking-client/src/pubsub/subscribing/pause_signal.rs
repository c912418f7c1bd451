//! Ends the waits of a subscription's workers when it is paused, or when the broker has taken their messages back.

use crossbeam_channel::Receiver;

use crate::sync::{Doorbell, Mutex, lock};

/// Nothing is ever sent on its doorbell. A pause drops that, which wakes all who wait.
#[derive(Debug)]
pub(crate) struct PauseSignal(Mutex<(Option<Doorbell>, Receiver<()>)>);

fn not_paused() -> (Option<Doorbell>, Receiver<()>) {
    let (doorbell, receiver) = Doorbell::new();
    (Some(doorbell), receiver)
}

impl Default for PauseSignal {
    fn default() -> PauseSignal {
        PauseSignal(Mutex::new(not_paused()))
    }
}

impl PauseSignal {
    pub(super) fn set(&self, is_paused: bool) {
        let mut ends = lock(&self.0);
        if is_paused {
            ends.0 = None;
        } else if ends.0.is_none() {
            *ends = not_paused();
        }
    }

    /// Ends the waits that have begun, and no later ones.
    pub(super) fn end_waits(&self) {
        let mut ends = lock(&self.0);
        if ends.0.is_some() {
            *ends = not_paused();
        }
    }

    /// Ready if it is paused now, or else from the next pause or [`end_waits`](Self::end_waits) on.
    pub(crate) fn paused(&self) -> Receiver<()> {
        lock(&self.0).1.clone()
    }
}
