//! Publishing a dump to a queue. However it ends, each line is accounted for: restored, skipped, or still to do.

mod error;
mod sender;
mod target;

use std::fmt;
use std::io::Read;
use std::sync::Arc;

use log::Level::Warn;

use self::error::Ending;
pub use self::error::RestoreError;
pub use self::sender::RestoreProgress;
use self::sender::Sender;
use self::target::Target;
use super::line_ranges::LineRanges;
use super::reader::{Item, Reader};
use crate::Connection;
use crate::contain::log_contained;
use crate::log_target::ADMIN;
use crate::routing::Directory;

/// Publishes the messages of a dump to one queue, in order and with confirms. It also reads what the commands
/// `harebell consume --json` and `harebell dead list --json` print.
///
/// A message comes back with its body, properties and typed headers, by the default exchange. `CC` and another user's
/// id move to the headers `x-harebell-cc` and `x-harebell-user-id`. `BCC`, delivery counts and a stream's offset are
/// removed. A message that the broker can't take is logged under `harebell::admin`, and the rest go on.
///
/// ```
/// use harebell::admin::Restore;
/// # let connection = harebell_testkit::Broker::new().connect()?;
/// # connection.channel()?.declare_queue(harebell::Queue::durable("orders"))?;
///
/// let dump = r#"{"format":"harebell-dump","version":1,"queue":"orders"}
/// {"properties":{"delivery_mode":2},"body":"two teas"}
/// {"end":"harebell-dump","messages":1}"#;
///
/// let restored = Restore::new(&connection, "orders").run(dump.as_bytes())?;
/// assert_eq!(restored, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Restore {
    connection: Connection,
    queue: String,
    lines: LineRanges,
    directory: Option<Arc<dyn Directory>>,
}

impl Restore {
    /// A restore to `queue`, which must exist when it is run.
    pub fn new(connection: &Connection, queue: &str) -> Restore {
        Restore { connection: connection.clone(), queue: queue.into(), lines: LineRanges::all(), directory: None }
    }

    /// Restores only the messages on these lines, such as those that [remain](RestoreError::remaining) after a failure.
    #[must_use]
    pub fn lines(mut self, lines: LineRanges) -> Restore {
        self.lines = lines;
        self
    }

    /// Where to learn the queue's length limit. The restore then ends before the queue would drop its oldest message.
    /// Without it, such a loss is only logged afterwards.
    #[must_use]
    pub fn directory(mut self, directory: impl Directory) -> Restore {
        self.directory = Some(Arc::new(directory));
        self
    }

    /// Restores all of `input`, and gives the number of messages. It succeeds only if the broker has confirmed each
    /// one, and each dump in the input is whole. No message is sent twice, so a lost link can end it.
    pub fn run(&self, input: impl Read) -> Result<u64, RestoreError> {
        self.run_while(input, |_| true)
    }

    /// As [`run`](Self::run), until `go_on` gives `false`. It then waits for the messages that are on the way, unless
    /// the broker is silent for 3 seconds.
    ///
    /// `go_on` is called before each read from the input, for each line, and ten times a second during a wait for
    /// confirms. An input that may be idle can fail with [`Interrupted`](std::io::ErrorKind::Interrupted) now and then,
    /// so that it is called then too.
    pub fn run_while(
        &self,
        input: impl Read,
        mut go_on: impl FnMut(RestoreProgress) -> bool,
    ) -> Result<u64, RestoreError> {
        let target = Target::check(&self.connection, &self.queue, self.directory.as_deref());
        let target = target.map_err(|cause| RestoreError::at_start(&self.queue, cause, self.lines.clone()))?;
        let mut sender = Sender::new(&self.connection, target, &mut go_on);
        let mut reader = Reader::new(input, self.lines.clone());
        let mut first_flaw = None;
        let (line, ending) = loop {
            let (line, item) = reader.next();
            let goes_on = match item {
                Ok(Item::End) => break (line, Ending::Complete),
                Err(fault) => break (line, Ending::Input(fault)),
                Ok(Item::Message(message)) => sender.send(line, message),
                Ok(Item::Nothing) => sender.poll(line),
                Ok(Item::Flaw(flaw)) => {
                    log_contained!(target: ADMIN, Warn, "{flaw}");
                    first_flaw.get_or_insert(flaw);
                    sender.poll(line)
                }
            };
            if !goes_on {
                break (line, Ending::Halted);
            }
        };
        error::conclude(&self.queue, &self.lines, line, ending, first_flaw, sender.finish())
    }
}

impl fmt::Debug for Restore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Restore").field("queue", &self.queue).field("lines", &self.lines).finish_non_exhaustive()
    }
}
