//! Runs subscribers' machines and sessions against the in-memory broker on a virtual clock, with no thread, socket or
//! sleep. A run is a function of its seed. `tests/suite/README.md` lists the rules and the commands.
//!
//! Each file uses only those in the rows below its own, and those to its right:
//!
//! | Layer | Files |
//! |---|---|
//! | The loop | `run`, `faults` |
//! | A subscriber | `process`, `subscription`, `batches`, `watch`, `copier` |
//! | The rules | `attempts`, `journal`, `deaths`, `delays`, `losses`, `handler` |
//! | What they share | `world`, `ledger`, `operator`, `client` |
//! | The start and the end | `plan`, `report` |

mod attempts;
mod batches;
mod client;
mod copier;
mod deaths;
mod delays;
mod faults;
mod handler;
mod journal;
mod ledger;
mod losses;
mod operator;
mod plan;
mod process;
mod report;
mod run;
mod subscription;
mod watch;
mod world;

use std::ops::Range;

use self::plan::Plan;
use self::report::Tally;
use self::run::Run;

const SEEDS: &str = "HAREBELL_SEEDS";
const USUAL_SEEDS: Range<u64> = 0..400;

/// Each must come up in one run of 200.
const CASES: &[&str] = &[
    "a bad message is isolated",
    "a batch is full",
    "a batch is given up as an outage",
    "a delayed message expires",
    "a delayed message outlives a delay longer than its expiration",
    "a batch is not waited for any longer",
    "a key waits for a message that has failed",
    "a message is postponed",
    "order by key is kept across a return",
    "a consumer is restarted",
    "a consumer leaves without a cancel",
    "a copy is blocked by an alarm",
    "a copy is nacked",
    "a copy is refused",
    "a dead letter comes back",
    "a dead-letter queue is declared again",
    "a delivery times out",
    "a handler is overdue at a stop",
    "a letter is left to the broker",
    "a letter says why",
    "a message is renewed",
    "a message that kills dies at the limit",
    "a result comes too late",
    "a stop meets a silent broker",
    "a stream's message is skipped",
    "a suspect keeps its count",
    "all of several workers run at once",
    "an inbox's user holds 100",
    "order is kept across a stop",
];

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var(SEEDS) else { return USUAL_SEEDS };
    let number = |part: &str| part.trim().parse::<u64>().unwrap_or_else(|_| panic!("{SEEDS} is not like 7 or 0..1000"));
    let seeds = text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(a, b)| number(a)..number(b));
    assert!(!seeds.is_empty(), "{SEEDS} names no seed");
    seeds
}

#[test]
fn random_runs_keep_every_rule() {
    let seeds = seeds();
    let mut tally = Tally::default();
    let is_traced = seeds.end - seeds.start == 1;
    seeds.for_each(|seed| tally.add(format_args!("{SEEDS}={seed}"), || Run::new(Plan::of(seed), is_traced).play()));
    println!("{} runs: {:#?}", tally.runs, tally.cases);
    tally.assert_clean();
    if tally.runs >= USUAL_SEEDS.end {
        tally.assert_reached(CASES, tally.runs / 200);
    }
}
