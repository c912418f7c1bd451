//! Which queues a message reaches from an exchange, worked out from the bindings alone.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use crate::{Binding, Exchange, Topology};

/// What is known of a message's routing key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Key<'a> {
    Exact(&'a str),
    /// Any key that matches this pattern of a topic exchange.
    Matching(&'a str),
}

impl<'a> Key<'a> {
    const ANY: Key<'static> = Key::Matching("#");

    fn of_topic_binding(pattern: &'a str) -> Key<'a> {
        match pattern.split('.').any(|word| word == "*" || word == "#") {
            true => Key::Matching(pattern),
            false => Key::Exact(pattern),
        }
    }

    /// The empty key has no words.
    fn words(self) -> Vec<Word<'a>> {
        let (Key::Exact(text) | Key::Matching(text)) = self;
        let word = |word| match (self, word) {
            (Key::Matching(_), "*") => Word::One,
            (Key::Matching(_), "#") => Word::Many,
            _ => Word::Literal(word),
        };
        text.split('.').filter(|_| !text.is_empty()).map(word).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Word<'a> {
    Literal(&'a str),
    One,
    Many,
}

/// Whether some key matches both patterns.
fn overlap(left: &[Word<'_>], right: &[Word<'_>]) -> bool {
    let differ = |pair| matches!(pair, (Some(&Word::Literal(left)), Some(&Word::Literal(right))) if left != right);
    if differ((left.first(), right.first())) || differ((left.last(), right.last())) {
        return false;
    }
    // A position is how many words of each pattern are used up. Each is visited once, however many `#` there are.
    let mut seen = HashSet::new();
    let mut positions = vec![(0, 0)];
    while let Some((l, r)) = positions.pop() {
        match (left.get(l), right.get(r)) {
            (None, None) => return true,
            _ if !seen.insert((l, r)) => {}
            (Some(Word::Many), None) => positions.push((l + 1, r)),
            (None, Some(Word::Many)) => positions.push((l, r + 1)),
            (Some(Word::Many), _) | (_, Some(Word::Many)) => positions.extend([(l + 1, r), (l, r + 1)]),
            pair @ (Some(_), Some(_)) if !differ(pair) => positions.push((l + 1, r + 1)),
            _ => {}
        }
    }
    false
}

/// The queues that a message can reach.
#[derive(Debug, Default)]
pub(crate) struct Reach<'a> {
    /// Those that it reaches whatever its headers, and whatever is not known of its key.
    pub(crate) surely: BTreeSet<&'a str>,
    /// Those and the others.
    pub(crate) possibly: BTreeSet<&'a str>,
    /// It goes to the default exchange with a key that is not known, so it could reach any queue.
    pub(crate) is_open: bool,
}

#[derive(Clone, Copy)]
enum Destination<'a> {
    Queue(&'a str),
    Exchange(&'a str),
}

/// An exchange with the bindings that lead from it.
struct Source<'a> {
    exchange: &'a Exchange,
    by_key: HashMap<&'a str, Vec<Destination<'a>>>,
    /// The bindings of a topic exchange that have wildcards.
    by_pattern: Vec<(Vec<Word<'a>>, Destination<'a>)>,
}

impl<'a> Source<'a> {
    fn add(&mut self, binding: &'a Binding, to: Destination<'a>) {
        match self.key_of(binding) {
            key @ Key::Matching(_) if self.kind() == "topic" => self.by_pattern.push((key.words(), to)),
            _ => self.by_key.entry(binding.routing_key()).or_default().push(to),
        }
    }

    fn kind(&self) -> &'a str {
        self.exchange.kind().as_str()
    }

    /// The key of the messages that take one of its bindings.
    fn key_of(&self, binding: &'a Binding) -> Key<'a> {
        match self.kind() {
            "direct" => Key::Exact(binding.routing_key()),
            "topic" => Key::of_topic_binding(binding.routing_key()),
            _ => Key::ANY,
        }
    }

    /// Where it can send a message, and whether it is sure to.
    fn route(&self, key: Key<'_>) -> Vec<(Destination<'a>, bool)> {
        let words = key.words();
        let is_exact = matches!(key, Key::Exact(_));
        let mut found = Vec::new();
        let mut take = |all: &[Destination<'a>], is_sure| found.extend(all.iter().map(|&to| (to, is_sure)));
        match (self.kind(), key) {
            ("direct" | "topic", Key::Exact(key)) => take(self.by_key.get(key).map_or(&[], Vec::as_slice), true),
            ("direct" | "topic", Key::Matching(_)) => {
                for (_, all) in self.by_key.iter().filter(|(bound, _)| overlap(&Key::Exact(bound).words(), &words)) {
                    take(all, false);
                }
            }
            // A headers exchange, or one from a plugin, could choose any of its bindings.
            (kind, _) => self.by_key.values().for_each(|all| take(all, kind == "fanout")),
        }
        for (pattern, to) in self.by_pattern.iter().filter(|(pattern, _)| overlap(pattern, &words)) {
            take(&[*to], is_exact || *pattern == [Word::Many] || *pattern == words);
        }
        found
    }
}

pub(crate) struct Routes<'a> {
    queues: HashSet<&'a str>,
    exchanges: HashMap<&'a str, Source<'a>>,
    /// For each queue that has bindings, the keys of the messages that take those.
    inbound: HashMap<&'a str, BTreeSet<Key<'a>>>,
    /// Thousands of queues can share one dead-letter exchange and key.
    answers: HashMap<(&'a str, Key<'a>), Rc<Reach<'a>>>,
}

impl<'a> Routes<'a> {
    pub(crate) fn new(queues: HashSet<&'a str>, topology: &'a Topology) -> Routes<'a> {
        let source = |exchange| Source { exchange, by_key: HashMap::new(), by_pattern: Vec::new() };
        let mut exchanges: HashMap<_, _> = topology.exchanges().iter().map(|it| (it.name(), source(it))).collect();
        let mut inbound: HashMap<_, BTreeSet<_>> = HashMap::new();
        for binding in topology.bindings() {
            let name = binding.destination();
            let to = match binding.is_to_queue() {
                true => queues.get(&*name).map(|name| Destination::Queue(name)),
                false => exchanges.get_key_value(&*name).map(|(name, _)| Destination::Exchange(name)),
            };
            let (Some(to), Some(source)) = (to, exchanges.get_mut(binding.source())) else { continue };
            source.add(binding, to);
            if let Destination::Queue(queue) = to {
                inbound.entry(queue).or_default().insert(source.key_of(binding));
            }
        }
        Routes { queues, exchanges, inbound, answers: HashMap::new() }
    }

    pub(crate) fn has_exchange(&self, name: &str) -> bool {
        name.is_empty() || self.exchanges.contains_key(name)
    }

    /// The keys that the messages of a queue have. With no bindings, they come through the default exchange.
    pub(crate) fn keys_into(&self, queue: &'a str) -> Vec<Key<'a>> {
        self.inbound.get(queue).map_or_else(|| vec![Key::Exact(queue)], |keys| keys.iter().copied().collect())
    }

    pub(crate) fn reach(&mut self, exchange: &'a str, key: Key<'a>) -> Rc<Reach<'a>> {
        if let Some(known) = self.answers.get(&(exchange, key)) {
            return Rc::clone(known);
        }
        let reach = Rc::new(self.follow(exchange, key));
        self.answers.insert((exchange, key), Rc::clone(&reach));
        reach
    }

    fn follow(&self, exchange: &'a str, key: Key<'a>) -> Reach<'a> {
        let mut reach = Reach::default();
        let mut seen = HashSet::new();
        let mut steps = vec![(Destination::Exchange(exchange), true)];
        while let Some((to, is_sure)) = steps.pop() {
            match (to, key) {
                (Destination::Queue(queue), _) => {
                    reach.possibly.insert(queue);
                    reach.surely.extend(is_sure.then_some(queue));
                }
                (Destination::Exchange(""), Key::Exact(key)) => {
                    steps.extend(self.queues.get(key).map(|queue| (Destination::Queue(queue), is_sure)));
                }
                (Destination::Exchange(""), Key::Matching(_)) => reach.is_open = true,
                (Destination::Exchange(name), _) => {
                    let Some(source) = self.exchanges.get(name).filter(|_| seen.insert((name, is_sure))) else {
                        continue;
                    };
                    let found = source.route(key);
                    // The alternate exchange gets only what matches no binding, even one that then leads nowhere.
                    if let Some(alternate) = source.exchange.arguments().get_str("alternate-exchange")
                        && !found.iter().any(|&(_, is_sure)| is_sure)
                    {
                        steps.push((Destination::Exchange(alternate), is_sure && found.is_empty()));
                    }
                    steps.extend(found.into_iter().map(|(to, is_step_sure)| (to, is_sure && is_step_sure)));
                }
            }
        }
        reach
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_overlap_if_some_key_matches_both() {
        let overlaps = |left: Key<'_>, right: Key<'_>| {
            let answer = overlap(&left.words(), &right.words());
            assert_eq!(answer, overlap(&right.words(), &left.words()));
            answer
        };
        for (pattern, key) in [("#", ""), ("a.#", "a"), ("a.*", "a."), ("#.b.#", "a.b.c"), ("*.*", "a.b")] {
            assert!(overlaps(Key::Matching(pattern), Key::Exact(key)), "{pattern} {key}");
        }
        for (pattern, key) in [("*", ""), ("a.*", "a"), ("a.*", "a.b.c"), ("#.b.#", "a.c"), ("a.b.*", "a.#.c")] {
            assert!(!overlaps(Key::Matching(pattern), Key::Exact(key)), "{pattern} {key}");
        }
        assert!(overlaps(Key::Matching("a.#"), Key::Matching("#.z")));
        assert!(!overlaps(Key::Matching("*.a.#"), Key::Matching("*.b.#")));
        assert!(!overlaps(Key::Matching(&format!("{}b.#", "#.".repeat(100))), Key::Exact(&"a.".repeat(100))));
    }
}
