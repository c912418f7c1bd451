use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use harebell::routing::RoutingErrorKind::{InvalidInput, MissingFanout, MissingQueue, NoMatch};
use harebell::routing::{Address, RoutingError};
use harebell::{ErrorKind, Message, Result, table};
use harebell_suite::{Subject, on_every_broker};

use crate::rig::{Scene, fails, topic};

on_every_broker!(
    each_queue_gets_a_copy_with_its_own_id_and_the_one_tag,
    nowhere_to_go_is_one_of_three_errors,
    a_topic_without_a_match_names_the_queues_that_it_skips,
    pipelined_copies_keep_their_order,
);

fn each_queue_gets_a_copy_with_its_own_id_and_the_one_tag(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &["a.1", "a.2", "b"])?;
    let message = Message::new(&b"\xff\0body"[..])
        .to_exchange("ignored", "ignored")
        .mandatory(false)
        .message_id("replaced")
        .content_type("text/odd")
        .correlation_id("7")
        .priority(3)
        .timestamp(UNIX_EPOCH + Duration::from_secs(9))
        .headers(table! { "tenant" => "acme", "x-exchange-tag" => "replaced" });

    let mut ids = BTreeSet::new();
    for (address, queues) in [
        (topic("a"), &["a.1", "a.2"][..]),
        (scene.fanout(&["b", "a.2"])?, &["a.2", "b"]),
        (Address::direct("a.1")?, &["a.1"]),
    ] {
        let published = scene.routing.publish(&address, &message)?;
        assert!(published.copies().iter().map(|copy| copy.queue().name()).eq(queues.iter().copied()));
        assert!(ids.insert(published.tag().to_owned()));
        for copy in published.copies() {
            let expected = message.clone().message_id(copy.id()).header("x-exchange-tag", published.tag());
            let [delivery] = <[_; 1]>::try_from(scene.take(copy.queue().name())?).unwrap();
            assert_eq!((delivery.body(), delivery.properties()?), (message.body(), expected.properties()));
            assert!(copy.error().is_none() && copy.id().len() == 36 && ids.insert(copy.id().to_owned()));
            delivery.ack()?;
        }
    }
    Ok(())
}

fn nowhere_to_go_is_one_of_three_errors(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &["a.b"])?;
    let publish = |address| scene.routing.publish(&address, Message::new("lost?").mandatory(false));
    fails(publish(Address::fanout(&scene.unique)?), MissingFanout, &[&scene.unique]);
    fails(publish(scene.fanout(&[])?), NoMatch, &["is bound", &scene.unique]);
    fails(publish(topic("a.b.c")), NoMatch, &["a.b.c", &scene.unique]);
    assert_eq!(scene.connection.counters().published(), 0);
    let error = fails(publish(Address::direct("a")?), MissingQueue, &[&scene.on_broker("a")]);
    assert!(error.published().is_none() && scene.take("a.b")?.is_empty());

    let converted = harebell::Error::from(error);
    let source = std::error::Error::source(&converted).and_then(|source| source.downcast_ref::<RoutingError>());
    assert_eq!((converted.kind(), source.map(RoutingError::kind)), (ErrorKind::Returned, Some(MissingQueue)));
    Ok(())
}

fn a_topic_without_a_match_names_the_queues_that_it_skips(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &["work.dead", "a.1.dead", "a.2.dead", "a.3.dead", "a.retry.5ms"])?;
    let far = format!("{0}2:{0}", scene.unique);
    scene.routing.create_queue(&far)?;
    let publish = |pattern: &str| scene.routing.publish(&topic(pattern), Message::new("lost?"));
    fails(publish("work.dead"), NoMatch, &[&format!("direct address reaches {:?}", scene.on_broker("work.dead"))]);
    assert_eq!(scene.directory.asked(), 1);
    fails(publish("a"), NoMatch, &["a.3.dead\" and 1 more"]);
    fails(publish(&scene.unique), NoMatch, &[&format!("stays in its namespace, so it skips {far:?}")]);
    assert!(!fails(publish("wor"), NoMatch, &[]).to_string().contains("skips"));
    Ok(())
}

fn pipelined_copies_keep_their_order(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, &["a.1", "a.2"])?;
    let pending: Vec<_> = (0..100).map(|_| scene.routing.send(&topic("a"), Message::new("same")).unwrap()).collect();
    let tags: Vec<_> = pending.into_iter().map(|sent| sent.wait().unwrap().tag().to_owned()).collect();
    for queue in ["a.1", "a.2"] {
        let taken = scene.take(queue)?;
        assert!(taken.iter().map(|copy| copy.headers().unwrap().get_str("x-exchange-tag").unwrap()).eq(&tags));
    }
    assert_eq!(scene.directory.asked(), 1);
    Ok(())
}

#[test]
fn sending_waits_for_no_confirm() -> Result<()> {
    let (broker, scene) = Scene::in_memory(&["a.1", "a.2"])?;
    broker.with(|engine| engine.hold_confirms());
    let pending = [topic("a"), Address::direct("a.2")?].map(|to| scene.routing.send(&to, Message::new("")).unwrap());
    broker.wait_until(|engine| engine.queues().map(|queue| queue.ready_count()).eq([1, 2]));
    broker.with(|engine| engine.release_confirms());
    assert_eq!(pending.map(|sent| sent.wait().unwrap().copies().len()), [2, 1]);
    Ok(())
}

#[test]
fn a_message_that_cannot_be_routed_as_it_is_sends_nothing() -> Result<()> {
    let (_broker, scene) = Scene::in_memory(&["a"])?;
    for name in ["CC", "BCC"] {
        fails(scene.routing.publish(&topic("a"), Message::new("").header(name, ["b"])), InvalidInput, &[name]);
    }
    fails(scene.routing.publish(&topic("a"), Message::new("").app_id("x".repeat(256))), InvalidInput, &["255"]);
    assert_eq!(scene.connection.counters().published(), 0);
    Ok(())
}
