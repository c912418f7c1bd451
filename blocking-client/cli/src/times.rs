//! Times as people type them.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

#[derive(Debug, PartialEq)]
pub(crate) enum When {
    At(SystemTime),
    Ago(Duration),
}

impl When {
    /// A time with no offset is local, and a date is the start of that day.
    pub(crate) fn parse(text: &str) -> Result<When> {
        When::parse_in(text, TimeZone::system())
    }

    fn parse_in(text: &str, local: TimeZone) -> Result<When> {
        let text = text.trim();
        if let Ok(age) = humantime::parse_duration(text.trim_end_matches(" ago")) {
            return Ok(When::Ago(age));
        }
        let pieces = Pieces::parse(text).ok().context(
            "write an age such as 2h, a date such as 2026-03-01, or a time such as 2026-03-01T09:30, with Z or an \
             offset such as +02:00 unless it is local",
        )?;
        let zone = match pieces.to_numeric_offset() {
            Some(offset) => offset.to_time_zone(),
            None => pieces.to_time_zone()?.unwrap_or(local),
        };
        // Of a time that a change of the clocks repeats, this is the first.
        let time = zone.to_timestamp(pieces.date().to_datetime(pieces.time().unwrap_or_default()))?;
        Ok(When::At(time.try_into()?))
    }
}

pub(crate) fn parse_time_or_age(text: &str) -> Result<SystemTime> {
    match When::parse(text)? {
        When::At(time) => Ok(time),
        When::Ago(age) => SystemTime::now().checked_sub(age).context("that is too long ago"),
    }
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    fn parse(text: &str) -> Result<When> {
        When::parse_in(text, jiff::tz::offset(-5).to_time_zone())
    }

    #[test]
    fn a_time_is_the_same_however_it_is_written() {
        let expected = When::At(UNIX_EPOCH + Duration::from_secs(1_772_341_200));
        for text in [
            "2026-03-01T05:00:00Z",
            "2026-03-01t05:00:00.000z",
            "2026-03-01T07:00:00+02:00",
            "2026-03-01 10:30+0530",
            "2026-02-28T21:00-08",
            "2026-03-01 00:00",
            " 2026-03-01\r\n",
        ] {
            assert_eq!(parse(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn an_age_is_the_same_however_it_is_written() {
        for text in ["2h", "120m", "1h 60min", "2 hours", "2 hours ago"] {
            assert_eq!(parse(text).unwrap(), When::Ago(Duration::from_secs(7200)), "{text}");
        }
    }

    #[test]
    fn what_is_ambiguous_or_no_time_is_refused() {
        for text in ["", "2", "-2h", "01/03/2026", "2026-02-30", "2026-03-01T25:00Z", "09:30", "1772341200"] {
            assert!(parse(text).unwrap_err().to_string().contains("such as 2h"), "{text}");
        }
    }
}
