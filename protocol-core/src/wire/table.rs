//! Reading and changing a field table.

use std::collections::BTreeMap;
use std::fmt;

use super::value::Depth;
use super::{Table, Text, Value};

/// Builds a [`Table`] from `name => value` pairs, whose values may differ in type.
#[macro_export]
macro_rules! table {
    ($($name:expr => $value:expr),* $(,)?) => {
        $crate::wire::Table::new()$(.with($name, $value))*
    };
}

impl Table {
    /// An empty table.
    pub const fn new() -> Table {
        Table { entries: Vec::new(), below: Depth(0) }
    }

    /// This table with `name` set to `value`.
    #[must_use]
    pub fn with(mut self, name: impl AsRef<[u8]>, value: impl Into<Value>) -> Table {
        self.insert(name, value);
        self
    }

    /// Sets `name` to `value`, and returns the value that it replaces.
    pub fn insert(&mut self, name: impl AsRef<[u8]>, value: impl Into<Value>) -> Option<Value> {
        let Some((_, slot)) = self.entries.iter_mut().find(|(key, _)| key.as_bytes() == name.as_ref()) else {
            self.push(name.as_ref(), value.into());
            return None;
        };
        let old = std::mem::replace(slot, self.below.admit(value.into()));
        self.measure();
        Some(old)
    }

    /// Adds an entry at the end even if its name is taken, as the wire allows. [`get`](Self::get) gives the first.
    pub fn append(&mut self, name: impl AsRef<[u8]>, value: impl Into<Value>) {
        self.push(name.as_ref(), value.into());
    }

    pub(super) fn push(&mut self, name: &[u8], value: Value) {
        self.entries.push((name.to_vec().into(), self.below.admit(value)));
    }

    /// Removes `name`, and returns its value.
    pub fn remove(&mut self, name: impl AsRef<[u8]>) -> Option<Value> {
        let removed: Vec<_> = self.entries.extract_if(.., |(key, _)| key.as_bytes() == name.as_ref()).collect();
        self.measure();
        removed.into_iter().next().map(|(_, value)| value)
    }

    fn measure(&mut self) {
        self.below = Depth::deepest(self.entries.iter().map(|(_, value)| value));
    }

    pub(super) fn is_too_deep(&self) -> bool {
        self.below.fills_limit()
    }

    /// The value of `name`. If another client wrote the name twice, this is the first, as in RabbitMQ.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&Value> {
        self.iter().find(|(key, _)| key.as_bytes() == name.as_ref()).map(|(_, value)| value)
    }

    /// The value of `name`, if it is a boolean.
    pub fn get_bool(&self, name: impl AsRef<[u8]>) -> Option<bool> {
        self.get(name)?.as_bool()
    }

    /// The value of `name`, if it is an integer of any width.
    pub fn get_i64(&self, name: impl AsRef<[u8]>) -> Option<i64> {
        self.get(name)?.as_i64()
    }

    /// The value of `name`, if it is an integer of any width and not negative.
    pub fn get_u64(&self, name: impl AsRef<[u8]>) -> Option<u64> {
        self.get(name)?.as_u64()
    }

    /// The value of `name`, if it is a number of any kind.
    pub fn get_f64(&self, name: impl AsRef<[u8]>) -> Option<f64> {
        self.get(name)?.as_f64()
    }

    /// The value of `name`, if it is UTF-8 text.
    pub fn get_str(&self, name: impl AsRef<[u8]>) -> Option<&str> {
        self.get(name)?.as_str()
    }

    /// The value of `name`, if it is a string or a byte array.
    pub fn get_bytes(&self, name: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.get(name)?.as_bytes()
    }

    /// The value of `name`, if it is an array.
    pub fn get_array(&self, name: impl AsRef<[u8]>) -> Option<&[Value]> {
        self.get(name)?.as_array()
    }

    /// The value of `name`, if it is a table.
    pub fn get_table(&self, name: impl AsRef<[u8]>) -> Option<&Table> {
        self.get(name)?.as_table()
    }

    /// The entries in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Text<'static>, &Value)> {
        self.entries.iter().map(|(name, value)| (name, value))
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The same entries, ordered by name. RabbitMQ compares arguments in this form.
    #[must_use]
    pub fn sorted(mut self) -> Table {
        self.entries.sort_by(|a, b| a.0.cmp(&b.0));
        self
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<K: AsRef<[u8]>, V: Into<Value>> Extend<(K, V)> for Table {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        // Each insert looks through the table, which is quickest for a few and quadratic for many.
        let mut entries = entries.into_iter().fuse().peekable();
        for (name, value) in entries.by_ref().take(32) {
            self.insert(name, value);
        }
        if entries.peek().is_none() {
            return;
        }
        let mut places = BTreeMap::new();
        for (place, (name, _)) in self.iter().enumerate() {
            places.entry(name.as_bytes().to_vec()).or_insert(place);
        }
        for (name, value) in entries {
            let place = *places.entry(name.as_ref().to_vec()).or_insert(self.len());
            match self.entries.get_mut(place) {
                Some((_, slot)) => *slot = self.below.admit(value.into()),
                None => self.push(name.as_ref(), value.into()),
            }
        }
        self.measure();
    }
}

impl<K: AsRef<[u8]>, V: Into<Value>> FromIterator<(K, V)> for Table {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Table {
        let mut table = Table::new();
        table.extend(entries);
        table
    }
}

impl<K: AsRef<[u8]>, V: Into<Value>, const N: usize> From<[(K, V); N]> for Table {
    fn from(entries: [(K, V); N]) -> Table {
        entries.into_iter().collect()
    }
}

impl IntoIterator for Table {
    type Item = (Text<'static>, Value);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.entries.into_iter()
    }
}
