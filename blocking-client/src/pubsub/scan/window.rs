//! How many messages to take at once. Each window costs a few round trips, and is in memory as a whole.

use crate::Delivery;

const MOST_MESSAGES: usize = 2000;
const MOST_BYTES: usize = 8 << 20;
/// Decoded headers take several times the room of encoded ones.
const HEADER_GROWTH: usize = 6;
const GROWTH: usize = 4;

/// From this size on, the next window is asked for while the last is worked on.
pub(super) const SMALLEST_AHEAD: usize = 500;

/// Nothing is known of the messages before the first is seen.
pub(super) const FIRST: usize = 1;

/// The largest window for a queue whose messages have this size on average. The first may be much smaller than the rest.
pub(super) fn largest(mean_size: u64) -> usize {
    (MOST_BYTES as u64 / mean_size.max(1)).max(1) as usize
}

/// The size of the window after one of `size` that brought these messages. It assumes that the next are no larger.
///
/// A quorum queue has the messages that were given back at its head. While those may be at a delivery limit they are
/// taken one by one, since a message that is in hand goes back if the process is killed.
pub(super) fn next(size: usize, messages: &[Delivery], may_be_at_limit: impl Fn(&Delivery) -> bool) -> usize {
    if messages.iter().any(may_be_at_limit) {
        return 1;
    }
    let bytes = |message: &Delivery| message.body().len() + HEADER_GROWTH * message.raw_properties().len();
    let largest = messages.iter().map(bytes).max().unwrap_or(0).max(1);
    (size * GROWTH).min(MOST_BYTES / largest).clamp(1, MOST_MESSAGES)
}
