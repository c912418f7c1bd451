//! Choosing among dead letters.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use super::letter::Letter;
use crate::pubsub::format::headers::render;

/// Which dead letters a call is for. A letter is chosen if it meets every condition, so a new filter chooses all.
///
/// ```
/// use harebell::pubsub::LetterFilter;
///
/// let of_one_customer = LetterFilter::new().header("customer", "42").error("timed out").count(100);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LetterFilter {
    ids: HashSet<Vec<u8>>,
    /// With how many letters each may choose.
    keys: HashMap<String, u32>,
    groups: HashSet<String>,
    headers: Vec<(String, String)>,
    /// In lower case, as is `text`.
    error: Option<String>,
    text: Option<String>,
    since: Option<SystemTime>,
    count: Option<u32>,
}

impl LetterFilter {
    /// Chooses every letter.
    pub fn new() -> LetterFilter {
        LetterFilter::default()
    }

    /// Its [id](Letter::id) is this one. If several are given, it is one of them.
    pub fn id(mut self, id: impl AsRef<[u8]>) -> LetterFilter {
        self.ids.insert(id.as_ref().into());
        self
    }

    /// It is the letter with this [key](Letter::key). Each call adds one letter, even if others are just like it.
    pub fn key(mut self, key: impl Into<String>) -> LetterFilter {
        *self.keys.entry(key.into()).or_default() += 1;
        self
    }

    /// It is in this [group](Letter::group). If several are given, it is in one of them.
    pub fn group(mut self, group: impl Into<String>) -> LetterFilter {
        self.groups.insert(group.into());
        self
    }

    /// It has this header. A value of any type is compared as text, so `"42"` also finds the number.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> LetterFilter {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Its [error](Letter::error) has this text in it, in upper or lower case. For a letter with no error, its
    /// [reason](Letter::reason) has.
    pub fn error(self, text: &str) -> LetterFilter {
        LetterFilter { error: Some(text.to_lowercase()), ..self }
    }

    /// Its body, its id or one of its headers has this text in it, in upper or lower case.
    pub fn text(self, text: &str) -> LetterFilter {
        LetterFilter { text: Some(text.to_lowercase()), ..self }
    }

    /// It [died](Letter::time) at this time or later. A letter that does not say when is not chosen.
    pub fn since(self, time: SystemTime) -> LetterFilter {
        LetterFilter { since: Some(time), ..self }
    }

    /// At most this many are chosen, from the oldest on.
    pub fn count(self, letters: u32) -> LetterFilter {
        LetterFilter { count: Some(letters), ..self }
    }

    pub(super) fn most(&self) -> Option<u32> {
        let by_keys = (!self.keys.is_empty()).then(|| self.keys.values().sum());
        self.count.into_iter().chain(by_keys).min()
    }

    /// Whether it has a condition other than the count.
    pub(super) fn is_selective(&self) -> bool {
        let LetterFilter { ids, keys, groups, headers, error, text, since, count: _ } = self;
        !(ids.is_empty() && keys.is_empty() && groups.is_empty() && headers.is_empty())
            || error.is_some()
            || text.is_some()
            || since.is_some()
    }

    /// A key that chooses a letter is used up.
    pub(super) fn judge(&mut self, letter: &Letter<'_>) -> Verdict {
        let headers = letter.content().headers().ok();
        let has_header = |(name, value): &(String, String)| {
            headers.and_then(|headers| headers.get(name)).is_some_and(|found| render(found) == *value)
        };
        let cause = letter.error().or(letter.reason());
        let fits = (self.ids.is_empty() || letter.id().is_some_and(|id| self.ids.contains(id)))
            && (self.groups.is_empty() || self.groups.contains(&letter.group()))
            && self.headers.iter().all(has_header)
            && self.error.as_ref().is_none_or(|text| cause.is_some_and(|cause| has_text(cause.as_bytes(), text)))
            && self.text.as_ref().is_none_or(|text| mentions(letter, text));
        match (self.since, letter.time()) {
            _ if !fits => Verdict::PassedOver,
            (Some(_), None) => Verdict::HasNoTime,
            (Some(since), Some(time)) if time < since => Verdict::PassedOver,
            _ if self.keys.is_empty() => Verdict::Chosen,
            _ => match self.keys.get_mut(&letter.key()) {
                Some(left @ 1..) => {
                    *left -= 1;
                    Verdict::Chosen
                }
                _ => Verdict::PassedOver,
            },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Chosen,
    PassedOver,
    /// It is passed over only because it does not say when it died.
    HasNoTime,
}

fn mentions(letter: &Letter<'_>, text: &str) -> bool {
    let mut headers = letter.content().headers().into_iter().flat_map(|headers| headers.iter());
    has_text(letter.content().body(), text)
        || letter.id().is_some_and(|id| has_text(id, text))
        || headers.any(|(_, value)| has_text(render(value).as_bytes(), text))
}

fn has_text(bytes: &[u8], lower_case: &str) -> bool {
    String::from_utf8_lossy(bytes).to_lowercase().contains(lower_case)
}
