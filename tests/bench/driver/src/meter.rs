//! Wall time, CPU time and peak memory of the whole process.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

use crate::Job;

/// Measures from its start to its report.
#[derive(Debug)]
pub struct Meter {
    start: Instant,
    cpu_at_start: Duration,
    laps: Vec<Duration>,
}

impl Meter {
    /// Starts the clocks.
    pub fn start() -> Self {
        Self { start: Instant::now(), cpu_at_start: cpu_time(), laps: Vec::new() }
    }

    /// The wall time so far.
    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// Records one round trip, which began at `since` and ends now.
    pub fn lap(&mut self, since: Instant) {
        self.laps.push(since.elapsed());
    }

    /// Stops the clocks and prints the line of JSON.
    pub fn report(mut self, job: &Job) {
        let (wall, cpu) = (self.elapsed(), cpu_time() - self.cpu_at_start);
        let mut line = json!({
            "msgs_per_s": job.count as f64 / wall.as_secs_f64(),
            "cpu_us_per_msg": micros(cpu) / job.count as f64,
            "peak_rss_mib": peak_rss_mib(),
        });
        if !self.laps.is_empty() {
            self.laps.sort_unstable();
            for (key, percent) in [("p50_us", 50), ("p99_us", 99)] {
                line[key] = micros(self.laps[self.laps.len() * percent / 100]).into();
            }
        }
        println!("{line}");
    }
}

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

/// User and system time of all threads.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("CPU time is not negative")
}

/// VmHWM rather than `ru_maxrss`, which starts at the parent process's size.
fn peak_rss_mib() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").expect("the benchmark needs Linux's /proc");
    peak_rss_mib_in(&status).expect("/proc/self/status has no VmHWM")
}

/// The peak memory in the text of a process's `/proc/PID/status`.
pub fn peak_rss_mib_in(status: &str) -> Option<f64> {
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")?.trim().parse().ok());
    kib.map(|kib: f64| kib / 1024.0)
}
