//! Caches the directory's answers, and decides when they are fresh enough.
//!
//! A scope has one refresh under way at most, on a thread of its own, which all its callers wait for until their own
//! deadlines. What the process changed is laid over each answer for a while, in case the directory lags.

mod peers;
mod state;

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::listing::{Change, Listing, Scope};
use super::{Directory, RoutingErrorKind};
use crate::contain::{adopt, contain_panic, log_contained};
use crate::{Connection, Error, ErrorKind, Event, Events, Result};
use peers::Peers;
use state::{Refresh, State};

/// The pause between two requests to a directory that can't be reached.
const PAUSE: Duration = Duration::from_millis(250);

/// The caches of this process, so that those of one virtual host can be told of each other's changes.
static CACHES: Peers<Cache> = Peers::new();

/// Which listings a lookup takes, beside one that was asked for after the lookup began.
pub(super) enum Freshness<T> {
    /// No other.
    New,
    /// One within the maximum age, if what was found in it passes.
    RecentIf(fn(&T) -> bool),
}

impl<T> Freshness<T> {
    pub(super) fn recent() -> Freshness<T> {
        Freshness::RecentIf(|_| true)
    }
}

pub(super) struct Cache {
    directory: Arc<dyn Directory>,
    identity: Option<String>,
    /// Of the channel that copies go out on, which tells of returns and reconnects before any caller learns of them.
    events: Events,
    state: Mutex<State>,
    refreshed: Condvar,
}

impl Cache {
    pub(super) fn new(directory: Arc<dyn Directory>, max_age: Duration, events: Events) -> Arc<Cache> {
        let identity = directory.identity();
        let state = Mutex::new(State::new(max_age));
        let cache = Arc::new(Cache { directory, identity, events, state, refreshed: Condvar::new() });
        CACHES.register(cache.identity.as_deref(), &cache);
        cache
    }

    /// This cache, and the others that look at the same virtual host.
    fn with_peers(self: &Arc<Self>) -> Vec<Arc<Cache>> {
        self.identity.as_ref().map_or_else(|| vec![Arc::clone(self)], |identity| CACHES.find(identity))
    }

    /// The state, with all that has happened on the channel taken into account.
    fn lock(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        while let Ok(Some(event)) = self.events.try_recv() {
            match event {
                Event::Returned(copy) => state.copy_returned(copy.routing_key().as_bytes()),
                Event::StateChanged(_) | Event::Missed(_) => state.forget_all(),
                _ => {}
            }
        }
        state
    }

    pub(super) fn invalidate(&self) {
        self.lock().invalidate();
    }

    pub(super) fn forget_all(&self) {
        self.lock().forget_all();
    }

    /// As [`record`](Self::record), for what this process found and did not do.
    pub(super) fn learn(&self, change: &Change) {
        self.lock().record(change);
    }

    /// For a call that failed without saying whether it took effect.
    pub(super) fn note_unknown_outcome(self: &Arc<Self>) {
        self.with_peers().iter().for_each(|cache| cache.forget_all());
    }

    pub(super) fn record(self: &Arc<Self>, change: &Change) {
        for cache in self.with_peers() {
            match change {
                // Whether a topic matches it depends on the connection.
                Change::QueueCreated { exclusive_to: Some(_), .. } if !Arc::ptr_eq(self, &cache) => cache.invalidate(),
                _ => cache.lock().record(change),
            }
        }
    }

    /// Reads the listing that is there, however old, and asks for none.
    pub(super) fn read_last<T>(&self, scope: &Scope, read: impl FnOnce(&Listing) -> T) -> Option<T> {
        self.lock().answer(scope).map(|answer| read(&answer.listing))
    }

    /// The kind of an error says whether the directory or the broker failed.
    pub(super) fn look_up<T>(
        self: &Arc<Self>,
        connection: &Connection,
        scope: &Scope,
        freshness: Freshness<T>,
        read: impl Fn(&Listing) -> T,
    ) -> Result<T, (RoutingErrorKind, Error)> {
        let mut state = self.lock();
        let began = Instant::now();
        let first_new = state.next_number();
        let timeout = connection.timeout();
        let left = || timeout.saturating_sub(began.elapsed());
        let mut awaited = None;
        let mut link = None;
        let mut outage = None;
        loop {
            if let Some(answer) = state.answer(scope) {
                let found = match freshness {
                    _ if answer.number >= first_new => Some(read(&answer.listing)),
                    Freshness::RecentIf(passes) if began < answer.expires => Some(read(&answer.listing)).filter(passes),
                    _ => None,
                };
                if let Some(found) = found {
                    if awaited.is_none() && answer.renew.is_some_and(|renew| renew <= began) {
                        self.refresh(&mut state, connection, scope);
                    }
                    return Ok(found);
                }
            }
            if let Some(Refresh { number, timeout: allowed, .. }) = awaited
                && let Some(error) = state.failure(scope, number)
                // A caller with a shorter timeout may have started it.
                && (error.kind() != ErrorKind::Timeout || allowed >= timeout)
            {
                // A node's directory goes and comes with it, though not at the same instant as its AMQP port.
                let is_away = state.has_answered && matches!(error.kind(), ErrorKind::Connect | ErrorKind::LinkLost);
                drop(state);
                if connection.state() != crate::State::Open || link != Some(connection.counters().reconnects()) {
                    // In whole milliseconds, since the error quotes it.
                    let patient = connection.with_timeout(Duration::from_millis(left().as_millis() as u64));
                    patient.wait_for(crate::State::Open).map_err(|cause| (RoutingErrorKind::Broker, cause))?;
                } else if is_away {
                    if outage.is_none() {
                        log_contained!(
                            target: crate::log_target::CONNECTION, log::Level::Warn,
                            "waiting for routing's directory: {error:#}"
                        );
                    }
                    thread::sleep(left().min(PAUSE));
                } else {
                    return Err((RoutingErrorKind::Directory, error));
                }
                state = self.lock();
                awaited = None;
                outage = Some(error);
                continue;
            }
            if left().is_zero() {
                let message = format!("{} did not answer within {timeout:?}", self.directory_name());
                let error = match outage {
                    Some(cause) => Error::caused_by(ErrorKind::Timeout, message, cause),
                    None => Error::new(ErrorKind::Timeout, message),
                };
                return Err((RoutingErrorKind::Directory, error));
            }
            link = Some(connection.counters().reconnects());
            let refresh = self.refresh(&mut state, connection, scope);
            awaited = Some(refresh);
            let pause = left().min(refresh.time_left());
            drop(self.refreshed.wait_timeout_while(state, pause, |state| state.is_under_way(scope, refresh.number)));
            state = self.lock();
        }
    }

    fn directory_name(&self) -> String {
        self.identity.as_ref().map_or_else(|| "the directory".into(), |identity| format!("the directory at {identity}"))
    }

    /// The refresh that is under way, or else a new one.
    fn refresh(self: &Arc<Self>, state: &mut State, connection: &Connection, scope: &Scope) -> Refresh {
        if let Some(refresh) = state.under_way(scope) {
            return refresh;
        }
        let refresh = state.begin(scope, connection.timeout());
        let mut own = HashSet::new();
        if *scope == Scope::Queues {
            let recorded = connection.topology();
            own.extend(recorded.queues().iter().filter(|queue| queue.is_exclusive()).map(|queue| queue.name().into()));
            let link = connection.counters().reconnects();
            state.exclusive_queues.retain(|_, owner| *owner == link);
            own.extend(state.exclusive_queues.keys().cloned());
        }
        let cache = Arc::clone(self);
        let asked = scope.clone();
        let fetch = move || {
            let fetch = || Listing::fetch(&*cache.directory, &asked, &own, refresh.timeout);
            let listing = contain_panic("the directory", fetch).flatten().map_err(adopt);
            cache.lock().finish(&asked, refresh, listing);
            cache.refreshed.notify_all();
        };
        if let Err(cause) = thread::Builder::new().name("harebell-directory".into()).spawn(fetch) {
            state.finish(scope, refresh, Err(Error::caused_by(ErrorKind::Connect, "can't start a thread", cause)));
        }
        refresh
    }
}
