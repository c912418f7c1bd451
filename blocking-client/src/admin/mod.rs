//! The jobs of an operator. None of them can lose a message.

mod backlog;
mod check;
mod dead_lettering;
#[cfg(feature = "dump")]
mod dump;
mod status;

pub use self::backlog::Backlog;
pub use self::check::{Finding, FindingKind, check};
#[cfg(feature = "dump")]
pub use self::dump::{DumpWriter, LineRanges, Restore, RestoreError, RestoreProgress};
pub use self::status::{QueueStatus, queue_statuses};
