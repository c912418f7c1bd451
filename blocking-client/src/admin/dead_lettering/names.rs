//! What a queue's name says about its job. The broker does not record what a queue is for.

/// What harebell, MassTransit and Spring Cloud Stream add to a queue's name to name its dead-letter queue.
pub(super) const OWN_SUFFIX: &str = ".dead";
pub(super) const OTHER_SUFFIXES: [&str; 2] = ["_error", ".dlq"];

fn words(name: &str) -> Vec<String> {
    let words = name.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

/// `q1-failed` is named after `q1`, and `q10` is not.
pub(super) fn is_named_after(name: &str, queue: &str) -> bool {
    name.strip_prefix(queue).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
}

pub(super) fn suggests_dead_letters(name: &str) -> bool {
    let words = words(name);
    words.last().is_some_and(|word| word == "dead" || word.ends_with("dlq"))
        || words.first().is_some_and(|word| word == "dlq")
        || words.concat().contains("deadletter")
}

pub(super) fn suggests_waiting(name: &str) -> bool {
    words(name).iter().any(|word| matches!(&**word, "retry" | "retries" | "wait" | "delay" | "delayed" | "backoff"))
}

/// N, if the name is `<queue>.retry.<N>ms`, as those of `DelayedRetry` are.
pub(super) fn own_retry_delay(name: &str) -> Option<u64> {
    name.rsplit_once(".retry.")?.1.strip_suffix("ms")?.parse().ok()
}

/// P, if this is the exchange `~P.due` of a set of harebell's delay queues.
pub(super) fn delay_prefix(exchange: &str) -> Option<&str> {
    exchange.strip_prefix('~')?.strip_suffix(".due")
}

/// Whether it is a level or an exit of the delay queues with this prefix.
pub(super) fn is_own_delay_queue(name: &str, prefix: &str) -> bool {
    let Some(rest) = name.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('.')) else { return false };
    let level = rest.strip_prefix("high.").unwrap_or(rest).strip_suffix("ms");
    level.is_some_and(|millis| millis.parse::<u64>().is_ok())
        || ["queue.", "mandatory.", "exchange."].iter().any(|exit| rest.starts_with(exit))
}

pub(super) fn is_own_discard_queue(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix) == Some(".discard")
}
