//! JSON that is safe to show on a terminal. JSON itself escapes only the controls below a space.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

pub(super) fn write_line(output: &mut impl Write, line: &impl Serialize) -> io::Result<()> {
    line.serialize(&mut Serializer::with_formatter(&mut *output, TerminalSafe))?;
    output.write_all(b"\n")
}

/// The bytes that `text` takes between its quotes.
pub(super) fn escaped_length(text: &str) -> usize {
    let length = |c| match c {
        '"' | '\\' | '\u{8}' | '\t' | '\n' | '\u{c}' | '\r' => 2,
        c if needs_escape(c) => 6,
        c => c.len_utf8(),
    };
    text.chars().map(length).sum()
}

/// Controls, line breaks, what changes the direction of text, and the byte order mark.
fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, output: &mut W, fragment: &str) -> io::Result<()> {
        let bytes = fragment.as_bytes();
        let mut written = 0;
        if !fragment.is_ascii() || bytes.contains(&0x7f) {
            for (at, c) in fragment.char_indices().filter(|&(_, c)| needs_escape(c)) {
                output.write_all(&bytes[written..at])?;
                write!(output, "\\u{:04x}", u32::from(c))?;
                written = at + c.len_utf8();
            }
        }
        output.write_all(&bytes[written..])
    }
}
