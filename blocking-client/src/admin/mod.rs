//! The jobs of an operator. None of them can lose a message.

#[cfg(feature = "dump")]
mod dump;

#[cfg(feature = "dump")]
pub use self::dump::DumpWriter;
