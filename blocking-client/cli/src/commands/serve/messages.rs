//! Messages as the JSON of a response, whose size is bounded however many and large they are.

use std::ops::ControlFlow;

use axum::Json;
use harebell::Delivery;
use harebell::pubsub::Letter;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::json;

const MAX_COUNT: u32 = 200;
const MAX_BODY: usize = 64 * 1024;

/// An answer takes no further message once it is this long.
const MAX_ANSWER: usize = 4 * 1024 * 1024;

/// How many messages are asked for.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "u32")]
pub(super) struct Count(u32);

impl Count {
    pub(super) fn get(self) -> u32 {
        self.0
    }
}

impl Default for Count {
    fn default() -> Count {
        Count(20)
    }
}

impl TryFrom<u32> for Count {
    type Error = String;

    fn try_from(count: u32) -> Result<Count, String> {
        (1..=MAX_COUNT).contains(&count).then_some(Count(count)).ok_or(format!("ask for 1 to {MAX_COUNT} messages"))
    }
}

/// The messages of one answer.
pub(super) struct Sample {
    messages: Vec<Value>,
    count: Count,
    bytes: usize,
}

impl Sample {
    pub(super) fn new(count: Count) -> Sample {
        Sample { messages: Vec::new(), count, bytes: 0 }
    }

    pub(super) fn add(&mut self, message: Value) -> ControlFlow<()> {
        self.bytes += message.to_string().len();
        self.messages.push(message);
        if self.bytes < MAX_ANSWER { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    pub(super) fn into_answer(self, timed_out: bool) -> Json<Value> {
        let at_limit = self.bytes >= MAX_ANSWER || self.messages.len() >= self.count.get() as usize;
        Json(json!({ "messages": self.messages, "at_limit": at_limit, "timed_out": timed_out }))
    }
}

pub(super) fn message(delivery: &Delivery) -> Value {
    let (body, (properties, headers)) = (delivery.body(), json::properties_and_headers(delivery));
    json!({
        "body": json::bytes(start_of(body)),
        "body_size": body.len(),
        "body_cut": body.len() > MAX_BODY,
        "exchange": json::bytes(delivery.exchange().as_bytes()),
        "routing_key": json::bytes(delivery.routing_key().as_bytes()),
        "redelivered": delivery.redelivered(),
        "properties": properties,
        "headers": headers,
    })
}

pub(super) fn letter(letter: &Letter<'_>, delivery: &Delivery) -> Value {
    let mut object = message(delivery);
    object["letter"] = json!({
        "key": letter.key(),
        "id": letter.id().map(json::bytes),
        "error": letter.error(),
        "handler": letter.handler(),
        "reason": letter.reason(),
        "queue": letter.queue(),
        "attempts": letter.attempts(),
        "time": json::seconds(letter.time()),
    });
    object
}

/// Text is cut between two characters, so that it stays text.
fn start_of(body: &[u8]) -> &[u8] {
    let Some(start) = body.get(..MAX_BODY).filter(|start| start.len() < body.len()) else { return body };
    match str::from_utf8(start) {
        Err(error) if error.error_len().is_none() => &start[..error.valid_up_to()],
        _ => start,
    }
}
