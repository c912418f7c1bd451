//! The rules that one queue is checked against.

use super::finding::{Finding, FindingKind};
use super::wording::{self, REDECLARE};
use crate::admin::dead_lettering::{DeadLettering, Role};
use crate::pubsub::layout::NO_LIMIT;
use crate::routing::QueueReport;
use crate::routing::queue_settings::{Origin, Settings, WhenFull};

/// `DelayedRetry` renews a retry queue no more often than this, in milliseconds.
const SHORTEST_RENEWAL: u64 = 1000;

pub(super) fn findings(queue: &QueueReport, dead_lettering: &DeadLettering<'_>, is_before_4: bool) -> Vec<Finding> {
    let role = dead_lettering.role(queue.name());
    if role == Role::OwnDiscard {
        return Vec::new();
    }
    let settings = Settings::of(queue, is_before_4);
    let mut check = QueueCheck { queue, settings, role, dead_lettering, findings: Vec::new() };
    // An exclusive queue is meant to go with its connection, and its messages with it.
    let keeps_messages = !queue.declaration().is_exclusive()
        && (role != Role::Ordinary || dead_lettering.is_dead_letter_queue(queue.name()));
    if queue.queue_type() == Some("stream") {
        if keeps_messages {
            check.stream_retention();
        }
        return check.findings;
    }
    if keeps_messages {
        check.queue_expiry();
        check.message_expiry();
        check.length_limits();
    }
    check.dead_letter_route();
    if queue.policy().is_some() {
        check.delivery_limit();
        check.at_least_once();
    } else if keeps_messages || check.settings.is_quorum {
        check.unknown_policies();
    }
    check.findings
}

struct QueueCheck<'a> {
    queue: &'a QueueReport,
    settings: Settings<'a>,
    role: Role,
    dead_lettering: &'a DeadLettering<'a>,
    findings: Vec<Finding>,
}

impl QueueCheck<'_> {
    fn report(&mut self, kind: FindingKind, problem: String, fix: String) {
        self.findings.push(Finding::new(kind, self.queue.name(), problem, fix));
    }

    /// Reports the argument and the policy that set `key`, since both must go. `effect` is given the value.
    fn report_setting(&mut self, kind: FindingKind, key: &str, origins: &[Origin], effect: impl Fn(String) -> String) {
        let what = match self.role {
            Role::Ordinary => "dead-letter",
            Role::Retry | Role::OwnRetry(_) => "retry",
            Role::OwnDelay | Role::OwnDiscard => "delay",
        };
        for &origin in origins {
            let Some(value) = self.settings.value(key, origin) else { continue };
            let value = value.as_i64().map_or_else(|| value.as_str().unwrap_or("?").into(), |it| it.to_string());
            let (effect, setting) = (effect(value), wording::setting(self.queue, key, origin));
            let problem = format!("This {what} queue {effect}, because of {setting}.");
            self.report(kind, problem, wording::removal(self.queue, key, origin));
        }
    }

    fn report_both(&mut self, kind: FindingKind, key: &str, effect: impl Fn(String) -> String) {
        self.report_setting(kind, key, &[Origin::Argument, Origin::Policy], effect);
    }

    fn has_dead_letter_exchange(&self) -> bool {
        self.settings.dead_letter_exchange().is_some()
    }

    fn queue_expiry(&mut self) {
        let Some(expires) = self.settings.expires() else { return };
        let delay = self.settings.lowest("message-ttl");
        let origins: &[_] = match self.role {
            Role::OwnRetry(delay) if expires > delay.saturating_add(delay.max(SHORTEST_RENEWAL)) => &[],
            // A program that asks for this declares the queue again with each message, which renews it.
            Role::Retry if self.declared("expires") > delay && delay.is_some() => &[Origin::Policy],
            _ => &[Origin::Argument, Origin::Policy],
        };
        self.report_setting(FindingKind::QueueExpires, "expires", origins, |millis| {
            format!("is deleted with all its messages after {millis} ms without a consumer")
        });
    }

    fn declared(&self, key: &str) -> Option<u64> {
        self.settings.value(key, Origin::Argument)?.as_u64()
    }

    fn message_expiry(&mut self) {
        if !self.has_dead_letter_exchange() {
            let effect = |millis| format!("erases each message after {millis} ms");
            self.report_both(FindingKind::MessagesExpire, "message-ttl", effect);
        }
    }

    fn length_limits(&mut self) {
        // A publisher learns that it was refused, and so does a queue that dead-letters at least once.
        let careless_sender = self
            .dead_lettering
            .senders(self.queue.name())
            .find(|sender| !Settings::of(sender, self.settings.is_before_4).dead_letters_at_least_once());
        let loss = match (self.settings.when_full(), careless_sender) {
            (WhenFull::DropsOldest | WhenFull::RefusesAndDeadLetters, _) if self.has_dead_letter_exchange() => return,
            (WhenFull::DropsOldest, _) => "erases its oldest messages".into(),
            (_, Some(sender)) => format!("drops new dead letters from {:?}", sender.name()),
            (_, None) => return,
        };
        for (key, unit) in [("max-length", "messages"), ("max-length-bytes", "bytes")] {
            self.report_both(FindingKind::LengthLimit, key, |limit| format!("{loss} once it holds {limit} {unit}"));
        }
    }

    fn stream_retention(&mut self) {
        self.report_both(FindingKind::MessagesExpire, "max-age", |age| format!("erases messages older than {age}"));
        self.report_both(FindingKind::LengthLimit, "max-length-bytes", |limit| {
            format!("erases its oldest messages once it holds {limit} bytes")
        });
    }

    /// One that a message can reach.
    fn reachable_delivery_limit(&self) -> Option<u64> {
        self.settings.delivery_limit().filter(|&limit| self.settings.is_quorum && limit < NO_LIMIT.into())
    }

    fn delivery_limit(&mut self) {
        let Some(limit) = self.reachable_delivery_limit().filter(|_| !self.has_dead_letter_exchange()) else { return };
        const KEY: &str = "delivery-limit";
        let value = |origin| self.settings.value(KEY, origin).and_then(|value| value.as_i64());
        let sets_it = |&origin: &Origin| match value(origin) {
            Some(..0) => self.settings.is_before_4,
            value => value == i64::try_from(limit).ok(),
        };
        let origin = [Origin::Policy, Origin::Argument].into_iter().find(sets_it);
        let cause = match origin {
            None => "RabbitMQ's default delivery limit".into(),
            Some(origin) if value(origin) < Some(0) => {
                format!("{}: before RabbitMQ 4.0 a negative limit acts as 0", wording::setting(self.queue, KEY, origin))
            }
            Some(origin) => wording::setting(self.queue, KEY, origin),
        };
        let when = match limit {
            0 => "the first time that it is returned".into(),
            1 => "that is returned more than once".into(),
            _ => format!("that is returned more than {limit} times"),
        };
        let problem = format!(
            "This quorum queue has no dead-letter exchange, and erases a message {when}, because of {cause}. A \
             consumer that crashes or loses its connection returns its messages."
        );
        let place = wording::place_for_new_keys(self.queue);
        let lift = match origin {
            None => format!("Set `{KEY}` to {NO_LIMIT} in {place}."),
            Some(Origin::Argument) => format!("Set `x-{KEY}` to {NO_LIMIT}: {REDECLARE} with that value."),
            Some(origin) => format!("Set {} to {NO_LIMIT}.", wording::setting(self.queue, KEY, origin)),
        };
        let fix = match self.dead_lettering.is_dead_letter_queue(self.queue.name()) {
            true => lift,
            false => format!("Set `dead-letter-exchange` in {place}, and bind a queue to that exchange."),
        };
        self.report(FindingKind::DeliveryLimit, problem, fix);
    }

    fn dead_letter_route(&mut self) {
        let name = self.queue.name();
        let Some(outlet) = self.dead_lettering.outlet(name) else { return };
        let holds = self.settings.dead_letters_at_least_once();
        // An exit is meant to hold a message until its topic has a queue.
        if self.role == Role::OwnDelay && holds {
            return;
        }
        let loss = match holds {
            true => "They stay in this queue, where no consumer can get them, until there is a route.",
            false => "The broker drops them.",
        };
        let exchange = outlet.exchange;
        let unroutable = outlet.unroutable_keys();
        let keys = wording::keys(&unroutable);
        let (problem, fix) = if !outlet.exchange_exists {
            (
                format!("Its dead letters go to the exchange {exchange:?}, which does not exist. {loss}"),
                format!("Declare the exchange {exchange:?}, and bind a queue to it."),
            )
        } else if !unroutable.is_empty() && exchange.is_empty() {
            (
                format!("Its dead letters go to the default exchange with {keys}, and no queue has that name. {loss}"),
                "Declare a queue with that name.".into(),
            )
        } else if !unroutable.is_empty() {
            (
                format!("Its dead letters go to the exchange {exchange:?}, which has no queue for {keys}. {loss}"),
                format!("Bind a queue to the exchange {exchange:?} for {keys}."),
            )
        } else if outlet.leads_only_to(name) && self.dead_letters_by_itself() {
            (
                format!(
                    "Its dead-letter exchange {exchange:?} leads only back to this queue. The broker does not deliver \
                     a message that expires or reaches a limit in such a cycle."
                ),
                "Give it a dead-letter exchange or `dead-letter-routing-key` that leads to another queue.".into(),
            )
        } else {
            return;
        };
        self.report(FindingKind::UnroutableDeadLetters, problem, fix);
    }

    /// Whether a message can die in it without being rejected.
    fn dead_letters_by_itself(&self) -> bool {
        let overflows = self.settings.room().is_some() && self.settings.when_full() != WhenFull::Refuses;
        overflows || self.settings.lowest("message-ttl").is_some() || self.reachable_delivery_limit().is_some()
    }

    fn at_least_once(&mut self) {
        if !self.settings.asks_for_at_least_once() || self.settings.dead_letters_at_least_once() {
            return;
        }
        let (cause, fix) = match self.settings.value("overflow", Origin::Policy) {
            Some(_) => {
                let setting = wording::setting(self.queue, "overflow", Origin::Policy);
                (format!("{setting} turns that off"), format!("Set {setting} to `reject-publish`."))
            }
            None => (
                "that works only with the `overflow` setting `reject-publish`".into(),
                format!("Set `overflow` to `reject-publish` in {}.", wording::place_for_new_keys(self.queue)),
            ),
        };
        let problem = format!(
            "This queue asks for at-least-once dead-lettering, but {cause}. A message is lost if the next queue is \
             full, down or missing."
        );
        self.report(FindingKind::AtMostOnce, problem, fix);
    }

    fn unknown_policies(&mut self) {
        let problem = "The broker has not reported this queue's policies, so they were not checked.";
        let fix = match self.queue.is_down() {
            true => "Check again when the queue's node is back.",
            false => {
                "Check again in a few seconds. RabbitMQ 3 reports operator policies only among its statistics, so \
                 those must be enabled."
            }
        };
        self.report(FindingKind::PoliciesUnknown, problem.into(), fix.into());
    }
}
