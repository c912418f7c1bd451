//! One answer of the directory, kept in order so that a lookup costs a search and its matches. This is also where
//! it is decided which exchanges are fan-outs, and which queues a topic never matches.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use super::{Directory, FanoutName, QueueName};
use crate::{Binding, Exchange, ExchangeKind, Queue, Result, Topology};

/// What the directory is asked for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    Queues,
    Fanouts,
    Fanout(FanoutName),
}

/// What this process has done to the broker.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Change {
    /// An exclusive one comes with the link that owns it, as the number of reconnects before that.
    QueueCreated {
        queue: QueueName,
        exclusive_to: Option<u64>,
    },
    QueueDeleted(QueueName),
    FanoutCreated(FanoutName),
    FanoutDeleted(FanoutName),
    Bound(FanoutName, QueueName),
    Unbound(FanoutName, QueueName),
}

impl Change {
    /// Whether nothing is left of an earlier change once this one is made.
    pub(super) fn supersedes(&self, earlier: &Change) -> bool {
        use Change::*;
        match (self, earlier) {
            (QueueDeleted(gone), QueueCreated { queue, .. } | Bound(_, queue)) => gone == queue,
            (FanoutDeleted(gone), FanoutCreated(fanout) | Bound(fanout, _)) => gone == fanout,
            (Bound(fanout, queue), Unbound(from, whom)) | (Unbound(fanout, queue), Bound(from, whom)) => {
                (fanout, queue) == (from, whom)
            }
            _ => self == earlier,
        }
    }
}

/// What lies outside its scope is empty.
#[derive(Default)]
pub(super) struct Listing {
    pub(super) queues: BTreeSet<QueueName>,
    /// Those that a topic can match, sorted.
    matchable: Vec<QueueName>,
    pub(super) fanouts: BTreeMap<FanoutName, BTreeSet<QueueName>>,
    /// The bindings of fan-outs to queues that have a key or arguments, as only other programs make them.
    pub(super) unusual_bindings: Vec<Binding>,
    /// The exchanges that are bound to the fan-out, if the scope is a single one.
    pub(super) bound_exchanges: BTreeSet<String>,
}

impl Listing {
    /// `own` has the exclusive queues of the connection that is to use it.
    pub(super) fn fetch(
        directory: &dyn Directory,
        scope: &Scope,
        own: &HashSet<String>,
        timeout: Duration,
    ) -> Result<Listing> {
        Ok(match scope {
            Scope::Queues => Listing::of_queues(&directory.queues(timeout)?, own),
            Scope::Fanouts => Listing::of_fanouts(&directory.exchanges(timeout)?, scope),
            Scope::Fanout(name) => Listing::of_fanouts(&directory.exchange(name.as_str(), timeout)?, scope),
        })
    }

    fn of_queues(listed: &[Queue], own: &HashSet<String>) -> Listing {
        let is_foreign = |queue: &Queue| queue.is_exclusive() && !own.contains(queue.name());
        let named: BTreeMap<_, _> =
            listed.iter().map(|queue| (QueueName::verbatim(queue.name()), is_foreign(queue))).collect();
        let matchable = named.iter().filter(|&(queue, is_foreign)| !is_foreign && !is_auxiliary(queue));
        let matchable = matchable.map(|(queue, _)| queue.clone()).collect();
        Listing { matchable, queues: named.into_keys().collect(), ..Listing::default() }
    }

    fn of_fanouts(topology: &Topology, scope: &Scope) -> Listing {
        let names = topology.exchanges().iter().filter(|exchange| is_fanout(exchange));
        let names = names.map(|exchange| FanoutName::verbatim(exchange.name())).filter(|name| scope.covers(name));
        let mut listing =
            Listing { fanouts: names.map(|name| (name, BTreeSet::new())).collect(), ..Listing::default() };
        for binding in topology.bindings().iter().filter(|binding| binding.is_to_queue()) {
            let Some(queues) = listing.fanouts.get_mut(&FanoutName::verbatim(binding.source())) else { continue };
            queues.insert(QueueName::verbatim(&binding.destination()));
            if !binding.routing_key().is_empty() || !binding.arguments().is_empty() {
                listing.unusual_bindings.push(binding.clone());
            }
        }
        if let Scope::Fanout(only) = scope {
            let bound = topology.bindings().iter().filter(|it| !it.is_to_queue() && it.source() == only.as_str());
            listing.bound_exchanges = bound.map(Binding::destination).collect();
        }
        listing
    }

    pub(super) fn topic(&self, namespace: &str, pattern: &str) -> Vec<QueueName> {
        let from = |name: &str| {
            self.matchable[self.matchable.partition_point(|queue| queue.parts() < (namespace, name))..].iter()
        };
        // `a.b-x` sorts between `a.b` and `a.b.c`, so these are two searches.
        let itself = from(pattern).next().filter(|queue| queue.parts() == (namespace, pattern));
        let stem = [pattern, "."].concat();
        let below = from(&stem).take_while(|queue| queue.namespace() == namespace && queue.name().starts_with(&stem));
        itself.into_iter().chain(below).cloned().collect()
    }

    pub(super) fn members(&self, fanout: &FanoutName) -> Option<Vec<QueueName>> {
        self.fanouts.get(fanout).map(|queues| queues.iter().cloned().collect())
    }

    /// Says whether it lacked the change.
    pub(super) fn apply(&mut self, scope: &Scope, change: &Change) -> bool {
        match change {
            Change::QueueCreated { queue, .. } if *scope == Scope::Queues => {
                let mut lacked = self.queues.insert(queue.clone());
                if let (Err(at), false) = (self.matchable.binary_search(queue), is_auxiliary(queue)) {
                    self.matchable.insert(at, queue.clone());
                    lacked = true;
                }
                lacked
            }
            Change::QueueDeleted(queue) => {
                if let Ok(at) = self.matchable.binary_search(queue) {
                    self.matchable.remove(at);
                }
                let unbound = self.fanouts.values_mut().map(|queues| queues.remove(queue)).filter(|&was| was).count();
                self.queues.remove(queue) || unbound > 0
            }
            Change::FanoutCreated(fanout) if scope.covers(fanout) => {
                !self.fanouts.contains_key(fanout) && self.fanouts.insert(fanout.clone(), BTreeSet::new()).is_none()
            }
            Change::FanoutDeleted(fanout) => self.fanouts.remove(fanout).is_some(),
            Change::Bound(fanout, queue) if scope.covers(fanout) => {
                self.fanouts.entry(fanout.clone()).or_default().insert(queue.clone())
            }
            Change::Unbound(fanout, queue) => self.fanouts.get_mut(fanout).is_some_and(|queues| queues.remove(queue)),
            _ => false,
        }
    }
}

impl Scope {
    fn covers(&self, fanout: &FanoutName) -> bool {
        match self {
            Scope::Queues => false,
            Scope::Fanouts => true,
            Scope::Fanout(only) => only == fanout,
        }
    }
}

fn is_fanout(exchange: &Exchange) -> bool {
    *exchange.kind() == ExchangeKind::FANOUT
        && exchange.is_durable()
        && !exchange.is_internal()
        && !is_built_in(exchange.name())
}

pub(super) fn is_built_in(name: &str) -> bool {
    name.starts_with("amq.")
}

/// Whether it is a dead-letter or delayed-retry queue of pub/sub: `*.dead` or `*.retry.<digits>ms`.
fn is_auxiliary(queue: &QueueName) -> bool {
    let delay = queue.name().rsplit_once(".retry.").and_then(|(_, delay)| delay.strip_suffix("ms"));
    queue.name().ends_with(".dead")
        || delay.is_some_and(|digits| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
}
