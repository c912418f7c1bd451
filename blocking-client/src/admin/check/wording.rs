//! The phrases that findings share: who made a setting, and how to change it.

use crate::admin::dead_lettering::Key;
use crate::routing::QueueReport;
use crate::routing::queue_settings::Origin;

/// Arguments can't be changed.
pub(super) const REDECLARE: &str = "move its messages away, delete the queue and declare it again";

/// The broker does not tell which of the two policies a key comes from.
fn policies(queue: &QueueReport) -> String {
    match queue.policy_names() {
        (Some(policy), None) => format!("the policy {policy:?}"),
        (None, Some(operator)) => format!("the operator policy {operator:?}"),
        (Some(policy), Some(operator)) => format!("the policy {policy:?} or the operator policy {operator:?}"),
        (None, None) => "its policy".into(),
    }
}

/// Such as "`expires` in the policy "cleanup"".
pub(super) fn setting(queue: &QueueReport, key: &str, origin: Origin) -> String {
    match origin {
        Origin::Argument => format!("its argument `x-{key}`"),
        Origin::Policy => format!("`{key}` in {}", policies(queue)),
    }
}

/// A sentence on how to take a setting off the queue.
pub(super) fn removal(queue: &QueueReport, key: &str, origin: Origin) -> String {
    match origin {
        Origin::Argument => format!("Remove `x-{key}`: {REDECLARE} without that argument."),
        Origin::Policy => {
            format!("Remove `{key}` from {}, or change its pattern so that it skips this queue.", policies(queue))
        }
    }
}

/// Where a new key must go, since only one regular policy applies to a queue.
pub(super) fn place_for_new_keys(queue: &QueueReport) -> String {
    queue.policy_names().0.map_or_else(|| "a policy for this queue".into(), |policy| format!("the policy {policy:?}"))
}

/// Such as "the routing key "a"". It names the first few.
pub(super) fn keys(keys: &[Key<'_>]) -> String {
    const NAMED: usize = 3;
    let quoted = keys.iter().take(NAMED).map(|(Key::Exact(key) | Key::Matching(key))| format!("{key:?}"));
    let named = quoted.collect::<Vec<_>>().join(", ");
    match keys {
        [Key::Matching("#")] => "any routing key".into(),
        [Key::Matching(_)] => format!("routing keys that match {named}"),
        [_] => format!("the routing key {named}"),
        _ if keys.len() > NAMED => format!("the routing keys {named} and {} more", keys.len() - NAMED),
        _ => format!("the routing keys {named}"),
    }
}
