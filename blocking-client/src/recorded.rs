//! Finding out that a series is not recorded, as when no recorder is installed. The `metrics` crate can't be asked, but
//! such a series never reads the value that it is given. If it did, harebell would only measure in vain.

use std::cell::Cell;

use metrics::IntoF64;

/// A value that notes whether it is read.
pub(crate) struct Sample<'a> {
    value: f64,
    is_read: &'a Cell<bool>,
}

impl IntoF64 for Sample<'_> {
    fn into_f64(self) -> f64 {
        self.is_read.set(true);
        self.value
    }
}

/// Has `record` give a value to a series, and says whether that passes it on to a recorder.
pub(crate) fn is_recorded(value: f64, record: impl FnOnce(Sample)) -> bool {
    let is_read = Cell::new(false);
    record(Sample { value, is_read: &is_read });
    is_read.get()
}
