//! How the management API's JSON is read as queues, exchanges, bindings and tables.

use serde::Deserialize;
use serde_json::json;

use crate::routing::{Contents, QueueDetails};
use crate::{Binding, Exchange, Queue, Table, Topology, Value};

pub(super) const BINDING_COLUMNS: &str = "columns=source,destination,destination_type,routing_key,arguments";

#[derive(Deserialize)]
pub(super) struct ListedQueue {
    name: String,
    /// A queue whose node is down may be listed without it.
    exclusive: Option<bool>,
}

impl ListedQueue {
    pub(super) fn into_queue(self) -> Queue {
        Queue::durable(self.name).exclusive(self.exclusive == Some(true))
    }
}

#[derive(Deserialize)]
pub(super) struct DetailedQueue {
    r#type: String,
    durable: bool,
    exclusive: bool,
    auto_delete: bool,
    arguments: serde_json::Value,
    effective_policy_definition: Option<serde_json::Value>,
}

impl DetailedQueue {
    pub(super) fn details(self, name: &str) -> Option<QueueDetails> {
        let queue = Queue::durable(name).with_durability(self.durable).exclusive(self.exclusive);
        let queue = queue.auto_delete(self.auto_delete).with_arguments(table(&self.arguments));
        let policy = policy_definition(&self.effective_policy_definition?)?;
        Some(QueueDetails::new(queue.argument("x-queue-type", self.r#type), policy))
    }
}

#[derive(Deserialize)]
pub(super) struct MeasuredQueue {
    messages_ready: u64,
    message_bytes_ready: u64,
}

impl MeasuredQueue {
    pub(super) fn contents(self) -> Contents {
        Contents { messages: self.messages_ready, bytes: self.message_bytes_ready }
    }
}

#[derive(Deserialize)]
pub(super) struct ListedExchange {
    name: String,
    r#type: String,
    durable: bool,
    internal: bool,
    #[serde(default)]
    arguments: serde_json::Value,
    #[serde(default)]
    policy: serde_json::Value,
}

impl ListedExchange {
    /// The name of its policy.
    pub(super) fn policy(&self) -> Option<&str> {
        self.policy.as_str()
    }

    /// An alternate exchange that its arguments name stays.
    pub(super) fn default_alternate_to(&mut self, exchange: &str) {
        if !self.arguments.is_object() {
            self.arguments = json!({});
        }
        if self.arguments["alternate-exchange"].is_null() {
            self.arguments["alternate-exchange"] = exchange.into();
        }
    }
}

#[derive(Deserialize)]
pub(super) struct ListedBinding {
    source: String,
    destination: String,
    destination_type: String,
    routing_key: String,
    #[serde(default)]
    arguments: serde_json::Value,
}

pub(super) fn topology(exchanges: Vec<ListedExchange>, bindings: Vec<ListedBinding>) -> Topology {
    let exchanges = exchanges.into_iter().map(|listed| {
        Exchange::new(listed.name, &*listed.r#type)
            .with_durability(listed.durable)
            .internal(listed.internal)
            .with_arguments(table(&listed.arguments))
    });
    let bindings = bindings.into_iter().filter(|listed| !listed.source.is_empty()).map(|listed| {
        let binding = match &*listed.destination_type {
            "queue" => Binding::queue(listed.destination, listed.source),
            _ => Binding::exchange(listed.destination, listed.source),
        };
        binding.key(listed.routing_key).with_arguments(table(&listed.arguments))
    });
    bindings.fold(exchanges.fold(Topology::new(), Topology::exchange), Topology::binding)
}

/// `None` if it was not reported.
pub(super) fn policy_definition(definition: &serde_json::Value) -> Option<Table> {
    (definition.is_object() || *definition == json!([])).then(|| table(definition))
}

/// From an object. RabbitMQ 3 may write an empty one as an array.
pub(super) fn table(object: &serde_json::Value) -> Table {
    object.as_object().into_iter().flatten().map(|(name, value)| (name, argument(value))).collect()
}

/// JSON has lost the argument's type, so this is the likeliest one.
fn argument(value: &serde_json::Value) -> Value {
    match value {
        serde_json::Value::String(text) => text.as_str().into(),
        serde_json::Value::Bool(flag) => (*flag).into(),
        other => other.as_i64().map_or_else(|| other.to_string().into(), Value::from),
    }
}
