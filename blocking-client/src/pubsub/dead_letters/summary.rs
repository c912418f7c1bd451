//! Dead letters counted by their cause.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::SystemTime;

use super::letter::Letter;

/// An error that quotes its message makes a group of each letter, and memory must not grow with those.
const MOST_GROUPS: usize = 10_000;

/// What [`DeadLetters::summary`](super::DeadLetters::summary) found.
#[derive(Clone, Debug)]
pub struct Summary {
    groups: Vec<LetterGroup>,
    others: u32,
}

impl Summary {
    /// The largest first. There are at most 10,000.
    pub fn groups(&self) -> &[LetterGroup] {
        &self.groups
    }

    /// How many letters are in no group, since there were too many groups.
    pub fn others(&self) -> u32 {
        self.others
    }
}

/// The dead letters with one error and one handler. Those with no error are grouped by their reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LetterGroup {
    key: String,
    error: Option<String>,
    handler: Option<String>,
    reason: Option<String>,
    count: u32,
    first: Option<SystemTime>,
    last: Option<SystemTime>,
}

impl LetterGroup {
    /// Names it for [`LetterFilter::group`](super::LetterFilter::group). Another build may name it otherwise.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The [error](Letter::error) of its letters.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// The [handler](Letter::handler) of its letters.
    pub fn handler(&self) -> Option<&str> {
        self.handler.as_deref()
    }

    /// The [reason](Letter::reason) of its letters, if they have no error.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// How many letters it has.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The earliest [time](Letter::time) among them.
    pub fn first(&self) -> Option<SystemTime> {
        self.first
    }

    /// The latest.
    pub fn last(&self) -> Option<SystemTime> {
        self.last
    }
}

#[derive(Default)]
pub(super) struct Tally {
    /// In the order of their first letters.
    groups: Vec<LetterGroup>,
    places: HashMap<u64, usize>,
    others: u32,
}

impl Tally {
    pub(super) fn add(&mut self, letter: &Letter<'_>) {
        let number = letter.group_number();
        if !self.places.contains_key(&number) && self.groups.len() < MOST_GROUPS {
            self.places.insert(number, self.groups.len());
            self.groups.push(LetterGroup {
                key: letter.group(),
                error: letter.error().map(Into::into),
                handler: letter.handler().map(Into::into),
                reason: letter.reason().filter(|_| letter.error().is_none()).map(Into::into),
                count: 0,
                first: None,
                last: None,
            });
        }
        let Some(&place) = self.places.get(&number) else {
            self.others += 1;
            return;
        };
        let (group, time) = (&mut self.groups[place], letter.time());
        group.count += 1;
        group.first = group.first.into_iter().chain(time).min();
        group.last = group.last.max(time);
    }

    pub(super) fn finish(mut self) -> Summary {
        self.groups.sort_by_key(|group| Reverse(group.count));
        Summary { groups: self.groups, others: self.others }
    }
}
