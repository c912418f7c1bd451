//! Names, addresses and messages as the JSON of a request. `openapi.json` describes the same shapes.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use harebell::Message;
use harebell::routing::{self, FanoutName, Published, QueueName, Routing};
use serde::Deserialize;

use super::failure::{Code, Failure};

/// A queue or fan-out in a request.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a name, or an object with a `name`")]
pub(super) enum Reference {
    /// As a person writes it: checked, and a queue is in the server's namespace unless it names another.
    Typed(String),
    Listed(Listed),
}

/// As an answer gave it: the name on the broker, whatever that holds.
#[derive(Deserialize)]
#[serde(expecting = "an object with a `name`")]
pub(super) struct Listed {
    name: String,
    namespace: Option<String>,
}

impl Listed {
    /// A namespace that disagrees with the name means another queue than the name does.
    fn queue(&self) -> Result<QueueName, Failure> {
        let name = &self.name;
        let queue = QueueName::verbatim(&self.name);
        match &self.namespace {
            Some(namespace) if namespace != queue.namespace() => {
                let meant = format!("{namespace}:{}", queue.name());
                let message = format!(
                    "the queue {name:?} is not in the namespace {namespace:?}: `name` is the whole name on the broker, \
                     so write the string {meant:?} in place of the object"
                );
                Err(Failure::new(Code::InvalidRequest, message))
            }
            _ => Ok(queue),
        }
    }

    fn fanout(&self) -> Result<FanoutName, Failure> {
        match self.namespace {
            Some(_) => Err(Failure::new(Code::InvalidRequest, "a fan-out has no namespace")),
            None => Ok(FanoutName::verbatim(&self.name)),
        }
    }
}

impl Reference {
    pub(super) fn queue(&self, routing: &Routing) -> Result<QueueName, Failure> {
        match self {
            Reference::Typed(text) => Ok(routing.queue_name(text.as_str())?),
            Reference::Listed(listed) => listed.queue(),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "AddressFields")]
pub(super) enum Address {
    Direct(Reference),
    Topic(String),
    Fanout(Reference),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with one of `direct`, `topic` and `fanout`")]
struct AddressFields {
    direct: Option<Reference>,
    topic: Option<String>,
    fanout: Option<Reference>,
}

impl TryFrom<AddressFields> for Address {
    type Error = &'static str;

    fn try_from(fields: AddressFields) -> Result<Address, Self::Error> {
        match (fields.direct, fields.topic, fields.fanout) {
            (Some(queue), None, None) => Ok(Address::Direct(queue)),
            (None, Some(pattern), None) => Ok(Address::Topic(pattern)),
            (None, None, Some(fanout)) => Ok(Address::Fanout(fanout)),
            _ => Err("give exactly one of `direct`, `topic` and `fanout`"),
        }
    }
}

impl Address {
    pub(super) fn topic(&self) -> Option<&str> {
        if let Address::Topic(pattern) = self { Some(pattern) } else { None }
    }

    pub(super) fn resolve(&self, routing: &Routing) -> Result<routing::Address, Failure> {
        match self {
            Address::Direct(queue) => Ok(queue.queue(routing)?.into()),
            Address::Topic(pattern) => Ok(routing::Address::topic(pattern)?),
            Address::Fanout(Reference::Typed(text)) => Ok(routing::Address::fanout(text)?),
            Address::Fanout(Reference::Listed(listed)) => Ok(listed.fanout()?.into()),
        }
    }
}

/// What an earlier publish answered.
#[derive(Deserialize)]
#[serde(expecting = "the `published` of an error")]
pub(super) struct Receipt {
    tag: String,
    copies: Vec<ListedCopy>,
}

#[derive(Deserialize)]
#[serde(expecting = "a copy")]
struct ListedCopy {
    queue: Listed,
    id: String,
    confirmed: bool,
}

impl Receipt {
    pub(super) fn unconfirmed(&self) -> Result<Published, Failure> {
        let copies = self.copies.iter().filter(|copy| !copy.confirmed);
        let copies = copies.map(|copy| Ok((copy.queue.queue()?, copy.id.clone())));
        Ok(Published::for_retry(&self.tag, copies.collect::<Result<Vec<_>, Failure>>()?))
    }
}

/// Its fields are named as `consume --json` names them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with an `address` and a `body`")]
pub(super) struct Publication {
    pub(super) address: Option<Address>,
    pub(super) retry: Option<Receipt>,
    body: Content,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    properties: Properties,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a string, or an object with a `$base64`")]
enum Content {
    Text(String),
    Bytes {
        #[serde(rename = "$base64")]
        base64: String,
    },
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object of properties")]
struct Properties {
    content_type: Option<String>,
    correlation_id: Option<String>,
    reply_to: Option<String>,
    r#type: Option<String>,
}

impl Publication {
    pub(super) fn message(&self) -> Result<Message<'_>, Failure> {
        let mut message = match &self.body {
            Content::Text(text) => Message::new(text.as_str()),
            Content::Bytes { base64 } => Message::new(
                BASE64_STANDARD
                    .decode(base64)
                    .map_err(|error| Failure::new(Code::InvalidRequest, format!("the body is not Base64: {error}")))?,
            ),
        };
        for (name, value) in &self.headers {
            message = message.header(name, value.as_str());
        }
        if let Some(text) = &self.properties.content_type {
            message = message.content_type(text.as_str());
        }
        if let Some(text) = &self.properties.correlation_id {
            message = message.correlation_id(text.as_str());
        }
        if let Some(text) = &self.properties.reply_to {
            message = message.reply_to(text.as_str());
        }
        if let Some(text) = &self.properties.r#type {
            message = message.message_type(text.as_str());
        }
        Ok(message)
    }
}
