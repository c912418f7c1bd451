//! What one line of input holds. Whatever has no certain meaning is refused, so that no message is changed by a guess.

use std::borrow::Cow;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::format::{BASE64_NAME, MARK, NAME, VERSION, tag, text_properties};
use super::json::{Json, Object};
use crate::{Decimal, Message, Properties, Table, Text, Value};

/// The error says what is wrong with the line.
type Result<T> = std::result::Result<T, String>;

pub(super) enum Record<'a> {
    First,
    /// A first line whose version is too new.
    LaterVersion(u64),
    Message(Stored<'a>),
    Last {
        messages: u64,
    },
}

pub(super) enum Stored<'a> {
    /// It has no address.
    Whole(Box<Message<'a>>),
    /// Its properties could not be decoded when it was written.
    Undecodable { raw_properties: Vec<u8> },
}

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Dump,
    /// What `consume --json` and `dead list --json` print. It has no type tags but `$base64`.
    Printed,
}

pub(super) fn record(json: Json<'_>) -> Result<Record<'_>> {
    let Json::Object(mut object) = json else {
        return Err("it is not a JSON object; `jq -c '.[]'` turns an array into one object on each line".into());
    };
    if let Some(body) = take(&mut object, "body") {
        return message(object, body).map(Record::Message);
    }
    let mut names_format = |key| matches!(take(&mut object, key), Some(Json::String(name)) if name == NAME);
    if names_format("format") {
        match field(&mut object, "version", integer)? {
            VERSION => Ok(Record::First),
            0 => Err("\"version\" is 0, which no dump has".into()),
            later => Ok(Record::LaterVersion(later)),
        }
    } else if names_format("end") {
        Ok(Record::Last { messages: field(&mut object, "messages", integer)? })
    } else {
        Err("it has no \"body\", so it is not a message of a dump or of `consume --json`".into())
    }
}

fn take<'a>(object: &mut Object<'a>, key: &str) -> Option<Json<'a>> {
    let place = object.iter().position(|(name, _)| name == key)?;
    Some(object.swap_remove(place).1)
}

/// Takes a key that must be there.
fn field<'a, T>(object: &mut Object<'a>, key: &str, read: impl FnOnce(Json<'a>) -> Result<T>) -> Result<T> {
    let json = take(object, key).ok_or_else(|| format!("it has no {key:?}"))?;
    within(key, read(json))
}

fn within<T>(key: &str, result: Result<T>) -> Result<T> {
    result.map_err(|why| format!("in {}: {why}", quoted(key)))
}

/// The start of a key, escaped.
fn quoted(key: &str) -> String {
    format!("{:?}", &key[..key.floor_char_boundary(64)])
}

fn message<'a>(mut object: Object<'a>, body: Json<'a>) -> Result<Stored<'a>> {
    let dialect = if take(&mut object, "redelivered").is_some() { Dialect::Printed } else { Dialect::Dump };
    let mut message = Message::new(within("body", text(body))?);
    if let Some(raw) = take(&mut object, "raw_properties") {
        return Ok(Stored::Undecodable { raw_properties: within("raw_properties", text(raw))?.as_bytes().into() });
    }
    let mut present = |key| take(&mut object, key).filter(|json| !matches!(json, Json::Null));
    if let Some(json) = present("properties") {
        message = message.with_properties(within("properties", entries(json).and_then(properties))?);
    }
    if let Some(json) = present("headers") {
        let headers = within("headers", entries(json).and_then(|entries| table(entries, dialect)))?;
        match dialect {
            Dialect::Dump => message = message.headers(headers),
            // That is how a message with no headers is printed.
            Dialect::Printed if headers.is_empty() => {}
            Dialect::Printed => message = message.headers(with_times_of_death(headers)),
        }
    }
    match object.iter().find(|(key, _)| !matches!(&**key, "exchange" | "routing_key")) {
        Some((key, _)) if dialect == Dialect::Dump => Err(format!("the key {} is unknown or repeated", quoted(key))),
        _ => Ok(Stored::Whole(Box::new(message))),
    }
}

fn properties(mut object: Object<'_>) -> Result<Properties<'_>> {
    let mut properties = Properties::new();
    macro_rules! read {
        ($key:literal, $get:ident, $set:ident) => {
            read!($key, $set from text)
        };
        ($key:literal, $set:ident from $read:ident) => {
            if let Some(json) = take(&mut object, $key) {
                properties.$set(within($key, $read(json))?);
            }
        };
    }
    text_properties!(read);
    read!("delivery_mode", set_delivery_mode from integer);
    read!("priority", set_priority from integer);
    read!("timestamp", set_timestamp from integer);
    match object.first() {
        Some((key, _)) => Err(format!("the property {} is unknown or repeated", quoted(key))),
        None => Ok(properties),
    }
}

fn table(object: Object<'_>, dialect: Dialect) -> Result<Table> {
    let mut table = Table::new();
    for (key, json) in object {
        table.append(within(&key, name(&key, dialect))?, within(&key, value(json, dialect))?);
    }
    Ok(table)
}

fn name(key: &str, dialect: Dialect) -> Result<Cow<'_, [u8]>> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let key = match key.strip_prefix(MARK).and_then(|rest| rest.split_once(':')) {
        Some((occurrence, key)) if dialect == Dialect::Dump && is_number(occurrence) => key,
        _ => key,
    };
    if let Some(encoded) = key.strip_prefix(BASE64_NAME) {
        return decode_base64(encoded).map(Cow::Owned);
    }
    match key.strip_prefix(MARK).filter(|_| dialect == Dialect::Dump) {
        None => Ok(key.as_bytes().into()),
        Some(name) if name.starts_with(MARK) => Ok(name.as_bytes().into()),
        Some(_) => Err("there is no such type; a name that starts with `$` is written with `$$`".into()),
    }
}

fn value(json: Json<'_>, dialect: Dialect) -> Result<Value> {
    Ok(match json {
        Json::Null => Value::Void,
        Json::Bool(flag) => flag.into(),
        // Only a timestamp can be so large.
        Json::Integer(n) if dialect == Dialect::Printed && n > i64::MAX.into() => Value::Timestamp(integer(json)?),
        Json::Integer(_) => Value::I64(integer(json)?),
        Json::Float(number) => number.into(),
        Json::String(text) => text.into_owned().into(),
        Json::Array(items) => Value::Array(items.into_iter().map(|item| value(item, dialect)).collect::<Result<_>>()?),
        Json::Object(mut object) => {
            if let [(key, _)] = &object[..]
                && (dialect == Dialect::Dump || key == tag::BASE64)
                && let Some(read) = reader_of_tag(key)
            {
                let (key, json) = object.remove(0);
                return within(&key, read(json));
            }
            table(object, dialect)?.into()
        }
    })
}

fn reader_of_tag(key: &str) -> Option<fn(Json<'_>) -> Result<Value>> {
    Some(match key {
        tag::BASE64 => |json| base64(json).map(|bytes| Value::String(bytes.into())),
        tag::BYTES => |json| base64(json).map(Value::Bytes),
        tag::I8 => |json| integer(json).map(Value::I8),
        tag::U8 => |json| integer(json).map(Value::U8),
        tag::I16 => |json| integer(json).map(Value::I16),
        tag::U16 => |json| integer(json).map(Value::U16),
        tag::I32 => |json| integer(json).map(Value::I32),
        tag::U32 => |json| integer(json).map(Value::U32),
        tag::I64 => |json| integer(json).map(Value::I64),
        tag::LONG_LONG => |json| integer(json).map(Value::LongLong),
        tag::TIMESTAMP => |json| integer(json).map(Value::Timestamp),
        tag::F32 => |json| float(json, |bits| bits.try_into().ok().map(f32::from_bits)).map(Value::F32),
        tag::F64 => |json| float(json, |bits| Some(f64::from_bits(bits))).map(Value::F64),
        tag::DECIMAL => |json| decimal(json).map(Value::Decimal),
        _ => return None,
    })
}

/// A printed timestamp is a plain number. Brokers and clients expect a real one in `x-death`.
fn with_times_of_death(mut headers: Table) -> Table {
    let with_time = |death: &Value| match death.as_table().and_then(|death| Some((death, death.get_u64("time")?))) {
        Some((death, seconds)) => death.clone().with("time", Value::Timestamp(seconds)).into(),
        None => death.clone(),
    };
    if let Some(deaths) = headers.get_array("x-death") {
        let deaths = Value::Array(deaths.iter().map(with_time).collect());
        headers.insert("x-death", deaths);
    }
    headers
}

fn entries(json: Json<'_>) -> Result<Object<'_>> {
    if let Json::Object(object) = json { Ok(object) } else { Err("expected an object".into()) }
}

fn text(json: Json<'_>) -> Result<Text<'_>> {
    match json {
        Json::String(Cow::Borrowed(text)) => Ok(text.into()),
        Json::String(Cow::Owned(text)) => Ok(text.into()),
        Json::Object(mut object) if object.len() == 1 && object[0].0 == tag::BASE64 => {
            base64(object.remove(0).1).map(Text::from)
        }
        _ => Err(r#"expected a string or {"$base64":"..."}"#.into()),
    }
}

fn base64(json: Json<'_>) -> Result<Vec<u8>> {
    if let Json::String(encoded) = json { decode_base64(&encoded) } else { Err("expected a string of Base64".into()) }
}

fn decode_base64(encoded: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(encoded).map_err(|_| "expected standard Base64, with padding".into())
}

fn integer<T: TryFrom<i128>>(json: Json<'_>) -> Result<T> {
    let number = match json {
        Json::Integer(number) => Some(number),
        Json::String(digits) => digits.parse().ok(),
        _ => None,
    };
    let number = number.ok_or("expected an integer")?;
    number.try_into().map_err(|_| format!("{number} is out of range"))
}

fn float<T: FromStr>(json: Json<'_>, from_bits: fn(u64) -> Option<T>) -> Result<T> {
    let number = match json {
        Json::String(text) => match text.strip_prefix("0x") {
            Some(bits) => u64::from_str_radix(bits, 16).ok().and_then(from_bits),
            None => text.parse().ok(),
        },
        _ => None,
    };
    number.ok_or_else(|| r#"expected a number in a string, as in "0.5""#.into())
}

fn decimal(json: Json<'_>) -> Result<Decimal> {
    let mut object = entries(json)?;
    Ok(Decimal::new(field(&mut object, "digits", integer)?, field(&mut object, "scale", integer)?))
}
