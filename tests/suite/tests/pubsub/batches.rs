//! Handlers of batches.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use crossbeam_channel::{Receiver, unbounded};
use harebell::pubsub::middleware::{Deduplicate, Middleware, PoisonQueue, Retry};
use harebell::pubsub::{Batch, Envelope, Handler, HandlerError, Route, Router, Workers};
use harebell::{ErrorKind, Result};
use harebell_suite::{Subject, on_every_broker};
use harebell_testkit::Broker;

use crate::rig::*;
use crate::steps::*;

on_every_broker! {
    the_prefetch_follows_the_batch_size,
    a_batch_that_is_not_full_begins_after_its_wait,
    a_bad_message_is_isolated_and_the_rest_succeed,
    a_handler_can_answer_for_each_message,
    an_outage_dead_letters_nothing,
    middleware_gets_each_message_that_has_failed,
    a_close_from_a_fate_hook_gives_back_nothing_that_was_handled,
}

/// A handler that stores the batches for which `check` succeeds.
fn storing(
    size: usize,
    wait: std::time::Duration,
    check: impl Fn(&Batch) -> Verdict + Send + Sync + 'static,
) -> (Handler, Receiver<Vec<String>>) {
    let (store, stored) = unbounded();
    let handler = Handler::batches(size, wait, move |batch| {
        check(batch)?;
        Ok(store.send(batch.iter().map(text).collect())?)
    });
    (handler, stored)
}

#[track_caller]
fn await_stored(stored: &Receiver<Vec<String>>, count: usize) -> Vec<String> {
    let mut texts = Vec::new();
    while texts.len() < count {
        texts.extend(stored.recv_timeout(PATIENCE).expect("too few were stored"));
    }
    texts
}

fn the_prefetch_follows_the_batch_size(broker: &Subject) -> Result<()> {
    let (topic, (publisher, subscriber)) = (Topic::new(broker), ends(broker, hasty())?);
    subscriber.declare(&topic)?;
    publisher.publish_all(&topic, numbered(1500))?;
    let (handler, stored) = storing(500, HOUR, |_| Ok(()));

    let workers = subscriber.start(&topic, handler)?;

    let batches = [(); 3].map(|()| stored.recv_timeout(PATIENCE).unwrap());
    assert_eq!((batches.each_ref().map(Vec::len), batches.concat()), ([500; 3], numbers(0..1500)));
    workers.close()?;
    topic.await_drained("");
    Ok(())
}

fn a_batch_that_is_not_full_begins_after_its_wait(broker: &Subject) -> Result<()> {
    let (topic, (publisher, subscriber)) = (Topic::new(broker), ends(broker, hasty())?);
    let (handler, stored) = storing(500, 50 * INSTANT, |_| Ok(()));
    let workers = subscriber.start(&topic, handler)?;

    publisher.publish_all(&topic, numbered(3))?;

    assert_eq!(await_stored(&stored, 3), numbers(0..3));
    workers.close()
}

fn a_bad_message_is_isolated_and_the_rest_succeed(broker: &Subject) -> Result<()> {
    // With no second attempt, any failure that is counted shows as a dead letter.
    let (topic, (publisher, subscriber)) = (Topic::new(broker), ends(broker, hasty().requeue(false))?);
    let (handler, stored) = storing(500, HOUR, |batch| {
        batch.iter().try_for_each(|message| match message.text()? {
            "17" => Err("busy".into()),
            "250" => Err(HandlerError::permanent("bad")),
            "499" => panic!("as asked"),
            _ => Ok(()),
        })
    });
    let workers = subscriber.start(&topic, handler)?;

    publisher.publish_all(&topic, numbered(500))?;

    let bad = ["17", "250", "499"];
    let good: Vec<_> = numbers(0..500).into_iter().filter(|number| !bad.contains(&&**number)).collect();
    assert_eq!(await_stored(&stored, 497), good);
    let letters: BTreeSet<_> = (0..3).map(|_| topic.take(".dead").text().unwrap().to_owned()).collect();
    assert!(letters.iter().eq(bad));
    workers.close()?;
    topic.await_drained("");
    topic.await_depth(".dead", 0);
    Ok(())
}

fn a_handler_can_answer_for_each_message(broker: &Subject) -> Result<()> {
    let (topic, (publisher, subscriber)) = (Topic::new(broker), ends(broker, hasty())?);
    let (handler, calls) = storing(3, HOUR, |batch| {
        for (index, message) in batch.iter().enumerate() {
            match (message.text()?, message.attempt()) {
                ("0", _) => batch.fail(index, HandlerError::permanent("bad")),
                ("1", 1) => batch.fail(index, "busy"),
                _ => {}
            }
        }
        Ok(())
    });
    let workers = subscriber.start(&topic, handler)?;

    publisher.publish_all(&topic, numbered(3))?;

    assert_eq!(await_stored(&calls, 4), ["0", "1", "2", "1"]);
    assert_eq!(topic.take(".dead").text()?, "0");
    workers.close()?;
    topic.await_drained("");
    Ok(())
}

fn an_outage_dead_letters_nothing(broker: &Subject) -> Result<()> {
    let preset = hasty().max_attempts(1000);
    let (topic, (publisher, subscriber)) = (Topic::new(broker), ends(broker, preset)?);
    let calls = AtomicUsize::new(0);
    let (handler, stored) =
        storing(100, 20 * INSTANT, move |_| if calls.fetch_add(1, SeqCst) < 50 { Err("down".into()) } else { Ok(()) });
    let workers = subscriber.start(&topic, handler)?;

    publisher.publish_all(&topic, numbered(200))?;

    assert_eq!(BTreeSet::from_iter(await_stored(&stored, 200)), BTreeSet::from_iter(numbers(0..200)));
    workers.close()?;
    topic.await_depth(".dead", 0);
    Ok(())
}

fn middleware_gets_each_message_that_has_failed(broker: &Subject) -> Result<()> {
    let (topic, poison, (publisher, subscriber)) = (Topic::new(broker), Topic::new(broker), ends(broker, hasty())?);
    subscriber.declare(&poison)?;
    let (handler, stored) = storing(3, HOUR, |batch| {
        batch
            .iter()
            .try_for_each(|message| if message.text()? == "fail" { picky(message) } else { fails_once(message) })
    });
    let workers = Router::new(&subscriber, &publisher)
        .middleware(PoisonQueue::new(&publisher, &*poison))
        .middleware(Retry::new(1).backoff(INSTANT, INSTANT))
        .route(Route::with_handler("store", &*topic, handler))
        .start()?;

    publisher.publish_all(&topic, ["good", "fail once", "fail"].map(Envelope::new))?;

    assert_eq!(await_stored(&stored, 2), ["good", "fail once"]);
    assert_eq!(poison.take("").text()?, "fail");
    workers.close()
}

fn a_close_from_a_fate_hook_gives_back_nothing_that_was_handled(broker: &Subject) -> Result<()> {
    let ((own, known), (results, closed)) = (unbounded::<Workers>(), unbounded());
    let preset = hasty().on_fate(move |report| {
        results.send((report.fate().as_str(), known.try_recv().map_or(Ok(()), |workers| workers.close()))).unwrap();
    });
    let (topic, (publisher, subscriber)) = (Topic::new(broker), ends(broker, preset)?);
    own.send(subscriber.start(&topic, Handler::batches(10, HOUR, |_| Ok(())))?).unwrap();

    publisher.publish_all(&topic, numbered(10))?;

    for _ in 0..10 {
        let (fate, closed) = closed.recv_timeout(PATIENCE).unwrap();
        assert_eq!(closed.map(|()| fate)?, "handled");
    }
    topic.await_drained("");
    Ok(())
}

#[test]
fn a_stop_gives_back_a_batch_that_is_being_taken_apart() -> Result<()> {
    let broker = Broker::new();
    let (publisher, subscriber) = ends(&Subject::InMemory(broker.clone()), hasty().requeue(false))?;
    let has_begun = Arc::new(AtomicBool::new(false));
    let begun = Arc::clone(&has_begun);
    let handler = Handler::batches(4, HOUR, move |batch| {
        assert!(!begun.swap(true, SeqCst), "it was run after the stop");
        eventually("it is stopping", || Ok(batch[0].is_stopping()));
        Err("cut short".into())
    });
    let workers = subscriber.start("jobs", handler)?;
    publisher.publish_all("jobs", numbered(4))?;
    eventually("it has begun", || Ok(has_begun.load(SeqCst)));

    workers.close()?;

    assert_eq!((broker.texts("jobs"), broker.texts("jobs.dead")), (numbers(0..4), vec![]));
    Ok(())
}

#[test]
fn settings_that_cannot_work_are_refused() -> Result<()> {
    let broker = Subject::InMemory(Broker::new());
    let start = |preset, handler| ends(&broker, preset)?.1.start("jobs", handler);
    let batches = |size| Handler::batches(size, HOUR, |_| Ok(()));

    fails(start(hasty(), batches(0)), ErrorKind::InvalidInput, "batch size of 0");
    fails(start(hasty(), batches(70_000)), ErrorKind::InvalidInput, "from 1 to 65535");
    fails(start(hasty(), batches(5).workers(0)), ErrorKind::InvalidInput, "no workers");
    fails(start(hasty().prefetch(100), batches(500)), ErrorKind::InvalidInput, "would never fill");
    fails(start(hasty(), batches(5).middleware(Deduplicate::new(10))), ErrorKind::InvalidInput, "idempotent");
    struct Filter;
    impl Middleware for Filter {}
    fails(start(hasty(), batches(5).middleware(Filter)), ErrorKind::InvalidInput, "Filter of topic");
    Ok(())
}

#[test]
fn successes_are_acked_before_a_failure_is_retried() -> Result<()> {
    let broker = Broker::new();
    let (publisher, subscriber) = ends(&Subject::InMemory(broker.clone()), hasty())?;
    let handler = Handler::batches(3, HOUR, |batch| {
        batch.fail(0, "busy");
        Ok(())
    });
    let workers = subscriber.start("jobs", handler.middleware(Retry::new(1).backoff(HOUR, HOUR)))?;

    publisher.publish_all("jobs", numbered(3))?;

    broker.wait_for_queue("jobs", |queue| queue.ready_count() + queue.unacked_count() == 1);
    workers.close()
}

#[test]
fn a_few_lost_links_do_not_take_batches_apart() -> Result<()> {
    let broker = Broker::new();
    let (publisher, subscriber) = ends(&Subject::InMemory(broker.clone()), hasty())?;
    let (handler, stored) = storing(10, HOUR, |_| Ok(()));
    let workers = subscriber.start("jobs", handler)?;
    publisher.publish_all("jobs", numbered(9))?;
    for cuts in 1..=3 {
        eventually("all are held", || Ok(workers.health().handlers()[0].waiting() == 9));
        broker.cut_all();
        eventually("it is back", || Ok(subscriber.connection().counters().reconnects() == cuts));
    }

    eventually("one more is published", || Ok(publisher.publish("jobs", Envelope::new("9")).is_ok()));

    assert_eq!(stored.recv_timeout(PATIENCE).unwrap().len(), 10);
    workers.close()
}
