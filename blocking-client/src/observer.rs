//! How `harebell-testkit` tells that its clients are idle. Each part of a client registers a check of its own work.
//! Without the testkit there is no observer, and nothing is registered.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};

use crate::sync::{Mutex, lock};

/// Says what is not finished, in words that follow "a client".
type Check = dyn Fn() -> Option<String> + Send + Sync;

/// Looks into the connections of a `Config`. It is for `harebell-testkit`, and no part of the stable API.
#[derive(Clone, Default)]
pub struct Observer(Arc<AssertUnwindSafe<Shared>>);

#[derive(Default)]
struct Shared {
    checks: Mutex<Vec<(Part, Weak<Check>)>>,
    deliveries: Token,
    delays: Token,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    Connection,
    /// A consumer or a subscription.
    Receiver,
}

/// A check is made for as long as this lives.
pub(crate) struct Registration {
    _check: AssertUnwindSafe<Arc<Check>>,
}

/// Something counts for as long as it has a clone of this.
#[derive(Clone, Debug, Default)]
pub(crate) struct Token(Arc<()>);

impl Token {
    fn is_held(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl Observer {
    /// What a client has yet to finish, in words that follow "a client".
    pub fn unfinished_work(&self) -> Option<String> {
        // In the order in which work passes between them, so that none can slip through.
        self.check(Part::Connection)
            .or_else(|| self.check(Part::Receiver))
            .or_else(|| {
                self.0.deliveries.is_held().then(|| "has a delivery that is neither settled nor dropped".into())
            })
            .or_else(|| self.check(Part::Connection))
    }

    /// Whether a client has the middleware `DelayedRetry`, or a route with outputs.
    pub fn may_delay_messages(&self) -> bool {
        self.0.delays.is_held()
    }

    pub(crate) fn register(
        &self,
        part: Part,
        check: impl Fn() -> Option<String> + Send + Sync + 'static,
    ) -> Registration {
        let check: Arc<Check> = Arc::new(check);
        let mut checks = lock(&self.0.checks);
        checks.retain(|(_, check)| check.strong_count() > 0);
        checks.push((part, Arc::downgrade(&check)));
        Registration { _check: AssertUnwindSafe(check) }
    }

    /// For a delivery that the application has.
    #[inline]
    pub(crate) fn delivery_token(&self) -> Token {
        self.0.deliveries.clone()
    }

    pub(crate) fn delay_token(&self) -> Token {
        self.0.delays.clone()
    }

    fn check(&self, part: Part) -> Option<String> {
        // They take other locks, so they run outside this one.
        let checks = lock(&self.0.checks).clone();
        checks.iter().filter(|(of, _)| *of == part).find_map(|(_, check)| check.upgrade()?())
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer").finish_non_exhaustive()
    }
}
