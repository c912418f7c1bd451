//! What all processes of a run share: the plan, the broker, the clock and the ledger.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use harebell_testkit::engine::Engine;

use super::ledger::Ledger;
use super::operator::{self, Operator};
use super::plan::{Plan, QUEUE};
use super::report::Cases;
use crate::Topology;
use crate::pubsub::Preset;

pub(super) struct World {
    pub(super) plan: Plan,
    pub(super) preset: Preset,
    pub(super) topology: Topology,
    pub(super) engine: Engine,
    pub(super) operator: Operator,
    pub(super) ledger: Ledger,
    pub(super) now: Instant,
    pub(super) is_traced: bool,
    pub(super) is_calm: bool,
    pub(super) has_alarm: bool,
    pub(super) refuses_copies: bool,
    pub(super) calm_at: Instant,
    began: Instant,
    cases: Cases,
}

impl World {
    pub(super) fn new(mut plan: Plan, now: Instant, calm_at: Instant, is_traced: bool) -> World {
        let preset = plan.preset();
        let names = preset.names(QUEUE).expect("the topic is valid");
        let mut engine = operator::start_broker(&plan, now);
        World {
            topology: preset.layout.for_subscriber(&names).expect("the queue has a name"),
            preset,
            operator: Operator::connect(&mut engine, now),
            engine,
            ledger: Ledger::new(&mut plan),
            now,
            is_traced,
            is_calm: false,
            has_alarm: false,
            refuses_copies: false,
            calm_at,
            began: now,
            cases: Cases::new(),
            plan,
        }
    }

    pub(super) fn time(&self) -> Duration {
        self.now - self.began
    }

    /// The same as the broker's.
    pub(super) fn wall_clock(&self) -> SystemTime {
        UNIX_EPOCH + self.time()
    }

    pub(super) fn reach(&mut self, case: &'static str) {
        self.cases.insert(case);
    }

    pub(super) fn into_cases(self) -> Cases {
        self.cases
    }
}
