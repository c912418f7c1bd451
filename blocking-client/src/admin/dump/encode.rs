//! A message as a line of a dump. It is serialized straight from what it borrows.
//!
//! A line also keeps its meaning through tools such as jq, which hold numbers as doubles and keep one of two equal keys.

use std::borrow::Cow;
use std::collections::HashMap;

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::ser::{Error, Serialize, SerializeMap, Serializer};

use super::escape::escaped_length;
use super::format::{BASE64_NAME, MARK, tag, text_properties};
use crate::{Content, Decimal, Properties, Table, Value};

/// A double holds every integer up to this one.
const EXACT: u64 = (1 << 53) - 1;

/// From this size a body is in Base64 if escapes would more than double it. That bounds the length of a line.
const LARGE_BODY: usize = 1 << 20;

/// Up to this many names, looking through the earlier ones is quicker than hashing.
const FEW_NAMES: usize = 32;

pub(super) struct Line<'a> {
    pub(super) exchange: &'a [u8],
    pub(super) routing_key: &'a [u8],
    /// As on the wire.
    pub(super) properties: &'a [u8],
    pub(super) body: &'a [u8],
}

impl Line<'_> {
    pub(super) fn with<T>(content: &Content, use_line: impl FnOnce(&Line) -> T) -> T {
        use_line(&Line {
            exchange: content.exchange().as_bytes(),
            routing_key: content.routing_key().as_bytes(),
            properties: content.raw_properties(),
            body: content.body(),
        })
    }
}

impl Serialize for Line<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut line = serializer.serialize_map(None)?;
        line.serialize_entry("exchange", &TextOrBase64(self.exchange))?;
        line.serialize_entry("routing_key", &TextOrBase64(self.routing_key))?;
        match Properties::decode(self.properties) {
            Ok(properties) => {
                line.serialize_entry("properties", &Plain(&properties))?;
                if let Some(headers) = properties.headers() {
                    line.serialize_entry("headers", &Plain(headers))?;
                }
            }
            Err(_) => line.serialize_entry("raw_properties", &Tagged(tag::BASE64, Base64(self.properties)))?,
        }
        match str::from_utf8(self.body) {
            Ok(text) if text.len() < LARGE_BODY || escaped_length(text) <= 2 * text.len() => {
                line.serialize_entry("body", text)?;
            }
            _ => line.serialize_entry("body", &Tagged(tag::BASE64, Base64(self.body)))?,
        }
        line.end()
    }
}

/// Gives one of the protocol's types its form in a dump.
struct Plain<T>(T);

impl Serialize for Plain<&Properties<'_>> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        macro_rules! write {
            ($key:literal, $get:ident, $set:ident) => {
                if let Some(text) = self.0.$get() {
                    object.serialize_entry($key, &TextOrBase64(text.as_bytes()))?;
                }
            };
        }
        text_properties!(write);
        let numbers = [
            ("delivery_mode", self.0.delivery_mode().map(u64::from)),
            ("priority", self.0.priority().map(u64::from)),
            ("timestamp", self.0.timestamp()),
        ];
        for (key, number) in numbers {
            if let Some(number) = number {
                object.serialize_entry(key, &Integer(number.into()))?;
            }
        }
        object.end()
    }
}

impl Serialize for Plain<&Table> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut counts = HashMap::new();
        serializer.collect_map(self.0.iter().enumerate().map(|(place, (name, value))| {
            let occurrence = if self.0.len() <= FEW_NAMES {
                1 + self.0.iter().take(place).filter(|(earlier, _)| *earlier == name).count()
            } else {
                *counts.entry(name.as_bytes()).and_modify(|count| *count += 1).or_insert(1)
            };
            (key(name.as_bytes(), occurrence), Plain(value))
        }))
    }
}

/// A key that no other entry of the table has, and that is no type tag.
fn key(name: &[u8], occurrence: usize) -> Cow<'_, str> {
    let key = match str::from_utf8(name) {
        Ok(text) if text.starts_with(MARK) => format!("{MARK}{text}").into(),
        Ok(text) => Cow::Borrowed(text),
        Err(_) => format!("{BASE64_NAME}{}", Base64Display::new(name, &BASE64_STANDARD)).into(),
    };
    if occurrence == 1 { key } else { format!("{MARK}{occurrence}:{key}").into() }
}

impl Serialize for Plain<&Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (tag, integer) = match *self.0 {
            Value::Void => return serializer.serialize_unit(),
            Value::Bool(flag) => return serializer.serialize_bool(flag),
            Value::String(ref text) => return TextOrBase64(text.as_bytes()).serialize(serializer),
            Value::Bytes(ref bytes) => return Tagged(tag::BYTES, Base64(bytes)).serialize(serializer),
            Value::Array(ref items) => return serializer.collect_seq(items.iter().map(Plain)),
            Value::Table(ref table) => return Plain(table).serialize(serializer),
            Value::Decimal(decimal) => return Tagged(tag::DECIMAL, Plain(decimal)).serialize(serializer),
            Value::F32(n) => {
                let text = if n.is_finite() { format!("{n:?}") } else { format!("{:#x}", n.to_bits()) };
                return Tagged(tag::F32, text).serialize(serializer);
            }
            Value::F64(n) => {
                let text = if n.is_finite() { format!("{n:?}") } else { format!("{:#x}", n.to_bits()) };
                return Tagged(tag::F64, text).serialize(serializer);
            }
            Value::I64(n) if n.unsigned_abs() <= EXACT => return serializer.serialize_i64(n),
            Value::I64(n) => (tag::I64, n.into()),
            Value::I8(n) => (tag::I8, n.into()),
            Value::U8(n) => (tag::U8, n.into()),
            Value::I16(n) => (tag::I16, n.into()),
            Value::U16(n) => (tag::U16, n.into()),
            Value::I32(n) => (tag::I32, n.into()),
            Value::U32(n) => (tag::U32, n.into()),
            Value::LongLong(n) => (tag::LONG_LONG, n.into()),
            Value::Timestamp(seconds) => (tag::TIMESTAMP, seconds.into()),
            _ => return Err(S::Error::custom("a header has a type that the dump format lacks")),
        };
        Tagged(tag, Integer(integer)).serialize(serializer)
    }
}

impl Serialize for Plain<Decimal> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("digits", self.0.digits()), ("scale", self.0.scale().into())])
    }
}

/// A number, or a string if a double would round it.
struct Integer(i128);

impl Serialize for Integer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match i64::try_from(self.0) {
            Ok(n) if n.unsigned_abs() <= EXACT => serializer.serialize_i64(n),
            _ => serializer.collect_str(&self.0),
        }
    }
}

struct TextOrBase64<'a>(&'a [u8]);

impl Serialize for TextOrBase64<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => Tagged(tag::BASE64, Base64(self.0)).serialize(serializer),
        }
    }
}

struct Base64<'a>(&'a [u8]);

impl Serialize for Base64<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Base64Display::new(self.0, &BASE64_STANDARD))
    }
}

struct Tagged<T>(&'static str, T);

impl<T: Serialize> Serialize for Tagged<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([(self.0, &self.1)])
    }
}
