//! One way in which a queue can lose messages.

use std::fmt;

/// What a [`Finding`] is about, for programs to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum FindingKind {
    /// A dead-letter, retry or delay queue is deleted with its messages once it is unused.
    QueueExpires,
    /// A dead-letter queue erases its messages after a time.
    MessagesExpire,
    /// A dead-letter or retry queue loses messages once it is full.
    LengthLimit,
    /// A quorum queue has a delivery limit and no dead-letter exchange.
    DeliveryLimit,
    /// A queue's dead-letter exchange is missing, or routes its dead letters to no other queue.
    UnroutableDeadLetters,
    /// A quorum queue asks for at-least-once dead-lettering, and its `overflow` setting turns that off.
    AtMostOnce,
    /// The broker has not reported a queue's policies, so only its arguments were checked.
    PoliciesUnknown,
}

impl FindingKind {
    /// A name that stays the same in later releases, such as `queue_expires`.
    pub fn as_str(self) -> &'static str {
        match self {
            FindingKind::QueueExpires => "queue_expires",
            FindingKind::MessagesExpire => "messages_expire",
            FindingKind::LengthLimit => "length_limit",
            FindingKind::DeliveryLimit => "delivery_limit",
            FindingKind::UnroutableDeadLetters => "unroutable_dead_letters",
            FindingKind::AtMostOnce => "at_most_once",
            FindingKind::PoliciesUnknown => "policies_unknown",
        }
    }
}

/// One way in which a queue can lose messages, as [`check`](super::check()) found it. The wording may change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    kind: FindingKind,
    queue: String,
    problem: String,
    fix: String,
}

impl Finding {
    pub(super) fn new(kind: FindingKind, queue: &str, problem: String, fix: String) -> Finding {
        Finding { kind, queue: queue.into(), problem, fix }
    }

    /// What it is about.
    pub fn kind(&self) -> FindingKind {
        self.kind
    }

    /// The queue's name on the broker.
    pub fn queue(&self) -> &str {
        &self.queue
    }

    /// What is wrong and what is lost, in whole sentences.
    pub fn problem(&self) -> &str {
        &self.problem
    }

    /// What to do about it, in whole sentences.
    pub fn fix(&self) -> &str {
        &self.fix
    }
}

/// The queue, the problem and the fix, on one line.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {} {}", self.queue, self.problem, self.fix)
    }
}
