//! One line's JSON. Unlike `serde_json::Value` it borrows its strings, keeps the order of keys, and has a limit.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

/// The most values on one line. Each takes far more memory than its text.
pub(super) const MAX_VALUES: usize = 1_000_000;

pub(super) type Object<'a> = Vec<(Cow<'a, str>, Json<'a>)>;

pub(super) enum Json<'a> {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    String(Cow<'a, str>),
    Array(Vec<Json<'a>>),
    Object(Object<'a>),
}

pub(super) fn parse(text: &[u8]) -> serde_json::Result<Json<'_>> {
    let mut deserializer = serde_json::Deserializer::from_slice(text);
    let json = Counted(&Cell::new(0)).deserialize(&mut deserializer)?;
    deserializer.end().map(|()| json)
}

/// Reads a value, and adds it and those within it to the count.
#[derive(Clone, Copy)]
struct Counted<'c>(&'c Cell<usize>);

impl<'a> DeserializeSeed<'a> for Counted<'_> {
    type Value = Json<'a>;

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<Json<'a>, D::Error> {
        self.0.set(self.0.get() + 1);
        if self.0.get() > MAX_VALUES {
            return Err(D::Error::custom(format_args!("it has more than the limit of {MAX_VALUES} values")));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Counted<'_> {
    type Value = Json<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Json<'a>, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Json<'a>, E> {
        Ok(Json::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Json<'a>, E> {
        Ok(Json::Integer(number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Json<'a>, E> {
        Ok(Json::Integer(number.into()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Json<'a>, E> {
        Ok(Json::Float(number))
    }

    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<Json<'a>, E> {
        Ok(Json::String(text.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Json<'a>, E> {
        Ok(Json::String(text.to_owned().into()))
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut access: A) -> Result<Json<'a>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Json::Array(items))
    }

    fn visit_map<A: MapAccess<'a>>(self, mut access: A) -> Result<Json<'a>, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = access.next_entry_seed(self, self)? {
            let Json::String(key) = key else { return Err(A::Error::custom("a key is not a string")) };
            entries.push((key, value));
        }
        Ok(Json::Object(entries))
    }
}
