//! Writing a dump. It gets its last line only if every line before it was written.

use std::fmt;
use std::io::{self, BufWriter, IntoInnerError, Write};

use serde::Serialize;

use super::encode::Line;
use super::escape::write_line;
use super::format::{NAME, VERSION};
use crate::Content;

const BUFFER: usize = 64 << 10;

#[derive(Serialize)]
struct FirstLine<'a> {
    format: &'a str,
    version: u64,
    queue: &'a str,
}

#[derive(Serialize)]
struct LastLine<'a> {
    end: &'a str,
    messages: u64,
}

/// Writes messages as a dump: JSON Lines that keep every property, header type and byte.
///
/// It buffers its output. Without [`finish`](Self::finish) the dump has no last line, and is read as cut short.
///
/// ```
/// use harebell::admin::DumpWriter;
/// # use harebell::{Connection, Message, Queue};
/// # let broker = harebell_testkit::Broker::new();
/// # let channel = Connection::open(&broker.uri()?)?.channel()?;
/// # let orders = channel.declare_queue(Queue::durable("orders"))?;
/// # channel.publish(Message::new("two teas").to(&orders))?.wait()?;
/// # let consumer = channel.consume(&orders)?;
/// # let delivery = consumer.recv()?;
///
/// let mut dump = DumpWriter::new(Vec::new(), "orders")?;
/// dump.write(&delivery)?;
/// let text = String::from_utf8(dump.finish()?)?;
///
/// assert!(text.contains(r#""body":"two teas""#));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct DumpWriter<W: Write> {
    output: BufWriter<W>,
    count: u64,
    has_failed: bool,
}

impl<W: Write> DumpWriter<W> {
    /// Starts a dump. `queue` is noted in it, for whoever reads the file.
    pub fn new(output: W, queue: &str) -> io::Result<DumpWriter<W>> {
        let mut writer = DumpWriter { output: BufWriter::with_capacity(BUFFER, output), count: 0, has_failed: false };
        writer.write_line(&FirstLine { format: NAME, version: VERSION, queue })?;
        Ok(writer)
    }

    /// Adds a message. Only the output can make it fail, and then every later call fails too.
    pub fn write(&mut self, message: &Content) -> io::Result<()> {
        Line::with(message, |line| self.write_message(line))
    }

    pub(super) fn write_message(&mut self, line: &Line) -> io::Result<()> {
        self.write_line(line)?;
        self.count += 1;
        Ok(())
    }

    /// Writes the last line, flushes the output and gives it back.
    pub fn finish(mut self) -> io::Result<W> {
        self.write_line(&LastLine { end: NAME, messages: self.count })?;
        self.output.flush()?;
        self.output.into_inner().map_err(IntoInnerError::into_error)
    }

    fn write_line(&mut self, line: &impl Serialize) -> io::Result<()> {
        if self.has_failed {
            return Err(io::Error::other("the dump is incomplete, since an earlier write failed"));
        }
        write_line(&mut self.output, line).inspect_err(|_| self.has_failed = true)
    }
}

impl<W: Write> fmt::Debug for DumpWriter<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DumpWriter").field("count", &self.count).finish_non_exhaustive()
    }
}
