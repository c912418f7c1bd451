//! A listing shows every letter, or says that it did not.

use std::ops::ControlFlow;
use std::thread;

use harebell::{Queue, Result, Subscription};
use harebell_suite::Subject;
use harebell_testkit::Broker;
use harebell_testkit::engine::Outage;

use crate::rig::{Scene, as_a_preset_declares, fails, list, says};

on_every_release!(
    a_second_listing_is_refused,
    letters_that_another_reader_takes_are_reported,
    an_auto_delete_queue_outlives_a_listing,
);

fn a_second_listing_is_refused(subject: &Subject) -> Result<()> {
    let user = subject.add_user("^$", ".*", ".*");
    let (copied, given_back) = (Scene::new(subject, as_a_preset_declares)?, Scene::new(subject, as_a_preset_declares)?);
    let classic = Scene::new(subject, Queue::durable)?;
    let cases = [
        (copied.fill(5)?, copied.letters(&user)?),
        (given_back.fill(5)?, given_back.informed_letters(&user)?),
        (classic.fill(5)?, classic.letters(&subject.config())?),
    ];
    // Side by side, since each refusal waits for the other reader first.
    thread::scope(|scope| {
        for (bodies, letters) in &cases {
            scope.spawn(move || {
                let mut shown = Vec::new();
                let first = letters.list(|letter| {
                    shown.push(letter.text().unwrap().to_owned());
                    if shown.len() == bodies.len() {
                        fails(list(letters), &["another reader", "Try again"]);
                    }
                    ControlFlow::Continue(())
                });
                first.unwrap();
                assert_eq!((&shown, &list(letters).unwrap()), (bodies, bodies));
            });
        }
    });
    Ok(())
}

fn letters_that_another_reader_takes_are_reported(subject: &Subject) -> Result<()> {
    for dead in [as_a_preset_declares, Queue::durable] {
        let scene = Scene::new(subject, dead)?;
        scene.fill(4)?;
        let (mut shown, mut taken) = (Vec::new(), None);
        let listed = scene.letters(&subject.config())?.list(|letter| {
            shown.push(letter.text().unwrap().to_owned());
            taken.get_or_insert_with(|| scene.channel.get(scene.dead.as_str()).unwrap().unwrap());
            ControlFlow::Continue(())
        });
        fails(listed, &["1 of its 4 letters were not shown"]);
        assert_eq!(shown, ["1", "3", "4"]);
        assert_eq!(scene.ready(&scene.dead), 3);
    }
    Ok(())
}

fn an_auto_delete_queue_outlives_a_listing(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, |name| Queue::durable(name).auto_delete(true))?;
    let bodies = scene.fill(2)?;
    assert_eq!(list(&scene.letters(&subject.config())?)?, bodies);
    assert_eq!(list(&scene.informed_letters(&subject.config())?)?, bodies);
    assert_eq!(scene.drain_bodies(&scene.dead)?, bodies);
    Ok(())
}

#[test]
fn a_replay_beside_another_reader_moves_the_rest_and_says_so() -> Result<()> {
    let subject = Subject::InMemory(Broker::new());
    let scene = Scene::new(&subject, as_a_preset_declares)?;
    scene.fill(3)?;
    let other = scene.channel.consume(Subscription::new(scene.dead.as_str()).prefetch(1))?;
    let _held = other.recv()?;

    assert_eq!(scene.letters(&subject.config())?.replay()?, 2);
    says(&scene.warnings()[0], &["another reader", "not replayed"]);
    Ok(())
}

#[test]
fn a_queue_that_is_down_does_not_pass_for_empty() -> Result<()> {
    let broker = Broker::new();
    let subject = Subject::InMemory(broker.clone());
    let scene = Scene::new(&subject, as_a_preset_declares)?;
    let letters = scene.informed_letters(&subject.config())?;
    assert!(list(&letters)?.is_empty());
    let bodies = scene.fill(3)?;

    assert!(broker.with(|engine| engine.set_queue_outage(&scene.dead, Some(Outage::NoMajority))));
    fails(list(&letters), &["it is down"]);
    fails(letters.replay(), &["it is down"]);

    broker.with(|engine| engine.set_queue_outage(&scene.dead, None));
    assert_eq!(list(&letters)?, bodies);
    Ok(())
}
