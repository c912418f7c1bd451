//! A state for each worker.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use crossbeam_channel::{Receiver, Sender, unbounded};
use harebell::pubsub::middleware::Retry;
use harebell::pubsub::{Envelope, Handler, HandlerError, Route, Router};
use harebell::{ErrorKind, Result};
use harebell_suite::{Subject, on_every_broker};

use crate::rig::*;
use crate::steps::*;

on_every_broker! {
    each_worker_has_its_own_state_until_the_stop,
    a_state_is_made_again_after_a_panic_and_not_after_an_error,
    a_state_that_cannot_be_made_costs_no_attempt,
    a_close_says_so_if_a_state_has_not_been_dropped_in_time,
}

/// It is neither `Send` nor `Sync`.
struct Database {
    number: u32,
    uses: Rc<Cell<u32>>,
    dropped: Sender<u32>,
}

impl Drop for Database {
    fn drop(&mut self) {
        self.dropped.send(self.number).unwrap();
    }
}

fn databases(dropped: Sender<u32>) -> impl Fn() -> std::result::Result<Database, HandlerError> {
    let made = AtomicU32::new(0);
    move || Ok(Database { number: made.fetch_add(1, SeqCst), uses: Rc::default(), dropped: dropped.clone() })
}

fn each_worker_has_its_own_state_until_the_stop(broker: &Subject) -> Result<()> {
    let (topic, (publisher, subscriber)) = (Topic::new(broker), ends(broker, hasty())?);
    let ((drops, dropped), (uses, used), together) = (unbounded(), unbounded(), Barrier::new(3));
    let handler = Handler::with_state(databases(drops), move |database: &mut Database, _| {
        together.wait();
        Ok(uses.send(database.number)?)
    });
    let workers = subscriber.start(&topic, handler.workers(3))?;

    publisher.publish_all(&topic, numbered(3))?;

    let mut numbers = [(); 3].map(|()| used.recv_timeout(PATIENCE).unwrap());
    numbers.sort_unstable();
    assert_eq!((numbers, dropped.len()), ([0, 1, 2], 0));
    workers.close()?;
    assert_eq!(dropped.len(), 3);
    Ok(())
}

fn a_state_is_made_again_after_a_panic_and_not_after_an_error(broker: &Subject) -> Result<()> {
    let (topic, (publisher, subscriber)) = (Topic::new(broker), ends(broker, hasty())?);
    let ((drops, dropped), (uses, used)) = (unbounded(), unbounded());
    let handler = Handler::with_state(databases(drops), move |database: &mut Database, message| {
        database.uses.set(database.uses.get() + 1);
        uses.send((database.number, database.uses.get()))?;
        match message.attempt() {
            1 => Err("busy".into()),
            2 => panic!("as asked"),
            _ => Ok(()),
        }
    });
    // The retry runs on the same worker, straight after the panic.
    let route = Route::with_handler("store", &*topic, handler).middleware(Retry::new(2).backoff(INSTANT, INSTANT));
    let workers = Router::new(&subscriber, &publisher).route(route).start()?;

    publisher.publish(&topic, Envelope::new("tea"))?;

    assert_eq!([(); 3].map(|()| used.recv_timeout(PATIENCE).unwrap()), [(0, 1), (0, 2), (1, 1)]);
    workers.close()?;
    assert!(dropped.try_iter().eq([0, 1]));
    Ok(())
}

fn a_state_that_cannot_be_made_costs_no_attempt(broker: &Subject) -> Result<()> {
    let (topic, (publisher, subscriber)) = (Topic::new(broker), ends(broker, hasty())?);
    let (is_up, tries, spy) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU32::new(0)), Spy::new());
    let (up, tried, handle) = (Arc::clone(&is_up), Arc::clone(&tries), spy.on(picky));
    let connect = move || {
        tried.fetch_add(1, SeqCst);
        if up.load(SeqCst) { Ok(()) } else { Err("the database is down".into()) }
    };
    let workers = subscriber.start(&topic, Handler::with_state(connect, move |(), message| handle(message)))?;
    publisher.publish(&topic, Envelope::new("tea"))?;

    eventually("it has been tried often", || Ok(tries.load(SeqCst) > 30));
    assert!(!workers.health().is_ready() && workers.health().is_live(HOUR) && spy.is_done());
    is_up.store(true, SeqCst);

    spy.expect(&["tea#1"]);
    assert!(workers.health().is_ready());
    workers.close()
}

#[test]
fn a_stop_ends_the_wait_for_a_state() -> Result<()> {
    let (_, subscriber) = ends(&Subject::InMemory(harebell_testkit::Broker::new()), hasty().backoff(HOUR, HOUR))?;
    let (drops, dropped) = unbounded::<()>();
    let never = move || Err::<(), _>(format!("{drops:?} is down").into());
    let workers = subscriber.start("jobs", Handler::with_state(never, |(), _| Ok(())))?;

    workers.close()?;

    assert!(dropped.try_recv().unwrap_err().is_disconnected(), "the worker still has the handler");
    Ok(())
}

#[test]
fn a_state_that_cannot_be_made_for_a_retry_costs_no_attempt() -> Result<()> {
    let (publisher, subscriber) = ends(&Subject::InMemory(harebell_testkit::Broker::new()), hasty().requeue(false))?;
    let (made, spy) = (AtomicU32::new(0), Spy::new());
    let connect = move || match made.fetch_add(1, SeqCst) {
        1..6 => Err("down".into()),
        number => Ok(number),
    };
    let handle = spy.on(picky);
    let handler = Handler::with_state(connect, move |number, message| {
        assert_ne!(*number, 0, "as asked");
        handle(message)
    });
    let workers = subscriber.start("jobs", handler.middleware(Retry::new(2).backoff(INSTANT, INSTANT)))?;

    publisher.publish("jobs", Envelope::new("tea"))?;

    spy.expect(&["tea#1"]);
    workers.close()
}

fn a_close_says_so_if_a_state_has_not_been_dropped_in_time(broker: &Subject) -> Result<()> {
    struct Slow(Receiver<()>);
    impl Drop for Slow {
        fn drop(&mut self) {
            let _ = self.0.recv_timeout(PATIENCE);
        }
    }
    let (topic, (_, subscriber)) = (Topic::new(broker), ends(broker, hasty().shutdown_timeout(2 * SECOND))?);
    let (_gate, opened) = unbounded();
    let workers = subscriber.start(&topic, Handler::with_state(move || Ok(Slow(opened.clone())), |_, _| Ok(())))?;
    eventually("it has its state", || Ok(workers.health().is_ready()));

    fails(workers.close(), ErrorKind::Timeout, "still dropping or making its state");
    Ok(())
}
