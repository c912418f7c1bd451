//! Finds the bad messages of a batch that has failed, by running its halves.
//!
//! Only a message that fails by itself, or that the handler names, has failed.

use crate::pubsub::error::HandlerError;

/// The parts of one batch that are still to be run.
pub(super) struct Isolation<T> {
    /// The last is next.
    parts: Vec<Vec<T>>,
    /// Of calls that may succeed later. This many more, with no success between, show an outage and not a bad message.
    failures_left: u32,
    most_failures: u32,
    /// The last message has been run alone since then, which tells an outage from a run of bad messages.
    has_tried_far_end: bool,
}

impl<T> Isolation<T> {
    pub(super) fn new(batch: Vec<T>) -> Isolation<T> {
        // Twice the way down to one message.
        let most_failures = 2 * (batch.len().next_power_of_two().ilog2() + 1);
        Isolation { parts: vec![batch], failures_left: most_failures, most_failures, has_tried_far_end: false }
    }

    /// The next part, mostly in the batch's order.
    pub(super) fn next_part(&mut self) -> Option<Vec<T>> {
        if self.failures_left > 0 {
            return self.parts.pop();
        }
        if std::mem::replace(&mut self.has_tried_far_end, true) {
            return None;
        }
        self.parts.iter_mut().find_map(Vec::pop).map(|last| vec![last])
    }

    /// Takes the result of running a part, and gives the messages that have their own by now.
    pub(super) fn add_result(
        &mut self,
        mut part: Vec<T>,
        result: Result<(), HandlerError>,
    ) -> Vec<(T, Result<(), HandlerError>)> {
        let Err(error) = result else {
            self.failures_left = self.most_failures;
            self.has_tried_far_end = false;
            return part.into_iter().map(|message| (message, Ok(()))).collect();
        };
        self.failures_left = self.failures_left.saturating_sub(u32::from(!error.is_permanent()));
        if part.len() < 2 {
            return part.pop().map(|message| (message, Err(error))).into_iter().collect();
        }
        self.parts.push(part.split_off(part.len() / 2));
        self.parts.push(part);
        Vec::new()
    }

    /// Puts back messages of a part that have no result, as when the handler failed after it named the others.
    pub(super) fn run_again(&mut self, part: Vec<T>) {
        self.parts.push(part);
    }

    /// The messages that have no result.
    pub(super) fn into_rest(self) -> impl Iterator<Item = T> {
        self.parts.into_iter().rev().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the number of calls, the messages that failed, and those with no result.
    fn isolate(size: usize, error: fn() -> HandlerError, is_bad: impl Fn(usize) -> bool) -> (usize, Vec<usize>, usize) {
        let mut isolation = Isolation::new((0..size).collect());
        let mut calls = 0;
        let mut ended = Vec::new();
        while let Some(part) = isolation.next_part() {
            calls += 1;
            let result = if part.iter().any(|number| is_bad(*number)) { Err(error()) } else { Ok(()) };
            ended.extend(isolation.add_result(part, result));
        }
        let rest: Vec<_> = isolation.into_rest().collect();
        let mut all: Vec<_> = ended.iter().map(|(number, _)| *number).chain(rest.iter().copied()).collect();
        all.sort_unstable();
        assert!(all.into_iter().eq(0..size), "each message has one end");
        let failed = ended.into_iter().filter(|(_, result)| result.is_err()).map(|(number, _)| number);
        (calls, failed.collect(), rest.len())
    }

    #[test]
    fn one_bad_message_is_found_wherever_it_is() {
        for bad in 0..500 {
            let (calls, failed, rest) = isolate(500, || "bad".into(), |number| number == bad);
            assert!(calls <= 19 && failed == [bad] && rest == 0, "{bad}: {calls} calls, {failed:?}, {rest} left");
        }
    }

    #[test]
    fn an_outage_costs_few_calls_and_few_attempts() {
        let (calls, failed, rest) = isolate(500, || "down".into(), |_| true);
        assert_eq!((calls, failed.len() + rest), (21, 500));
        assert!((1..10).contains(&failed.len()));
    }

    #[test]
    fn a_run_of_bad_messages_is_not_taken_for_an_outage() {
        let (_, failed, rest) = isolate(500, || "bad".into(), |number| number < 200);
        assert_eq!((failed.len(), rest), (200, 0));
    }

    #[test]
    fn permanent_failures_are_never_taken_for_an_outage() {
        let (_, failed, rest) = isolate(500, || HandlerError::permanent("bad"), |number| number < 400);
        assert_eq!((failed.len(), rest), (400, 0));
    }
}
