//! Publishing and consuming from async code, under tokio and with wakers that misbehave.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use crossbeam_channel::{Receiver, unbounded};
use harebell::{Connection, ErrorKind, Message, Outcome, Queue, Result, Subscription};
use harebell_suite::{Direction, Subject, on_every_broker};
use tokio::runtime::Builder;
use tokio::task::{JoinSet, yield_now};

use crate::steps::*;

on_every_broker!(
    two_thousand_tasks_on_one_thread_wait_for_room_and_for_confirms,
    every_kind_of_channel_publishes_from_a_task,
    a_failure_is_still_reported_after_a_wait_for_it_was_dropped,
    a_publish_that_is_cancelled_sends_nothing,
    receives_that_are_cancelled_all_the_time_lose_no_delivery,
    deadlines_need_no_timer_of_the_runtime,
    tasks_go_on_through_recovery,
    tasks_that_are_aborted_on_many_threads_lose_and_repeat_nothing,
    a_close_ends_every_future,
    a_delivery_passes_over_futures_that_are_dropped_or_never_polled_again,
    only_the_waker_of_the_latest_poll_is_kept,
    a_waker_may_panic_and_may_use_the_connection,
);

/// Runs a test on one thread, so that a future that blocks would stop all the others.
fn on_tokio<T>(test: impl Future<Output = T>) -> T {
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        // In this order, or the timer's wake-up would make up for one that was lost.
        tokio::select! {
            biased;
            () = tokio::time::sleep(PATIENCE) => panic!("the test did not end"),
            result = test => result,
        }
    })
}

fn poll<F: Future>(future: Pin<&mut F>, waker: &Waker) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(waker))
}

/// Calls a closure when it is woken.
struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

/// The receiver gets an item for each wake-up, and ends once every clone of the waker has gone.
fn watched_waker() -> (Waker, Receiver<()>) {
    let (wake, woken) = unbounded();
    (Arc::new(OnWake(move || wake.send(()).unwrap_or_default())).into(), woken)
}

fn sorted_numbers(bodies: Vec<String>) -> Vec<usize> {
    let mut numbers: Vec<_> = bodies.iter().map(|body| body.parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

fn two_thousand_tasks_on_one_thread_wait_for_room_and_for_confirms(broker: &Subject) -> Result<()> {
    let (proxy, config) = broker.behind_proxy();
    let channel = Connection::open_with(config.unconfirmed_buffer(100 * 64))?.channel()?;
    let queue = channel.declare_queue(Queue::server_named())?;
    proxy.hold(Direction::ToClient);

    on_tokio(async {
        let mut tasks = JoinSet::new();
        for body in numbers(0..2000) {
            let (channel, queue) = (channel.clone(), queue.clone());
            tasks.spawn(async move { channel.publish_async(Message::new(&body).to(&queue)).await?.await });
        }
        // Tasks begin in their order, so after this one all have.
        tokio::spawn(async {}).await.unwrap();
        assert_eq!(channel.last_sequence(), 100);
        proxy.resume();
        tasks.join_all().await.into_iter().collect::<Result<()>>()
    })?;

    assert_eq!(sorted_numbers(take(&channel.consume(&queue)?, 2000)?), Vec::from_iter(0..2000));
    Ok(())
}

fn every_kind_of_channel_publishes_from_a_task(broker: &Subject) -> Result<()> {
    let connection = broker.connect();
    let (confirmed, unconfirmed) = (connection.at_least_once_channel()?, connection.unconfirmed_channel()?);
    let (transactional, queue) = (connection.transactional_channel()?, confirmed.declare_queue(Queue::server_named())?);
    let (consumer, message) = (confirmed.consume(&queue)?, Message::new("same").to(queue.name()).into_owned());

    let task = async move {
        transactional.publish_async(&message).await?;
        unconfirmed.publish_async(&message).await?;
        confirmed.publish_async(message).await?;
        confirmed.wait_for_confirms_async().await?;
        tokio::task::spawn_blocking(move || transactional.commit()).await.unwrap()?;
        for _ in 0..3 {
            assert_eq!(ack(consumer.recv_async().await?)?, "same");
        }
        Ok(())
    };

    on_tokio(async { tokio::spawn(task).await.unwrap() })
}

fn a_failure_is_still_reported_after_a_wait_for_it_was_dropped(broker: &Subject) -> Result<()> {
    let (proxy, config) = broker.behind_proxy();
    let channel = Connection::open_with(config)?.channel()?;
    proxy.hold(Direction::ToClient);
    let confirmation = channel.publish(Message::new("lost").to(&*broker.name("missing")))?;
    assert!(poll(pin!(confirmation.outcome_async()), Waker::noop()).is_pending());
    let mut never_finished = Box::pin(channel.wait_for_confirms_async());
    assert!(poll(never_finished.as_mut(), Waker::noop()).is_pending());

    proxy.resume();

    on_tokio(async {
        assert!(matches!(confirmation.outcome_async().await?, Outcome::Returned(_)));
        drop(never_finished);
        fails(confirmation.await, ErrorKind::Returned, "");
        fails(channel.wait_for_confirms_async().await, ErrorKind::Returned, "");
        channel.wait_for_confirms_async().await
    })
}

fn a_publish_that_is_cancelled_sends_nothing(broker: &Subject) -> Result<()> {
    let (proxy, config) = broker.behind_proxy();
    let channel = Connection::open_with(config.unconfirmed_buffer(1))?.channel()?;
    let queue = channel.declare_queue(Queue::server_named())?;
    let publish = |body| channel.publish_async(Message::new(body).to(&queue));
    proxy.hold(Direction::ToClient);

    on_tokio(async {
        let first = publish("first").await?;
        drop(publish("never polled"));
        assert!(tokio::time::timeout(MOMENT, publish("timed out")).await.is_err());
        let mut woken = Box::pin(publish("dropped when there was room"));
        assert!(poll(woken.as_mut(), Waker::noop()).is_pending());
        proxy.resume();
        first.await?;
        drop(woken);
        publish("last").await?.await
    })?;

    assert_eq!(drain(&channel, &queue)?, ["first", "last"]);
    Ok(())
}

fn receives_that_are_cancelled_all_the_time_lose_no_delivery(broker: &Subject) -> Result<()> {
    let (channel, queue) = channel_and_queue(broker)?;
    // With auto-ack, a delivery that a dropped future had taken would never come again.
    let consumer = channel.consume(Subscription::new(&queue).auto_ack().prefetch(5))?;
    let (got, bodies) = unbounded();
    let receive = |is_impatient: bool| {
        let (consumer, got) = (consumer.clone(), got.clone());
        async move {
            loop {
                tokio::select! {
                    delivery = consumer.recv_async() => match delivery {
                        Ok(delivery) => got.send(delivery.text().unwrap().to_owned()).unwrap(),
                        Err(end) => return assert_eq!(end.kind(), ErrorKind::Closed),
                    },
                    () = yield_now(), if is_impatient => {}
                }
            }
        }
    };

    let bodies = std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| on_tokio(async { JoinSet::from_iter([true, true, false].map(receive)).join_all().await }));
        }
        fill(&channel, &queue, 500)?;
        let bodies = (0..500).map_while(|_| bodies.recv_timeout(PATIENCE).ok()).collect();
        consumer.cancel().map(|()| bodies)
    })?;

    assert_eq!(sorted_numbers(bodies), Vec::from_iter(0..500));
    Ok(())
}

fn deadlines_need_no_timer_of_the_runtime(broker: &Subject) -> Result<()> {
    let (proxy, config) = broker.behind_proxy();
    let channel = Connection::open_with(config.unconfirmed_buffer(1))?.channel()?;
    let (hasty, queue) = (channel.with_timeout(MOMENT), channel.declare_queue(Queue::server_named())?);
    let message = Message::new("slow").to(&queue);
    let runtime = Builder::new_current_thread().build().unwrap();
    proxy.hold(Direction::ToClient);

    let confirmation = runtime.block_on(hasty.publish_async(&message))?;
    let no_outcome = promptly(|| runtime.block_on(confirmation.outcome_async()));
    let no_outcomes = promptly(|| runtime.block_on(hasty.wait_for_confirms_async()));
    let no_room = promptly(|| runtime.block_on(hasty.publish_async(&message)));

    assert!(!fails(no_outcome, ErrorKind::Timeout, "may still take effect").nothing_was_sent());
    fails(no_outcomes, ErrorKind::Timeout, "waiting for confirms");
    assert!(fails(no_room, ErrorKind::Timeout, "unconfirmed messages is full").nothing_was_sent());
    proxy.resume();
    runtime.block_on(channel.wait_for_confirms_async())?;
    runtime.block_on(confirmation.into_future())
}

fn tasks_go_on_through_recovery(broker: &Subject) -> Result<()> {
    let (proxy, config) = broker.behind_proxy();
    let connection = Connection::open_with(config)?;
    let (channel, events) = (connection.at_least_once_channel()?, connection.events());
    let queue = channel.declare_queue(Queue::server_named())?;
    let consumer = channel.consume(&queue)?;

    on_tokio(async {
        let receiving = tokio::spawn(async move { ack(consumer.recv_async().await?) });
        yield_now().await;
        proxy.cut();
        await_state(&events, harebell::State::Reconnecting);
        channel.publish_async(Message::new("after the cut").to(&queue)).await?.await?;
        assert_eq!(receiving.await.unwrap()?, "after the cut");
        Ok(())
    })
}

fn tasks_that_are_aborted_on_many_threads_lose_and_repeat_nothing(broker: &Subject) -> Result<()> {
    const MESSAGES: usize = 1000;
    let channel = Connection::open_with(broker.config().unconfirmed_buffer(8 * 64))?.channel()?;
    let queue = channel.declare_queue(Queue::server_named())?;
    let consumer = channel.consume(Subscription::new(&queue).prefetch(4))?;
    let (report, received) = unbounded();
    let runtime = Builder::new_multi_thread().worker_threads(4).enable_time().build().unwrap();

    // Each receiver is aborted again and again, wherever it then is.
    for _ in 0..8 {
        let (consumer, report) = (consumer.clone(), report.clone());
        runtime.spawn(async move {
            loop {
                let (consumer, report) = (consumer.clone(), report.clone());
                let task =
                    tokio::spawn(
                        async move { while report.send(consumer.recv_async().await.and_then(ack)).is_ok() {} },
                    );
                tokio::time::sleep(Duration::from_millis(fastrand::u64(0..3))).await;
                task.abort();
            }
        });
    }
    let publishers = numbers(0..MESSAGES).into_iter().map(|body| {
        let (channel, message) = (channel.clone(), Message::new(body).to(&queue).into_owned());
        runtime.spawn(async move {
            // The waits get longer, so that one is long enough in the end.
            for patience in (0..).map(|doublings| Duration::from_millis(1 << doublings)) {
                if let Ok(confirmation) = tokio::time::timeout(patience, channel.publish_async(&message)).await {
                    return confirmation?.await;
                }
            }
            unreachable!("the range has no end")
        })
    });
    publishers.collect::<Vec<_>>().into_iter().try_for_each(|task| runtime.block_on(task).unwrap())?;

    let bodies = (0..MESSAGES).map(|_| received.recv_timeout(PATIENCE).expect("a delivery was lost"));
    assert_eq!(sorted_numbers(bodies.collect::<Result<_>>()?), Vec::from_iter(0..MESSAGES));
    assert_eq!(channel.inspect_queue(&queue)?.message_count(), 0);
    assert!(received.is_empty());
    Ok(())
}

fn a_close_ends_every_future(broker: &Subject) -> Result<()> {
    let (proxy, config) = broker.behind_proxy();
    let connection = Connection::open_with(config.unconfirmed_buffer(1))?;
    let channel = connection.channel()?;
    let queue = channel.declare_queue(Queue::server_named())?;
    let (consumer, message) = (channel.consume(&queue)?, Message::new("held").to(&queue));
    proxy.silence();
    let confirmation = channel.publish(&message)?;
    let close = async { tokio::task::spawn_blocking(move || connection.with_timeout(MOMENT).close()).await.unwrap() };

    let (confirmed, published, received, _) =
        on_tokio(async { tokio::join!(confirmation, channel.publish_async(&message), consumer.recv_async(), close) });

    fails(confirmed, ErrorKind::Unconfirmed, "");
    assert!(fails(published, ErrorKind::Closed, "").nothing_was_sent());
    fails(received, ErrorKind::Closed, "");
    Ok(())
}

fn a_delivery_passes_over_futures_that_are_dropped_or_never_polled_again(broker: &Subject) -> Result<()> {
    let (channel, queue) = channel_and_queue(broker)?;
    let consumer = channel.consume(&queue)?;
    let [dropped, _forgotten, (mut last, last_woken)] = [(); 3].map(|()| {
        let (mut future, (waker, woken)) = (Box::pin(consumer.recv_async()), watched_waker());
        assert!(poll(future.as_mut(), &waker).is_pending());
        (future, woken)
    });

    fill(&channel, &queue, 1)?;
    dropped.1.recv_timeout(PATIENCE).unwrap();
    drop(dropped);

    last_woken.recv_timeout(PATIENCE).unwrap();
    let Poll::Ready(delivery) = poll(last.as_mut(), Waker::noop()) else { panic!("it was woken for nothing") };
    assert_eq!(ack(delivery?)?, "0");
    Ok(())
}

fn only_the_waker_of_the_latest_poll_is_kept(broker: &Subject) -> Result<()> {
    let (channel, queue) = channel_and_queue(broker)?;
    let consumer = channel.consume(&queue)?;
    let (mut dropped, mut moved) = (Box::pin(consumer.recv_async()), Box::pin(consumer.recv_async()));
    let watch = |future: Pin<&mut _>| {
        let (waker, woken) = watched_waker();
        assert!(poll(future, &waker).is_pending());
        woken
    };
    let (of_dropped, earlier, latest) = (watch(dropped.as_mut()), watch(moved.as_mut()), watch(moved.as_mut()));

    drop(dropped);

    assert!([of_dropped, earlier].iter().all(|woken| woken.try_recv().is_err_and(|why| why.is_disconnected())));
    fill(&channel, &queue, 1)?;
    latest.recv_timeout(PATIENCE).unwrap();
    Ok(())
}

fn a_waker_may_panic_and_may_use_the_connection(broker: &Subject) -> Result<()> {
    /// Under the connection's lock, its call would never return.
    struct Hostile(harebell::Consumer, crossbeam_channel::Sender<Result<()>>);

    impl Hostile {
        fn misbehave(&self) {
            self.1.send(self.0.recv().map(drop)).unwrap();
            panic!("this waker panics on purpose");
        }
    }

    impl Wake for Hostile {
        fn wake(self: Arc<Self>) {
            self.misbehave();
        }
    }

    impl Drop for Hostile {
        fn drop(&mut self) {
            self.misbehave();
        }
    }

    let connection = without_recovery(broker.config())?;
    let channel = connection.channel()?;
    let queue = channel.declare_queue(Queue::server_named())?;
    let (consumer, empty) =
        (channel.consume(&queue)?, channel.consume(&channel.declare_queue(Queue::server_named())?)?);
    let (tell, calls) = unbounded();
    let mut receiving = pin!(consumer.recv_async());

    // The first is dropped when the second takes its place. That one is woken, and then dropped.
    for _ in 0..2 {
        assert!(poll(receiving.as_mut(), &Arc::new(Hostile(empty.clone(), tell.clone())).into()).is_pending());
    }
    fill(&channel, &queue, 1)?;

    let assert_refused = || drop(fails(calls.recv_timeout(PATIENCE).unwrap(), ErrorKind::LinkLost, "a waker"));
    (0..2).for_each(|_| assert_refused());
    assert_eq!(ack(on_tokio(receiving)?)?, "0");
    assert_refused();
    fill(&channel, &queue, 1)?;
    connection.close()
}
