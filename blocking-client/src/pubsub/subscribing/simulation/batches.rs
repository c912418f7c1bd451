//! Stands in for the worker that runs a batch, and takes it apart with the real [`Isolation`] if it fails.

use std::time::{Duration, Instant};

use super::handler::Ending;
use super::report::{require, trace};
use super::world::World;
use crate::pubsub::HandlerError;
use crate::pubsub::subscribing::isolation::Isolation;
use crate::pubsub::subscribing::machine::DeliveryId;

/// A call on a part of the batch is this much quicker than the first.
const SPEED_OF_PARTS: u32 = 20;

/// A message of a batch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Member {
    pub(super) id: DeliveryId,
    pub(super) number: usize,
    /// How it would end if it ran alone.
    pub(super) ending: Ending,
}

impl Member {
    fn is_bad(&self) -> bool {
        matches!(self.ending, Ending::Failed | Ending::FailedForGood)
    }
}

pub(super) struct BatchRun {
    members: Vec<Member>,
    /// `None` once the batch is over.
    isolation: Option<Isolation<Member>>,
    /// Of the call that is running.
    part: Vec<Member>,
    call_ends_at: Instant,
    time_of_a_part: Duration,
    calls: u32,
    /// Those that have been given an end.
    ended: Vec<DeliveryId>,
}

impl BatchRun {
    pub(super) fn begin(members: Vec<Member>, time: Duration, now: Instant) -> BatchRun {
        let mut isolation = Isolation::new(members.clone());
        BatchRun {
            members,
            part: isolation.next_part().expect("a batch is run whole at first"),
            isolation: Some(isolation),
            call_ends_at: now + time,
            time_of_a_part: time / SPEED_OF_PARTS,
            calls: 1,
            ended: Vec::new(),
        }
    }

    pub(super) fn call_ends_at(&self) -> Instant {
        self.call_ends_at
    }

    pub(super) fn is_over(&self) -> bool {
        self.isolation.is_none()
    }

    /// Ends the running call and begins the next. It gives the messages that have an end by that.
    pub(super) fn end_call(
        &mut self,
        is_stopping: bool,
        is_still_in_hand: impl Fn(DeliveryId) -> bool,
        world: &mut World,
    ) -> Vec<(DeliveryId, Ending)> {
        let mut isolation = self.isolation.take().expect("a call is running");
        let part = std::mem::take(&mut self.part);
        if let Some(killer) = part.iter().find(|member| member.ending == Ending::Killed) {
            return vec![(killer.id, Ending::Killed)];
        }
        let mut ended = self.judge(part, &mut isolation, world);
        while self.part.is_empty()
            && !is_stopping
            && let Some(part) = isolation.next_part()
        {
            let (fresh, stale): (Vec<_>, Vec<_>) = part.into_iter().partition(|member| is_still_in_hand(member.id));
            ended.extend(stale.iter().map(|member| (member.id, Ending::Postponed)));
            self.part = fresh;
        }
        if self.part.is_empty() {
            let rest: Vec<_> = isolation.into_rest().map(|member| (member.id, Ending::Postponed)).collect();
            let is_outage = !is_stopping && !rest.is_empty();
            ended.extend(rest);
            self.ended.extend(ended.iter().map(|(id, _)| *id));
            self.check_end(is_outage, world);
        } else {
            self.ended.extend(ended.iter().map(|(id, _)| *id));
            self.isolation = Some(isolation);
            self.calls += 1;
            self.call_ends_at = world.now + self.time_of_a_part;
        }
        ended
    }

    /// The handler names those that are postponed, and fails at the first that is bad.
    fn judge(&self, part: Vec<Member>, isolation: &mut Isolation<Member>, world: &World) -> Vec<(DeliveryId, Ending)> {
        let (named, others): (Vec<_>, Vec<_>) = part.into_iter().partition(|member| member.ending == Ending::Postponed);
        let result = match others.iter().find(|member| member.is_bad()) {
            Some(bad) if bad.ending == Ending::FailedForGood => Err(HandlerError::permanent("bad")),
            Some(_) => Err("bad".into()),
            None => Ok(()),
        };
        let has_succeeded = result.is_ok();
        trace!(world, "call {} on {:?}: {result:?}", self.calls, others.iter().map(|it| it.number).collect::<Vec<_>>());
        let check = |(member, result): (Member, Result<(), HandlerError>)| {
            let number = member.number;
            require!(result.is_err() || has_succeeded, "no message of a call that failed is acked", "{number}");
            require!(result.is_ok() || member.is_bad(), "only the bad messages of a batch fail", "{number}");
            (member.id, member.ending)
        };
        let ended = isolation.add_result(others, result).into_iter().map(check);
        ended.chain(named.iter().map(|member| (member.id, member.ending))).collect()
    }

    fn check_end(&mut self, is_outage: bool, world: &mut World) {
        let size = self.members.len();
        self.ended.sort_unstable();
        let has_one_end_each = self.members.iter().map(|member| &member.id).eq(&self.ended);
        require!(has_one_end_each, "each message of a batch has one end", "{} of {size}", self.ended.len());
        if self.members.iter().filter(|member| member.is_bad()).count() == 1 {
            let most_calls = 2 * size.next_power_of_two().ilog2() + 1;
            require!(self.calls <= most_calls, "one bad message costs few calls", "{} for {size}", self.calls);
            require!(!is_outage, "one bad message is not taken for an outage", "of {size}");
            if self.calls > 1 {
                world.reach("a bad message is isolated");
            }
        }
        if is_outage {
            world.reach("a batch is given up as an outage");
        }
    }
}
