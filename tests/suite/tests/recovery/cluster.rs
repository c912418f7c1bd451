//! A cluster whose nodes die in turn.

use std::thread;
use std::time::{Duration, Instant};

use harebell::{
    Channel, Config, Connection, Consumer, Entity, Event, Message, Outcome, Queue, Result, Skipped, State, Subscription,
};
use harebell_suite::{Cluster, Node};
use harebell_testkit::Broker;

use crate::ledger::{Ledger, Publishing, QUORUM_INFANCY, is_full};
use crate::rig::{PATIENCE, await_restored, change_to, event, quick, skipped, take, until};

/// An application with a consumer on a classic queue, which lives on one node.
struct Classic {
    connection: Connection,
    consumer: Consumer,
    events: harebell::Events,
}

impl Classic {
    const QUEUE: &str = "classic";

    fn consume(config: Config) -> Result<Classic> {
        let connection = Connection::open_with(config)?;
        let channel = connection.channel()?;
        let consumer = channel.consume(channel.declare_queue(Queue::classic(Self::QUEUE))?)?;
        Ok(Classic { events: connection.events(), connection, consumer })
    }

    /// The link is lost and the node is down, until `start_node`.
    fn waits_for_its_node(self, start_node: impl FnOnce()) -> Result<()> {
        let change = change_to(&self.events, State::Open);
        let consumer = format!("consumer {:?} of queue \"classic\"", self.consumer.tag());
        assert_eq!(skipped(&change), ["queue \"classic\"", &consumer]);
        assert!(change.skipped().iter().all(Skipped::is_retrying), "{change:?}");
        let channel = self.connection.channel()?;
        channel.inspect_exchange("amq.direct")?;

        start_node();
        await_restored(&self.events, &change);
        channel.publish(Message::new("back").to(Self::QUEUE))?.wait()?;
        assert_eq!(take(&self.consumer), "back");
        self.connection.close()
    }
}

#[test]
fn a_consumer_comes_back_when_the_node_of_its_queue_does() -> Result<()> {
    let broker = Broker::new();
    let classic = Classic::consume(broker.config().recovery(quick()))?;

    broker.with(|engine| {
        engine.cut_all();
        assert!(engine.take_queue_down(Classic::QUEUE));
    });

    classic.waits_for_its_node(|| assert!(broker.with(|engine| engine.bring_queue_up(Classic::QUEUE))))
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn no_acked_message_is_lost_and_consumers_come_back_as_nodes_are_killed_in_turn() -> Result<()> {
    let (kills, between) = if is_full() { (6, 3000) } else { (3, 300) };
    let cluster = Cluster::launch();
    let nodes = cluster.nodes();
    let config = Config::new().endpoints(nodes.iter().map(|node| node.address().to_string())).recovery(quick());
    let mut classic = Some(Classic::consume(config.clone())?);
    // Its link lives, so what it sees of the first death is the broker cancelling it.
    let bystander = Connection::open_with(Config::from_uri(&nodes[2].url())?.recovery(quick()))?;
    Connection::open(&nodes[0].url())?.channel()?.declare_queue(Queue::classic("watched"))?;
    until("its node knows the queue", || bystander.channel().and_then(|it| it.inspect_queue("watched")).is_ok());
    let watching = bystander.channel()?;
    let (watcher, news) = (watching.consume(Subscription::new("watched").resubscribe(true))?, bystander.events());
    let ledgers = [
        Ledger::open(config.clone(), Queue::quorum("confirmed").initial_group_size(3), Publishing::Confirmed)?,
        Ledger::open(config, Queue::quorum("at-least-once").initial_group_size(3), Publishing::AtLeastOnce)?,
    ];

    ledgers.iter().for_each(Ledger::ease_off);
    ledgers.iter().for_each(Ledger::await_maturity);
    for (kill, node) in (1..=kills).zip(nodes.iter().cycle()) {
        ledgers.iter().for_each(|ledger| ledger.flow_until(kill * between));
        ledgers.iter().for_each(|ledger| ledger.return_to(node.address()));
        node.kill();
        ledgers.iter().for_each(|ledger| ledger.await_reconnects(kill as u64));
        ledgers.iter().for_each(|ledger| ledger.flow_until(0));
        ledgers.iter().for_each(Ledger::ease_off);

        let Some(classic) = classic.take() else {
            node.start();
            continue;
        };
        event(&news, |event| matches!(event, Event::Skipped(skipped) if skipped.is_retrying()).then_some(()));
        classic.waits_for_its_node(|| node.start())?;
        event(&news, |event| matches!(event, Event::Restored(Entity::Consumer { .. })).then_some(()));
        watching.publish(Message::new("back").to("watched"))?.wait()?;
        assert_eq!(take(&watcher), "back");
        bystander.close()?;
    }

    ledgers.iter().for_each(|ledger| ledger.flow_until((kills + 1) * between));
    ledgers.into_iter().try_for_each(|ledger| ledger.balance("cluster nodes killed", kills as u64, true))
}

/// After its next write, a follower of the queue hears nothing more from the leader. So it has that entry of the log,
/// and does not learn that it was committed.
fn deafen_after_next_write(follower: &Node, leader: &Node, queue: &str) {
    let script = format!(
        "Discard = fun Next() ->
             receive {{'$gen_cast', Call}} when element(1, Call) == append_entries_rpc -> Next() after 0 -> done end
         end,
         Watch = fun
             (_, {{consume, {{_, {{ra_log_event, Event}}}}, _, _}}, _) when element(1, Event) == written ->
                 monitor_node('{leader}', true), receive {{nodedown, _}} -> Discard() end;
             (State, _, _) -> State
         end,
         sys:install('%2F_{queue}', {{Watch, watching}}).",
        leader = leader.name()
    );
    follower.ctl(&["eval", &script]);
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn channels_that_first_publish_as_the_leader_dies_get_acks_while_it_is_down() -> Result<()> {
    let cluster = Cluster::launch();
    let [leader, follower, other_follower] = cluster.nodes();
    let declaring = Connection::open(&leader.url())?.channel()?;
    let declare = |name| declaring.declare_queue(Queue::quorum(name).initial_group_size(3));
    let (queue, forgetful_queue) = (declare("q")?, declare("forgetful")?);
    let declared = Instant::now();
    let config = Config::from_uri(&follower.url())?.recovery(quick().replay_timeout(Duration::from_secs(2)));
    let connection = Connection::open_with(config.timeout(PATIENCE))?;
    let channels = (0..300).map(|_| connection.channel()).collect::<Result<Vec<_>>>()?;
    let publish = |channel: &Channel| channel.publish(Message::new("").to(&queue)).expect("the channel lives");
    until("the queues are old enough to be killed", || declared.elapsed() >= QUORUM_INFANCY);

    // The next leader will not know this channel. Any of the others can meet the same fate by chance.
    for node in [follower, other_follower] {
        deafen_after_next_write(node, leader, &forgetful_queue.name());
    }
    let forgotten_channel = connection.at_least_once_channel()?;
    let forgotten = forgotten_channel.publish(Message::new("").to(&forgetful_queue))?;
    // The channel answers once the leader has registered it.
    forgotten_channel.inspect_exchange("amq.direct")?;

    // The time in which the follower's node still names the dead leader is short, and nothing tells when it is.
    let firsts: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| leader.kill());
        channels.iter().map(publish).inspect(|_| thread::sleep(Duration::from_millis(2))).collect()
    });

    let nacked = firsts.iter().filter(|first| matches!(first.outcome(), Ok(Outcome::Nacked))).count();
    println!("{nacked} of {} channels began with a nack", firsts.len());
    for channel in &channels {
        until("the channel gets an ack", || publish(channel).wait().is_ok());
    }
    forgotten.wait()?;
    println!("{} publishes were sent again", connection.counters().resent());
    Ok(())
}
