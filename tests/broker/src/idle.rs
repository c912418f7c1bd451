//! Tells when the broker and its clients have nothing left to do.
//!
//! They have separate locks, so the broker is looked at before the clients and again after them. If no bytes moved in
//! between, no work can have passed from one to another unseen.

use std::thread;
use std::time::{Duration, Instant};

use harebell::Observer;

use crate::shared::Shared;

/// Clients don't announce that they have finished.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// On a time-out, says what was not finished.
pub(crate) fn wait(broker: &Shared, clients: &Observer, timeout: Duration) -> Result<(), String> {
    let start = Instant::now();
    loop {
        match check_idle(broker, clients) {
            Err(_) if start.elapsed() < timeout => thread::sleep(POLL_INTERVAL),
            result => return result,
        }
    }
}

fn check_idle(broker: &Shared, clients: &Observer) -> Result<(), String> {
    let transfers = check_broker(broker)?;
    if let Some(work) = clients.unfinished_work() {
        return Err(format!("a client {work}"));
    }
    if check_broker(broker)? == transfers { Ok(()) } else { Err("a client is still sending or receiving".into()) }
}

/// If the broker is idle, gives its count of transfers.
fn check_broker(broker: &Shared) -> Result<u64, String> {
    let state = broker.lock();
    if state.ports.keys().any(|link| state.engine.has_hung_up(*link)) {
        return Err("a client has yet to see that its link has ended".into());
    }
    let is_observed = |link| state.ports.get(&link).is_some_and(|port| port.is_observed);
    state.engine.unfinished_work(is_observed).map_or(Ok(state.transfers), Err)
}
