//! The broker as a directory for `harebell::routing`.

use std::time::Duration;

use harebell::routing::{Definitions, Directory, QueueDetails, QueueReport};
use harebell::{Binding, Exchange, Queue, Result, Topology};

use crate::Broker;
use crate::engine::QueueView;

/// The one that [`Broker::config`] and [`Broker::uri`] reach.
const VIRTUAL_HOST: &str = "/";

/// Lists the virtual host `/`, exactly and at once.
///
/// ```
/// use harebell::routing::{Address, Routing};
/// use harebell_testkit::Broker;
///
/// let broker = Broker::new();
/// let routing = Routing::new(&broker.connect()?, broker.clone())?;
/// routing.create_queue("orders.eu")?;
/// assert_eq!(routing.matches(&Address::topic("orders")?)?.len(), 1);
/// # Ok::<(), harebell::Error>(())
/// ```
impl Directory for Broker {
    fn queues(&self, _: Duration) -> Result<Vec<Queue>> {
        Ok(self.with(|engine| {
            let queues = engine.queues().filter(|queue| queue.virtual_host() == VIRTUAL_HOST);
            queues.map(|queue| Queue::durable(queue.name()).exclusive(queue.owner().is_some())).collect()
        }))
    }

    fn exchanges(&self, _: Duration) -> Result<Topology> {
        Ok(self.with(|engine| {
            let exchanges = engine.exchanges().filter(|exchange| exchange.virtual_host() == VIRTUAL_HOST).map(|view| {
                Exchange::new(view.name(), view.kind())
                    .with_durability(view.is_durable())
                    .auto_delete(view.is_auto_delete())
                    .internal(view.is_internal())
                    .with_arguments(view.arguments().clone())
            });
            let bindings = engine.bindings().filter(|binding| binding.virtual_host() == VIRTUAL_HOST).map(|view| {
                let binding = match view.is_to_queue() {
                    true => Binding::queue(view.destination(), view.source()),
                    false => Binding::exchange(view.destination(), view.source()),
                };
                binding
                    .key(String::from_utf8_lossy(view.routing_key().as_bytes()))
                    .with_arguments(view.arguments().clone())
            });
            bindings.fold(exchanges.fold(Topology::new(), Topology::exchange), Topology::binding)
        }))
    }

    fn queue(&self, name: &str, _: Duration) -> Result<Option<QueueDetails>> {
        Ok(self.with(|engine| {
            let view = engine.queue(name).filter(|queue| queue.virtual_host() == VIRTUAL_HOST)?;
            Some(QueueDetails::new(declaration(view), view.effective_policy().clone()))
        }))
    }

    fn queue_reports(&self, _: Duration) -> Result<Vec<QueueReport>> {
        Ok(self
            .with(|engine| engine.queues().filter(|queue| queue.virtual_host() == VIRTUAL_HOST).map(report).collect()))
    }

    fn definitions(&self, timeout: Duration) -> Result<Definitions> {
        let version = self.with(|engine| engine.version());
        Ok(Definitions::new(version, self.queue_reports(timeout)?, Directory::exchanges(self, timeout)?))
    }

    fn identity(&self) -> Option<String> {
        // The engine does not move, and lives for as long as any handle that could give this.
        Some(self.with(|engine| format!("memory:{engine:p}")))
    }
}

fn declaration(view: QueueView<'_>) -> Queue {
    let queue = Queue::durable(view.name()).with_durability(view.is_durable()).exclusive(view.owner().is_some());
    let queue = queue.auto_delete(view.is_auto_delete()).with_arguments(view.arguments().clone());
    queue.argument("x-queue-type", view.kind())
}

fn report(view: QueueView<'_>) -> QueueReport {
    let report = QueueReport::new(declaration(view)).with_policy(view.effective_policy().clone());
    if view.is_down() {
        return report.down(true);
    }
    report
        .with_messages(view.ready_count() as u64, view.unacked_count() as u64)
        .with_consumers(view.consumer_count() as u64)
}
