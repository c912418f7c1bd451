//! The thread that looks after one subscription while its takers are busy or idle, and that ends its shutdown. It never
//! waits for the application's code, except for its last metric and the last line that it logs.

use std::sync::Arc;
use std::time::Duration;

use log::Level;

use super::subscription::{TopicSubscription, Wait};
use crate::contain::{contain_panic, describe, log_contained};
use crate::log_target::PUBSUB;
use crate::{Error, ErrorKind, Event, Events, Result, sync};

/// How long after the shutdown timeout the channel must have closed, and the idle workers ended.
pub(super) const TIME_TO_CLOSE: Duration = Duration::from_millis(1250);

pub(super) fn start(subscription: &Arc<TopicSubscription>) -> Result<()> {
    let (subscription, observed) = (Arc::clone(subscription), subscription.observe());
    let spawned = sync::spawn("harebell-topic", move || {
        run(subscription);
        drop(observed);
    });
    spawned
        .map(drop)
        .map_err(|cause| Error::caused_by(ErrorKind::InvalidInput, "can't start a subscription's thread", cause))
}

fn run(subscription: Arc<TopicSubscription>) {
    let shut_down = contain_panic("a subscription's thread", || close(&subscription, serve(&subscription)));
    let shut_down = shut_down.inspect_err(|death| subscription.stop(Some(death.clone()))).flatten();
    let (origin, cause) = (Arc::clone(subscription.origin()), subscription.origin().stop.cause());
    subscription.end(cause.clone().map_or(shut_down, Err));
    #[cfg(feature = "metrics")]
    subscription.meter().end();
    drop(subscription);
    if let Some(cause) = cause {
        log_contained!(target: PUBSUB, Level::Error, "the subscription to topic {:?} has ended: {}", origin.topic, describe(&cause));
    }
}

/// Gives the machine deliveries and the time, until the channel may be closed.
fn serve(subscription: &Arc<TopicSubscription>) -> Wait {
    let mut events = Some(subscription.connection().events());
    if let Some(reason) = subscription.connection().blocked() {
        warn_of_alarm(subscription, &reason);
    }
    loop {
        let wait = subscription.advance();
        if wait.overdue_at_end.is_some() {
            return wait;
        }
        let doorbells = [
            events.as_ref().map(Events::ready),
            Some(subscription.controller_doorbell()),
            wait.for_deliveries.then(|| subscription.consumer().ready()),
            wait.stop_deadline.is_none().then(|| subscription.origin().stop.raised()),
        ];
        if sync::wait_for_ring(&doorbells.into_iter().flatten().collect::<Vec<_>>(), wait.until) == Some(0) {
            events = events.filter(|events| read_event(subscription, events));
        }
    }
}

/// Says whether more may come.
fn read_event(subscription: &Arc<TopicSubscription>, events: &Events) -> bool {
    match events.try_recv() {
        Ok(Some(Event::Blocked(reason))) => warn_of_alarm(subscription, &reason),
        Ok(_) => {}
        Err(_) => {
            // The consumer has the true cause, unless the connection's threads have died.
            subscription.advance();
            subscription.stop(Some(Error::new(ErrorKind::LinkLost, "the connection has failed")));
            return false;
        }
    }
    true
}

fn warn_of_alarm(subscription: &TopicSubscription, reason: &str) {
    subscription.connection().log().add(PUBSUB, Level::Warn, None, || {
        format!(
            "the subscription to topic {:?} can't ack, since the broker has blocked its connection for publishing \
             ({reason:?}): give publishers a connection of their own",
            subscription.origin().topic
        )
    });
}

fn close(subscription: &TopicSubscription, wait: Wait) -> Result<()> {
    let deadline = wait.stop_deadline.unwrap_or_else(sync::now) + TIME_TO_CLOSE;
    let closed = subscription.channel().with_timeout(subscription.connection().until(deadline).timeout()).close();
    subscription.holders().into_iter().for_each(|thread| subscription.threads().excuse(thread));
    let have_threads_ended = subscription.threads().join(deadline);
    // The broker closed the channel at some time, as for a consumer timeout. That gave its messages back, and was logged.
    let closed = closed.or_else(|error| if error.kind() == ErrorKind::Broker { Ok(()) } else { Err(error) });
    let (topic, timeout) = (&subscription.origin().topic, subscription.preset().shutdown_timeout);
    let late = match (closed, wait.overdue_at_end.unwrap_or(0)) {
        // If the application has closed the connection, that call told it how things went.
        (Err(error), _) if error.kind() != ErrorKind::Closed => return Err(error),
        (Ok(()), overdue @ 1..) => format!(
            "{overdue} of the messages of topic {topic:?} were still being handled after {timeout:?}, and have gone back \
             to the queue"
        ),
        _ if have_threads_ended => return Ok(()),
        _ => format!(
            "a worker of topic {topic:?} had not ended after {timeout:?}: it is still dropping or making its state, or \
             running a hook or a key function"
        ),
    };
    Err(Error::new(ErrorKind::Timeout, late))
}
