//! Where a dead letter is replayed to, and in what form.

use std::collections::HashMap;

use super::foreign;
use super::letter::Letter;
use crate::pubsub::format::copy::for_republishing;
use crate::pubsub::format::headers::Address;
use crate::pubsub::scan::{Copier, Source, Targets};
use crate::routing::routes::{Key, Routes};
use crate::{Delivery, Error, ErrorKind, Message, Result, Topology};

/// What programs add to a queue's name to name the queue of its dead letters.
const SUFFIXES: [&str; 4] = ["_error", "_skipped", ".dlq", ".dead"];
/// The most addresses whose queues are remembered.
const MOST_ADDRESSES: usize = 1000;

pub(super) struct Replay<'a> {
    source: &'a Source,
    /// The queue that the letters died in, if they are in its own dead-letter queue.
    work: Option<&'a str>,
    /// The queue for them all, if there is one.
    target: Option<&'a str>,
    /// Fetched when it is first needed.
    topology: Option<Option<Topology>>,
    bound_queues: HashMap<(String, String), Option<String>>,
}

impl<'a> Replay<'a> {
    pub(super) fn new(source: &'a Source, work: Option<&'a str>, target: Option<&'a str>) -> Replay<'a> {
        Replay { source, work, target, topology: None, bound_queues: HashMap::new() }
    }

    fn letter<'m>(&self, letter: &'m Delivery) -> Letter<'m> {
        Letter::found(letter, self.work, Some(self.source.queue()))
    }

    /// The queue that a letter came from: as it says, or as the name of its own queue does, or as the bindings do.
    fn origin(&mut self, letter: &Letter<'_>, targets: &mut Targets<'_>) -> Result<Option<String>> {
        if let Some(queue) = letter.queue() {
            return Ok(Some(queue.into()));
        }
        if let Some(queue) = SUFFIXES.iter().find_map(|suffix| self.source.queue().strip_suffix(suffix))
            && targets.exists(queue)?
        {
            return Ok(Some(queue.into()));
        }
        let Some((exchange, key)) = letter.foreign_address() else { return Ok(None) };
        if self.bound_queues.len() >= MOST_ADDRESSES {
            self.bound_queues.clear();
        }
        let Replay { source, topology, bound_queues, .. } = self;
        let find = || {
            let fetch = || source.directory()?.exchanges(source.connection().timeout()).ok();
            only_queue(topology.get_or_insert_with(fetch).as_ref()?, exchange, key)
        };
        Ok(bound_queues.entry((exchange.into(), key.into())).or_insert_with(find).clone())
    }
}

/// If an address leads to several queues, nothing tells in which the message failed.
fn only_queue(topology: &Topology, exchange: &str, key: &str) -> Option<String> {
    let to_queues = topology.bindings().iter().filter(|binding| binding.is_to_queue());
    let queues: Vec<_> = to_queues.map(|binding| binding.destination()).collect();
    let reach = Routes::new(queues.iter().map(String::as_str).collect(), topology).reach(exchange, Key::Exact(key));
    reach.possibly.first().filter(|_| reach.possibly.len() == 1).map(|queue| queue.to_string())
}

impl Copier for Replay<'_> {
    fn target(&mut self, letter: &Delivery, targets: &mut Targets<'_>) -> Result<String> {
        if let Some(target) = self.target {
            return Ok(target.into());
        }
        let why = match self.origin(&self.letter(letter), targets)? {
            Some(queue) if queue == self.source.queue() => "it came from the queue that it is in".into(),
            Some(queue) if targets.exists(&queue)? => return Ok(queue),
            Some(queue) => format!("it came from {queue:?}, and there is no such queue"),
            None => "it does not say which queue it came from".into(),
        };
        Err(Error::new(ErrorKind::InvalidInput, format!("{why}: name the queue to replay it to")))
    }

    fn gets_drops_back(&self) -> bool {
        self.work.is_some() && self.work == self.target
    }

    fn copy<'m>(&self, delivery: &'m Delivery, target: &str, login: Option<&str>) -> Result<Message<'m>> {
        if let Some(work) = self.work {
            return for_republishing(delivery, Address::before_death(delivery, work), login);
        }
        let letter = self.letter(delivery);
        let first = match letter.foreign_address() {
            Some((exchange, key)) => Some(Address { exchange: exchange.into(), routing_key: key.into() }),
            None => Address::before_death(delivery, letter.queue().unwrap_or(target)),
        };
        let mut copy = for_republishing(delivery, first, login)?;
        if letter.is_foreign() {
            for name in foreign::HEADERS {
                copy.properties_mut().headers_mut().remove(name);
            }
        }
        Ok(copy)
    }
}
