//! Whether the broker is waiting for a client, or a client for the broker.

use super::link::Path;
use super::{Engine, LinkId};

impl Engine {
    /// What is under way between the broker and its clients, if anything is. A client that is observed can say for
    /// itself which of its deliveries are work.
    pub(crate) fn unfinished_work(&self, is_observed: impl Fn(LinkId) -> bool) -> Option<String> {
        let others = self.links.iter().filter(|(id, _)| !is_observed(**id));
        let mut channels = others.flat_map(|(_, link)| link.channels.values());
        if let Some(delivery) = channels.find_map(|channel| channel.held().next()) {
            return Some(format!("a delivery from queue {:?} is not settled", delivery.queue_name));
        }
        self.links
            .values()
            .filter(|link| link.path != Path::HalfOpen)
            .any(|link| !link.unread.is_empty() || !link.unsent().is_empty())
            .then(|| "a link has bytes that are not read".into())
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.faults.stopped
    }
}
