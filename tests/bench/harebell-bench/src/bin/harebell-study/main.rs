//! Measurements that have no peer: each sets harebell beside itself, or beside a limit. It prints Markdown.

mod layers;
mod operator;
mod promptness;
mod recovery;
mod scaling;
mod tap;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use bench_driver::WINDOW;
use clap::{Parser, Subcommand};
use harebell::{Connection, Queue, Result};
use harebell_bench::{confirm, consume};

/// Prints the tables of one broker.
#[derive(Parser)]
struct Arguments {
    /// Runs of each case; the figures are medians.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Does a hundredth of the work, only to show that it can be done.
    #[arg(long)]
    smoke: bool,
    #[command(subcommand)]
    broker: Broker,
}

#[derive(Subcommand)]
enum Broker {
    /// Against the null broker.
    Null { url: String },
    /// Against RabbitMQ.
    Rabbitmq { url: String, tls_url: String },
    /// Pub/sub and routing, against a RabbitMQ that has the management plugin.
    Layers { url: String, management_url: String },
    /// The `harebell` command, against a RabbitMQ that has the management plugin.
    Command { program: PathBuf, url: String, management_url: String },
}

struct Study {
    runs: u32,
    divisor: u64,
}

impl Study {
    fn heading(&self, title: &str) {
        println!("| {title} | First | Second | Second ÷ first |\n|---|---|---|---|");
    }

    /// Measures two cases in turns, and prints their medians as a row.
    fn compare<C>(&self, title: &str, cases: [C; 2], mut measure: impl FnMut(&C) -> Result<Duration>) -> Result<()> {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..self.runs {
            for (case, times) in cases.iter().zip(&mut times) {
                times.push(measure(case)?);
            }
        }
        let [first, second] = times.map(|times| percentile(times, 50));
        println!("| {title} | {} | {} | {:.2} |", show(first), show(second), second.div_duration_f64(first));
        Ok(())
    }
}

fn percentile(mut times: Vec<Duration>, percent: usize) -> Duration {
    times.sort_unstable();
    times[times.len() * percent / 100]
}

fn show(time: Duration) -> String {
    match time.as_nanos() {
        ..1_000 => format!("{} ns", time.as_nanos()),
        1_000..1_000_000 => format!("{:.1} µs", time.as_secs_f64() * 1e6),
        _ => format!("{:.2} ms", time.as_secs_f64() * 1e3),
    }
}

/// The time that `work` takes, divided by `count`.
fn time_each(count: u64, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().div_f64(count as f64))
}

/// Fills a new queue with confirms and empties it again, and gives the time a message for the one or the other.
fn through_queue(url: &str, queue: &Queue, size: usize, count: u64, consuming: bool) -> Result<Duration> {
    let channel = Connection::open(url)?.channel()?;
    channel.declare_queue(queue.clone())?;
    let mut time = time_each(count, || confirm(&channel, queue.name(), &vec![b'x'; size], count, WINDOW))?;
    if consuming {
        time = time_each(count, || consume(&channel, queue.name(), count, |_| Ok(())))?;
    }
    channel.delete_queue(queue.name())?;
    Ok(time)
}

fn on_rabbitmq(study: &Study, url: &str, tls_url: &str) -> Result<()> {
    let (classic, quorum) = (Queue::classic("study.classic"), Queue::quorum("study.quorum"));
    study.heading("RabbitMQ 4.2, time a message");
    for (verb, consuming) in [("confirm", false), ("consume", true)] {
        for (size, label, count) in [(64, "64 B", 20_000), (65_536, "64 KiB", 2_000)] {
            study.compare(&format!("{verb}, {label}: plain TCP, TLS"), [url, tls_url], |url| {
                through_queue(url, &classic, size, count / study.divisor, consuming)
            })?;
        }
        study.compare(&format!("{verb}, 64 B: classic queue, quorum queue"), [&classic, &quorum], |queue| {
            through_queue(url, queue, 64, 20_000 / study.divisor, consuming)
        })?;
    }
    println!();
    recovery::measure(study, "RabbitMQ 4.2", url, true)
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let study = Study { runs: arguments.runs, divisor: if arguments.smoke { 100 } else { 1 } };
    match &arguments.broker {
        Broker::Rabbitmq { url, tls_url } => on_rabbitmq(&study, url, tls_url),
        Broker::Layers { url, management_url } => layers::measure(&study, url, management_url),
        Broker::Command { program, url, management_url } => operator::measure(&study, program, url, management_url),
        Broker::Null { url } => {
            scaling::measure(&study, url)?;
            println!();
            promptness::measure(&study, url)?;
            println!();
            recovery::measure(&study, "Null broker", url, false)
        }
    }
}
