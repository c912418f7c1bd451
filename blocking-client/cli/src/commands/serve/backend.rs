//! The way from a request to the broker. The library blocks, so it runs on a bounded number of other threads; and while
//! the broker is known to be away, a request is refused instead of waiting for it.

use std::sync::Arc;
use std::time::Duration;

use harebell::routing::{Directory, Routing, RoutingOptions};
use harebell::{Connection, State};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::failure::{Answer, Code, Failure};
use super::jobs::{Job, Jobs};

/// The longest wait for one answer from the broker, for a free worker, and for a queue's turn.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(10);

const WORKERS: usize = 16;

#[derive(Clone)]
pub(super) struct Backend {
    pub(super) connection: Connection,
    pub(super) routing: Routing,
    directory: Arc<dyn Directory>,
    pub(super) jobs: Arc<Jobs>,
    workers: Arc<Semaphore>,
    pub(super) is_demo: bool,
}

impl Backend {
    pub(super) fn new(
        connection: Connection,
        namespace: &str,
        directory: impl Directory,
        jobs: Jobs,
    ) -> anyhow::Result<Backend> {
        let directory: Arc<dyn Directory> = Arc::new(directory);
        let options = RoutingOptions::new().namespace(namespace).directory(directory.clone());
        let routing = Routing::with_options(&connection, options)?;
        let workers = Arc::new(Semaphore::new(WORKERS));
        Ok(Backend { connection, routing, directory, jobs: Arc::new(jobs), workers, is_demo: false })
    }

    /// Why the broker can't be used now, if it can't.
    pub(super) fn outage(&self) -> Option<String> {
        // A blocked connection is not read at all, so even a question would hang.
        self.loss().or_else(|| self.connection.blocked().map(|reason| format!("the broker is blocked: {reason}")))
    }

    /// For work that publishes, which an alarm would block with messages in hand.
    pub(super) fn refuse_during_alarm(&self) -> Answer<()> {
        refuse_during(self.outage())
    }

    fn loss(&self) -> Option<String> {
        let is_open = matches!(self.connection.state(), State::Open);
        (!is_open).then(|| "the connection to the broker was lost, and is being restored".into())
    }

    pub(super) async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Routing) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        refuse_during(self.outage())?;
        let backend = self.clone();
        self.on_worker(move || refuse_during(backend.outage()).and_then(|()| work(&backend.routing))).await
    }

    /// It needs no AMQP, so it also works while that is blocked.
    pub(super) async fn ask_directory<T: Send + 'static>(
        &self,
        question: fn(&dyn Directory, Duration) -> harebell::Result<T>,
    ) -> Answer<T> {
        let (directory, time) = (self.directory.clone(), self.connection.timeout());
        self.on_worker(move || question(&*directory, time).map_err(Failure::of_directory)).await
    }

    pub(super) async fn job<T: Send + 'static>(
        &self,
        queue: String,
        work: impl FnOnce(&Job) -> Answer<T> + Send + 'static,
    ) -> Answer<T> {
        refuse_during(self.loss())?;
        let Ok(turn) = timeout(CALL_TIMEOUT, self.jobs.turn(&queue)).await else {
            return Err(Failure::new(Code::Busy, format!("another request is working on the queue {queue:?}")));
        };
        // It is dropped with this future, when the client hangs up.
        let waiting = Arc::new(());
        let (jobs, client) = (self.jobs.clone(), Arc::downgrade(&waiting));
        let job = move || {
            let _turn = turn;
            jobs.run(queue, client, work)
        };
        self.on_worker(job).await
    }

    async fn on_worker<T: Send + 'static>(&self, work: impl FnOnce() -> Answer<T> + Send + 'static) -> Answer<T> {
        let Ok(Ok(worker)) = timeout(CALL_TIMEOUT, self.workers.clone().acquire_owned()).await else {
            return Err(Failure::new(Code::Busy, "too many requests are waiting for the broker"));
        };
        // The work goes on if the client hangs up, so it is the work that holds the permit.
        let task = spawn_blocking(move || {
            let _worker = worker;
            work()
        });
        task.await.unwrap_or_else(|error| Err(Failure::new(Code::Internal, error.to_string())))
    }
}

fn refuse_during(outage: Option<String>) -> Answer<()> {
    outage.map_or(Ok(()), |outage| Err(Failure::new(Code::BrokerUnavailable, outage)))
}
