//! Which messages a job is for.

use std::ops::ControlFlow;

use crate::Delivery;

pub(crate) struct Choice<'a> {
    test: Option<&'a dyn Fn(&Delivery) -> bool>,
    /// How many more may be chosen.
    left: u32,
}

impl<'a> Choice<'a> {
    pub(crate) fn new(most: Option<u32>, test: Option<&'a dyn Fn(&Delivery) -> bool>) -> Choice<'a> {
        Choice { test, left: most.unwrap_or(u32::MAX) }
    }

    /// Whether messages may be passed over.
    pub(super) fn is_selective(&self) -> bool {
        self.test.is_some()
    }

    /// The most messages that it is worth taking from the queue.
    pub(super) fn wanted(&self) -> u32 {
        if self.is_selective() && self.left > 0 { u32::MAX } else { self.left }
    }

    /// The same, beyond so many that have been taken but not yet looked at.
    pub(super) fn wanted_beyond(&self, in_hand: u32) -> u32 {
        self.wanted().saturating_sub(in_hand)
    }

    pub(super) fn takes(&mut self, message: &Delivery) -> bool {
        let is_chosen = self.left > 0 && self.test.is_none_or(|test| test(message));
        self.left -= u32::from(is_chosen);
        is_chosen
    }

    pub(super) fn show(&mut self, message: &Delivery, visit: &mut dyn FnMut(&Delivery) -> ControlFlow<()>) {
        if self.takes(message) && visit(message).is_break() {
            self.end();
        }
    }

    pub(super) fn end(&mut self) {
        self.end_after(0);
    }

    pub(super) fn end_after(&mut self, messages: u32) {
        self.left = self.left.min(messages);
    }
}
