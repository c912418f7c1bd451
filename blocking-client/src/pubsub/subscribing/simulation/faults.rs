//! What happens to the processes, the network and the broker, and when.

use std::time::{Duration, Instant};

use super::ledger::End;
use super::operator;
use super::plan::{DEAD_QUEUE, Fault, Plan, User, millis, pick};
use super::process::Process;
use super::report::trace;
use super::world::World;

/// The faults of a run, the last one first.
pub(super) fn schedule(plan: &mut Plan, mut time: Instant) -> Vec<(Instant, Fault)> {
    let mut faults = Vec::new();
    for _ in 0..plan.faults {
        let gap = plan.fault_gap.as_millis() as u64;
        time += millis(plan.rng.u64(gap..3 * gap));
        faults.push((time, pick(&mut plan.rng, &plan.fault_kinds)));
    }
    faults.reverse();
    faults
}

impl World {
    pub(super) fn inject(&mut self, fault: Fault, process: &mut Process) {
        trace!(self, "{fault:?} at {}", process.name);
        let has_workers = self.plan.user == User::Workers;
        match fault {
            Fault::Crash => process.end(End::Crash, self),
            Fault::Cut => process.cut(false, self),
            Fault::HalfOpen => process.cut(true, self),
            Fault::Silence => process.silence(self.length_of_silence(), self),
            Fault::CutCopier => process.cut_copier(self),
            Fault::Stop => process.stop(self),
            Fault::StopInSilence => {
                process.silence(millis(30_000), self);
                process.stop(self);
            }
            Fault::PauseOrResume if has_workers => process.set_paused(!process.is_paused(), self),
            Fault::ChangeWorkers if has_workers => {
                // A single active consumer keeps its prefetch, even for more workers than that allows.
                let most = if self.plan.has_single_consumer { 40 } else { 8 };
                process.set_workers(self.plan.rng.usize(1..=most), self);
            }
            Fault::Alarm => self.set_alarm(!self.has_alarm),
            Fault::RefuseCopies => self.refuse_copies(!self.refuses_copies),
            Fault::DeleteDeadQueue if self.engine.queue(DEAD_QUEUE).is_some() => {
                self.note_erased_letters();
                self.operator.delete_dead_queue(&mut self.engine, self.now);
            }
            Fault::PauseOrResume | Fault::ChangeWorkers | Fault::DeleteDeadQueue => {}
        }
    }

    /// Ends every fault that lasts.
    pub(super) fn calm_down(&mut self, processes: &mut [Process]) {
        trace!(self, "calm");
        self.is_calm = true;
        self.set_alarm(false);
        if self.refuses_copies {
            self.refuse_copies(false);
        }
        if let Some(policy) = self.plan.policy {
            operator::end_policy(&mut self.engine, policy);
        }
        self.operator.declare(self.topology.queues(), &mut self.engine, self.now);
        for process in processes.iter_mut().filter(|process| process.is_paused()) {
            process.set_paused(false, self);
        }
    }

    fn length_of_silence(&mut self) -> Duration {
        millis(pick(&mut self.plan.rng, &[300, 3000, 15_000, 100_000]))
    }

    fn set_alarm(&mut self, has_alarm: bool) {
        self.has_alarm = has_alarm;
        if has_alarm { self.engine.raise_alarm("low on memory") } else { self.engine.clear_alarm() }
    }

    fn refuse_copies(&mut self, refuses: bool) {
        self.refuses_copies = refuses;
        operator::allow_copies(&mut self.engine, !refuses);
    }
}
