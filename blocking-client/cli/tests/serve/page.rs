//! The page in headless Chromium. Each test prepares a broker, and plays a story of `browser/stories`.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError::Timeout;
use harebell::{Binding, Exchange, Message, Queue, Result};
use harebell_suite::{Admission, Proxy, RabbitMq};
use serde_json::json;

use crate::rig::{PATIENCE, Process, Server, VirtualHost, lines_of, management_that_answers, wait_until};

/// The story waits while `on_cue` does what it asks for.
fn play(story: &str, server: &Server, mut on_cue: impl FnMut(&str)) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/serve/browser");
    let tools = Command::new(folder.join("tools")).stderr(Stdio::inherit()).output().unwrap();
    assert!(tools.status.success(), "the browser tests need npm");

    let mut node = Command::new("node");
    node.arg(folder.join("play.cjs")).args([story, &server.link]).stdin(Stdio::piped()).stdout(Stdio::piped());
    node.env("NODE_PATH", String::from_utf8(tools.stdout).unwrap().trim());
    node.env("SCREENSHOTS", Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots"));
    node.env("CERTIFICATES", RabbitMq::shared().certificates().ca.parent().unwrap());
    let mut browser = Process(node.spawn().expect("the browser tests need Node.js"));
    let (mut go_on, cues) = (browser.0.stdin.take().unwrap(), lines_of(browser.0.stdout.take().unwrap()));
    while let Ok(cue) = cues.recv_timeout(PATIENCE * 3) {
        on_cue(&cue);
        writeln!(go_on).unwrap();
    }
    assert_eq!(browser.wait(), Some(0), "the story {story:?} failed");
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run it with tests/rabbitmq/run"]
fn everything_can_be_done_by_keyboard_from_an_empty_broker() {
    let host = VirtualHost::new();
    play("keyboard", &host.serve(), |_| {});
    assert_eq!(host.channel().get("orders.eu").unwrap().unwrap().body(), b"first order");
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run it with tests/rabbitmq/run"]
fn odd_names_stay_text_and_failures_are_shown_and_recovered_from() -> Result<()> {
    let host = VirtualHost::new();
    let channel = host.channel();
    for name in ["<img src=x onerror=alert(1)>", "abc\u{202e}fed", "a/b 100%", "..", &"w".repeat(255)] {
        channel.declare_queue(Queue::durable(name))?;
        channel.declare_exchange(Exchange::fanout(name))?;
        channel.bind(Binding::queue(name, name))?;
    }
    channel
        .declare_queue(Queue::durable("t.full").argument("x-max-length", 2).argument("x-overflow", "reject-publish"))?;
    (0..2).try_for_each(|_| channel.publish(Message::new("").to("t.full"))?.wait())?;
    channel.declare_queue(Queue::durable("t.roomy"))?;

    let proxy = Proxy::start(host.node.address());
    let server = Server::on(&format!("amqp://{}/{}", proxy.address(), host.name), &host.node.management_url(), "");
    play("trouble", &server, |cue| match cue {
        "take the broker away" => {
            proxy.admit(Admission::Reset);
            proxy.cut();
            channel.declare_queue(Queue::durable("meanwhile")).unwrap();
        }
        "bring the broker back" => proxy.admit(Admission::Forward),
        "make room" => assert_eq!(channel.purge_queue("t.full").unwrap(), 2),
        _ => panic!("no such cue: {cue}"),
    });
    Ok(())
}

#[test]
#[ignore = "needs Chromium: run it with tests/rabbitmq/run"]
fn the_demo_is_usable_in_any_size_and_colour_and_only_with_the_token() {
    play("demo", &Server::demo(), |_| {});
}

#[test]
#[ignore = "needs Chromium: run it with tests/rabbitmq/run"]
fn dead_letters_are_found_replayed_and_dropped_and_a_queue_is_read_and_purged() {
    let server = Server::demo();
    play("incident", &server, |_| {});
    let depths = ["payments", "payments.dead", "audit", "shipping.failed"].map(|queue| server.depth(queue));
    assert_eq!(depths, [2, 18, 0, 3]);
}

#[test]
#[ignore = "needs Chromium: run it with tests/rabbitmq/run"]
fn a_double_press_counts_once_and_long_lists_stay_in_reach() {
    let server = Server::demo();
    let create_fanout = |name: &str| server.post("/api/exchanges", json!({ "name": name })).is(201);
    (1..=3).for_each(|number| drop(create_fanout(&format!("empty-{number}"))));
    play("presses", &server, |_| {
        create_fanout("packed");
        for name in (0..80).map(|number| format!("filler.{number}")) {
            server.create_queues(&[&name]);
            server.post("/api/exchanges/packed/bind", json!({ "queue": name })).is(204);
        }
        (0..20).for_each(|number| drop(create_fanout(&format!("spare-{number}"))));
    });
    assert_eq!(server.depth("payments"), 3);
}

#[test]
#[ignore = "needs Chromium: run it with tests/rabbitmq/run"]
fn it_works_behind_a_tls_proxy_and_a_lost_answer_is_told_and_sends_nothing_twice() {
    let server = Server::demo();
    play("proxy", &server, |_| {});
    assert_eq!(["shipping", "shipping.failed"].map(|queue| server.depth(queue)), [3, 3]);
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run it with tests/rabbitmq/run"]
fn messages_stay_text_and_each_refusal_has_its_true_reason() -> Result<()> {
    const MARKUP: &str = "<img src=x onerror=alert(1)>";
    let host = VirtualHost::new();
    let channel = host.channel();
    let send = |message: Message, queue| channel.publish(message.to(queue))?.wait();
    for name in ["work.dead", "many.dead", "awkward", "phoenix"] {
        channel.declare_queue(Queue::durable(name))?;
    }
    let json = format!(r#"{{"{MARKUP}":{{ }},"2":"\"]","2":1e400}}"#);
    for body in [format!("{MARKUP}\x1b[2J\n\u{202e}end").into_bytes(), json.into_bytes(), vec![0xff, 0]] {
        let letter = Message::new(body).message_id(MARKUP).header(MARKUP, MARKUP);
        send(letter.header("x-exception-message", MARKUP), "work.dead")?;
    }
    let long = format!(r#"{{"long":["a{}"]}}"#, " b".repeat(40_000));
    for body in [long.as_bytes(), "\u{feff}{\"marked\":1}".as_bytes(), b"Jos\xe9 Marti"] {
        send(Message::new(body), "awkward")?;
    }
    (0..60).try_for_each(|_| send(Message::new("alike"), "many.dead"))?;
    channel.declare_queue(Queue::quorum("limited").argument("x-delivery-limit", 1))?;
    send(Message::new("fragile"), "limited")?;
    channel.declare_exchange(Exchange::fanout("front"))?;
    channel.bind(Binding::exchange("amq.topic", "front"))?;

    play("rabbitmq", &host.serve(), |cue| match cue {
        "another letter dies" => send(Message::new("late"), "many.dead").unwrap(),
        "delete the queue" => assert_eq!(channel.delete_queue("phoenix").unwrap(), 0),
        "create it again" => drop(channel.declare_queue(Queue::durable("phoenix")).unwrap()),
        _ => panic!("no such cue: {cue}"),
    });
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run it with tests/rabbitmq/run"]
fn without_the_management_api_a_queue_is_opened_by_its_name() -> Result<()> {
    let host = VirtualHost::new();
    let (server, channel) = (Server::on(&host.url(), &management_that_answers(404), ""), host.channel());
    server.create_queues(&["work", "work.dead"]);
    ["a", "b", "c"].into_iter().try_for_each(|body| channel.publish(Message::new(body).to("work.dead"))?.wait())?;
    play("unlisted", &server, |_| {});
    assert_eq!(channel.get("work")?.unwrap().body(), b"b");
    Ok(())
}

#[test]
#[ignore = "needs RabbitMQ and Chromium: run it with tests/rabbitmq/run"]
fn showing_a_queue_does_not_keep_it_from_expiring() -> Result<()> {
    // Several of the page's polls fit into this time.
    const EXPIRY_MS: u32 = 6000;
    let host = VirtualHost::new();
    let (server, channel) = (host.serve(), host.channel());
    host.expire("^by-policy$", EXPIRY_MS);
    channel.declare_queue(Queue::durable("lasting"))?;
    channel.declare_queue(Queue::durable("by-policy"))?;
    channel.declare_queue(Queue::durable("by-argument").argument("x-expires", EXPIRY_MS))?;

    let (in_use, unused) = crossbeam_channel::bounded::<()>(0);
    let user = thread::spawn(move || {
        while unused.recv_timeout(Duration::from_millis(200)) == Err(Timeout) {
            ["by-policy", "by-argument"].into_iter().try_for_each(|queue| channel.inspect_queue(queue).map(drop))?;
        }
        Ok(())
    });
    wait_until("the policy is reported", || server.status_of("by-policy")["expires"] == true);
    play("expiry", &server, |_| in_use.send(()).unwrap());
    user.join().unwrap()
}
