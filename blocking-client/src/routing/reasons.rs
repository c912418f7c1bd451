//! Why a topic matches nothing or a fan-out is in use, where the lists of queues don't show that. Only a call that has
//! already failed comes here.

use std::time::Duration;

use super::address::Kind;
use super::cache::Freshness;
use super::listing::{Listing, Scope};
use super::{Address, FanoutName, QueueName, Routing, RoutingError, RoutingErrorKind};

/// A better message is not worth a long wait for the directory.
const DIRECTORY_TIMEOUT: Duration = Duration::from_secs(5);

impl Routing {
    pub(super) fn no_match(&self, address: &Address) -> RoutingError {
        let mut message = match &address.0 {
            Kind::Topic { namespace: None, .. } => {
                format!("no queue in the namespace {:?} matches the {address}", self.namespace())
            }
            Kind::Fanout(_) => format!("no queue is bound to the {address}"),
            _ => format!("no queue matches the {address}"),
        };
        if let Kind::Topic { namespace, pattern } = &address.0 {
            let namespace = namespace.as_deref().unwrap_or(self.namespace());
            let reason = self.read_last(&Scope::Queues, |listing| why_skipped(listing, namespace, pattern));
            message.extend(reason.flatten().map(|reason| format!(": {reason}")));
        }
        RoutingError::new(RoutingErrorKind::NoMatch, message)
    }

    pub(super) fn in_use(&self, fanout: &FanoutName) -> RoutingError {
        let brief = self.with_timeout(self.connection.timeout().min(DIRECTORY_TIMEOUT));
        let read = |listing: &Listing| Vec::from_iter(listing.bound_exchanges.iter().cloned());
        let exchanges = brief.look_up(&Scope::Fanout(fanout.clone()), Freshness::New, read).unwrap_or_default();
        let (names, advice) = (some_of(&exchanges), "Routing manages only queues, so unbind");
        let why = match exchanges.len() {
            0 => "queues or exchanges are bound to it: unbind them first".into(),
            1 => format!("the exchange {names} is bound to it. {advice} it on RabbitMQ's management page"),
            _ => format!("the exchanges {names} are bound to it. {advice} them on RabbitMQ's management page"),
        };
        RoutingError::new(RoutingErrorKind::InUse, format!("can't delete the fan-out {fanout:?} while {why}"))
    }
}

/// For a topic that matches nothing: why it skips the queues that have its segments in their names, if there are any.
fn why_skipped(listing: &Listing, namespace: &str, pattern: &str) -> Option<String> {
    let has_segments = |queue: &&QueueName| {
        queue.name().strip_prefix(pattern).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let (here, elsewhere): (Vec<_>, Vec<_>) =
        listing.queues.iter().filter(has_segments).partition(|queue| queue.namespace() == namespace);
    match (&here[..], &elsewhere[..]) {
        ([], []) => None,
        // A match has been created since.
        _ if !listing.topic(namespace, pattern).is_empty() => None,
        ([], _) => Some(format!("a topic stays in its namespace, so it skips {}", some_of(&elsewhere))),
        _ => Some(format!(
            "a topic skips dead-letter, retry and exclusive queues, so only a direct address reaches {}",
            some_of(&here)
        )),
    }
}

/// The first few names, which print with quotes.
fn some_of(names: &[impl std::fmt::Debug]) -> String {
    const FEW: usize = 3;
    let first = Vec::from_iter(names.iter().take(FEW).map(|name| format!("{name:?}"))).join(", ");
    if names.len() > FEW { format!("{first} and {} more", names.len() - FEW) } else { first }
}
