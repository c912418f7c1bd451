//! The circuit breaker and the rate limit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crossbeam_channel::unbounded;
use harebell::pubsub::middleware::{CircuitBreaker, DelayedRetry, RateLimit};
use harebell::pubsub::{Envelope, Handler, Received, Route, Router};
use harebell::{ErrorKind, Result};
use harebell_suite::{Subject, on_every_broker};
use harebell_testkit::Broker;

use crate::rig::*;
use crate::steps::*;

on_every_broker! {
    an_outage_of_any_length_spends_no_attempts,
    bad_messages_do_not_keep_a_breaker_open,
    a_rate_limit_holds_for_all_workers_together,
    a_pause_ends_the_wait_for_a_turn,
    a_rate_limit_counts_the_messages_of_batches,
    an_outage_spends_no_attempts_of_batches,
    bad_messages_in_a_batch_do_not_open_a_breaker,
}

fn an_outage_of_any_length_spends_no_attempts(broker: &Subject) -> Result<()> {
    // The first failure opens it, and the first that is counted would be the last.
    let (topic, (publisher, subscriber)) = (Topic::new(broker), ends(broker, hasty().requeue(false))?);
    let (is_up, calls, (done, handled)) =
        (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)), unbounded());
    let (up, called, breaker) = (Arc::clone(&is_up), Arc::clone(&calls), CircuitBreaker::new(1, INSTANT));
    let handler = Handler::new(move |message: &Received| {
        called.fetch_add(1, SeqCst);
        if up.load(SeqCst) { Ok(done.send((text(message), message.attempt()))?) } else { Err("down".into()) }
    });
    let workers = subscriber.start(&topic, handler.workers(4).middleware(breaker.clone()))?;
    publisher.publish_all(&topic, numbered(20))?;

    eventually("it has probed often", || Ok(calls.load(SeqCst) > 100));
    assert!(breaker.is_open());
    is_up.store(true, SeqCst);

    let handled: BTreeMap<_, _> = (0..20).map(|_| handled.recv_timeout(PATIENCE).unwrap()).collect();
    assert_eq!(handled, numbers(0..20).into_iter().map(|number| (number, 1)).collect());
    eventually("it has closed", || Ok(!breaker.is_open()));
    workers.close()
}

fn bad_messages_do_not_keep_a_breaker_open(broker: &Subject) -> Result<()> {
    let (topic, (publisher, subscriber)) = (Topic::new(broker), ends(broker, hasty().backoff(HOUR, HOUR))?);
    let (spy, breaker) = (Spy::new(), CircuitBreaker::new(2, 20 * INSTANT));
    let workers = subscriber.start(&topic, Handler::new(spy.on(picky)).middleware(breaker))?;

    publisher.publish_all(&topic, ["fail"; 6].into_iter().chain(["good"]).map(Envelope::new))?;

    let start = Instant::now();
    while text(&spy.next()) != "good" {
        assert!(start.elapsed() < PATIENCE, "only the bad ones are probed");
    }
    workers.close()
}

#[test]
fn a_bad_message_among_good_ones_is_given_up() -> Result<()> {
    let (broker, spy) = (Subject::InMemory(Broker::new()), Spy::new());
    let (topic, (publisher, subscriber)) = (Topic::new(&broker), ends(&broker, hasty().max_attempts(3))?);
    let workers = subscriber.start(&topic, Handler::new(spy.on(picky)).middleware(CircuitBreaker::new(1, INSTANT)))?;

    publisher.publish_all(&topic, ["fail", "good"].map(Envelope::new))?;

    assert_eq!(topic.take(".dead").text()?, "fail");
    workers.close()
}

#[test]
fn a_bad_message_that_holds_up_all_others_is_given_up_when_patience_ends() -> Result<()> {
    let (broker, spy) = (Subject::InMemory(Broker::new()), Spy::new());
    let (topic, (publisher, subscriber)) = (Topic::new(&broker), ends(&broker, hasty().prefetch(1).max_attempts(3))?);
    let breaker = CircuitBreaker::new(1, INSTANT).patience(50 * INSTANT);
    let workers = subscriber.start(&topic, Handler::new(spy.on(picky)).middleware(breaker.clone()))?;

    publisher.publish_all(&topic, ["fail", "good"].map(Envelope::new))?;

    assert_eq!(topic.take(".dead").text()?, "fail");
    eventually("the good one has closed it", || Ok(!breaker.is_open()));
    workers.close()
}

#[test]
fn a_breaker_that_would_see_no_failure_is_refused() -> Result<()> {
    let (publisher, subscriber) = ends(&Subject::InMemory(Broker::new()), hasty())?;
    let (breaker, later) = (CircuitBreaker::new(1, HOUR), DelayedRetry::new(&publisher, [HOUR]));

    let outside = Handler::new(picky).middleware(breaker.clone()).middleware(later.clone());

    fails(subscriber.start("jobs", outside), ErrorKind::InvalidInput, "add it after them");
    subscriber.start("jobs", Handler::new(picky).middleware(later).middleware(breaker))?.close()
}

fn a_rate_limit_holds_for_all_workers_together(broker: &Subject) -> Result<()> {
    let (topic, (publisher, subscriber), spy) = (Topic::new(broker), ends(broker, hasty())?, Spy::new());
    let handler = Handler::new(spy.on(picky)).workers(4).middleware(RateLimit::per_second(100));
    let (workers, start) = (subscriber.start(&topic, handler)?, Instant::now());

    publisher.publish_all(&topic, numbered(21))?;

    (0..21).for_each(|_| drop(spy.next()));
    assert!(start.elapsed() >= Duration::from_millis(200));
    workers.close()
}

fn a_pause_ends_the_wait_for_a_turn(broker: &Subject) -> Result<()> {
    for has_batches in [false, true] {
        let (topic, (publisher, subscriber), spy) = (Topic::new(broker), ends(broker, hasty())?, Spy::new());
        let handle = spy.on(picky);
        let handler = match has_batches {
            true => Handler::batches(1, HOUR, move |batch| handle(&batch[0])),
            false => Handler::new(handle),
        };
        let workers = subscriber.start(&topic, handler.middleware(RateLimit::new(1, HOUR)))?;
        let await_load = |running, waiting| {
            let load = || workers.health().handlers().iter().map(|it| (it.running(), it.waiting())).next();
            eventually(&format!("{running} run and {waiting} wait"), || Ok(load() == Some((running, waiting))));
        };
        publisher.publish(&topic, Envelope::new("first"))?;
        spy.expect(&["first#1"]);
        await_load(0, 0);
        publisher.publish(&topic, Envelope::new("second"))?;
        await_load(1, 0);

        for _ in 0..2 {
            workers.pause();
            eventually("its wait has ended", || Ok(workers.health().handlers()[0].running() == 0));
            workers.resume();
            await_load(1, 0);
        }

        workers.close()?;
        assert!(spy.is_done());
        assert_eq!(topic.take("").text()?, "second");
    }
    Ok(())
}

fn a_rate_limit_counts_the_messages_of_batches(broker: &Subject) -> Result<()> {
    let (topic, (publisher, subscriber), (calls, called)) = (Topic::new(broker), ends(broker, hasty())?, unbounded());
    let handler = Handler::batches(100, HOUR, move |batch| Ok(calls.send(batch.len())?)).workers(2);
    let router = Router::new(&subscriber, &publisher).middleware(RateLimit::per_second(1000));
    let (workers, start) = (router.route(Route::with_handler("store", &*topic, handler)).start()?, Instant::now());

    publisher.publish_all(&topic, numbered(400))?;

    assert_eq!([(); 4].map(|()| called.recv_timeout(PATIENCE).unwrap()), [100; 4]);
    assert!(start.elapsed() >= Duration::from_millis(300));
    workers.close()?;
    topic.await_drained("");
    Ok(())
}

fn an_outage_spends_no_attempts_of_batches(broker: &Subject) -> Result<()> {
    // The first failure that is counted would be the last.
    let (topic, (publisher, subscriber)) = (Topic::new(broker), ends(broker, hasty().requeue(false))?);
    let (is_up, (calls, called), (done, handled)) = (Arc::new(AtomicBool::new(false)), unbounded(), unbounded());
    let (up, breaker) = (Arc::clone(&is_up), CircuitBreaker::new(1, INSTANT));
    let handler = Handler::batches(16, 20 * INSTANT, move |batch| {
        calls.send(batch.len())?;
        if !up.load(SeqCst) {
            return Err("down".into());
        }
        Ok(batch.iter().try_for_each(|message| done.send((text(message), message.attempt())))?)
    });
    subscriber.declare(&topic)?;
    publisher.publish_all(&topic, numbered(64))?;
    let workers = subscriber.start(&topic, handler.middleware(breaker.clone()))?;

    let sizes: Vec<_> = (0..40).map(|_| called.recv_timeout(PATIENCE).unwrap()).collect();
    assert!(breaker.is_open() && sizes[4..].iter().all(|size| *size == 1), "{sizes:?}");
    is_up.store(true, SeqCst);

    let handled: BTreeMap<_, _> = (0..64).map(|_| handled.recv_timeout(PATIENCE).unwrap()).collect();
    assert_eq!(handled, numbers(0..64).into_iter().map(|number| (number, 1)).collect());
    assert!(!breaker.is_open() && called.try_iter().any(|size| size > 1));
    workers.close()?;
    topic.await_depth(".dead", 0);
    Ok(())
}

fn bad_messages_in_a_batch_do_not_open_a_breaker(broker: &Subject) -> Result<()> {
    let (topic, (publisher, subscriber)) = (Topic::new(broker), ends(broker, hasty().max_attempts(3))?);
    // It takes six calls to find the first, and the others are named in one.
    let handler = Handler::batches(32, HOUR, |batch| {
        for (index, message) in batch.iter().enumerate() {
            match message.text()? {
                "0" => return Err("bad".into()),
                "20" | "21" | "22" | "23" | "24" => batch.fail(index, "bad"),
                _ => {}
            }
        }
        Ok(())
    });
    let breaker = CircuitBreaker::new(4, HOUR);
    let workers = subscriber.start(&topic, handler.middleware(breaker.clone()))?;

    publisher.publish_all(&topic, numbered(32))?;

    topic.await_depth(".dead", 6);
    assert!(!breaker.is_open());
    workers.close()
}

#[test]
fn a_stop_ends_the_wait_for_a_turn_or_a_probe() -> Result<()> {
    for is_limited in [true, false] {
        let (broker, spy) = (Broker::new(), Spy::new());
        let (publisher, subscriber) = ends(&Subject::InMemory(broker.clone()), hasty().backoff(HOUR, HOUR))?;
        let handler = Handler::new(spy.on(picky)).workers(2);
        let handler = match is_limited {
            true => handler.middleware(RateLimit::new(1, HOUR)),
            false => handler.middleware(CircuitBreaker::new(1, HOUR)),
        };
        let workers = subscriber.start("jobs", handler)?;
        publisher.publish("jobs", Envelope::new("fail"))?;
        eventually("it has failed", || Ok(!spy.is_done() && workers.health().handlers()[0].running() == 0));
        publisher.publish("jobs", Envelope::new("held"))?;
        broker.wait_for_queue("jobs", |queue| queue.unacked_count() == 2);

        workers.close()?;

        spy.expect(&["fail#1"]);
        assert!(spy.is_done() && broker.texts("jobs").len() == 2);
    }
    Ok(())
}

#[test]
fn settings_of_zero_are_refused() -> Result<()> {
    let (_, subscriber) = ends(&Subject::InMemory(Broker::new()), hasty())?;
    let handlers = [
        Handler::new(picky).middleware(RateLimit::per_second(0)),
        Handler::new(picky).middleware(RateLimit::new(1, Duration::ZERO)),
        Handler::new(picky).middleware(CircuitBreaker::new(0, HOUR)),
        Handler::new(picky).middleware(CircuitBreaker::new(1, Duration::ZERO)),
    ];

    for handler in handlers {
        fails(subscriber.start("jobs", handler), ErrorKind::InvalidInput, "that are not 0");
    }
    Ok(())
}
