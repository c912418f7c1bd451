//! A message's properties, as they are typed after `--property`. They have the names that `consume --json` prints.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use harebell::Properties;

use crate::times;

const NAMES: &str = "app_id, cluster_id, content_encoding, content_type, correlation_id, delivery_mode, expiration, \
                     message_id, priority, reply_to, timestamp, type and user_id";

type SetText = for<'a, 'b> fn(&'a mut Properties<'b>, &'b str) -> &'a mut Properties<'b>;

#[derive(Clone)]
pub(super) struct Property {
    name: String,
    value: Value,
}

#[derive(Clone)]
enum Value {
    Text(SetText, String),
    DeliveryMode(u8),
    Priority(u8),
    Timestamp(u64),
    /// The time at which each message is sent.
    Now,
}

impl Property {
    pub(super) fn parse(text: &str) -> Result<Property> {
        let (name, value) = text.split_once('=').context("write it as NAME=VALUE")?;
        let name = name.trim().to_lowercase().replace('-', "_");
        let text = |set: SetText| {
            ensure!(value.len() <= 255, "its value has {} bytes, and AMQP allows 255", value.len());
            Ok(Value::Text(set, value.into()))
        };
        let word = value.trim().to_lowercase();
        let value = match &*name {
            "app_id" => text(|all, text| all.set_app_id(text))?,
            "cluster_id" => text(|all, text| all.set_cluster_id(text))?,
            "content_encoding" => text(|all, text| all.set_content_encoding(text))?,
            "content_type" => text(|all, text| all.set_content_type(text))?,
            "correlation_id" => text(|all, text| all.set_correlation_id(text))?,
            "message_id" => text(|all, text| all.set_message_id(text))?,
            "reply_to" => text(|all, text| all.set_reply_to(text))?,
            "type" => text(|all, text| all.set_message_type(text))?,
            "user_id" => text(|all, text| all.set_user_id(text))?,
            "delivery_mode" => Value::DeliveryMode(match &*word {
                "1" | "transient" => 1,
                "2" | "persistent" => 2,
                _ => bail!("write transient or 1, or persistent or 2"),
            }),
            "priority" => Value::Priority(word.parse().ok().context("write a whole number from 0 to 255")?),
            "expiration" => Value::Text(|all, text| all.set_expiration(text), millis(value.trim())?.to_string()),
            "timestamp" if word == "now" => Value::Now,
            "timestamp" => Value::Timestamp(word.parse().or_else(|_| times::parse_time_or_age(value).map(seconds))?),
            "headers" => bail!("set each header with --header NAME=VALUE"),
            _ => bail!("there is no such property: there are {NAMES}. For anything else, use --header"),
        };
        Ok(Property { name, value })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn set_on<'a>(&'a self, properties: &mut Properties<'a>) {
        match &self.value {
            Value::Text(set, text) => set(properties, text),
            Value::DeliveryMode(mode) => properties.set_delivery_mode(*mode),
            Value::Priority(priority) => properties.set_priority(*priority),
            Value::Timestamp(seconds) => properties.set_timestamp(*seconds),
            Value::Now => properties.set_timestamp(seconds(SystemTime::now())),
        };
    }
}

fn millis(text: &str) -> Result<u128> {
    let rounded_up = |_| humantime::parse_duration(text).map(|duration| duration.as_nanos().div_ceil(1_000_000));
    text.parse().or_else(rounded_up).ok().context("write milliseconds as a whole number, or a duration such as 30s")
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
