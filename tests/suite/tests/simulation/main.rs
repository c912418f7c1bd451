//! The core's session against the in-memory broker, on a virtual clock, with no thread, socket or sleep.
//!
//! The suite's README says what is checked and how to run more seeds.

mod app;
mod commands;
mod faults;
mod first_publish;
mod ledger;
mod model;
mod nacked_channels;
mod network;
mod random;
mod report;
mod script;
mod signals;
mod transfer;
mod verdict;
mod world;

use std::ops::Range;

use network::{Cut, Direction};
use report::Tally;

const SEEDS: &str = "HAREBELL_SEEDS";
const USUAL_SEEDS: Range<u64> = 0..4000;
/// Each reaches a race that the usual seeds miss, for as long as the operations and faults are drawn as they are.
const RARE_SEEDS: &[u64] = &[10472, 26662, 87108, 434750];

/// What random runs must come across, or else passing them would say little.
const CASES: &[&str] = &[
    "a binding beyond doubt is checked after a recovery",
    "a call is abandoned",
    "a call is interrupted",
    "a channel is reopened after an error",
    "a channel publishes on a side channel",
    "a commit is interrupted",
    "a consumer is checked after a recovery",
    "a hook decides",
    "a link breaks at a chosen byte",
    "a publish is acked",
    "a publish is left unknown",
    "a publish is nacked",
    "a publish is returned",
    "a publish is sent again",
    "a server-named queue is renamed",
    "a set-up hook runs",
    "a stale receipt meets a reopened channel",
    "a stream is read on after a recovery",
    "a stuck channel is replaced",
    "a transaction is committed",
    "a transaction is lost",
    "an attempt fails",
    "replay meets a lock",
    "replay meets a stream with no local replica",
    "replay meets an exclusive consumer",
    "replay retries what closes the connection",
    "replay skips what closes the connection",
    "replay skips what is missing or down",
    "replay stalls",
    "something skipped is restored",
    "the broker cancels a consumer",
    "the connection is blocked",
];

/// Every cut of a link that carries this many bytes up and down.
fn cuts(carried: [usize; 2], half_open: bool) -> impl Iterator<Item = Cut> {
    let along =
        move |direction| (0..=carried[direction as usize]).map(move |offset| Cut { direction, offset, half_open });
    along(Direction::Up).chain(along(Direction::Down))
}

fn assert_reached(tally: &Tally, cases: &[&str], runs: u64) {
    println!("{} runs: {:#?}", tally.runs, tally.cases);
    for case in cases {
        assert!(tally.cases.get(case).is_some_and(|count| *count >= runs), "in under {runs} runs, {case}");
    }
}

#[test]
fn a_conversation_survives_a_cut_at_every_byte() {
    let (whole, mut tally) = (script::run(&[]).marks.pop().expect("it has steps"), Tally::default());
    for cut in cuts(whole, false).chain(cuts(whole, true)) {
        tally.add(format_args!("{cut:?}"), || script::run(&[cut]).cases);
    }
    tally.assert_clean();
    assert_reached(&tally, &["a link breaks at a chosen byte"], tally.runs);
    let cases = ["a publish is sent again", "a transaction is lost", "a stale receipt meets a reopened channel"];
    assert_reached(&tally, &cases, 10);
}

#[test]
fn a_recovery_survives_a_cut_at_every_byte() {
    let (marks, mut tally) = (script::run(&[]).marks, Tally::default());
    // Just short of the end of the steps that publish at least once and that commit, so that most is at stake.
    for (step, half_open) in [(12, false), (14, true)] {
        let first = Cut { direction: Direction::Up, offset: marks[step][0] - 1, half_open };
        for second in cuts(script::run(&[first]).recovery.expect("it recovers"), half_open) {
            tally.add(format_args!("{first:?}, then {second:?}"), || script::run(&[first, second]).cases);
        }
    }
    tally.assert_clean();
    assert_reached(&tally, &["an attempt fails", "a publish is sent again", "a server-named queue is renamed"], 1000);
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var(SEEDS) else { return USUAL_SEEDS };
    let number = |part: &str| part.trim().parse::<u64>().unwrap_or_else(|_| panic!("{SEEDS} is not like 7 or 0..1000"));
    let seeds = text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(a, b)| number(a)..number(b));
    assert!(!seeds.is_empty(), "{SEEDS} names no seed");
    seeds
}

#[test]
fn rare_runs_keep_every_rule() {
    let mut tally = Tally::default();
    for seed in RARE_SEEDS {
        tally.add(format_args!("{SEEDS}={seed}"), || random::run(*seed, false));
    }
    tally.assert_clean();
}

#[test]
fn random_runs_keep_every_rule() {
    let (seeds, mut tally) = (seeds(), Tally::default());
    let traced = seeds.end - seeds.start == 1;
    seeds.for_each(|seed| tally.add(format_args!("{SEEDS}={seed}"), || random::run(seed, traced)));
    tally.assert_clean();
    if tally.runs >= USUAL_SEEDS.end {
        assert_reached(&tally, CASES, tally.runs / 1000);
    }
}
