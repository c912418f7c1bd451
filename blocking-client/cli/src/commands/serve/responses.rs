//! The library's answers as the JSON of a response. `openapi.json` describes the same shapes.

use harebell::admin::{Finding, QueueStatus};
use harebell::pubsub::LetterGroup;
use harebell::routing::{Fanout, FanoutName, Published, QueueName};
use serde_json::{Value, json};

pub(super) fn queue(queue: &QueueName) -> Value {
    json!({ "name": queue.as_str(), "namespace": queue.namespace() })
}

pub(super) fn queues<'a>(queues: impl IntoIterator<Item = &'a QueueName>) -> Value {
    json!({ "queues": queues.into_iter().map(queue).collect::<Value>() })
}

pub(super) fn exchange(fanout: &Fanout) -> Value {
    exchange_of(fanout.name(), fanout.queues())
}

pub(super) fn exchange_of(name: &FanoutName, queues: &[QueueName]) -> Value {
    json!({ "name": name.as_str(), "type": "fanout", "queues": queues.iter().map(queue).collect::<Value>() })
}

pub(super) fn published(published: &Published) -> Value {
    let copies = published.copies().iter().map(|copy| {
        let error = copy.error().map(|error| format!("{error:#}"));
        json!({ "queue": queue(copy.queue()), "id": copy.id(), "confirmed": error.is_none(), "error": error })
    });
    json!({ "tag": published.tag(), "copies": copies.collect::<Value>() })
}

pub(super) fn queue_status(status: &QueueStatus) -> Value {
    json!({
        "name": status.name(),
        "namespace": QueueName::verbatim(status.name()).namespace(),
        "type": status.queue_type(),
        "ready": status.ready(),
        "unacked": status.unacked(),
        "consumers": status.consumers(),
        "dead_letter_queue": status.dead_letter_queue(),
        "dead_letters": status.dead_letters(),
        "holds_dead_letters": status.is_dead_letter_queue(),
        "dead_letter_queue_of": status.dead_letter_queue_of(),
        "expires": status.expires(),
        "exclusive": status.is_exclusive(),
        "down": status.is_down(),
    })
}

pub(super) fn finding(finding: &Finding) -> Value {
    json!({
        "kind": finding.kind().as_str(),
        "queue": finding.queue(),
        "problem": finding.problem(),
        "fix": finding.fix(),
    })
}

pub(super) fn group(group: &LetterGroup) -> Value {
    let mut object = crate::json::group(group);
    object["key"] = group.key().into();
    object
}
