//! What every benchmark driver shares, so that all do the same work and are timed alike.
//!
//! A driver connects, declares [`Job::tally`], starts a [`Meter`], does the work, declares the tally again until
//! [`Job::done`], and reports. It panics on any failure, which fails the benchmark.

mod completion;
mod job;
mod meter;

pub use job::{Job, Workload};
pub use meter::{Meter, peak_rss_mib_in};

/// Publishes go to this durable queue through the default exchange. Declaring it tells how many have arrived.
pub const SINK: &str = "published";
/// The content type of every message. Its only other property is delivery mode 1.
pub const CONTENT_TYPE: &str = "application/octet-stream";
/// How many publishes may be unconfirmed, and the consumer's prefetch.
pub const WINDOW: u64 = 1000;
/// How many threads or tasks publish in [`Workload::Threads`].
pub const THREADS: u64 = 4;

/// Whether the comma-separated list in `$VARIANT` has this word.
pub fn variant(word: &str) -> bool {
    std::env::var("VARIANT").is_ok_and(|list| list.split(',').any(|listed| listed == word))
}
