//! The account of a restore that did not restore everything.

use std::error::Error as StdError;
use std::fmt;

use super::sender::Tally;
use crate::admin::dump::line_ranges::{LineRanges, NO_END};
use crate::admin::dump::reader::Fault;
use crate::{Error, ErrorKind};

/// Why no more lines were read.
pub(super) enum Ending {
    Complete,
    Input(Fault),
    /// The caller or the broker ended it.
    Halted,
}

/// Why a [`Restore`](crate::admin::Restore) did not restore everything, and how far it came.
#[derive(Clone, Debug)]
pub struct RestoreError(Box<Account>);

#[derive(Clone, Debug)]
struct Account {
    queue: String,
    cause: Error,
    restored: u64,
    skipped: u64,
    in_doubt: u64,
    remaining: Option<LineRanges>,
    after_bad_line: Option<LineRanges>,
    is_cut_short: bool,
}

impl RestoreError {
    pub(super) fn at_start(queue: &str, cause: Error, lines: LineRanges) -> RestoreError {
        RestoreError(Box::new(Account { remaining: Some(lines), ..Account::new(queue, cause) }))
    }

    /// What went wrong. Its kind is [`InvalidInput`](ErrorKind::InvalidInput) for a fault of the input, and
    /// [`Interrupted`](ErrorKind::Interrupted) after a stop.
    pub fn error(&self) -> &Error {
        &self.0.cause
    }

    /// How many messages the broker has confirmed.
    pub fn restored(&self) -> u64 {
        self.0.restored
    }

    /// How many messages the broker can't take. Each was logged with its line.
    pub fn skipped(&self) -> u64 {
        self.0.skipped
    }

    /// How many messages were sent and got no answer. They may be in the queue, and their lines also
    /// [remain](Self::remaining).
    pub fn in_doubt(&self) -> u64 {
        self.0.in_doubt
    }

    /// The lines that are still to be restored, to give to [`Restore::lines`](crate::admin::Restore::lines).
    /// `None` if there are none.
    pub fn remaining(&self) -> Option<&LineRanges> {
        self.0.remaining.as_ref()
    }

    /// If a bad line ended the restore, the lines that remain without that one.
    pub fn after_bad_line(&self) -> Option<&LineRanges> {
        self.0.after_bad_line.as_ref()
    }

    /// Whether the input ended within a dump. The lines that remain are then those of a whole copy.
    pub fn is_cut_short(&self) -> bool {
        self.0.is_cut_short
    }
}

impl Account {
    fn new(queue: &str, cause: Error) -> Account {
        Account {
            queue: queue.into(),
            cause,
            restored: 0,
            skipped: 0,
            in_doubt: 0,
            remaining: None,
            after_bad_line: None,
            is_cut_short: false,
        }
    }
}

/// The result of a restore of `chosen`, which did all that it could with the lines before `line`.
pub(super) fn conclude(
    queue: &str,
    chosen: &LineRanges,
    line: u64,
    ending: Ending,
    first_flaw: Option<String>,
    tally: Tally,
) -> Result<u64, RestoreError> {
    let Tally { restored, skipped, unacked, in_doubt, halt } = tally;
    let unread = (!matches!(ending, Ending::Complete)).then_some(line..=NO_END);
    let remaining = chosen.within(unacked.into_iter().chain(unread));
    let of_input = |why| Account::new(queue, Error::new(ErrorKind::InvalidInput, why));
    let account = match (halt, ending) {
        (Some(cause), _) => Account::new(queue, cause),
        (None, Ending::Halted) => Account::new(queue, Error::new(ErrorKind::Interrupted, "it was stopped")),
        (None, Ending::Input(Fault::BadLine(why))) => {
            Account { after_bad_line: chosen.within([line + 1..=NO_END]), ..of_input(format!("line {line}: {why}")) }
        }
        (None, Ending::Input(Fault::CutShort(why))) => Account { is_cut_short: true, ..of_input(why) },
        (None, Ending::Input(Fault::Format(why))) => of_input(format!("line {line}: {why}")),
        (None, Ending::Input(Fault::Io(cause))) => {
            Account::new(queue, Error::caused_by(ErrorKind::InvalidInput, format!("can't read line {line}"), cause))
        }
        (None, Ending::Complete) => match (first_flaw, &skipped) {
            (Some(flaw), _) => of_input(flaw),
            (None, Some((_, first))) => Account::new(queue, first.clone()),
            (None, None) => return Ok(restored),
        },
    };
    let skipped = skipped.map_or(0, |(count, _)| count);
    Err(RestoreError(Box::new(Account { restored, skipped, in_doubt, remaining, ..account })))
}

impl fmt::Display for RestoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Account { queue, cause, restored, skipped, in_doubt, .. } = &*self.0;
        write!(f, "restored {restored} message{} to {queue:?}", if *restored == 1 { "" } else { "s" })?;
        if *skipped > 0 {
            write!(f, ", skipped {skipped}")?;
        }
        if *in_doubt > 0 {
            write!(f, ", and {in_doubt} more may have arrived")?;
        }
        f.write_str(": ")?;
        fmt::Display::fmt(cause, f)
    }
}

impl StdError for RestoreError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.cause.source()
    }
}
