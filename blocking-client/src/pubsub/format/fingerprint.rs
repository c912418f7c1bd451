//! A key of fixed size for the caches that remember messages, however long their ids and bodies are.

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use super::headers::COUNTERS;
use crate::{Content, Properties};

/// A 128-bit hash with a secret key, so that neither chance nor a publisher can cause a collision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint([u64; 2]);

impl Fingerprint {
    pub(crate) fn of(key: impl Hash) -> Fingerprint {
        static SECRET: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Fingerprint([0u8, 1].map(|half| SECRET.hash_one((half, &key))))
    }

    /// The same for each delivery of a message, which need not have an id. A quorum queue adds its counters to a
    /// redelivery, and may sort the headers.
    pub(crate) fn of_message(content: &Content) -> Fingerprint {
        let without_counters = Properties::decode(content.raw_properties()).and_then(|mut properties| {
            let mut headers = std::mem::take(properties.headers_mut());
            for counter in COUNTERS {
                headers.remove(counter);
            }
            let mut encoded = Vec::new();
            properties.set_headers(headers.sorted()).encode(&mut encoded).map(|()| encoded)
        });
        Fingerprint::of((without_counters.as_deref().unwrap_or(content.raw_properties()), content.body()))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.0[0], self.0[1])
    }
}
