//! A choice of lines by their numbers.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::{Error, ErrorKind, Result};

pub(super) const NO_END: u64 = u64::MAX;

/// Lines of a file by their numbers, from 1. They are written as for `cut`: `7`, `7-9`, `7-`, `-9`, or several of those
/// with commas between.
///
/// ```
/// use harebell::admin::LineRanges;
///
/// let lines: LineRanges = "40-,7,8-9".parse()?;
/// assert_eq!(lines.to_string(), "7-9,40-");
/// # Ok::<(), harebell::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LineRanges(
    /// The first and last line of each range. They are in order, and no two touch.
    Vec<(u64, u64)>,
);

impl LineRanges {
    pub(super) fn all() -> LineRanges {
        LineRanges(vec![(1, NO_END)])
    }

    /// `None` if there are no lines.
    fn of(mut ranges: Vec<(u64, u64)>) -> Option<LineRanges> {
        ranges.sort_unstable();
        ranges.dedup_by(|next, joined| {
            let touches = next.0 <= joined.1.saturating_add(1);
            if touches {
                joined.1 = joined.1.max(next.1);
            }
            touches
        });
        (!ranges.is_empty()).then_some(LineRanges(ranges))
    }

    /// The first of these lines that is `line` or comes after it.
    pub(super) fn next_from(&self, line: u64) -> Option<u64> {
        let (first, _) = self.0.get(self.0.partition_point(|&(_, last)| last < line))?;
        Some(line.max(*first))
    }

    /// Those of these lines that are in one of `ranges`.
    pub(super) fn within(&self, ranges: impl IntoIterator<Item = RangeInclusive<u64>>) -> Option<LineRanges> {
        let shared = |range: RangeInclusive<u64>| {
            self.0.iter().map(move |&(first, last)| (first.max(*range.start()), last.min(*range.end())))
        };
        LineRanges::of(ranges.into_iter().flat_map(shared).filter(|(first, last)| first <= last).collect())
    }
}

impl FromStr for LineRanges {
    type Err = Error;

    fn from_str(text: &str) -> Result<LineRanges> {
        let number = |digits: &str, default| if digits.is_empty() { Some(default) } else { digits.parse().ok() };
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let range = (number(first.trim(), 1)?, number(last.trim(), NO_END)?);
            (part.contains(|c: char| c.is_ascii_digit()) && 1 <= range.0 && range.0 <= range.1).then_some(range)
        };
        text.split(',').map(range).collect::<Option<_>>().and_then(LineRanges::of).ok_or_else(|| {
            Error::new(ErrorKind::InvalidInput, "lines are counted from 1, and are written as 7, 7-9, 7- or 7,20-")
        })
    }
}

impl fmt::Display for LineRanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |&(first, last): &(u64, u64)| match last {
            NO_END => format!("{first}-"),
            _ if last == first => first.to_string(),
            _ => format!("{first}-{last}"),
        };
        f.write_str(&self.0.iter().map(range).collect::<Vec<_>>().join(","))
    }
}
