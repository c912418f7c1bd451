//! What a [`Directory`](super::Directory) tells about one queue, and about a whole virtual host.

use crate::{Queue, Table, Topology};

/// How a queue is set up, as a [`Directory`](super::Directory) tells it.
///
/// ```
/// use std::time::Duration;
/// use harebell::routing::Directory;
/// # let directory = harebell_testkit::Broker::new();
/// # directory.connect()?.channel()?.declare_queue(harebell::Queue::quorum("orders"))?;
///
/// let details = directory.queue("orders", Duration::from_secs(5))?.expect("the queue exists");
/// assert_eq!(details.declaration().arguments().get_str("x-queue-type"), Some("quorum"));
/// assert_eq!(details.policy().get_i64("message-ttl"), None);
/// # Ok::<(), harebell::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct QueueDetails {
    declaration: Queue,
    policy: Table,
    contents: Option<Contents>,
}

/// The messages that are ready in a queue.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Contents {
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
}

impl Contents {
    pub(crate) fn mean_size(self) -> u64 {
        self.bytes.checked_div(self.messages).unwrap_or(0)
    }
}

impl QueueDetails {
    /// From what [`declaration`](Self::declaration) and [`policy`](Self::policy) give.
    pub fn new(declaration: Queue, policy: Table) -> QueueDetails {
        QueueDetails { declaration, policy, contents: None }
    }

    #[cfg(feature = "management")]
    pub(crate) fn with_contents(self, contents: Option<Contents>) -> QueueDetails {
        QueueDetails { contents, ..self }
    }

    /// As of some seconds ago, if the broker keeps statistics.
    pub(crate) fn contents(&self) -> Option<Contents> {
        self.contents
    }

    /// Its flags and arguments. `x-queue-type` is set even if it was declared without one.
    pub fn declaration(&self) -> &Queue {
        &self.declaration
    }

    /// What its policy and its operator policy set together, by keys such as `message-ttl`.
    pub fn policy(&self) -> &Table {
        &self.policy
    }
}

/// One queue with its settings and counts. What the broker has not reported is `None`.
///
/// ```
/// use harebell::Queue;
/// use harebell::routing::QueueReport;
///
/// let report = QueueReport::new(Queue::quorum("orders")).with_messages(12, 3);
/// assert_eq!((report.ready(), report.unacked(), report.consumers()), (Some(12), Some(3), None));
/// ```
#[derive(Clone, Debug)]
pub struct QueueReport {
    /// Its policy is empty while that is not known.
    details: QueueDetails,
    is_policy_known: bool,
    policy_name: Option<String>,
    operator_policy_name: Option<String>,
    messages: Option<(u64, u64)>,
    consumers: Option<u64>,
    is_down: bool,
}

impl QueueReport {
    /// A queue of which only its flags and arguments are known. `x-queue-type` gives its type.
    pub fn new(declaration: Queue) -> QueueReport {
        QueueReport {
            details: QueueDetails::new(declaration, Table::new()),
            is_policy_known: false,
            policy_name: None,
            operator_policy_name: None,
            messages: None,
            consumers: None,
            is_down: false,
        }
    }

    /// Sets what its policy and its operator policy set together. That is empty if it has neither.
    #[must_use]
    pub fn with_policy(self, policy: Table) -> QueueReport {
        let details = QueueDetails::new(self.declaration().clone(), policy);
        QueueReport { details, is_policy_known: true, ..self }
    }

    #[cfg(feature = "management")]
    pub(super) fn with_policy_names(self, policy: Option<String>, operator_policy: Option<String>) -> QueueReport {
        QueueReport { policy_name: policy, operator_policy_name: operator_policy, ..self }
    }

    /// Sets how many messages wait, and how many are delivered and not yet settled.
    #[must_use]
    pub fn with_messages(self, ready: u64, unacked: u64) -> QueueReport {
        QueueReport { messages: Some((ready, unacked)), ..self }
    }

    /// Sets how many consumers it has.
    #[must_use]
    pub fn with_consumers(self, consumers: u64) -> QueueReport {
        QueueReport { consumers: Some(consumers), ..self }
    }

    /// Says that it can't be used now, as when its node is down.
    #[must_use]
    pub fn down(self, is_down: bool) -> QueueReport {
        QueueReport { is_down, ..self }
    }

    /// Its name, flags and arguments.
    pub fn declaration(&self) -> &Queue {
        self.details.declaration()
    }

    /// What its policy and its operator policy set together, by keys such as `message-ttl`.
    pub fn policy(&self) -> Option<&Table> {
        self.is_policy_known.then(|| self.details.policy())
    }

    /// How many messages wait in it.
    pub fn ready(&self) -> Option<u64> {
        self.messages.map(|(ready, _)| ready)
    }

    /// How many of its messages are delivered and not yet settled.
    pub fn unacked(&self) -> Option<u64> {
        self.messages.map(|(_, unacked)| unacked)
    }

    /// How many consumers it has.
    pub fn consumers(&self) -> Option<u64> {
        self.consumers
    }

    /// Whether it can't be used now.
    pub fn is_down(&self) -> bool {
        self.is_down
    }

    pub(crate) fn name(&self) -> &str {
        self.declaration().name()
    }

    pub(crate) fn queue_type(&self) -> Option<&str> {
        self.declaration().arguments().get_str("x-queue-type")
    }

    pub(crate) fn details(&self) -> &QueueDetails {
        &self.details
    }

    /// Of its policy and of its operator policy, where the directory gave them.
    pub(crate) fn policy_names(&self) -> (Option<&str>, Option<&str>) {
        (self.policy_name.as_deref(), self.operator_policy_name.as_deref())
    }
}

/// How a whole virtual host is set up.
///
/// ```
/// use std::time::Duration;
/// use harebell::routing::Directory;
/// # let directory = harebell_testkit::Broker::new();
///
/// let definitions = directory.definitions(Duration::from_secs(5))?;
/// assert!(definitions.topology().exchanges().iter().any(|exchange| exchange.name() == "amq.topic"));
/// # Ok::<(), harebell::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Definitions {
    version: String,
    queues: Vec<QueueReport>,
    topology: Topology,
}

impl Definitions {
    /// From what [`version`](Self::version), [`queues`](Self::queues) and [`topology`](Self::topology) give.
    pub fn new(version: impl Into<String>, queues: Vec<QueueReport>, topology: Topology) -> Definitions {
        Definitions { version: version.into(), queues, topology }
    }

    /// The version of RabbitMQ, such as `4.2.5`.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Every queue with its policy, in any order. Counts may be left out.
    pub fn queues(&self) -> &[QueueReport] {
        &self.queues
    }

    /// Every exchange of every kind, and every binding. An exchange has the argument `alternate-exchange` even if it is
    /// a policy that sets that.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }
}
