//! Times as people type them.

use std::time::SystemTime;

use anyhow::{Context, Result};

pub(crate) fn parse_time_or_age(text: &str) -> Result<SystemTime> {
    if let Ok(time) = humantime::parse_rfc3339(text.trim()) {
        return Ok(time);
    }
    let age =
        humantime::parse_duration(text).context("write an age such as 2h, or a time such as 2026-03-01T09:30:00Z")?;
    SystemTime::now().checked_sub(age).context("that is too long ago")
}
