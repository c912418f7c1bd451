//! The command's long jobs on a queue, beside a plain consumer and a confirming publisher of the same messages.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use bench_driver::WINDOW;
use harebell::{Channel, Connection, Message, Queue, Result, Value, table};
use harebell_bench::consume;

use crate::layers::pipelined;
use crate::{Study, percentile, time_each};

const WORK: &str = "study.orders";
const DEAD: &str = "study.orders.dead";

/// What a job is set beside.
#[derive(Clone, Copy)]
enum Plain {
    Consumer,
    Publisher,
}

/// The last two go together: the dump is what is restored.
const JOBS: [(&str, &str, Plain); 5] = [
    ("dead list", WORK, Plain::Consumer),
    ("dead replay", WORK, Plain::Publisher),
    ("queue move", "study.orders.dead study.orders", Plain::Publisher),
    ("queue dump", DEAD, Plain::Consumer),
    ("queue restore", WORK, Plain::Publisher),
];

struct Bench<'a> {
    channel: Channel,
    count: u64,
    program: &'a Path,
    url: &'a str,
    management_url: &'a str,
}

pub(crate) fn measure(study: &Study, program: &Path, url: &str, management_url: &str) -> Result<()> {
    let channel = Connection::open(url)?.channel()?;
    let bench = Bench { channel, count: 100_000 / study.divisor, program, url, management_url };
    let without_limit = |name| Queue::quorum(name).delivery_limit(i32::MAX as u32);
    println!("| Command | Queues | Its rate | Beside | That one's rate | Ratio | Peak memory |");
    println!("|---|---|---|---|---|---|---|");
    for (kind, queues) in [("classic", [WORK, DEAD].map(Queue::classic)), ("quorum", [WORK, DEAD].map(without_limit))] {
        for (job, names, plain) in JOBS {
            let (mut plain_times, mut times, mut peak) = (Vec::new(), Vec::new(), 0.0);
            for _ in 0..study.runs {
                plain_times.push(bench.with_queues(&queues, || bench.run_plain(plain))?);
                times.push(bench.with_queues(&queues, || bench.run_job(job, names, &mut peak))?);
            }
            let [rate, plain_rate] = [times, plain_times].map(|times| 1e-3 / percentile(times, 50).as_secs_f64());
            let beside = if matches!(plain, Plain::Consumer) { "a consumer" } else { "a publisher" };
            let rates = format!("{rate:.1} k/s | {beside} | {plain_rate:.1} k/s | {:.2}", rate / plain_rate);
            println!("| `{job}` | {kind} | {rates} | {peak:.0} MiB |");
        }
    }
    Ok(())
}

impl Bench<'_> {
    fn with_queues(&self, queues: &[Queue], measure: impl FnOnce() -> Result<Duration>) -> Result<Duration> {
        queues.iter().try_for_each(|queue| self.channel.declare_queue(queue.clone()).map(drop))?;
        let time = measure()?;
        queues.iter().try_for_each(|queue| self.channel.delete_queue(queue.name()).map(drop))?;
        Ok(time)
    }

    fn fill(&self) -> Result<()> {
        let death = table! { "queue" => WORK, "reason" => "rejected", "count" => 1i64, "time" => Value::Timestamp(60) };
        let headers = table! { "customer" => 42, "x-death" => [Value::from(death)] };
        let letter = Message::new(&[b'x'; 256]).headers(headers).to(DEAD);
        let send = |number: u64| self.channel.publish(letter.clone().message_id(number.to_string()));
        pipelined(self.count, WINDOW, send, |confirmation| confirmation.wait())
    }

    fn run_plain(&self, plain: Plain) -> Result<Duration> {
        let publishing = time_each(self.count, || self.fill())?;
        match plain {
            Plain::Publisher => Ok(publishing),
            Plain::Consumer => time_each(self.count, || consume(&self.channel, DEAD, self.count, |_| Ok(()))),
        }
    }

    /// The time is that of the whole process, whose output goes to a file. `peak` is in MiB.
    fn run_job(&self, job: &str, names: &str, peak: &mut f64) -> Result<Duration> {
        let file = self.program.with_file_name("study-output");
        let mut command = Command::new(self.program);
        command.args(job.split(' ')).args(names.split(' '));
        command.args(["--url", self.url, "--management-url", self.management_url]);
        if job == "queue restore" {
            command.stdin(File::open(&file).expect("the dump is there")).stdout(Stdio::null());
        } else {
            self.fill()?;
            command.stdout(File::create(&file).expect("the folder is writable"));
        }
        let time = time_each(self.count, || {
            *peak = peak.max(run(&mut command));
            Ok(())
        })?;
        let holder = if matches!(job, "dead list" | "queue dump") { DEAD } else { WORK };
        assert_eq!(u64::from(self.channel.inspect_queue(holder)?.message_count()), self.count);
        Ok(time)
    }
}

/// Gives the peak memory in MiB, as last seen. `ru_maxrss` would start at the size of this process.
fn run(command: &mut Command) -> f64 {
    let mut child = command.spawn().expect("the command is built");
    let mut peak = 0.0;
    while child.try_wait().expect("it is our child").is_none() {
        let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        peak = bench_driver::peak_rss_mib_in(&status).unwrap_or(peak);
        thread::sleep(Duration::from_millis(5));
    }
    assert!(child.wait().is_ok_and(|status| status.success()), "{command:?} failed");
    peak
}
