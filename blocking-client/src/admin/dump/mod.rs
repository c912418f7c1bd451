//! Backups of a queue as JSON Lines. `docs/dump-format.md` describes the format.

mod decode;
mod encode;
mod escape;
mod format;
mod json;
mod line_ranges;
mod reader;
mod restore;
#[cfg(test)]
mod tests;
mod writer;

pub use self::line_ranges::LineRanges;
pub use self::restore::{Restore, RestoreError, RestoreProgress};
pub use self::writer::DumpWriter;
