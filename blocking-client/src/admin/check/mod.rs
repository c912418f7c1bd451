//! Finds the settings of a virtual host that would lose messages.

mod finding;
mod rules;
mod wording;

use std::time::Duration;

pub use self::finding::{Finding, FindingKind};
use super::dead_lettering::DeadLettering;
use crate::Result;
use crate::routing::Directory;

/// Finds what would lose messages in the directory's virtual host, in the order of the queues' names. [`FindingKind`]
/// lists what it looks for. It asks only the directory, and changes nothing.
///
/// A dead-letter queue is one for which [`QueueStatus::is_dead_letter_queue`](super::QueueStatus::is_dead_letter_queue)
/// holds. A retry queue has a dead-letter exchange, and either has a word such as `retry`, `wait` or `delay` in its name,
/// or sends expired messages back to the queue that they came from.
///
/// Where a route depends on the message, as through a headers exchange, any binding is taken to match.
///
/// ```
/// use std::time::Duration;
/// use harebell::Queue;
/// use harebell::admin::{self, FindingKind};
/// # let directory = harebell_testkit::Broker::new();
/// # let channel = directory.connect()?.channel()?;
///
/// channel.declare_queue(Queue::durable("orders").dead_letter_exchange("misspelled"))?;
///
/// let findings = admin::check(&directory, Duration::from_secs(30))?;
/// assert_eq!((findings[0].queue(), findings[0].kind()), ("orders", FindingKind::UnroutableDeadLetters));
/// println!("{} {}", findings[0].problem(), findings[0].fix());
/// # Ok::<(), harebell::Error>(())
/// ```
pub fn check(directory: &dyn Directory, timeout: Duration) -> Result<Vec<Finding>> {
    let definitions = directory.definitions(timeout)?;
    let major = definitions.version().split('.').next().and_then(|major| major.parse::<u32>().ok());
    let is_before_4 = major.is_some_and(|major| major < 4);
    let dead_lettering = DeadLettering::new(definitions.queues(), definitions.topology());
    let queues = definitions.queues().iter();
    let mut findings: Vec<_> = queues.flat_map(|queue| rules::findings(queue, &dead_lettering, is_before_4)).collect();
    findings.sort_by(|left, right| (left.queue(), left.kind()).cmp(&(right.queue(), right.kind())));
    Ok(findings)
}
