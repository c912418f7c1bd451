//! Each command is killed, and has its link cut, at seeded moments. Afterwards every message is accounted for.

use std::collections::HashSet;
use std::time::Duration;

use harebell::{Message, Queue, Result, Subscription};
use harebell_suite::{Direction, Proxy, Subject, on_every_broker};
use rustix::process::Signal;

use crate::graveyard::{Graveyard, as_a_preset_declares, management_option};
use crate::rig::{start, wait_until};

on_every_broker!(a_classic_queue_loses_nothing, a_quorum_queue_loses_nothing, one_with_a_limit_loses_nothing);

const COUNT: usize = 1500;
/// A whole pass brings several times as much, so each interruption comes midway.
const MOST_BYTES: usize = 40_000;
const SEED: u64 = 14_142;

fn a_classic_queue_loses_nothing(subject: &Subject) -> Result<()> {
    interrupt_each_command(subject, Queue::durable, false)
}

/// With the management API, messages are given back. Without it they are replaced by copies.
fn a_quorum_queue_loses_nothing(subject: &Subject) -> Result<()> {
    interrupt_each_command(subject, as_a_preset_declares, true)
}

fn one_with_a_limit_loses_nothing(subject: &Subject) -> Result<()> {
    interrupt_each_command(subject, |name| Queue::quorum(name).delivery_limit(4), false)
}

fn interrupt_each_command(subject: &Subject, declare: fn(String) -> Queue, has_api: bool) -> Result<()> {
    let yard = Graveyard::new(subject, declare, declare)?;
    let (work, dead) = (&yard.work.queue, &yard.dead.queue);
    let api = if has_api { management_option(subject, dead) } else { String::new() };
    let mut rng = fastrand::Rng::with_seed(SEED);
    for line in [
        format!("queue move {dead} {work}"),
        format!("queue dump {dead} --by-copy"),
        format!("dead replay {work}"),
        format!("dead replay {work} --header number=odd"),
        format!("dead drop {work} --yes --header number=odd"),
        format!("dead list {work}"),
    ] {
        for number in 0..COUNT {
            let kind = if number % 2 == 1 { "odd" } else { "even" };
            yard.dead.channel.publish(Message::new(format!("{number:<200}")).header("number", kind).to(dead))?;
        }
        yard.dead.channel.wait_for_confirms()?;
        let mut ways = [Way::Kill, Way::Cut, Way::Kill, Way::Cut];
        rng.shuffle(&mut ways);
        for way in ways {
            let bytes = rng.usize(3000..MOST_BYTES);
            println!("seed {SEED}: {line}: {way:?} after {bytes} bytes");
            interrupt(subject.behind_proxy().0, &format!("{line} {api}"), way, bytes);
            wait_until("its consumer has gone", || {
                yard.dead.channel.inspect_queue(dead).unwrap().consumer_count() == 0
            });
        }
        let may_be_gone = |number: &usize| line.contains("drop") && number % 2 == 1;
        account_for(&yard, (0..COUNT).filter(|number| !may_be_gone(number)).collect())?;
    }
    Ok(())
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Kill,
    Cut,
}

/// Ends the command once the broker has sent it so many bytes.
fn interrupt(proxy: Proxy, line: &str, way: Way, bytes: usize) {
    match way {
        Way::Cut => {
            proxy.cut_after(Direction::ToClient, bytes);
            let ended = start(&proxy.url(), line).end();
            assert_eq!((ended.code, proxy.traffic().cut), (Some(1), 1), "{:?}", ended.stderr);
        }
        Way::Kill => {
            proxy.throttle(Direction::ToClient, 1000, Duration::from_millis(5));
            let mut running = start(&proxy.url(), line);
            let _output = running.read_lines();
            proxy.wait_until("it is midway", |traffic| traffic.bytes_to_client >= bytes as u64);
            running.signal(Signal::KILL);
            assert_eq!(running.end().code, None);
        }
    }
}

/// Empties both queues.
fn account_for(yard: &Graveyard, mut missing: HashSet<usize>) -> Result<()> {
    let consume = |queue: &str| yard.dead.channel.consume(Subscription::new(queue).auto_ack());
    let consumers = [consume(&yard.work.queue)?, consume(&yard.dead.queue)?];
    wait_until("every message is found", || {
        for consumer in &consumers {
            while let Some(message) = consumer.try_recv().unwrap() {
                missing.remove(&message.text().unwrap().trim().parse().unwrap());
            }
        }
        missing.is_empty() && yard.work.ready() + yard.dead.ready() == 0
    });
    consumers.iter().try_for_each(|consumer| consumer.cancel())
}
