//! What a queue's arguments and policies do to its messages.

use super::{QueueDetails, QueueReport};
use crate::Value;

/// The default delivery limit of a quorum queue, from RabbitMQ 4.0.
const DEFAULT_LIMIT: u64 = 20;

/// A queue's arguments and policies together, as the broker combines them.
pub(crate) struct Settings<'a> {
    pub(crate) details: &'a QueueDetails,
    pub(crate) is_quorum: bool,
    pub(crate) is_before_4: bool,
}

/// Where a setting comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Origin {
    Argument,
    Policy,
}

/// What a full queue does with one more message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WhenFull {
    DropsOldest,
    Refuses,
    RefusesAndDeadLetters,
}

impl<'a> Settings<'a> {
    pub(crate) fn of(report: &'a QueueReport, is_before_4: bool) -> Settings<'a> {
        Settings { details: report.details(), is_quorum: report.queue_type() == Some("quorum"), is_before_4 }
    }

    /// The value that the argument or the policy gives to a key, even if the other one wins.
    pub(crate) fn value(&self, key: &str, origin: Origin) -> Option<&'a Value> {
        match origin {
            Origin::Argument => self.details.declaration().arguments().get(format!("x-{key}")),
            Origin::Policy => self.details.policy().get(key),
        }
    }

    /// Of a key such as `message-ttl`, for which the lower of the argument and the policy wins.
    pub(crate) fn lowest(&self, key: &str) -> Option<u64> {
        self.numbers(key).filter_map(|number| u64::try_from(number).ok()).min()
    }

    /// After how many milliseconds without use it is deleted.
    pub(crate) fn expires(&self) -> Option<u64> {
        let by_policy = self.details.policy().get_u64("expires");
        by_policy.filter(|_| self.is_quorum && self.is_before_4).or_else(|| self.lowest("expires"))
    }

    /// The empty name is the default exchange.
    pub(crate) fn dead_letter_exchange(&self) -> Option<&'a str> {
        self.word("dead-letter-exchange")
    }

    pub(crate) fn dead_letter_routing_key(&self) -> Option<&'a str> {
        self.word("dead-letter-routing-key")
    }

    pub(crate) fn when_full(&self) -> WhenFull {
        match self.word("overflow") {
            Some("reject-publish") => WhenFull::Refuses,
            // A quorum queue doesn't have it, and falls back on the default.
            Some("reject-publish-dlx") if !self.is_quorum => WhenFull::RefusesAndDeadLetters,
            _ => WhenFull::DropsOldest,
        }
    }

    pub(crate) fn asks_for_at_least_once(&self) -> bool {
        self.is_quorum
            && self.word("dead-letter-strategy") == Some("at-least-once")
            && self.dead_letter_exchange().is_some()
    }

    /// Whether it holds a dead letter until a queue has taken that. With the wrong overflow, RabbitMQ does not.
    pub(crate) fn dead_letters_at_least_once(&self) -> bool {
        self.asks_for_at_least_once() && self.when_full() == WhenFull::Refuses
    }

    /// The values that the argument and the policy give to a key.
    fn numbers(&self, key: &str) -> impl Iterator<Item = i64> + Clone + use<> {
        let argument = self.details.declaration().arguments().get_i64(format!("x-{key}"));
        argument.into_iter().chain(self.details.policy().get_i64(key))
    }

    fn word(&self, key: &str) -> Option<&'a str> {
        let argument = self.details.declaration().arguments().get_str(format!("x-{key}"));
        let policy = self.details.policy().get_str(key);
        let policy_wins = self.is_quorum && !key.starts_with("dead-letter-");
        if policy_wins { policy.or(argument) } else { argument.or(policy) }
    }

    /// Of a quorum queue. The lower wins. A negative limit is none from RabbitMQ 4.0, and acts as 0 before.
    pub(crate) fn delivery_limit(&self) -> Option<u64> {
        let limits = self.numbers("delivery-limit");
        match limits.clone().min() {
            lowest if self.is_before_4 => lowest.map(|limit| u64::try_from(limit).unwrap_or(0)),
            Some(_) => limits.filter_map(|limit| u64::try_from(limit).ok()).min(),
            None => Some(DEFAULT_LIMIT),
        }
    }

    /// Whether a letter that is given back stays out of sight for a while.
    pub(crate) fn delays_returns(&self) -> bool {
        matches!(self.word("delayed-retry-type"), Some("all" | "returned"))
    }

    /// How many letters it is sure to have room for, if it has a length limit. Their bytes can't be known in advance.
    pub(crate) fn room(&self) -> Option<u64> {
        let by_bytes = self.numbers("max-length-bytes").map(|_| 0);
        self.numbers("max-length").chain(by_bytes).min().map(|letters| u64::try_from(letters).unwrap_or(0))
    }

    /// Each key of the policy that loses letters even if nobody looks at them, and how.
    pub(crate) fn losses(&self) -> Vec<String> {
        // With a dead-letter exchange of its own, the queue passes letters on.
        let drops = self.word("dead-letter-exchange").is_none();
        let when_full = match self.word("overflow") {
            Some("reject-publish" | "reject-publish-dlx") => Some("refuses new letters when the queue is full"),
            _ => drops.then_some("erases the oldest letters when the queue is full"),
        };
        let effects = [
            ("expires", Some("deletes the queue with its letters when it is unused for that many milliseconds")),
            ("message-ttl", drops.then_some("erases each letter after that many milliseconds")),
            ("max-length", when_full),
            ("max-length-bytes", when_full),
        ];
        let describe = |(key, effect): (&str, Option<&str>)| {
            Some(format!("`{key}` to {}, which {}", self.details.policy().get_i64(key)?, effect?))
        };
        effects.into_iter().filter_map(describe).collect()
    }
}
