//! Going through the messages that wait in a queue, to show, move or remove them. Dead letters and the operator's jobs
//! are built on it.
//!
//! Messages are taken a window at a time, and no more than were asked for. One leaves its queue only if it is
//! to be removed, or once the broker has confirmed a copy of it.

mod choice;
mod copies;
mod holder;
mod pass;
mod plan;
mod probe;
mod reader;
mod returns;
mod room;
mod source;
mod stream;
mod targets;
mod transfer;
mod window;

use std::ops::ControlFlow;

pub(crate) use self::choice::Choice;
use self::pass::Pass;
pub(crate) use self::plan::Purpose;
use self::plan::{Found, Plan};
pub(crate) use self::probe::exists;
#[cfg(feature = "dump")]
pub(crate) use self::probe::is_stream;
pub(crate) use self::source::Source;
pub(crate) use self::targets::Targets;
pub(crate) use self::transfer::{Copier, Transfer};
use crate::{Delivery, Result};

/// Shows the chosen messages, and leaves them all. Gives false if the watcher broke off.
pub(crate) fn look(
    source: &Source,
    purpose: Purpose,
    mut choice: Choice<'_>,
    visit: &mut dyn FnMut(&Delivery) -> ControlFlow<()>,
) -> Result<bool> {
    let plan = match Plan::find(source, purpose)? {
        Found::Queue(plan) => plan,
        Found::Stream if purpose == Purpose::List => return Err(plan::is_a_stream()),
        Found::Stream => return stream::look(source, &mut choice, visit),
    };
    Pass::run(source, plan, |pass| {
        while choice.wanted() > 0 && pass.has_more() {
            if !pass.report(choice.wanted()) {
                return Ok(false);
            }
            let window = pass.take(choice.wanted())?;
            if pass.can_ask_ahead() {
                pass.ask_ahead(choice.wanted_beyond(window.len() as u32));
            }
            pass.keep_and_show(window, &mut |message| choice.show(message, visit))?;
        }
        pass.check_none_missed().map(|()| true)
    })
}

/// Takes the chosen messages out of the queue.
pub(crate) fn transfer(source: &Source, purpose: Purpose, transfer: &mut Transfer<'_>) -> Result<()> {
    match Plan::find(source, purpose)? {
        Found::Queue(plan) => Pass::run(source, plan, |pass| transfer.run(pass)),
        Found::Stream => Err(plan::is_a_stream()),
    }
}
