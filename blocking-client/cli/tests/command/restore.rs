use std::collections::HashSet;
use std::time::Duration;

use harebell::admin::{DumpWriter, Restore};
use harebell::{Decimal, Message, Overflow, Properties, Queue, Result, Text, Value, table};
use harebell_suite::{Direction, Subject, on_every_broker};
use harebell_testkit::{Broker, Options};
use rustix::process::Signal;

use crate::rig::{Ended, Running, Scene, in_memory, numbered, run, start, wait_until};

on_every_broker!(
    a_dump_comes_back_exactly,
    no_message_goes_elsewhere_or_keeps_a_stale_count,
    what_the_broker_cannot_take_is_skipped,
    a_stream_is_spared_a_decimal_header,
    printed_dead_letters_come_back_with_their_deaths,
    a_full_queue_is_told_and_the_rest_follows_once,
    a_queue_that_drops_its_oldest_is_noticed,
    a_cut_link_loses_nothing_and_repeats_only_what_is_in_doubt,
    a_signal_ends_it_with_a_true_account,
    a_kill_leaves_the_start_of_the_dump_with_no_gap,
    the_target_is_checked_first,
);

const FIRST_LINE: &str = "{\"format\":\"harebell-dump\",\"version\":1,\"queue\":\"q\"}\n";
const KINDS: [fn(&str) -> Queue; 2] = [|name| Queue::durable(name), |name| Queue::quorum(name)];

fn messages(bodies: &str) -> String {
    bodies.lines().map(|body| format!("{{\"body\":\"{body}\"}}\n")).collect()
}

/// A dump of the numbers from 1. Each is on the line after its own number.
fn dump(count: usize) -> String {
    format!("{FIRST_LINE}{}{{\"end\":\"harebell-dump\",\"messages\":{count}}}\n", messages(&numbered(count)))
}

fn scene_with(subject: &Subject, describe: impl FnOnce(&str) -> Queue) -> Result<Scene> {
    let scene = Scene::without_queue(subject)?;
    scene.channel.declare_queue(describe(&scene.queue))?;
    Ok(scene)
}

fn begin(url: &str, scene: &Scene, options: &str) -> Running {
    start(url, &format!("queue restore {} {options}", scene.queue))
}

fn restore(scene: &Scene, options: &str, input: impl Into<Vec<u8>>) -> Ended {
    run(&scene.url, &format!("queue restore {} {options}", scene.queue), input)
}

fn numbers(scene: &Scene) -> Result<Vec<usize>> {
    Ok(scene.drain()?.iter().map(|body| str::from_utf8(body).unwrap().parse().unwrap()).collect())
}

/// What the last line of a failure says.
struct Account {
    restored: usize,
    in_doubt: usize,
    /// The option to go on with.
    go_on: String,
}

fn account(ended: &Ended) -> Account {
    let last = ended.stderr.last().unwrap();
    let number_after =
        |words| last.split_once(words).map_or(0, |(_, rest)| rest.split(' ').next().unwrap().parse().unwrap());
    let go_on = last.split('`').find(|part| part.starts_with("--lines")).unwrap_or_default().into();
    Account { restored: number_after("error: restored "), in_doubt: number_after("\", and "), go_on }
}

fn a_dump_comes_back_exactly(subject: &Subject) -> Result<()> {
    let mut all = Properties::new();
    all.set_content_type("a/b").set_content_encoding("gzip").set_delivery_mode(1).set_priority(3).set_app_id("app");
    all.set_correlation_id(b"\xff").set_reply_to("r").set_expiration("600000").set_message_id("m").set_timestamp(7);
    all.set_message_type("t").set_user_id("guest").set_cluster_id("c").set_headers(table! {
        "i8" => -8i8, "u16" => 16u16, "i32" => 32, "i64" => i64::MAX, "f32" => 0.1f32, "f64" => -0.0, "bytes" => b"b",
        "decimal" => Decimal::new(1250, 2), "time" => Value::Timestamp(9), "$text" => Text::from(b"\xff"),
        "nested" => [table! { "void" => Value::Void, "flag" => true }],
    });
    all.headers_mut().append("i8", "again");
    let sent = [
        Message::new(b"\xff\0").with_properties(all),
        Message::new("größe\r\n\u{1b}").headers(table! {}),
        Message::new("").with_properties(Properties::new()),
        Message::new(vec![b'a'; 300_000]),
    ];
    for kind in KINDS {
        let scene = scene_with(subject, kind)?;
        for message in &sent {
            scene.channel.publish(message.clone().to(scene.queue.as_str()))?.wait()?;
        }
        let before = scene.take(sent.len())?;
        let mut dump = DumpWriter::new(Vec::new(), &scene.queue).unwrap();
        before.iter().for_each(|message| dump.write(message).unwrap());

        let report = restore(&scene, "", dump.finish().unwrap()).quietly();

        assert_eq!(report, format!("restored 4 messages to {:?}\n", scene.queue));
        for (before, after) in before.iter().zip(scene.take(sent.len())?) {
            assert_eq!(before.raw_properties(), after.raw_properties(), "{before:?} {after:?}");
            assert!(before.body() == after.body());
        }
    }
    Ok(())
}

fn no_message_goes_elsewhere_or_keeps_a_stale_count(subject: &Subject) -> Result<()> {
    let (scene, other) = (scene_with(subject, KINDS[1])?, Scene::new(subject)?);
    let line = serde_json::json!({
        "body": "a",
        "properties": { "user_id": "ann" },
        "headers": {
            "CC": [other.queue], "BCC": [other.queue], "kept": 1,
            "x-delivery-count": 19, "x-acquired-count": 19, "x-stream-offset": 5,
        },
    });

    restore(&scene, "", line.to_string()).quietly();

    let message = scene.take(1)?.remove(0);
    let expected = table! { "kept" => 1i64, "x-harebell-cc" => [&other.queue], "x-harebell-user-id" => "ann" };
    assert_eq!(message.headers()?.clone().sorted(), expected);
    assert_eq!((message.properties()?.user_id(), other.ready()), (None, 0));
    Ok(())
}

fn what_the_broker_cannot_take_is_skipped(subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject)?;
    let unfit = [
        (r#""headers":{"n":{"$f64":"0x7ff8000000000000"}}"#.into(), "NaN"),
        (format!(r#""headers":{{"long":"{}"}}"#, "a".repeat(200_000)), "frame_max"),
        (format!(r#""properties":{{"message_id":"{}"}}"#, "a".repeat(256)), "message id"),
        (r#""properties":{"expiration":"soon"}"#.into(), "expiration"),
        (r#""properties":{"expiration":"315360000001"}"#.into(), "expiration"),
        (r#""properties":{"reply_to":"amq.rabbitmq.reply-to"}"#.into(), "reply consumer"),
        (r#""raw_properties":{"$base64":"IAAAAAADAWFV"}"#.into(), "can't be decoded"),
    ];
    let between = messages(&numbered(9));
    let input: String = unfit.iter().map(|(keys, _)| format!("{between}{{\"body\":\"0\",{keys}}}\n")).collect();

    let ended = restore(&scene, "", input + &between);

    ended.gave_up(&["restored 72 messages", "skipped 7: line 10: "]);
    assert_eq!(ended.stderr.len(), unfit.len() + 1, "{:?}", ended.stderr);
    for (place, (warning, (_, cause))) in ended.stderr.iter().zip(&unfit).enumerate() {
        let start = format!("warning: line {} is skipped: ", 10 * (place + 1));
        assert!(warning.starts_with(&start) && warning.contains(cause), "{warning}");
    }
    assert_eq!(numbers(&scene)?, Vec::from_iter(1..=9).repeat(8));
    Ok(())
}

fn skips_a_body_over(limit: usize, subject: &Subject) -> Result<()> {
    let scene = Scene::new(subject)?;
    let ended = restore(&scene, "", messages(&format!("1\n2\n{}\n3", "0".repeat(limit + 1))));
    ended.gave_up(&["restored 3 messages", "skipped 1: line 3: ", "larger than"]);
    assert_eq!(numbers(&scene)?, [1, 2, 3]);
    Ok(())
}

#[test]
fn a_body_over_the_brokers_limit_is_skipped() -> Result<()> {
    skips_a_body_over(5000, &Subject::InMemory(Broker::with_options(Options::new().max_message_size(5000))))
}

#[test]
#[ignore = "needs RabbitMQ: run it with tests/rabbitmq/run"]
fn a_body_over_rabbitmqs_limit_is_skipped() -> Result<()> {
    let subject = Subject::RabbitMq(harebell_suite::RabbitMq::shared());
    let is_before_4 = subject.connect().server().is_rabbitmq_before((4, 0));
    skips_a_body_over(if is_before_4 { 128 << 20 } else { 16 << 20 }, &subject)
}

fn a_stream_is_spared_a_decimal_header(subject: &Subject) -> Result<()> {
    let scene = scene_with(subject, |name| Queue::stream(name))?;
    let decimal = r#"{"body":"2","headers":{"price":{"$decimal":{"digits":1,"scale":0}}}}"#;
    let ended = restore(&scene, "", format!("{}{decimal}\n{}", messages("1"), messages("3")));
    ended.gave_up(&["restored 2 messages", "skipped 1: line 2: ", "\"price\""]);
    assert_eq!(ended.stderr.len(), 2, "{:?}", ended.stderr);
    Ok(())
}

fn printed_dead_letters_come_back_with_their_deaths(subject: &Subject) -> Result<()> {
    let (work, mut dead, target) =
        (Scene::without_queue(subject)?, Scene::without_queue(subject)?, Scene::new(subject)?);
    dead.queue = format!("{}.dead", work.queue);
    dead.channel.declare_queue(Queue::durable(&dead.queue))?;
    let dying = Queue::durable(&work.queue).argument("x-dead-letter-exchange", "").argument("x-message-ttl", 0);
    work.channel.declare_queue(dying.argument("x-dead-letter-routing-key", &dead.queue))?;
    work.channel.publish(Message::new(b"\xff").header("tenant", "acme").to(work.queue.as_str()))?.wait()?;
    dead.wait_for_ready(1);

    let listed = run(&work.url, &format!("dead list --json {}", work.queue), "");
    listed.succeeded();
    restore(&target, "", listed.stdout).quietly();
    restore(&target, "", target.run("consume --json --count 1", "").quietly()).quietly();

    let (letter, copy) = (dead.take(1)?.remove(0), target.take(1)?.remove(0));
    assert!(letter.deaths()?[0].time().is_some());
    assert_eq!(copy.deaths()?, letter.deaths()?);
    assert_eq!((copy.body(), copy.headers()?.get_str("tenant")), (letter.body(), Some("acme")));
    Ok(())
}

fn a_full_queue_is_told_and_the_rest_follows_once(subject: &Subject) -> Result<()> {
    for kind in KINDS {
        let full = scene_with(subject, |name| kind(name).max_length(10).overflow(Overflow::RejectPublish))?;
        let ended = restore(&full, "", dump(6000));
        ended.failed(&["the queue is full"]);
        let account = account(&ended);
        let mut arrived = numbers(&full)?;
        assert_eq!((account.restored, account.in_doubt), (arrived.len(), 0));

        let roomy = Scene::new(subject)?;
        restore(&roomy, &account.go_on, dump(6000)).quietly();
        arrived.extend(numbers(&roomy)?);
        assert!(arrived.into_iter().eq(1..=6000));
    }
    Ok(())
}

fn a_queue_that_drops_its_oldest_is_noticed(subject: &Subject) -> Result<()> {
    let scene = scene_with(subject, |name| Queue::durable(name).max_length(3))?;
    let ended = restore(&scene, "", dump(5));
    ended.succeeded();
    assert!(ended.stderr.concat().contains("holds 3 messages and not 5"), "{:?}", ended.stderr);

    // With a directory the limit is known in advance.
    let directory = subject.directory();
    assert_eq!(numbers(&scene)?, [3, 4, 5]);
    scene.fill("0")?;
    wait_until("it has details", || directory.queue(&scene.queue, Duration::from_secs(60)).unwrap().is_some());
    let restore = Restore::new(&subject.connect(), &scene.queue).directory(directory);
    let error = restore.run(dump(5).as_bytes()).unwrap_err();
    assert!(error.to_string().contains("length limit of 3"), "{error}");
    assert_eq!((error.restored(), error.remaining().unwrap().to_string()), (2, "4-".into()));
    assert_eq!(numbers(&scene)?, [0, 1, 2]);
    Ok(())
}

fn a_cut_link_loses_nothing_and_repeats_only_what_is_in_doubt(subject: &Subject) -> Result<()> {
    const COUNT: usize = 6000;
    for kind in KINDS {
        let (mut go_on, mut arrived, mut in_doubt) = (String::new(), Vec::new(), 0);
        for (direction, bytes) in [(Direction::ToClient, 1), (Direction::ToBroker, 30_000), (Direction::ToBroker, 77)] {
            // In a new queue, the first message shows that it has connected.
            let (scene, (proxy, _)) = (scene_with(subject, kind)?, subject.behind_proxy());
            let input = dump(COUNT);
            let first: usize = go_on.split([' ', '-', ',']).find_map(|part| part.parse().ok()).unwrap_or(2);
            let (start, rest) = input.split_at(input.split_inclusive('\n').take(first).map(str::len).sum());
            let mut running = begin(&proxy.url(), &scene, &go_on);
            running.type_in(start);
            wait_until("the first message arrives", || scene.ready() > 0);
            proxy.cut_after(direction, bytes);
            running.feed(rest);
            let ended = running.end();
            ended.gave_up(&["more may have arrived", "--lines"]);

            let account = account(&ended);
            in_doubt += account.in_doubt;
            go_on = account.go_on;
            assert!(scene.ready() >= account.restored);
            arrived.extend(numbers(&scene)?);
        }
        let scene = scene_with(subject, kind)?;
        restore(&scene, &go_on, dump(COUNT)).quietly();

        arrived.extend(numbers(&scene)?);
        assert!(arrived.len() <= COUNT + in_doubt, "{} arrived, with {in_doubt} in doubt", arrived.len());
        assert!(HashSet::<usize>::from_iter(arrived) == (1..=COUNT).collect());
    }
    Ok(())
}

fn a_signal_ends_it_with_a_true_account(subject: &Subject) -> Result<()> {
    for kind in KINDS {
        let (scene, input) = (scene_with(subject, kind)?, dump(3000));
        let mut running = begin(&scene.url, &scene, "");
        // It is left in the middle of a line, with stdin open.
        running.type_in(&input[..input.len() / 2]);
        wait_until("a message arrives", || scene.ready() > 0);
        running.signal(Signal::INT);
        let ended = running.end();

        ended.failed(&["it was stopped"]);
        let account = account(&ended);
        assert!((account.restored..=account.restored + account.in_doubt).contains(&scene.ready()));
        restore(&scene, &account.go_on, input).quietly();
        let arrived = numbers(&scene)?;
        assert!(arrived.len() <= 3000 + account.in_doubt);
        assert!(HashSet::<usize>::from_iter(arrived) == (1..=3000).collect());
    }
    Ok(())
}

fn a_kill_leaves_the_start_of_the_dump_with_no_gap(subject: &Subject) -> Result<()> {
    for kind in KINDS {
        let (scene, input) = (scene_with(subject, kind)?, dump(3000));
        let mut running = begin(&scene.url, &scene, "");
        running.type_in(&input[..input.len() / 2]);
        wait_until("a message arrives", || scene.ready() > 0);
        running.signal(Signal::KILL);
        assert_eq!(running.end().code, None);

        // Messages may still be on their way, so this count can be too low, but never too high.
        let held = scene.ready();
        restore(&scene, &format!("--lines {}-", held + 2), input).quietly();
        let arrived = numbers(&scene)?;
        assert!(arrived[..held].iter().copied().eq(1..=held));
        assert!(HashSet::<usize>::from_iter(arrived) == (1..=3000).collect());
    }
    Ok(())
}

fn the_target_is_checked_first(subject: &Subject) -> Result<()> {
    let scene = Scene::without_queue(subject)?;
    begin(&scene.url, &scene, "").end().failed(&["restored 0 messages", "there is no queue"]);
    restore(&scene, "--declare", dump(2)).quietly();

    let user = subject.add_user(".*", "^$", ".*");
    let url = format!("amqp://{0}:{0}@{1}", user.get_user().unwrap(), subject.address());
    let ended = run(&url, &format!("queue restore {}", scene.queue), dump(2));
    ended.failed(&["restored 0 messages", "ACCESS_REFUSED"]);
    assert_eq!((account(&ended).in_doubt, numbers(&scene)?), (0, vec![1, 2]));
    Ok(())
}

#[test]
fn a_bad_line_is_named_with_both_ways_to_go_on() -> Result<()> {
    let (_broker, scene) = in_memory();
    let spoilt = dump(5).replace("\"3\"", "3");
    restore(&scene, "", &*spoilt).failed(&[
        "restored 2 messages",
        "line 4: in \"body\"",
        "`--lines 4-`",
        "`--lines 5-`",
    ]);
    restore(&scene, "--lines 5-", spoilt).quietly();
    restore(&scene, "--lines 4", dump(5)).quietly();
    assert_eq!(numbers(&scene)?, [1, 2, 4, 5, 3]);
    Ok(())
}

#[test]
fn what_the_commands_print_is_restored_however_it_was_saved() -> Result<()> {
    let (_broker, scene) = in_memory();
    let bodies = ["tea", "größe 🍵"];
    for line in ["queue dump", "queue peek --json --count 2", "consume --json --count 2 --queue"] {
        scene.fill(&bodies.join("\n"))?;
        let printed = run(&scene.url, &format!("{line} {}", scene.queue), "");
        printed.succeeded();
        scene.drain()?;
        let text = format!("\u{feff}{}", String::from_utf8(printed.stdout).unwrap().replace('\n', "\r\n\r\n"));
        let utf_16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for (saved, warnings) in
            [(text.clone().into(), 0), (utf_16(u16::to_le_bytes), 1), (utf_16(u16::to_be_bytes), 0)]
        {
            let ended = restore(&scene, "", saved);
            assert_eq!((ended.code, ended.stderr.len()), (Some(0), warnings), "{line}: {:?}", ended.stderr);
            assert_eq!(scene.drain()?, bodies.map(str::as_bytes), "{line}");
        }
    }
    Ok(())
}

#[test]
fn a_cut_dump_is_restored_as_far_as_it_goes_and_reported() -> Result<()> {
    let (_broker, scene) = in_memory();
    let cut = format!("{FIRST_LINE}{}", messages("1\n2"));
    restore(&scene, "", &*cut).failed(&["restored 2 messages", "cut short", "`--lines 4-`"]);
    restore(&scene, "", cut + &dump(1)).gave_up(&["restored 3 messages", "line 1 is cut short"]);
    restore(&scene, "", "").failed(&["the input is empty"]);
    assert_eq!(numbers(&scene)?, [1, 2, 1, 2, 1]);
    Ok(())
}

#[test]
fn messages_that_are_nacked_among_others_are_the_ones_that_remain() -> Result<()> {
    let (broker, scene) = in_memory();
    broker.with(|engine| engine.hold_confirms());
    broker.nack_publishes(2);
    let mut running = begin(&scene.url, &scene, "");
    running.feed(dump(5));
    wait_until("the broker has answered or holds all", || {
        scene.ready() == 3 || running.child.try_wait().unwrap().is_some()
    });
    broker.with(|engine| engine.release_confirms());

    restore(&scene, &account(&running.end()).go_on, dump(5)).quietly();
    let mut arrived = numbers(&scene)?;
    arrived.sort_unstable();
    assert_eq!(arrived, [1, 2, 3, 4, 5]);
    Ok(())
}

#[test]
fn a_queue_that_is_deleted_ends_it_while_stdin_is_idle() -> Result<()> {
    let (_broker, scene) = in_memory();
    let mut running = begin(&scene.url, &scene, "");
    running.type_in(&messages("1"));
    scene.wait_for_ready(1);
    scene.channel.delete_queue(scene.queue.as_str())?;
    running.type_in(&messages("2"));
    running.end().failed(&["restored 1 message ", "deleted", "`--lines 2-`"]);
    Ok(())
}

#[test]
fn a_blocked_broker_ends_it_at_the_timeout_or_a_signal() {
    let (broker, scene) = in_memory();
    broker.raise_alarm("low on disk");
    let mut timed = begin(&scene.url, &scene, "--timeout 4");
    let mut endless = begin(&scene.url, &scene, "--timeout 0");
    timed.feed(dump(20_000));
    endless.feed(dump(20_000));
    endless.wait_for_warning("low on disk");
    endless.signal(Signal::TERM);

    timed.end().gave_up(&["restored 0 messages", "more may have arrived", "timed out", "low on disk"]);
    endless.end().gave_up(&["restored 0 messages", "more may have arrived", "it was stopped", "low on disk"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_large_input_takes_little_memory() {
    let (_broker, scene) = in_memory();
    let mut running = begin(&scene.url, &scene, "");
    let line = messages(&"a".repeat(32 << 10));
    (0..2000).for_each(|_| running.type_in(&line));
    scene.wait_for_ready(2000);

    let status = std::fs::read_to_string(format!("/proc/{}/status", running.child.id())).unwrap();
    let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    assert!(peak.parse::<usize>().unwrap() < 50 << 10, "it took {peak} KiB");
}
