//! The counts of the queues that jobs are going through. The broker does not count what a job holds as ready, so a full
//! queue would seem empty to another client.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A request that began before a job ended is over by then.
const KEPT_FOR: Duration = Duration::from_secs(60);

struct Count {
    ready: u32,
    job_ended: Option<Instant>,
}

#[derive(Default)]
pub(super) struct CountsBeforeJobs(Mutex<HashMap<String, Count>>);

impl CountsBeforeJobs {
    /// The count stands for the queue's until the guard is dropped.
    pub(super) fn hold(&self, queue: &str, ready: u32) -> Held<'_> {
        let mut counts = self.lock();
        counts.retain(|_, count| count.job_ended.is_none_or(|end| end.elapsed() < KEPT_FOR));
        counts.insert(queue.into(), Count { ready, job_ended: None });
        Held { counts: self, queue: queue.into() }
    }

    /// What a job found at its start, if one has had the queue at any moment since `time`.
    pub(super) fn since(&self, queue: &str, time: Instant) -> Option<u32> {
        self.lock().get(queue).filter(|count| count.job_ended.is_none_or(|end| end > time)).map(|count| count.ready)
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Count>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Held<'a> {
    counts: &'a CountsBeforeJobs,
    queue: String,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        if let Some(count) = self.counts.lock().get_mut(&self.queue) {
            count.job_ended = Some(Instant::now());
        }
    }
}
