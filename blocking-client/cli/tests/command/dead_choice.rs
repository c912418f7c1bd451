//! Summing dead letters up, and choosing among them.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use harebell::{Message, Queue, Result, Value, table};
use harebell_suite::{Subject, on_every_broker};
use harebell_testkit::Broker;
use serde_json::{Value as Json, json};

use crate::graveyard::{Graveyard, as_a_preset_declares, bodies_in, lines, management_option};
use crate::rig::{command, numbered};
use crate::terminal::Terminal;

on_every_broker!(
    summary_groups_by_error_and_handler,
    each_option_chooses_its_letters,
    the_chosen_are_replayed_or_dropped_and_the_others_keep_their_order,
);

/// Five letters. The first four died in the first minutes of 1970, and the last just now.
fn with_letters(subject: &Subject) -> Result<Graveyard> {
    let yard = Graveyard::new(subject, Queue::durable, as_a_preset_declares)?;
    let (queue, now) = (yard.work.queue.as_str(), SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs());
    for (number, customer, failure, time) in [
        (1, 42, Some(("pay", "Card declined")), 60),
        (2, 7, Some(("ship", "no\x1b[2J address")), 120),
        (3, 42, None, 180),
        (4, 7, Some(("pay", "Card declined")), 240),
        (5, 42, Some(("ship", "Card declined")), now),
    ] {
        let reason = if failure.is_some() { "rejected" } else { "expired" };
        let death = table! { "queue" => queue, "reason" => reason, "count" => 1i64, "time" => Value::Timestamp(time) };
        let mut headers = table! { "customer" => customer, "x-death" => [Value::from(death)] };
        if let Some((handler, error)) = failure {
            headers.insert("x-harebell-failed-at", (time * 1000).to_string());
            headers.insert("x-harebell-failed-attempts", "1");
            headers.insert("x-harebell-failed-error", error);
            headers.insert("x-harebell-failed-handler", handler);
            headers.insert("x-harebell-failed-queue", queue);
        }
        let letter = Message::new(number.to_string()).message_id(format!("id{number}")).headers(headers);
        yard.dead.channel.publish(letter.to(&yard.dead.queue))?.wait()?;
    }
    Ok(yard)
}

fn summary_groups_by_error_and_handler(subject: &Subject) -> Result<()> {
    let yard = with_letters(subject)?;
    let times = |first, last| format!("first=1970-01-01T00:0{first}:00Z last=1970-01-01T00:0{last}:00Z");
    let text = yard.run("summary --count 4").quietly();
    let mut groups: Vec<_> = text.lines().collect();
    groups[1..].sort_unstable();
    assert_eq!(
        groups,
        [
            format!(r#"count=2 {} handler="pay" error="Card declined""#, times(1, 4)),
            format!(r#"count=1 {} handler="ship" error="no\u{{1b}}[2J address""#, times(2, 2)),
            format!("count=1 {} reason=expired", times(3, 3)),
        ]
    );
    let text = yard.run("summary --json").quietly();
    let groups: Vec<Json> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let largest = [&groups[0]["count"], &groups[0]["handler"], &groups[0]["first"], &groups[0]["last"]];
    assert_eq!((groups.len(), largest), (4, [&json!(2), &json!("pay"), &json!(60), &json!(240)]));
    assert_eq!(yard.listed_bodies(), numbered(5));
    Ok(())
}

fn each_option_chooses_its_letters(subject: &Subject) -> Result<()> {
    let yard = with_letters(subject)?;
    for (options, chosen) in [
        ("--id id2", "2"),
        ("--id id4 --id id1", "14"),
        ("--id id", ""),
        ("--header customer=42", "135"),
        ("--header customer=4", ""),
        ("--error DECLINED", "145"),
        ("--error expired", "3"),
        ("--since 1h", "5"),
        ("--since 1970-01-01T00:03:00Z", "345"),
        ("--count 2", "12"),
        ("--header customer=42 --error declined", "15"),
        ("--error declined --count 2", "14"),
    ] {
        let listed = bodies_in(&yard.run(&format!("list --json {options}")).quietly());
        assert_eq!(listed.replace('\n', ""), chosen, "{options}");
    }
    for wrong in ["--since soon", "--count 0", "--header customer", "--id=", "--error="] {
        assert_eq!(yard.run(&format!("drop --yes {wrong}")).code, Some(2), "{wrong}");
    }
    assert_eq!(yard.listed_bodies(), numbered(5));
    Ok(())
}

fn the_chosen_are_replayed_or_dropped_and_the_others_keep_their_order(subject: &Subject) -> Result<()> {
    // So many that they are held on several channels.
    const COUNT: usize = 6000;
    let with_remainder = |remainders: &[usize]| -> String {
        (0..COUNT).filter(|number| remainders.contains(&(number % 4))).map(|number| format!("{number}\n")).collect()
    };
    type Declare = fn(String) -> Queue;
    let cases: [(Declare, bool); 3] = [(Queue::durable, false), (as_a_preset_declares, true), (Queue::quorum, false)];
    for (declare, has_api) in cases {
        let yard = Graveyard::new(subject, Queue::durable, declare)?;
        for number in 0..COUNT {
            let letter = Message::new(number.to_string()).header("customer", (number % 4) as i32);
            yard.dead.channel.publish(letter.to(&yard.dead.queue))?;
        }
        yard.dead.channel.wait_for_confirms()?;
        let mut api = String::new();
        if has_api {
            management_option(subject, &yard.work.queue);
            api = management_option(subject, &yard.dead.queue);
        }
        let run = |line: &str| yard.run(&format!("{line} {api}")).quietly();

        assert!(run("replay --header customer=1 --count 10").starts_with("moved 10 dead letters"));
        assert!(run("replay --header customer=1").starts_with("moved 1490 dead letters"));
        let deleted = format!("deleted 1500 dead letters from \"{}\"\n", yard.dead.queue);
        assert_eq!(run("drop --yes --header customer=2"), deleted);
        assert!(lines(yard.work.drain()?) == with_remainder(&[1]));
        assert!(lines(yard.dead.drain()?) == with_remainder(&[0, 3]));
    }
    Ok(())
}

#[test]
fn a_dry_run_shows_the_chosen_and_changes_nothing() -> Result<()> {
    let yard = with_letters(&Subject::InMemory(Broker::new()))?;
    let listed = yard.run("list --header customer=7").quietly();
    let going: String = listed.lines().map(|line| format!("to=\"{}\" {line}\n", yard.work.queue)).collect();
    assert_eq!(yard.run("replay --dry-run --header customer=7").quietly(), going + "would move 2 dead letters\n");
    assert_eq!(yard.run("drop --dry-run --header customer=7").quietly(), listed + "would delete 2 dead letters\n");
    yard.run("drop").failed(&["--yes"]);
    assert_eq!((yard.work.ready(), yard.listed_bodies()), (0, numbered(5)));
    Ok(())
}

#[test]
fn drop_shows_what_would_go_and_asks() -> Result<()> {
    let yard = with_letters(&Subject::InMemory(Broker::new()))?;
    let line = format!("dead drop {} --error declined", yard.work.queue);
    for (answer, code, left) in [("\n", 1, "1\n2\n3\n4\n5\n"), ("Yes\n", 0, "2\n3\n")] {
        let (ended_with, shown) = Terminal::open().run(command(&yard.work.url, &line), answer);
        assert!(shown.contains("count=2 ") && shown.contains("Delete 3 dead letters from"), "{shown}");
        assert_eq!((ended_with, &*yard.listed_bodies()), (Some(code), left));
    }
    Ok(())
}

#[test]
fn a_replay_is_no_faster_than_its_rate() -> Result<()> {
    let yard = Graveyard::new(&Subject::InMemory(Broker::new()), Queue::durable, Queue::durable)?;
    yard.dead.fill(&numbered(101))?;
    let start = Instant::now();
    assert!(yard.run("replay --rate 100").quietly().starts_with("moved 101 "));
    assert!(start.elapsed() >= Duration::from_millis(950));
    Ok(())
}
