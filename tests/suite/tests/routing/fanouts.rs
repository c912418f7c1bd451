use harebell::routing::RoutingErrorKind::{Broker, Conflict, InUse, MissingFanout, MissingQueue};
use harebell::routing::{Address, FanoutName, QueueName};
use harebell::{Binding, Exchange, Message, Queue, ReplyCode, Result, Value};
use harebell_core::wire::ChannelId;
use harebell_suite::{Direction, Subject, on_every_broker};

use crate::rig::{Scene, fails, names, wait_until};

on_every_broker!(
    a_fanout_is_a_durable_fanout_exchange_and_its_bindings,
    fanouts_are_listed_with_their_queues_and_by_queue,
    a_fanout_with_queues_is_not_deleted,
    an_exchange_that_keeps_a_fanout_in_use_is_named,
    what_is_missing_is_named,
    other_exchanges_are_no_fanouts_and_are_left_alone,
    every_bound_queue_gets_a_copy_whatever_its_name,
    a_fanout_may_have_any_name,
    unbinding_removes_the_bindings_of_other_programs_too,
);

fn a_fanout_is_a_durable_fanout_exchange_and_its_bindings(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &["q"])?;
    assert!(scene.routing.create_fanout(&scene.unique)?);
    assert!(!scene.routing.create_fanout(&scene.unique)?);
    let address = scene.fanout(&["q", "q"])?;
    assert_eq!(scene.directory.asked(), 0);

    scene.other.declare_exchange(Exchange::fanout(&scene.unique))?;
    scene.other.publish(Message::new("plain").to_exchange(&scene.unique, "any").mandatory(true))?.wait()?;
    assert_eq!(scene.take("q")?.len(), 1);
    scene.other.unbind(Binding::queue(scene.on_broker("q"), &scene.unique))?;
    scene.routing.refresh();
    assert!(scene.matches(&address).is_empty());
    Ok(())
}

fn fanouts_are_listed_with_their_queues_and_by_queue(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &["both", "none"])?;
    let (routing, far) = (&scene.routing, format!("{}2:far", scene.unique));
    let [empty, first, second] = ["empty", "first", "second"].map(|name| format!("{}.{name}", scene.unique));
    routing.create_queue(&far)?;
    [&second, &first, &empty].iter().try_for_each(|name| routing.create_fanout(name).map(drop))?;
    for (fanout, queue) in [(&first, &*far), (&first, "both"), (&second, "both")] {
        routing.bind(fanout, queue)?;
    }
    routing.refresh();

    let all = routing.fanouts()?;
    let ours = all.iter().filter(|fanout| fanout.name().as_str().contains(&scene.unique));
    let ours: Vec<_> = ours.map(|fanout| format!("{} {:?}", fanout.name(), names(fanout.queues()))).collect();
    assert_eq!(ours, [format!("{empty} []"), format!(r#"{first} ["both", "far"]"#), format!(r#"{second} ["both"]"#)]);
    assert_eq!(names(routing.fanout(&first)?.queues()), ["both", "far"]);
    assert_eq!(routing.fanouts_of("both")?, [FanoutName::parse(&first)?, FanoutName::parse(&second)?]);
    assert!(routing.fanouts_of("none")?.is_empty());
    Ok(())
}

fn a_fanout_with_queues_is_not_deleted(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &["q"])?;
    let address = scene.fanout(&["q"])?;
    fails(scene.routing.delete_fanout(&scene.unique), InUse, &[&scene.unique, "unbind"]);
    assert_eq!(scene.matches(&address), ["q"]);

    scene.routing.unbind(&scene.unique, "q")?;
    scene.routing.unbind(&scene.unique, "q")?;
    scene.routing.delete_fanout(&scene.unique)?;
    assert!(scene.other.inspect_exchange(&scene.unique).is_err());
    Ok(())
}

fn an_exchange_that_keeps_a_fanout_in_use_is_named(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &[])?;
    scene.fanout(&[])?;
    let delete = || scene.routing.delete_fanout(&scene.unique);
    scene.other.bind(Binding::exchange("amq.topic", &scene.unique))?;
    fails(delete(), InUse, &["while the exchange \"amq.topic\" is bound to it"]);
    scene.other.bind(Binding::exchange("amq.direct", &scene.unique))?;
    fails(delete(), InUse, &["while the exchanges \"amq.direct\", \"amq.topic\" are bound to it"]);
    Ok(())
}

fn what_is_missing_is_named(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &["q"])?;
    let (routing, name) = (&scene.routing, &scene.unique);
    for result in [routing.bind(name, "q"), routing.unbind(name, "q"), routing.delete_fanout(name)] {
        fails(result, MissingFanout, &[name]);
    }
    fails(routing.fanout(name), MissingFanout, &[name]);
    routing.create_fanout(name)?;
    for result in [routing.bind(name, "gone"), routing.unbind(name, "gone"), routing.fanouts_of("gone").map(drop)] {
        fails(result, MissingQueue, &[&scene.on_broker("gone")]);
    }
    Ok(())
}

fn other_exchanges_are_no_fanouts_and_are_left_alone(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &["q"])?;
    let name = |stem| format!("{}.{stem}", scene.unique);
    let others = [
        Exchange::topic(name("a")),
        Exchange::fanout(name("b")).transient(),
        Exchange::fanout(name("c")).internal(true),
    ];
    others.iter().try_for_each(|exchange| scene.other.declare_exchange(exchange.clone()))?;
    for name in others.iter().map(Exchange::name).chain(["amq.fanout"]) {
        fails(scene.routing.create_fanout(name), Conflict, &[name]);
        fails(scene.routing.bind(name, "q"), MissingFanout, &[]);
        fails(scene.routing.delete_fanout(name), MissingFanout, &[]);
        fails(scene.routing.matches(&Address::fanout(name)?), MissingFanout, &[]);
        assert!(scene.routing.fanouts()?.iter().all(|fanout| fanout.name().as_str() != name));
        scene.other.inspect_exchange(name)?;
    }
    Ok(())
}

fn every_bound_queue_gets_a_copy_whatever_its_name(subject: &Subject) -> Result<()> {
    let odd = ["", "<script>", "a b", "a/b?c#d%2F+\"", "q.dead", "x:y:z", "é\t日本"];
    let scene = Scene::new(subject, &odd)?;
    let address = scene.fanout(&[])?;
    scene.other.declare_queue(Queue::transient(scene.on_broker("exclusive")).exclusive(true))?;
    for name in odd.iter().chain(&["exclusive"]) {
        scene.other.bind(Binding::queue(scene.on_broker(name), &scene.unique))?;
    }

    assert_eq!(scene.routing.publish(&address, Message::new("hello"))?.copies().len(), odd.len() + 1);
    assert_eq!((scene.take("exclusive")?.len(), scene.routing.queues()?.len()), (1, odd.len() + 1));
    for name in odd {
        let queue = QueueName::verbatim(&scene.on_broker(name));
        scene.routing.publish(&queue.clone().into(), Message::new("direct"))?;
        assert_eq!(scene.take(name)?.len(), 2, "{name}");
        scene.routing.unbind(&scene.unique, queue)?;
    }
    scene.routing.refresh();
    assert_eq!(scene.matches(&address), ["exclusive"]);
    Ok(())
}

fn a_fanout_may_have_any_name(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &["q"])?;
    for name in [format!("{} a/../b?c#d%2F+é", scene.unique), "..".into(), ".".into()] {
        scene.other.declare_exchange(Exchange::fanout(&name).alternate_exchange("elsewhere"))?;
        let name = FanoutName::verbatim(&name);
        scene.routing.bind(&name, "q")?;
        scene.routing.refresh();
        assert_eq!(scene.matches(&name.clone().into()), ["q"]);
        assert_eq!(scene.routing.fanouts_of("q")?, std::slice::from_ref(&name));
        scene.routing.unbind(&name, "q")?;
        scene.routing.delete_fanout(&name)?;
    }
    Ok(())
}

fn unbinding_removes_the_bindings_of_other_programs_too(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &["q"])?;
    let (address, binding) = (scene.fanout(&["q"])?, Binding::queue(scene.on_broker("q"), &scene.unique));
    for extra in [binding.clone().key("é #"), binding.clone().key("k").argument("a", "b").argument("c", true)] {
        scene.other.bind(extra)?;
    }
    assert_eq!(scene.routing.publish(&address, Message::new("once"))?.copies().len(), 1);
    scene.routing.unbind(&scene.unique, "q")?;
    scene.routing.refresh();
    assert!(scene.matches(&address).is_empty());

    // JSON can't tell the type of this argument, so over HTTP it can only be reported.
    scene.other.bind(binding.argument("a", Value::from(1.5f32)))?;
    let unbound = scene.routing.unbind(&scene.unique, "q");
    scene.routing.refresh();
    assert_eq!(scene.matches(&address).is_empty(), unbound.is_ok());
    if subject.version().is_some() {
        fails(unbound, Conflict, &["arguments"]);
    }
    Ok(())
}

#[test]
fn a_name_that_the_user_may_not_even_look_at_is_no_conflict() -> Result<()> {
    let broker = harebell_testkit::Broker::new();
    let subject = Subject::InMemory(broker.clone());
    let (proxy, config) = subject.behind_proxy();
    let scene = Scene::with_config(&subject, config, &[])?;
    proxy.hold(Direction::ToClient);
    std::thread::scope(|scope| {
        scope.spawn(|| fails(scene.routing.create_fanout("theirs"), Broker, &["ACCESS_REFUSED"]));
        // The channel of the passive declare is closed before that can be answered.
        wait_until("its channel is open", || {
            broker.with(|engine| {
                let (link, channel) = (engine.links()[0], ChannelId::new(2));
                engine.close_channel(link, channel, ReplyCode::ACCESS_REFUSED, "ACCESS_REFUSED - not yours")
            })
        });
        proxy.resume();
    });
    Ok(())
}
