//! What a preview says of the queues that a topic skips. A publish gets its reason from routing's error, but a preview
//! does not fail.

use harebell::routing::{QueueName, Routing};

/// Why a topic does not reach the listed queues that have its segments in their names, if there are any.
pub(super) fn skipped_queues(routing: &Routing, topic: &str, matches: &[QueueName]) -> Option<String> {
    let (stem, mut skipped) = (routing.queue_name(topic).ok()?, routing.all_queues().ok()?);
    let below = format!("{}.", stem.name());
    skipped.retain(|queue| queue.name() == stem.name() || queue.name().starts_with(&below));
    let is_here = |queue: &&QueueName| queue.namespace() == stem.namespace() && matches.binary_search(queue).is_err();
    let (rule, queue, count) = match skipped.iter().find(is_here) {
        Some(queue) => (
            "a topic skips dead-letter, retry and exclusive queues, so only a direct address reaches",
            queue,
            skipped.iter().filter(is_here).count(),
        ),
        None if matches.is_empty() => ("a topic stays in its namespace, so it skips", skipped.first()?, skipped.len()),
        None => return None,
    };
    let rest = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
    Some(format!("{rule} {queue:?}{rest}"))
}
