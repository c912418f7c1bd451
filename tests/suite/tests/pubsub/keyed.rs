//! Order by key.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Receiver, Sender, unbounded};
use harebell::pubsub::middleware::{DelayedRetry, Handled, Middleware, Next, RateLimit};
use harebell::pubsub::{Envelope, Failure, Fate, Handler, HandlerError, Preset, Publisher, Received, Subscriber};
use harebell::{ErrorKind, Queue, Result, RetryOn};
use harebell_suite::{Subject, on_every_broker};
use harebell_testkit::Broker;

use crate::rig::*;
use crate::steps::*;

on_every_broker! {
    order_holds_across_failures_lost_links_and_a_change_of_process,
    a_message_that_waits_in_middleware_is_not_run_once_another_process_has_its_key,
    a_slow_key_holds_up_no_other,
    more_workers_keep_the_order,
    a_process_with_fewer_workers_can_stop_at_once_and_keep_the_order,
    an_exclusive_consumer_keeps_its_turn_until_its_handlers_have_finished,
    a_key_goes_on_once_its_message_is_given_up,
    a_message_whose_key_cannot_be_read_is_dead_lettered,
}

fn ordered() -> Preset {
    hasty().queue(Queue::single_active_consumer)
}

fn of(key: impl ToString, payload: impl ToString) -> Envelope {
    Envelope::new(payload.to_string()).with_metadata("key", key.to_string())
}

#[derive(Default)]
struct Ledger {
    done: BTreeSet<usize>,
    failed: BTreeSet<usize>,
    faults: Vec<String>,
}

fn order_holds_across_failures_lost_links_and_a_change_of_process(broker: &Subject) -> Result<()> {
    const KEYS: usize = 7;
    const COUNT: usize = 1400;
    let (topic, (proxy, config)) = (Topic::new(broker), broker.behind_proxy());
    let ledger = Arc::new(Mutex::new(Ledger::default()));
    let start = || {
        let (ledger, running) = (Arc::clone(&ledger), Mutex::new(HashMap::new()));
        let handler = Handler::new(move |message: &Received| {
            let number: usize = message.text()?.parse()?;
            let other = running.lock().unwrap().insert(number % KEYS, number);
            std::thread::sleep(INSTANT);
            running.lock().unwrap().remove(&(number % KEYS));
            let mut ledger = ledger.lock().unwrap();
            if other.is_some() || number.checked_sub(KEYS).is_some_and(|before| !ledger.done.contains(&before)) {
                ledger.faults.push(format!("{number} ran too early, beside {other:?}"));
            }
            if number.is_multiple_of(23) && ledger.failed.insert(number) {
                return Err("busy".into());
            }
            ledger.done.insert(number);
            Ok(())
        });
        Subscriber::open_with(config.clone(), ordered())?.start(&topic, handler.workers(4).ordered_by_metadata("key"))
    };
    let await_done = |count| eventually("more are done", || Ok(ledger.lock().unwrap().done.len() >= count));
    let publisher = Publisher::open_with(broker.config(), ordered())?;
    let publish = |part: usize| {
        let numbers = part * COUNT / 4..(part + 1) * COUNT / 4;
        publisher.publish_all(&topic, numbers.map(|number| of(number % KEYS, number)))?;
        await_done(part * COUNT / 4 + 50);
        Ok::<_, harebell::Error>(())
    };
    let first = start()?;

    publish(0)?;
    proxy.cut();
    publish(1)?;
    // The broker takes the old consumer for alive, until the release.
    let links = proxy.accepted();
    proxy.half_open();
    proxy.wait_for_accepted(links + 1);
    eventually("it has subscribed again", || Ok(first.health().is_ready()));
    proxy.release();
    let second = start()?;
    publish(2)?;
    first.close()?;
    publish(3)?;

    await_done(COUNT);
    assert_eq!(ledger.lock().unwrap().faults, [""; 0]);
    second.close()
}

/// Waits at a gate before it runs the handler: for the first time, or as a retry.
struct Gate {
    is_for_retry: bool,
    arrivals: Sender<()>,
    opened: Receiver<()>,
}

impl Middleware for Gate {
    fn handle(&self, message: &Received, next: Next<'_>) -> std::result::Result<Handled, HandlerError> {
        if self.is_for_retry {
            assert!(next.run(message).is_err());
        }
        self.arrivals.send(())?;
        let _ = self.opened.recv();
        next.run(message)
    }

    fn works_on_batches(&self) -> bool {
        self.is_for_retry
    }
}

fn a_message_that_waits_in_middleware_is_not_run_once_another_process_has_its_key(broker: &Subject) -> Result<()> {
    for (is_for_retry, has_batches) in [(false, false), (true, false), (true, true)] {
        let (topic, (proxy, config), spy) = (Topic::new(broker), broker.behind_proxy(), Spy::new());
        let ((gate, opened), (arrivals, arrived), (fates, reported)) = (unbounded(), unbounded(), unbounded());
        let preset = ordered().on_fate(move |report| fates.send(report.fate()).unwrap());
        let handle = spy.on(picky);
        let handler = match has_batches {
            true => Handler::batches(2, INSTANT, move |batch| handle(&batch[0])),
            false => Handler::new(handle),
        };
        let handler = handler.ordered_by_metadata("key").middleware(Gate { is_for_retry, arrivals, opened });
        let old = Subscriber::open_with(config, preset)?.start(&topic, handler)?;
        let (publisher, subscriber) = ends(broker, ordered())?;
        publisher.publish_all(&topic, [of("a", "fail"), of("a", "next")])?;
        arrived.recv_timeout(PATIENCE).unwrap();
        spy.expect(if is_for_retry { &["fail#1"] } else { &[] });
        let new = subscriber.start(&topic, Handler::new(spy.on(|_| Ok(()))).ordered_by_metadata("key"))?;

        let links = proxy.accepted();
        proxy.cut();
        proxy.wait_for_accepted(links + 1);
        assert_eq!([(); 2].map(|()| text(&spy.next())), ["fail", "next"]);
        drop(gate);

        assert_eq!(reported.recv_timeout(PATIENCE), Ok(Fate::Stale));
        assert!(spy.is_done());
        eventually("it stands by", || Ok(old.health().is_ready()));
        old.close()?;
        new.close()?;
    }
    Ok(())
}

#[test]
fn a_lost_link_ends_the_wait_for_a_rate_limit() -> Result<()> {
    let (broker, spy, (fates, reported)) = (Broker::new(), Spy::new(), unbounded());
    let preset = ordered().on_fate(move |report| fates.send(report.fate()).unwrap());
    let (publisher, subscriber) = ends(&Subject::InMemory(broker.clone()), preset)?;
    let handler = Handler::new(spy.on(picky)).ordered_by_metadata("key").middleware(RateLimit::new(1, HOUR));
    let workers = subscriber.start("jobs", handler)?;
    publisher.publish_all("jobs", [of("a", 0), of("a", 1)])?;
    assert_eq!(reported.recv_timeout(PATIENCE), Ok(Fate::Handled));

    // A cut can come just before the wait begins.
    eventually("a wait is ended", || {
        if workers.health().is_ready() && workers.health().handlers()[0].running() == 1 {
            broker.cut_all();
        }
        Ok(reported.try_recv() == Ok(Fate::Stale))
    });

    spy.expect(&["0#1"]);
    assert!(spy.is_done());
    workers.stop();
    Ok(())
}

fn a_slow_key_holds_up_no_other(broker: &Subject) -> Result<()> {
    let (topic, (publisher, subscriber), spy) = (Topic::new(broker), ends(broker, ordered())?, Spy::new());
    let (gate, wait) = gated();
    let handle = spy.on(move |message| if message.get("key") == Some("slow") { wait(message) } else { Ok(()) });
    let workers = subscriber.start(&topic, Handler::new(handle).workers(2).ordered_by_metadata("key"))?;
    publisher.publish_all(&topic, [of("slow", "s1"), of("slow", "s2")])?;
    spy.expect(&["s1#1"]);

    publisher.publish_all(&topic, [of("quick", "q1"), of("quick", "q2")])?;

    spy.expect(&["q1#1", "q2#1"]);
    drop(gate);
    spy.expect(&["s2#1"]);
    workers.close()
}

fn more_workers_keep_the_order(broker: &Subject) -> Result<()> {
    const KEYS: usize = 40;
    let (topic, (publisher, subscriber), spy) = (Topic::new(broker), ends(broker, ordered().prefetch(50))?, Spy::new());
    let (gate, wait) = gated();
    let workers = subscriber.start(&topic, Handler::new(spy.on(wait)).ordered_by_metadata("key"))?;
    publisher.publish_all(&topic, (0..10 * KEYS).map(|number| of(number % KEYS, number)))?;
    eventually("the prefetch is full", || Ok(workers.health().handlers()[0].waiting() == 49));

    workers.set_count(KEYS)?;

    eventually("every key runs", || Ok(workers.health().handlers()[0].running() == KEYS));
    drop(gate);
    let mut calls: Vec<_> = (0..10 * KEYS).map(|_| spy.next()).collect();
    assert!(calls.iter().all(|call| call.attempt() == 1));
    let number = |call: &Received| text(call).parse::<usize>().unwrap();
    calls.sort_by_key(|call| number(call) % KEYS);
    assert!(calls.iter().map(number).eq((0..KEYS).flat_map(|key| (key..10 * KEYS).step_by(KEYS))));
    workers.close()?;
    topic.await_drained("");
    Ok(())
}

fn a_process_with_fewer_workers_can_stop_at_once_and_keep_the_order(broker: &Subject) -> Result<()> {
    const COUNT: usize = 60;
    for has_batches in [false, true] {
        let (topic, (publisher, subscriber), spy) = (Topic::new(broker), ends(broker, ordered())?, Spy::new());
        publisher.declare(&topic)?;
        publisher.publish_all(&topic, (0..COUNT).map(|number| of("a", number)))?;
        for count in [4, 1] {
            let down = match has_batches {
                true => Handler::batches(10, INSTANT, |_| Err("down".into())),
                false => Handler::new(|_| Err("down".into())),
            };
            let patient = Subscriber::open_with(broker.config(), ordered().backoff(HOUR, HOUR))?;
            let workers = patient.start(&topic, down.workers(count).ordered_by_metadata("key"))?;
            eventually("the prefetch is full", || Ok(workers.health().handlers()[0].waiting() >= 20));
            workers.close()?;
        }

        let workers = subscriber.start(&topic, Handler::new(spy.on(picky)).ordered_by_metadata("key"))?;

        let seen: Vec<usize> = (0..COUNT).map(|_| text(&spy.next()).parse().unwrap()).collect();
        assert_eq!(seen, Vec::from_iter(0..COUNT));
        workers.close()?;
    }
    Ok(())
}

#[test]
fn a_start_with_more_workers_than_the_default_prefetch_is_refused() -> Result<()> {
    for (preset, size, most) in [(ordered(), 1, 40), (ordered(), 500, 4), (ordered().delivery_limit(3), 1, 6)] {
        let broker = Subject::InMemory(Broker::new());
        let keyed = |workers| Handler::batches(size, INSTANT, |_| Ok(())).workers(workers).ordered_by_metadata("key");
        let (subscriber, needed) = (ends(&broker, preset.clone())?.1, (most + 1) * size);

        fails(subscriber.start("jobs", keyed(most + 1)), ErrorKind::InvalidInput, &format!("prefetch` to {needed} "));

        subscriber.start("jobs", keyed(most))?.close()?;
        ends(&broker, preset.prefetch(needed as u16))?.1.start("jobs", keyed(most + 1))?.close()?;
    }
    Ok(())
}

#[test]
fn more_workers_than_a_prefetch_that_cannot_grow_are_refused() -> Result<()> {
    for (preset, most) in [(Preset::watermill_work_queue().exclusive(true), 100), (ordered(), 40)] {
        let (_, subscriber) = ends(&Subject::InMemory(Broker::new()), preset)?;
        let workers = subscriber.start("jobs", Handler::new(picky).workers(2).ordered_by_metadata("key"))?;

        fails(workers.set_count(most + 1), ErrorKind::InvalidInput, "can't be replaced");

        assert_eq!(workers.health().handlers()[0].workers(), 2);
        workers.set_count(most)?;
        workers.close()?;
    }
    Ok(())
}

fn an_exclusive_consumer_keeps_its_turn_until_its_handlers_have_finished(broker: &Subject) -> Result<()> {
    let preset = Preset::watermill_work_queue().exclusive(true);
    let (topic, (publisher, subscriber)) = (Topic::new(broker), ends(broker, preset.clone())?);
    let (spy, (gate, wait), next) = (Spy::new(), gated(), Subscriber::open_with(broker.config(), preset)?);
    let keyed = || Handler::new(spy.on(wait.clone())).ordered_by_metadata("key");
    let first = subscriber.start(&topic, keyed())?;
    publisher.publish_all(&topic, [of("a", 0), of("a", 1)])?;
    spy.expect(&["0#1"]);

    first.stop();

    (0..5).for_each(|_| drop(fails(next.start(&topic, keyed()), ErrorKind::Broker, "exclusive")));
    drop(gate);
    first.wait()
}

#[test]
fn a_message_whose_key_fails_once_does_not_jump_the_order() -> Result<()> {
    let (broker, spy, has_failed) = (Subject::InMemory(Broker::new()), Spy::new(), AtomicBool::new(false));
    let (topic, (publisher, subscriber)) = (Topic::new(&broker), ends(&broker, ordered())?);
    let key = move |message: &Received| match message.text()? {
        "1" if !has_failed.swap(true, SeqCst) => Err("busy".into()),
        _ => Ok(()),
    };
    let workers = subscriber.start(&topic, Handler::new(spy.on(picky)).ordered_by(key))?;

    publisher.publish_all(&topic, numbered(3))?;

    spy.expect(&["0#1", "2#1"]);
    assert_eq!(topic.take(".dead").text()?, "1");
    workers.close()
}

fn a_key_goes_on_once_its_message_is_given_up(broker: &Subject) -> Result<()> {
    let (topic, (publisher, subscriber)) = (Topic::new(broker), ends(broker, ordered().max_attempts(3))?);
    let spy = Spy::new();
    let workers = subscriber.start(&topic, Handler::new(spy.on(picky)).workers(4).ordered_by_metadata("key"))?;

    publisher.publish_all(&topic, [of("a", "fail"), of("a", "next")])?;

    spy.expect(&["fail#1", "fail#2", "fail#3", "next#1"]);
    assert_eq!(topic.take(".dead").text()?, "fail");
    workers.close()
}

fn a_message_whose_key_cannot_be_read_is_dead_lettered(broker: &Subject) -> Result<()> {
    let (topic, (publisher, subscriber), spy) = (Topic::new(broker), ends(broker, ordered())?, Spy::new());
    let key = |message: &Received| Ok(100 / message.text()?.parse::<u32>()?);
    let workers = subscriber.start(&topic, Handler::new(spy.on(picky)).ordered_by(key))?;

    publisher.publish_all(&topic, ["one", "0", "2"].map(Envelope::new))?;

    spy.expect(&["2#1"]);
    let errors = [(); 2].map(|()| Failure::of(&topic.take(".dead")).unwrap().error().unwrap().to_owned());
    assert!(errors.iter().all(|error| error.starts_with("its key can't be read: ")), "{errors:?}");
    workers.close()
}

#[test]
fn settings_that_would_break_the_order_are_refused() -> Result<()> {
    let broker = Subject::InMemory(Broker::new());
    let keyed = || Handler::new(picky).ordered_by_metadata("key");

    for preset in [hasty(), hasty().exclusive(true), Preset::watermill_work_queue()] {
        fails(ends(&broker, preset)?.1.start("jobs", keyed()), ErrorKind::InvalidInput, "single_active_consumer");
    }
    fails(ends(&broker, ordered().prefetch(0))?.1.start("jobs", keyed()), ErrorKind::InvalidInput, "prefetch(0)");
    for on in [RetryOn::Failed, RetryOn::Returned, RetryOn::All] {
        let delaying = ordered().queue(move |queue| queue.delayed_retry(on, SECOND, SECOND));
        fails(ends(&broker, delaying)?.1.start("jobs", keyed()), ErrorKind::InvalidInput, "`Queue::delayed_retry`");
    }
    // A refusal has declared nothing that would be in the way now.
    let (publisher, subscriber) = ends(&broker, ordered())?;
    let later = DelayedRetry::new(&publisher, [HOUR]);
    let error = fails(subscriber.start("jobs", keyed().middleware(later)), ErrorKind::InvalidInput, "overtake");
    assert!(error.to_string().starts_with("the middleware DelayedRetry of "), "{error}");
    subscriber.start("jobs", keyed())?.close()
}
