//! No look erases a letter, whatever delivery limit its queue has.

use std::ops::ControlFlow;

use harebell::routing::Management;
use harebell::{Message, Queue, Result, table};
use harebell_suite::{Admission, Proxy, Subject};
use harebell_testkit::{Broker, Policy};

use crate::rig::{Scene, as_a_preset_declares, fails, list, says};

on_every_release!(
    a_limit_that_only_a_policy_sets_erases_nothing,
    a_user_who_may_only_read_is_refused_before_any_letter_is_taken,
    a_user_who_may_only_read_lists_a_classic_queue,
    with_a_directory_letters_are_given_back_untouched,
    a_known_limit_is_refused_where_an_interrupted_look_would_erase,
    copies_do_not_hide_letters_of_a_lower_priority,
    a_full_queue_is_listed_whole,
    a_stream_is_refused,
);

fn is_version(subject: &Subject, prefix: &str) -> bool {
    subject.connect().server().version().unwrap().starts_with(prefix)
}

/// Of the one letter, which died at its limit. On RabbitMQ 4.3 that is redelivered from the start, but would not have
/// survived being given back.
fn assert_never_taken(scene: &Scene<'_>) -> Result<()> {
    assert_eq!(scene.drain(&scene.dead)?, [("tea".into(), is_version(scene.subject, "4.3"))]);
    Ok(())
}

fn a_limit_that_only_a_policy_sets_erases_nothing(subject: &Subject) -> Result<()> {
    for limit in [0, 1] {
        let scene = Scene::with_policy(subject, as_a_preset_declares, table! { "delivery-limit" => limit })?;
        scene.let_die("tea")?;
        scene.let_die("milk")?;
        let letters = scene.letters(&subject.config())?;
        for _ in 0..3 {
            assert_eq!(list(&letters)?, ["tea", "milk"]);
            letters.list(|_| ControlFlow::Break(()))?;
        }
        assert_eq!(scene.drain_bodies(&scene.dead)?, ["tea", "milk"]);
    }
    Ok(())
}

fn a_user_who_may_only_read_is_refused_before_any_letter_is_taken(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, |name| Queue::quorum(name).delivery_limit(2))?;
    scene.let_die("tea")?;
    let reader = subject.add_user("^$", "^$", ".*");

    let letters = scene.letters(&reader)?;
    fails(list(&letters), &["no letter was taken", "may have a delivery limit", "`amq.default`", "management API"]);
    fails(letters.replay(), &["after moving 0,", "no copy was sent", "amq.default"]);
    fails(list(&scene.informed_letters(&reader)?), &["no letter was taken", "delivery limit of 2"]);

    assert_never_taken(&scene)?;
    Ok(())
}

fn a_user_who_may_only_read_lists_a_classic_queue(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, Queue::durable)?;
    let bodies = scene.fill(3)?;
    let letters = scene.letters(&subject.add_user("^$", "^$", ".*"))?;
    for _ in 0..2 {
        assert_eq!(list(&letters)?, bodies);
    }
    says(&scene.warnings()[0], &["another listing", "management API"]);
    Ok(())
}

fn with_a_directory_letters_are_given_back_untouched(subject: &Subject) -> Result<()> {
    let lifted = table! { "delivery-limit" => i32::MAX };
    let mut scenes = vec![
        Scene::new(subject, as_a_preset_declares)?,
        Scene::with_policy(subject, Queue::quorum, lifted)?,
        Scene::new(subject, Queue::durable)?,
    ];
    scenes.push(match is_version(subject, "3.") {
        true => Scene::new(subject, Queue::quorum)?,
        false => Scene::with_policy(subject, Queue::quorum, table! { "delivery-limit" => -1 })?,
    });
    let reader = subject.add_user("^$", "^$", ".*");
    for scene in scenes {
        let bodies = scene.fill(40)?;
        let letters = scene.informed_letters(&reader)?;
        for _ in 0..2 {
            letters.list(
                |letter| if letter.body() == b"3" { ControlFlow::Break(()) } else { ControlFlow::Continue(()) },
            )?;
            assert_eq!(list(&letters)?, bodies);
        }
        assert_eq!(scene.drain(&scene.dead)?, bodies.into_iter().map(|body| (body, true)).collect::<Vec<_>>());
        assert_eq!(scene.warnings(), [""; 0]);
    }
    Ok(())
}

fn a_known_limit_is_refused_where_an_interrupted_look_would_erase(subject: &Subject) -> Result<()> {
    let with = |policy| Scene::with_policy(subject, as_a_preset_declares, policy);
    let zero = with(table! { "delivery-limit" => 0 })?;
    let full = with(table! { "delivery-limit" => 2, "max-length" => 1 })?;
    let two = with(table! { "delivery-limit" => 2 })?;
    for scene in [&zero, &full, &two] {
        scene.let_die("tea")?;
    }
    for scene in [&zero, &full] {
        fails(list(&scene.informed_letters(&subject.config())?), &["no letter was taken", "2147483647"]);
        assert_never_taken(scene)?;
    }

    let letters = two.informed_letters(&subject.config())?;
    for _ in 0..4 {
        match is_version(subject, "4.3") {
            true => fails(list(&letters), &["no letter was taken", "keeps the delivery count"]),
            false => assert_eq!(list(&letters)?, ["tea"]),
        }
    }
    says(&two.warnings()[0], &["can lose dead letters", "`delivery-limit` of 2"]);
    assert_eq!(letters.replay()?, 1);
    Ok(())
}

fn copies_do_not_hide_letters_of_a_lower_priority(subject: &Subject) -> Result<()> {
    let scene = Scene::with_policy(subject, as_a_preset_declares, table! { "delivery-limit" => 0 })?;
    let bodies: Vec<_> = ('a'..='l').map(String::from).collect();
    for (body, priority) in bodies.iter().zip([9, 0, 0, 0, 9, 0, 0, 5, 0, 0, 0, 0]) {
        scene.put(Message::new(body).priority(priority))?;
    }
    let sorted = |mut bodies: Vec<String>| {
        bodies.sort();
        bodies
    };
    let letters = scene.letters(&subject.config())?;
    for _ in 0..3 {
        assert_eq!(sorted(list(&letters)?), bodies);
    }
    assert_eq!(sorted(scene.drain_bodies(&scene.dead)?), bodies);
    Ok(())
}

fn a_full_queue_is_listed_whole(subject: &Subject) -> Result<()> {
    // A quorum queue refuses only once it is over its limit.
    for (overflow, count) in [("drop-head", 10), ("reject-publish", 11)] {
        let policy = table! { "max-length" => 10, "overflow" => overflow, "delivery-limit" => 0 };
        let scene = Scene::with_policy(subject, as_a_preset_declares, policy)?;
        let bodies = scene.fill(count)?;
        let letters = scene.letters(&subject.config())?;
        for _ in 0..2 {
            assert_eq!(list(&letters)?, bodies);
        }
    }
    Ok(())
}

fn a_stream_is_refused(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject, Queue::stream)?;
    fails(list(&scene.letters(&subject.config())?), &["it is a stream"]);
    Ok(())
}

#[test]
fn a_limit_of_an_operator_policy_is_seen() -> Result<()> {
    let broker = Broker::new();
    let subject = Subject::InMemory(broker.clone());
    let scene = Scene::new(&subject, as_a_preset_declares)?;
    broker.with(|engine| engine.set_operator_policy("cap", Policy::new("dead$").set("delivery-limit", 5))).unwrap();
    scene.fill(1)?;
    fails(list(&scene.informed_letters(&subject.add_user("^$", "^$", ".*"))?), &["delivery limit of 5"]);
    Ok(())
}

#[test]
fn a_directory_that_fails_is_reported_and_done_without() -> Result<()> {
    let subject = Subject::InMemory(Broker::new());
    let scene = Scene::with_policy(&subject, as_a_preset_declares, table! { "delivery-limit" => 0 })?;
    let bodies = scene.fill(2)?;
    let closed_port = Proxy::start(subject.address());
    closed_port.admit(Admission::Refuse);
    let management = Management::with_url(&subject.config(), &format!("http://{}", closed_port.address()))?;

    assert_eq!(list(&scene.letters(&subject.config())?.directory(management))?, bodies);
    says(&scene.warnings()[0], &["without knowing the policies", &closed_port.address().to_string()]);
    assert_eq!(scene.drain_bodies(&scene.dead)?, bodies);
    Ok(())
}

#[test]
fn a_queue_that_refuses_copies_ends_the_look_at_the_first_letter() -> Result<()> {
    let broker = Broker::new();
    let subject = Subject::InMemory(broker.clone());
    let scene = Scene::new(&subject, as_a_preset_declares)?;
    scene.fill(3)?;
    subject.set_policy(&scene.dead, table! { "max-length" => 0, "overflow" => "reject-publish" });

    fails(list(&scene.letters(&subject.config())?), &["could not be replaced by a copy"]);
    assert_eq!(scene.drain(&scene.dead)?, [("1".into(), true), ("2".into(), false), ("3".into(), false)]);
    Ok(())
}
