//! Which queues an address matches.

use super::address::{Direct, Kind};
use super::cache::Freshness;
use super::listing::Scope;
use super::{Address, QueueName, Routing, RoutingError, ToFanoutName, ToQueueName};

impl Routing {
    /// The queues that a publish to `address` would go to now, in order. There are none if a topic matches nothing or
    /// a fan-out is empty; a queue or fan-out that does not exist is an error.
    pub fn matches(&self, address: &Address) -> Result<Vec<QueueName>, RoutingError> {
        let queues = self.resolve(address)?;
        if let Kind::Direct(_) = address.0 {
            queues.iter().try_for_each(|queue| self.require_queue(queue))?;
        }
        Ok(queues)
    }

    /// As [`matches`](Self::matches), but it takes a direct address's queue to exist.
    pub(super) fn resolve(&self, address: &Address) -> Result<Vec<QueueName>, RoutingError> {
        let unless_empty = Freshness::RecentIf(|queues: &Vec<QueueName>| !queues.is_empty());
        match &address.0 {
            Kind::Direct(Direct::Bare(name)) => Ok(vec![QueueName::join(self.namespace(), name)?]),
            Kind::Direct(Direct::Whole(queue)) => Ok(vec![queue.to_queue_name(self.namespace())?]),
            Kind::Topic { namespace, pattern } => {
                let namespace = namespace.as_deref().unwrap_or(self.namespace());
                self.look_up(&Scope::Queues, unless_empty, |listing| listing.topic(namespace, pattern))
            }
            Kind::Fanout(fanout) => self.members(&fanout.to_fanout_name()?),
        }
    }
}
