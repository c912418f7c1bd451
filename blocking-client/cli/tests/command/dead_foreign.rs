//! The dead-letter queues of other programs.

use harebell::{Binding, Message, Queue, Result, Table, table};
use harebell_suite::{RabbitMq, Subject, on_every_broker};
use serde_json::{Value as Json, json};

use crate::graveyard::{declared, lines, management_option};
use crate::rig::{Ended, Scene, run};

on_every_broker!(
    each_letter_of_a_shared_queue_goes_back_to_its_own,
    mass_transit_s_letters_are_read_and_replayed,
    spring_s_letters_go_to_the_queue_that_theirs_is_named_after,
    a_letter_with_nowhere_to_go_stays_until_a_queue_is_named,
);

fn dead(scene: &Scene, line: &str) -> Ended {
    run(&scene.url, &format!("dead {line} --from {}", scene.queue), "")
}

fn put(scene: &Scene, body: &str, headers: Table) -> Result<()> {
    scene.channel.publish(Message::new(body).headers(headers).to(&scene.queue))?.wait()
}

fn only_letter(scene: &Scene) -> Json {
    serde_json::from_str(&dead(scene, "list --json").quietly()).unwrap()
}

fn from_spring(exchange: &str, key: &str) -> Table {
    let trace = "org.springframework.amqp.rabbit.support.ListenerExecutionFailedException: Listener method \
                 'public void shop.Pay.handle(shop.Order)' threw exception\n\tat shop.Pay.handle(Pay.java:7)\n";
    table! {
        "tenant" => "acme",
        "x-exception-message" => "card declined",
        "x-exception-stacktrace" => trace,
        "x-original-exchange" => exchange,
        "x-original-routingKey" => key,
    }
}

fn each_letter_of_a_shared_queue_goes_back_to_its_own(subject: &Subject) -> Result<()> {
    let shared = Scene::new(subject)?;
    let work = || declared(subject, |name| Queue::durable(name).dead_letter_queue(&shared.queue));
    let (first, second) = (work()?, work()?);
    for (scene, body, count) in [(&first, "1", 1), (&second, "2", 2), (&first, "3", 3)] {
        scene.fill(body)?;
        scene.channel.get(&*scene.queue)?.unwrap().discard()?;
        shared.wait_for_ready(count);
    }
    assert!(dead(&shared, "summary").quietly().ends_with(" reason=rejected\n"));
    assert_eq!(dead(&shared, "replay").quietly(), "moved 3 dead letters back\n");
    assert_eq!([lines(first.drain()?), lines(second.drain()?)], ["1\n3\n", "2\n"]);
    Ok(())
}

fn mass_transit_s_letters_are_read_and_replayed(subject: &Subject) -> Result<()> {
    let (work, errors) = (Scene::new(subject)?, Scene::new(subject)?);
    let headers = table! {
        "tenant" => "acme",
        "MT-Reason" => "fault",
        "MT-Fault-ConsumerType" => "Shop.PayConsumer",
        "MT-Fault-ExceptionType" => "System.TimeoutException",
        "MT-Fault-InputAddress" => format!("rabbitmq://rabbit.internal/shop/{}?bind=true", work.queue),
        "MT-Fault-Message" => "no answer",
        "MT-Fault-RetryCount" => 2,
        "MT-Fault-Timestamp" => "1970-01-01T00:01:00.1234567Z",
    };
    put(&errors, "tea", headers)?;

    let (letter, error) = (only_letter(&errors), "System.TimeoutException: no answer");
    let failure = json!({ "error": error, "handler": "Shop.PayConsumer", "queue": work.queue, "time": 60 });
    assert_eq!((&letter["failure"], &letter["attempts"]), (&failure, &json!(3)));
    assert_eq!(dead(&errors, "replay --error timeoutexception").quietly(), "moved 1 dead letter back\n");
    assert_eq!(*work.channel.consume(&*work.queue)?.recv()?.headers()?, table! { "tenant" => "acme" });
    Ok(())
}

fn spring_s_letters_go_to_the_queue_that_theirs_is_named_after(subject: &Subject) -> Result<()> {
    let (work, mut errors) = (Scene::new(subject)?, Scene::without_queue(subject)?);
    errors.queue = format!("{}.dlq", work.queue);
    errors.channel.declare_queue(Queue::durable(&errors.queue))?;
    put(&errors, "tea", from_spring("shop", "paid"))?;

    let failure = &only_letter(&errors)["failure"];
    assert_eq!([&failure["error"], &failure["handler"]], ["card declined", "public void shop.Pay.handle(shop.Order)"]);
    dead(&errors, "replay").quietly();
    let headers = table! { "tenant" => "acme", "x-harebell-exchange" => "shop", "x-harebell-routing-key" => "paid" };
    assert_eq!(work.channel.consume(&*work.queue)?.recv()?.headers()?.clone().sorted(), headers);
    Ok(())
}

fn a_letter_with_nowhere_to_go_stays_until_a_queue_is_named(subject: &Subject) -> Result<()> {
    let (work, errors) = (Scene::new(subject)?, Scene::new(subject)?);
    put(&errors, "1", from_spring("shop", "paid"))?;
    put(&errors, "2", from_spring("", "gone"))?;
    put(&errors, "3", from_spring("", &work.queue))?;

    assert!(dead(&errors, "replay --dry-run").quietly().ends_with("would move 1 dead letter, and 2 would stay\n"));
    let ended = dead(&errors, "replay");
    ended.gave_up(&["after moving 1,", "2 letters can't be copied", "name the queue"]);
    assert!(ended.stderr[1].contains("dead letter 2 of") && ended.stderr[1].contains("\"gone\""), "{:?}", ended.stderr);
    dead(&errors, "replay --to typo").failed(&["no queue \"typo\""]);
    dead(&errors, &format!("replay --to {}", work.queue)).quietly();
    assert_eq!((lines(work.drain()?), errors.ready()), ("3\n1\n2\n".into(), 0));
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn spring_s_letters_go_to_the_only_queue_that_is_bound() -> Result<()> {
    let subject = Subject::RabbitMq(RabbitMq::shared());
    let (work, other, errors) = (Scene::new(&subject)?, Scene::new(&subject)?, Scene::new(&subject)?);
    let (own_key, shared_key) = (&work.queue, &other.queue);
    for (queue, key) in [(&work.queue, own_key), (&work.queue, shared_key), (&other.queue, shared_key)] {
        work.channel.bind(Binding::queue(queue, "amq.direct").key(key))?;
    }
    put(&errors, "shared", from_spring("amq.direct", shared_key))?;
    put(&errors, "own", from_spring("amq.direct", own_key))?;

    dead(&errors, &format!("replay {}", management_option(&subject, &errors.queue))).gave_up(&["after moving 1,"]);
    assert_eq!([lines(work.drain()?), lines(other.drain()?), lines(errors.drain()?)], ["own\n", "", "shared\n"]);
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn naming_the_work_queue_tells_where_its_letters_are() -> Result<()> {
    let subject = Subject::RabbitMq(RabbitMq::shared());
    let errors = Scene::new(&subject)?;
    let work = declared(&subject, |name| Queue::durable(name).dead_letter_queue(&errors.queue))?;
    let option = management_option(&subject, &work.queue);
    let summary = |scene: &Scene| run(&scene.url, &format!("dead summary {} {option}", scene.queue), "");
    summary(&work).failed(&[&format!("are in \"{}\": name that with --from", errors.queue)]);
    summary(&errors).failed(&["holds dead letters itself"]);
    Ok(())
}
