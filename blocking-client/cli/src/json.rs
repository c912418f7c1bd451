//! A delivery as JSON. Bytes that aren't UTF-8 get a form that nothing else has, so they can always be recovered.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use harebell::pubsub::{Letter, LetterGroup};
use harebell::{DeathReason, Delivery, Properties, Table, Text, Value};
use serde_json::{Map, Number, Value as Json, json};

const BASE64: &str = "$base64";

pub(crate) fn delivery(delivery: &Delivery) -> Json {
    let mut object = Json::Object(Map::new());
    object["body"] = bytes(delivery.body());
    object["exchange"] = bytes(delivery.exchange().as_bytes());
    object["routing_key"] = bytes(delivery.routing_key().as_bytes());
    object["redelivered"] = delivery.redelivered().into();
    (object["properties"], object["headers"]) = properties_and_headers(delivery);
    if let Err(error) = delivery.properties() {
        object["properties_error"] = format!("{error:#}").into();
        object["raw_properties"] = base64(delivery.raw_properties());
    }
    object
}

/// Both are null if they can't be decoded.
pub(crate) fn properties_and_headers(delivery: &Delivery) -> (Json, Json) {
    let Ok(decoded) = delivery.properties() else { return (Json::Null, Json::Null) };
    (properties(decoded), table(decoded.headers().unwrap_or(&Table::new())))
}

/// The delivery, with which message it is and why it died.
pub(crate) fn letter(letter: &Letter<'_>, message: &Delivery) -> Json {
    let mut object = delivery(message);
    object["id"] = letter.id().map(bytes).into();
    object["attempts"] = letter.attempts().into();
    object["death"] = Json::from(letter.death().map(|death| {
        let time = seconds(death.time());
        json!({ "reason": reason(death.reason()), "queue": death.queue(), "count": death.count(), "time": time })
    }));
    object["failure"] = Json::from(letter.error().or(letter.handler()).map(|_| {
        let time = seconds(letter.time());
        json!({ "error": letter.error(), "handler": letter.handler(), "queue": letter.queue(), "time": time })
    }));
    object
}

pub(crate) fn group(group: &LetterGroup) -> Json {
    json!({
        "count": group.count(),
        "error": group.error(),
        "handler": group.handler(),
        "reason": group.reason(),
        "first": seconds(group.first()),
        "last": seconds(group.last()),
    })
}

/// In RabbitMQ's words.
fn reason(reason: &DeathReason) -> &str {
    match reason {
        DeathReason::Rejected => "rejected",
        DeathReason::Expired => "expired",
        DeathReason::MaxLength => "maxlen",
        DeathReason::DeliveryLimit => "delivery_limit",
        DeathReason::Other(other) => other,
        _ => "unknown",
    }
}

pub(crate) fn seconds(time: Option<SystemTime>) -> Option<u64> {
    Some(time?.duration_since(UNIX_EPOCH).ok()?.as_secs())
}

/// One line that holds nothing a terminal would act on. JSON itself escapes only the controls below a space.
pub(crate) fn for_a_terminal(json: &Json) -> String {
    let mut line = String::new();
    for c in json.to_string().chars() {
        // The others break a line, or change the direction of text.
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            line += &format!("\\u{:04x}", u32::from(c));
        } else {
            line.push(c);
        }
    }
    line
}

fn properties(properties: &Properties) -> Json {
    let text = |text: &Text| bytes(text.as_bytes());
    let all = [
        ("app_id", properties.app_id().map(text)),
        ("cluster_id", properties.cluster_id().map(text)),
        ("content_encoding", properties.content_encoding().map(text)),
        ("content_type", properties.content_type().map(text)),
        ("correlation_id", properties.correlation_id().map(text)),
        ("delivery_mode", properties.delivery_mode().map(Json::from)),
        ("expiration", properties.expiration().map(text)),
        ("message_id", properties.message_id().map(text)),
        ("priority", properties.priority().map(Json::from)),
        ("reply_to", properties.reply_to().map(text)),
        ("timestamp", properties.timestamp().map(Json::from)),
        ("type", properties.message_type().map(text)),
        ("user_id", properties.user_id().map(text)),
    ];
    all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// Of two entries with one name the first counts, as it does for RabbitMQ.
fn table(table: &Table) -> Json {
    let mut object = Map::new();
    for (key, entry) in table.iter() {
        object.entry(name(key.as_bytes())).or_insert_with(|| value(entry));
    }
    Json::Object(object)
}

/// A name that could be taken for the encoded form is encoded too.
fn name(name: &[u8]) -> String {
    match str::from_utf8(name) {
        Ok(text) if !text.starts_with(BASE64) => text.into(),
        _ => format!("{BASE64}:{}", BASE64_STANDARD.encode(name)),
    }
}

fn value(field: &Value) -> Json {
    match field {
        Value::Bool(flag) => (*flag).into(),
        Value::F32(float) => number(float.to_string()),
        Value::F64(float) => number(float.to_string()),
        Value::Decimal(decimal) => number(decimal.to_string()),
        Value::String(text) => bytes(text.as_bytes()),
        Value::Bytes(array) => bytes(array),
        Value::Timestamp(seconds) => (*seconds).into(),
        Value::Array(items) => items.iter().map(value).collect(),
        Value::Table(entries) => table(entries),
        integer_or_void => integer_or_void.as_i64().into(),
    }
}

/// Converts through decimal text, so that the `f32` 0.1 stays 0.1. JSON has no NaN or infinity, so those become
/// strings.
fn number(digits: String) -> Json {
    digits.parse().ok().and_then(Number::from_f64).map_or(Json::String(digits), Json::Number)
}

pub(crate) fn bytes(bytes: &[u8]) -> Json {
    str::from_utf8(bytes).map_or_else(|_| base64(bytes), Json::from)
}

fn base64(bytes: &[u8]) -> Json {
    json!({ BASE64: BASE64_STANDARD.encode(bytes) })
}
