//! Skipping what has been handled. Only success is remembered, so a retry is never taken for a duplicate.

use std::collections::HashSet;
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;

use super::chain::{BuiltIn, Handled, Middleware, Next, Placement};
use crate::pubsub::error::HandlerError;
use crate::pubsub::format::fingerprint::Fingerprint;
use crate::pubsub::subscribing::Received;
use crate::sync::{Mutex, lock};

/// How often a worker looks whether another has finished with the same message.
const RECHECK: Duration = Duration::from_millis(10);

type Key = dyn Fn(&Received) -> Option<String> + Send + Sync;

/// Acks a message without handling it if the same handler has succeeded with its id. If another worker has that id in
/// hand, it waits to see how that ends. A message with no id is always handled.
///
/// The memory is this process's own, and clones share it. It takes about 100 bytes for each id, however long.
///
/// ```
/// use harebell::pubsub::middleware::{Deduplicate, Middleware, Next};
/// use harebell::pubsub::{Envelope, Received};
///
/// let (once, message) = (Deduplicate::new(100_000), Received::new(Envelope::new("pay")));
/// assert!(once.handle(&message, Next::new(&|_| Ok(()))).is_ok());
/// assert!(once.handle(&message, Next::new(&|_| Err("paid twice".into()))).is_ok());
/// ```
#[derive(Clone)]
#[must_use]
pub struct Deduplicate {
    memory: Arc<Mutex<Memory>>,
    max_age: Duration,
    key: Arc<Key>,
}

struct Memory {
    /// `None` if the capacity is 0.
    done: Option<LruCache<Fingerprint, Instant>>,
    running: HashSet<Fingerprint>,
}

impl Deduplicate {
    /// Remembers the last `capacity` successes.
    pub fn new(capacity: usize) -> Deduplicate {
        let done = NonZeroUsize::new(capacity).map(LruCache::sparse);
        Deduplicate {
            memory: Arc::new(Mutex::new(Memory { done, running: HashSet::new() })),
            max_age: Duration::MAX,
            key: Arc::new(|message| Some(message.id().to_owned()).filter(|id| !id.is_empty())),
        }
    }

    /// Also forgets a success after this long.
    pub fn max_age(self, max_age: Duration) -> Deduplicate {
        Deduplicate { max_age, ..self }
    }

    /// Tells messages apart by something other than their ids. One with no key is always handled.
    pub fn key(self, key: impl Fn(&Received) -> Option<String> + Send + Sync + 'static) -> Deduplicate {
        Deduplicate { key: Arc::new(key), ..self }
    }
}

impl BuiltIn for Deduplicate {
    fn check(&self, placement: Placement) -> Result<(), &'static str> {
        match placement.has_batches {
            true => Err("can't take messages out of a batch: make the handler idempotent, as with an upsert by id"),
            false => Ok(()),
        }
    }
}

impl Middleware for Deduplicate {
    fn handle(&self, message: &Received, next: Next<'_>) -> Result<Handled, HandlerError> {
        let Some(key) = (self.key)(message) else { return next.run(message) };
        let key = Fingerprint::of((message.handler(), message.queue(), key));
        loop {
            let mut memory = lock(&self.memory);
            let succeeded = memory.done.as_ref().and_then(|done| done.peek(&key));
            if succeeded.is_some_and(|when| when.elapsed() < self.max_age) {
                return Ok(Handled::Done);
            }
            if memory.running.insert(key) {
                break;
            }
            drop(memory);
            next.sleep(RECHECK)?;
        }
        let result = next.run(message);
        let mut memory = lock(&self.memory);
        memory.running.remove(&key);
        if matches!(result, Ok(Handled::Done))
            && let Some(done) = &mut memory.done
        {
            done.put(key, Instant::now());
        }
        result
    }
}

impl fmt::Debug for Deduplicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deduplicate").field("max_age", &self.max_age).finish_non_exhaustive()
    }
}
