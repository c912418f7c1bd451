//! A message on one line, as `name=value` fields. All that a publisher could have written is quoted and escaped.

use std::fmt::Write;
use std::time::SystemTime;

use harebell::pubsub::Letter;
use harebell::{Content, Death, Delivery, Text};

use crate::json;

/// How much of a body is shown.
const BODY_SHOWN: usize = 200;

/// Its address, properties and headers, and the start of its body.
pub(crate) fn message(message: &Delivery) -> String {
    let mut fields = vec![format!("exchange={:?} key={:?}", message.exchange(), message.routing_key())];
    let (properties, headers) = json::properties_and_headers(message);
    let properties = properties.as_object().into_iter().flatten();
    fields.extend(properties.map(|(name, value)| format!("{name}={}", json::for_a_terminal(value))));
    if headers.as_object().is_none_or(|headers| !headers.is_empty()) {
        fields.push(format!("headers={}", json::for_a_terminal(&headers)));
    }
    fields.push(body(message));
    fields.join(" ")
}

/// Which message it is and why it died, and the start of its body.
pub(crate) fn letter(letter: &Letter<'_>, content: &Content) -> String {
    let mut fields = Vec::new();
    let by_broker = letter.death().filter(|death| letter.queue() == Some(death.queue()));
    fields.extend(by_broker.and_then(Death::time).or(letter.time()).and_then(utc).map(|time| format!("time={time}")));
    fields.push(reason(letter.reason()));
    fields.extend(letter.queue().map(|queue| format!("queue={queue:?}")));
    fields.extend(by_broker.map(|death| format!("count={}", death.count())));
    fields.extend(letter.attempts().map(|attempts| format!("attempts={attempts}")));
    fields.extend(letter.handler().map(|handler| format!("handler={handler:?}")));
    fields.extend(letter.error().map(|error| format!("error={error:?}")));
    fields.extend(letter.id().map(|id| format!("id={:?}", Text::from(id))));
    fields.push(body(content));
    fields.join(" ")
}

/// Only RabbitMQ's own words go without quotes.
pub(crate) fn reason(reason: Option<&str>) -> String {
    match reason {
        Some(known @ ("rejected" | "expired" | "maxlen" | "delivery_limit")) => format!("reason={known}"),
        Some(other) => format!("reason={other:?}"),
        None => "reason=unknown".into(),
    }
}

fn body(content: &Content) -> String {
    let body = content.body();
    let shown = str::from_utf8(body).map_or(body.len().min(BODY_SHOWN), |text| text.floor_char_boundary(BODY_SHOWN));
    let cut = if shown < body.len() { "..." } else { "" };
    format!("size={} body={:?}{cut}", body.len(), Text::from(&body[..shown]))
}

/// `None` past the year 9999.
pub(crate) fn utc(time: SystemTime) -> Option<String> {
    let mut text = String::new();
    write!(text, "{}", humantime::format_rfc3339_seconds(time)).ok().map(|()| text)
}
