//! What AMQP can't tell: which queues and exchanges there are, and how a queue is set up.

use std::sync::Arc;
use std::time::Duration;

use super::reports::{Definitions, QueueDetails, QueueReport};
use crate::{Error, ErrorKind, Queue, Result, Topology};

/// Lists what one virtual host holds. `Management` does so for RabbitMQ, and the test kit's `Broker` for itself.
///
/// Routing caches the answers. It asks on threads of its own, and stops waiting for an answer after `timeout`. A
/// directory that has answered before, and fails with [`Connect`](crate::ErrorKind::Connect) or
/// [`LinkLost`](crate::ErrorKind::LinkLost), is asked again until the caller's deadline.
///
/// ```
/// use std::time::Duration;
/// use harebell::routing::Directory;
/// use harebell::{Queue, Topology};
///
/// /// Queues that are known in advance.
/// struct Fixed(Vec<&'static str>);
///
/// impl Directory for Fixed {
///     fn queues(&self, _: Duration) -> harebell::Result<Vec<Queue>> {
///         Ok(self.0.iter().copied().map(Queue::durable).collect())
///     }
///
///     fn exchanges(&self, _: Duration) -> harebell::Result<Topology> {
///         Ok(Topology::new())
///     }
/// }
/// ```
pub trait Directory: Send + Sync + 'static {
    /// Every queue, in any order. Only its name and whether it is exclusive are read.
    fn queues(&self, timeout: Duration) -> Result<Vec<Queue>>;

    /// Every exchange with its kind and flags, and the bindings that lead from them, in any order. Exchanges that are
    /// not of the kind fanout may be left out.
    fn exchanges(&self, timeout: Duration) -> Result<Topology>;

    /// As [`exchanges`](Self::exchanges), but all others than `name` may be left out, where that is cheaper.
    fn exchange(&self, name: &str, timeout: Duration) -> Result<Topology> {
        let _ = name;
        self.exchanges(timeout)
    }

    /// How one queue is set up, or `None` if it is missing or that can't be told, which is the default.
    /// [`DeadLetters`](crate::pubsub::DeadLetters::directory) asks this.
    fn queue(&self, name: &str, timeout: Duration) -> Result<Option<QueueDetails>> {
        let _ = (name, timeout);
        Ok(None)
    }

    /// Every queue with its settings and counts, in any order. It must not count as a use of a queue, which would keep
    /// one with `x-expires` alive. [`admin::queue_statuses`](crate::admin::queue_statuses) asks this. The default has
    /// only what [`queues`](Self::queues) gives.
    fn queue_reports(&self, timeout: Duration) -> Result<Vec<QueueReport>> {
        Ok(self.queues(timeout)?.into_iter().map(QueueReport::new).collect())
    }

    /// How the whole virtual host is set up. [`admin::check`](crate::admin::check()) asks this. The default fails with
    /// [`InvalidInput`](ErrorKind::InvalidInput).
    fn definitions(&self, timeout: Duration) -> Result<Definitions> {
        let _ = timeout;
        let message = "this directory can't tell how the virtual host is set up: implement `Directory::definitions`";
        Err(Error::new(ErrorKind::InvalidInput, message))
    }

    /// Text that is the same for directories of the same virtual host. [`Routing`](super::Routing)s of one process
    /// whose directories agree on it see each other's changes at once. By default there is none.
    fn identity(&self) -> Option<String> {
        None
    }
}

impl<D: Directory + ?Sized> Directory for Arc<D> {
    fn queues(&self, timeout: Duration) -> Result<Vec<Queue>> {
        D::queues(self, timeout)
    }

    fn exchanges(&self, timeout: Duration) -> Result<Topology> {
        D::exchanges(self, timeout)
    }

    fn exchange(&self, name: &str, timeout: Duration) -> Result<Topology> {
        D::exchange(self, name, timeout)
    }

    fn queue(&self, name: &str, timeout: Duration) -> Result<Option<QueueDetails>> {
        D::queue(self, name, timeout)
    }

    fn queue_reports(&self, timeout: Duration) -> Result<Vec<QueueReport>> {
        D::queue_reports(self, timeout)
    }

    fn definitions(&self, timeout: Duration) -> Result<Definitions> {
        D::definitions(self, timeout)
    }

    fn identity(&self) -> Option<String> {
        D::identity(self)
    }
}
