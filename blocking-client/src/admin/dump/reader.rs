//! Reading dumps line by line, as people save and join them. A dump that is not whole is never taken for whole.

use std::io::{self, BufRead, BufReader, Read};

use serde::de::IgnoredAny;

use super::decode::{self, Record, Stored};
use super::format::VERSION;
use super::json;
use super::line_ranges::LineRanges;

/// The longest line. It holds the largest message that RabbitMQ can be set to take, of 512 MiB, with its properties.
const MAX_LINE: usize = 1280 << 20;
/// How much is read at a time, and how much of a long line's buffer is kept for the next.
const BUFFER: usize = 64 << 10;
const KEPT: usize = 4 << 20;

const UTF_8_MARK: &[u8] = b"\xEF\xBB\xBF";
const START_OF_DUMP: &[u8] = br#"{"format":"harebell-dump","#;

pub(super) enum Item<'a> {
    Message(Stored<'a>),
    /// There is no message yet. The line was of another kind or was not chosen, or it has not ended.
    Nothing,
    /// A dump is cut short or miscounted, and what follows can still be read.
    Flaw(String),
    End,
}

/// Why the reading ends early.
#[derive(Debug)]
pub(super) enum Fault {
    /// The lines after it may be good.
    BadLine(String),
    /// The input ends within a dump.
    CutShort(String),
    /// This line and those after it are not in a format that can be read.
    Format(String),
    Io(io::Error),
}

pub(super) struct Reader<R> {
    lines: Lines<R>,
    dumps: Dumps,
    chosen: LineRanges,
}

impl<R: Read> Reader<R> {
    pub(super) fn new(input: R, chosen: LineRanges) -> Reader<R> {
        let input = BufReader::with_capacity(BUFFER, input);
        let lines = Lines { input, line: Vec::new(), number: 0, is_whole: true, limit: MAX_LINE };
        Reader { lines, dumps: Dumps::default(), chosen }
    }

    #[cfg(test)]
    pub(super) fn with_max_line(mut self, limit: usize) -> Reader<R> {
        self.lines.limit = limit;
        self
    }

    /// The next item, and the number of its line. It reads from the input once at most.
    pub(super) fn next(&mut self) -> (u64, Result<Item<'_>, Fault>) {
        let number = self.lines.advance();
        let Some(next_chosen) = self.chosen.next_from(number) else { return (number, Ok(Item::End)) };
        let item = match self.lines.read() {
            Ok(Step::Partial) => Ok(Item::Nothing),
            Ok(Step::End) => self.dumps.end(),
            // A line that is not chosen still starts or ends a dump, and counts in it.
            Ok(Step::Line(line)) => match self.dumps.read(line, number) {
                Ok(Item::Message(_)) | Err(Fault::BadLine(_)) if number < next_chosen => Ok(Item::Nothing),
                item => item,
            },
            Err(fault) => Err(fault),
        };
        (number, item)
    }
}

struct Lines<R> {
    input: BufReader<R>,
    line: Vec<u8>,
    number: u64,
    is_whole: bool,
    limit: usize,
}

enum Step<'a> {
    /// With its line feed, unless it is the last and has none.
    Line(&'a [u8]),
    Partial,
    End,
}

impl<R: Read> Lines<R> {
    /// Goes to the next line if this one is whole, and gives the number.
    fn advance(&mut self) -> u64 {
        if std::mem::take(&mut self.is_whole) {
            self.number += 1;
            self.line.clear();
            self.line.shrink_to(KEPT);
        }
        self.number
    }

    fn read(&mut self) -> Result<Step<'_>, Fault> {
        let mut available = match self.input.fill_buf() {
            Ok(available) => available,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(Step::Partial),
            Err(error) => return Err(Fault::Io(error)),
        };
        let taken = available.read_until(b'\n', &mut self.line).map_err(Fault::Io)?;
        self.input.consume(taken);
        if self.line.len() > self.limit {
            return Err(Fault::Format(format!("it is longer than the limit of {} MiB", self.limit >> 20)));
        }
        self.is_whole = taken == 0 || self.line.ends_with(b"\n");
        // A large file of another kind is not to be read whole in search of a line feed.
        if self.number == 1 && !self.is_whole && self.line.len() > KEPT && !trim(&self.line[..KEPT]).starts_with(b"{") {
            return Err(Fault::Format(other_format(&self.line).unwrap_or("it is not a JSON object").into()));
        }
        Ok(match self.is_whole {
            true if self.line.is_empty() => Step::End,
            true => Step::Line(&self.line),
            false => Step::Partial,
        })
    }
}

/// Where the input stands among the dumps in it. Messages may also lie outside of any.
#[derive(Default)]
struct Dumps {
    open: Option<Dump>,
    has_read_any: bool,
}

#[derive(Clone, Copy)]
struct Dump {
    first_line: u64,
    messages: u64,
}

impl Dump {
    fn cut_short(self) -> String {
        format!("the dump that starts on line {} is cut short: its last line is missing", self.first_line)
    }
}

impl Dumps {
    fn read<'a>(&mut self, line: &'a [u8], number: u64) -> Result<Item<'a>, Fault> {
        let text = trim(line);
        if text.is_empty() {
            return Ok(Item::Nothing);
        }
        self.has_read_any = true;
        let record = match json::parse(text) {
            Ok(json) => decode::record(json),
            Err(error) if error.is_eof() && !line.ends_with(b"\n") => {
                return Err(Fault::CutShort(format!("the dump is cut short: it ends in the middle of line {number}")));
            }
            Err(error) => match (other_format(text), split_joined(text)) {
                (Some(why), _) => return Err(Fault::Format(why.into())),
                (None, Some((end, start))) => return self.read_joined(end, start, number),
                (None, None) => Err(not_json(text, &error)),
            },
        };
        self.take(record, number)
    }

    fn take<'a>(&mut self, record: Result<Record<'a>, String>, number: u64) -> Result<Item<'a>, Fault> {
        if let (Some(dump), Ok(Record::Message(_)) | Err(_)) = (&mut self.open, &record) {
            dump.messages += 1;
        }
        match record.map_err(Fault::BadLine)? {
            Record::Message(message) => Ok(Item::Message(message)),
            Record::First => {
                let earlier = self.open.replace(Dump { first_line: number, messages: 0 });
                Ok(earlier.map_or(Item::Nothing, |dump| Item::Flaw(dump.cut_short())))
            }
            Record::LaterVersion(version) => Err(Fault::Format(format!(
                "the dump has version {version} of the format, and this release reads only version {VERSION}; use a \
                 newer harebell"
            ))),
            Record::Last { messages } => Ok(match self.open.take() {
                Some(dump) if dump.messages != messages => Item::Flaw(format!(
                    "the dump that starts on line {} was changed: its last line counts {messages}, but it holds {}",
                    dump.first_line, dump.messages
                )),
                _ => Item::Nothing,
            }),
        }
    }

    /// `cat` puts the `start` of a dump on the same line as the `end` of a file that has no last line feed.
    fn read_joined<'a>(&mut self, end: &'a [u8], start: &'a [u8], number: u64) -> Result<Item<'a>, Fault> {
        let record = |text| json::parse(text).map_err(|error| not_json(text, &error)).and_then(decode::record);
        let of_end = match record(trim(end)) {
            Ok(last @ Record::Last { .. }) => self.take(Ok(last), number)?,
            Ok(Record::Message(message)) if self.open.is_none() => Item::Message(message),
            _ => {
                self.open = None;
                Item::Flaw(format!("a dump is cut short within line {number}, where the next one starts"))
            }
        };
        self.take(record(start), number).map(|_| of_end)
    }

    fn end(&self) -> Result<Item<'static>, Fault> {
        match self.open {
            Some(dump) => Err(Fault::CutShort(dump.cut_short())),
            None if self.has_read_any => Ok(Item::End),
            None => Err(Fault::CutShort("the input is empty, and even the dump of an empty queue is not".into())),
        }
    }
}

/// Without white space and byte order marks. Joined files can have one of those on any line.
fn trim(line: &[u8]) -> &[u8] {
    let line = line.strip_prefix(UTF_8_MARK).unwrap_or(line).trim_ascii();
    line.strip_suffix(UTF_8_MARK).unwrap_or(line)
}

/// Splits a line that ends with the first line of a dump.
fn split_joined(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let at = text.windows(START_OF_DUMP.len()).rposition(|window| window == START_OF_DUMP)?;
    let (end, start) = text.split_at(at);
    (at > 0 && serde_json::from_slice::<IgnoredAny>(start).is_ok()).then_some((end, start))
}

/// Names what people have in place of JSON Lines in UTF-8.
fn other_format(text: &[u8]) -> Option<&'static str> {
    Some(match text {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'{', 0, ..] | [0, b'{', ..] | [0, 0, 0xfe, 0xff, ..] => {
            "the input is UTF-16 or UTF-32; convert it, as with `iconv -f UTF-16 -t UTF-8`"
        }
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'P', b'K', 3, 4, ..] => {
            "the input is compressed; unpack it first, as with `gunzip`"
        }
        b"{" | b"[" => "the JSON is spread over several lines; `jq -c` puts each message on one",
        _ if text.windows(3).any(|window| window == b"}\r{") => {
            "the lines end in carriage returns alone; convert them with `tr '\\r' '\\n'`"
        }
        _ => return None,
    })
}

fn not_json(text: &[u8], error: &serde_json::Error) -> String {
    if error.is_eof() {
        return "its JSON does not end, as if the line were cut short".into();
    }
    if let Err(error) = str::from_utf8(text) {
        return format!("it is not UTF-8 at byte {}; was it saved in another encoding?", error.valid_up_to() + 1);
    }
    // The parser sees one line, so its own line number would mislead.
    let described = error.to_string();
    let why = described.rsplit_once(" at line ").map_or(&*described, |(why, _)| why);
    format!("its JSON can't be read at byte {}: {why}", error.column())
}
