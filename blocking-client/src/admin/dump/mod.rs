//! Backups of a queue as JSON Lines. `docs/dump-format.md` describes the format.

mod encode;
mod escape;
mod format;
mod writer;

pub use self::writer::DumpWriter;
