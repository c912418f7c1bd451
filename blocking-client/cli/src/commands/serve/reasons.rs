//! The true reason, where routing's own would not fit what the client sees in the lists.

use harebell::Topology;
use harebell::routing::{QueueName, Routing};

/// The first few names, quoted.
fn some_of<T: AsRef<str>>(names: &[T]) -> String {
    let first: Vec<_> = names.iter().take(3).map(|name| format!("{:?}", name.as_ref())).collect();
    match names.len() - first.len() {
        0 => first.join(", "),
        rest => format!("{} and {rest} more", first.join(", ")),
    }
}

/// Why a fan-out is in use, if exchanges are bound to it. Its list of queues does not show those.
pub(super) fn bound_exchanges(topology: &Topology, fanout: &str) -> Option<String> {
    let bound = topology.bindings().iter().filter(|binding| binding.source() == fanout && !binding.is_to_queue());
    let exchanges: Vec<_> = bound.map(|binding| binding.destination()).collect();
    let (subject, object) = match exchanges.len() {
        0 => return None,
        1 => (format!("the exchange {} is", some_of(&exchanges)), "it"),
        _ => (format!("the exchanges {} are", some_of(&exchanges)), "them"),
    };
    Some(format!(
        "can't delete the fan-out {fanout:?} while {subject} bound to it. Only queues are managed here, so unbind \
         {object} on RabbitMQ's management page"
    ))
}

/// Why a topic does not reach the listed queues that have its segments in their names, if there are any.
pub(super) fn skipped_queues(routing: &Routing, topic: &str, matches: &[QueueName]) -> Option<String> {
    let (stem, queues) = (routing.queue_name(topic).ok()?, routing.all_queues().ok()?);
    let is_below = |queue: &&QueueName| {
        queue.name().strip_prefix(stem.name()).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let skipped = queues.iter().filter(is_below).filter(|queue| matches.binary_search(queue).is_err());
    let (here, elsewhere): (Vec<_>, Vec<_>) = skipped.partition(|queue| queue.namespace() == stem.namespace());
    let names = |queues: Vec<&QueueName>| some_of(&queues.into_iter().map(QueueName::as_str).collect::<Vec<_>>());
    if !here.is_empty() {
        let rule = "a topic skips dead-letter, retry and exclusive queues";
        return Some(format!("{rule}, so only a direct address reaches {}", names(here)));
    }
    (matches.is_empty() && !elsewhere.is_empty())
        .then(|| format!("a topic stays in its namespace, {:?}, so it skips {}", stem.namespace(), names(elsewhere)))
}
