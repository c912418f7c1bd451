//! Where each queue's dead letters go, and so which queues are dead-letter queues, and which are retry queues.

mod names;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use crate::Topology;
use crate::routing::QueueReport;
use crate::routing::queue_settings::Settings;
pub(super) use crate::routing::routes::Key;
use crate::routing::routes::{Reach, Routes};

/// Why a queue has a dead-letter exchange.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// For what fails, if it has one at all.
    Ordinary,
    /// Messages wait in it until they expire, and then go on. It is another program's.
    Retry,
    /// The same, made by `DelayedRetry` for a delay of so many milliseconds.
    OwnRetry(u64),
    /// A level or an exit of harebell's delay queues.
    OwnDelay,
    /// The one among harebell's delay queues that is meant to drop what it gets.
    OwnDiscard,
}

/// Where the dead letters of one queue go.
pub(super) struct Outlet<'a> {
    pub(super) exchange: &'a str,
    pub(super) exchange_exists: bool,
    /// For each key that they can have.
    reaches: Vec<(Key<'a>, Rc<Reach<'a>>)>,
}

impl<'a> Outlet<'a> {
    /// The keys with which a dead letter reaches no queue.
    pub(super) fn unroutable_keys(&self) -> Vec<Key<'a>> {
        let is_lost = |reach: &Reach<'_>| reach.possibly.is_empty() && !reach.is_open;
        self.reaches.iter().filter(|(_, reach)| is_lost(reach)).map(|(key, _)| *key).collect()
    }

    pub(super) fn leads_only_to(&self, queue: &str) -> bool {
        let is_only = |reach: &Reach<'_>| reach.possibly.len() == 1 && reach.possibly.contains(queue) && !reach.is_open;
        self.reaches.iter().all(|(_, reach)| is_only(reach))
    }

    /// The other queues that get the dead letters of `queue`. Where that depends on the message, and there are several,
    /// only those that are named after it count.
    fn targets(&self, queue: &'a str) -> BTreeSet<&'a str> {
        let mut targets = BTreeSet::new();
        for (_, reach) in &self.reaches {
            targets.extend(if reach.possibly.len() == 1 { &reach.possibly } else { &reach.surely });
            let same_start = reach.possibly.range(queue..).take_while(|name| name.starts_with(queue));
            targets.extend(same_start.filter(|name| names::is_named_after(name, queue)));
        }
        targets.remove(queue);
        targets
    }
}

pub(super) struct DeadLettering<'a> {
    queues: HashMap<&'a str, &'a QueueReport>,
    outlets: HashMap<&'a str, Outlet<'a>>,
    roles: HashMap<&'a str, Role>,
    /// For each queue, those that hold its dead letters, the likeliest first.
    holders: HashMap<&'a str, Vec<&'a str>>,
    /// The other way round.
    sources: HashMap<&'a str, BTreeSet<&'a str>>,
    /// For each queue, those from which the broker dead-letters into it, retry queues included.
    senders: HashMap<&'a str, BTreeSet<&'a str>>,
}

/// Nothing that is read through this depends on the version.
fn settings(report: &QueueReport) -> Settings<'_> {
    Settings::of(report, false)
}

/// Whether [`DeadLettering::new`] has a use for the exchanges and bindings.
pub(super) fn needs_topology(reports: &[QueueReport]) -> bool {
    reports.iter().map(settings).any(|settings| match settings.dead_letter_exchange() {
        Some("") => settings.dead_letter_routing_key().is_none(),
        exchange => exchange.is_some(),
    })
}

fn outlet<'a>(report: &'a QueueReport, routes: &mut Routes<'a>) -> Option<Outlet<'a>> {
    let exchange = settings(report).dead_letter_exchange()?;
    let keys = match settings(report).dead_letter_routing_key() {
        Some(key) => vec![Key::Exact(key)],
        None => routes.keys_into(report.name()),
    };
    let reaches = keys.into_iter().map(|key| (key, routes.reach(exchange, key))).collect();
    Some(Outlet { exchange, exchange_exists: routes.has_exchange(exchange), reaches })
}

impl<'a> DeadLettering<'a> {
    pub(super) fn new(reports: &'a [QueueReport], topology: &'a Topology) -> DeadLettering<'a> {
        let queues: HashMap<_, _> = reports.iter().map(|report| (report.name(), report)).collect();
        let mut routes = Routes::new(queues.keys().copied().collect(), topology);
        let outlets = reports.iter().filter_map(|report| Some((report.name(), outlet(report, &mut routes)?))).collect();
        let mut found = DeadLettering {
            queues,
            outlets,
            roles: HashMap::new(),
            holders: HashMap::new(),
            sources: HashMap::new(),
            senders: HashMap::new(),
        };
        for (&queue, outlet) in &found.outlets {
            for target in outlet.targets(queue) {
                found.senders.entry(target).or_default().insert(queue);
            }
        }
        let prefixes: Vec<_> = topology.exchanges().iter().filter_map(|it| names::delay_prefix(it.name())).collect();
        for report in reports {
            let queue = report.name();
            let role = found.find_role(report, &prefixes);
            let holders = found.find_holders(queue, role);
            for holder in &holders {
                found.sources.entry(holder).or_default().insert(queue);
            }
            found.roles.insert(queue, role);
            found.holders.insert(queue, holders);
        }
        found
    }

    fn find_role(&self, report: &QueueReport, delay_prefixes: &[&str]) -> Role {
        let queue = report.name();
        let Some((&queue, outlet)) = self.outlets.get_key_value(queue) else { return Role::Ordinary };
        let time_to_live = |queue| self.queues.get(queue).and_then(|report| settings(report).lowest("message-ttl"));
        let declared_time_to_live = report.declaration().arguments().get_u64("x-message-ttl");
        // Of two queues that dead-letter into each other, messages wait in the one where they expire sooner.
        let returns_to = |target| {
            self.senders(queue).any(|sender| sender.name() == target)
                && time_to_live(queue).is_some_and(|own| time_to_live(target).is_none_or(|other| own < other))
        };
        if delay_prefixes.iter().any(|prefix| names::is_own_discard_queue(queue, prefix)) {
            Role::OwnDiscard
        } else if delay_prefixes.iter().any(|prefix| names::is_own_delay_queue(queue, prefix)) {
            Role::OwnDelay
        } else if let Some(delay) = names::own_retry_delay(queue).filter(|&delay| declared_time_to_live == Some(delay))
        {
            Role::OwnRetry(delay)
        } else if report.consumers().is_some_and(|consumers| consumers > 0) {
            Role::Ordinary
        } else {
            let targets = outlet.targets(queue);
            let ends_in_dead_letters = !targets.is_empty() && targets.iter().all(|it| names::suggests_dead_letters(it));
            let waits = names::suggests_waiting(queue) || targets.into_iter().any(returns_to);
            if waits && !ends_in_dead_letters { Role::Retry } else { Role::Ordinary }
        }
    }

    fn find_holders(&self, queue: &'a str, role: Role) -> Vec<&'a str> {
        let named = |suffix| self.queues.get_key_value(&*format!("{queue}{suffix}")).map(|(name, _)| *name);
        // What leaves a retry queue is alive.
        let outlet = self.outlets.get(queue).filter(|_| role == Role::Ordinary);
        let mut routed: Vec<_> = outlet.into_iter().flat_map(|outlet| outlet.targets(queue)).collect();
        // An exclusive queue belongs to somebody who is watching the exchange. And a dead-letter queue that sends its
        // letters back does not make a dead-letter queue of the one that they came from.
        let is_its_source = |target: &str| {
            names::suggests_dead_letters(queue) && self.senders(queue).any(|sender| sender.name() == target)
        };
        routed.retain(|target| !self.queues[target].declaration().is_exclusive() && !is_its_source(target));
        routed.sort_by_cached_key(|target| {
            (!names::is_named_after(target, queue), !names::suggests_dead_letters(target))
        });
        let others = names::OTHER_SUFFIXES.into_iter().filter_map(named);
        named(names::OWN_SUFFIX).into_iter().chain(routed).chain(others).collect()
    }

    pub(super) fn role(&self, queue: &str) -> Role {
        self.roles.get(queue).copied().unwrap_or(Role::Ordinary)
    }

    /// `None` if it has no dead-letter exchange.
    pub(super) fn outlet(&self, queue: &str) -> Option<&Outlet<'a>> {
        self.outlets.get(queue)
    }

    /// The queue that holds its dead letters.
    pub(super) fn holder(&self, queue: &str) -> Option<&'a QueueReport> {
        self.holders.get(queue)?.first().map(|holder| self.queues[holder])
    }

    /// The queues whose dead letters it holds, by name.
    pub(super) fn sources(&self, queue: &str) -> impl Iterator<Item = &'a str> {
        self.sources.get(queue).into_iter().flatten().copied()
    }

    /// The queues from which the broker dead-letters into it, by name.
    pub(super) fn senders(&self, queue: &str) -> impl Iterator<Item = &'a QueueReport> {
        self.senders.get(queue).into_iter().flatten().map(|sender| self.queues[sender])
    }

    pub(super) fn is_dead_letter_queue(&self, queue: &str) -> bool {
        self.sources.contains_key(queue) || (self.role(queue) == Role::Ordinary && names::suggests_dead_letters(queue))
    }
}
