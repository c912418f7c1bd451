//! Asking before something is deleted.

use std::io::{self, IsTerminal, Write};
use std::thread;

use anyhow::{Context, Result, ensure};
use crossbeam_channel::{bounded, select};

use crate::output::Output;

/// Fails if there is nobody to ask. `action` follows "to", as in "delete dead letters".
pub(crate) fn require_terminal(action: &str) -> Result<()> {
    let can_ask = io::stdin().is_terminal() && io::stderr().is_terminal();
    ensure!(can_ask, "there is no terminal to ask on: to {action} without a question, add --yes");
    Ok(())
}

/// Anything but yes is no.
pub(crate) fn ask(question: &str) -> Result<bool> {
    write!(io::stderr(), "{question} [y/N] ").context("can't ask")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context("can't read the answer")?;
    if !answer.ends_with('\n') {
        end_line();
    }
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}

/// For a command that handles Ctrl-C itself, which is then a no.
pub(crate) fn ask_unless_stopped(question: String, output: &Output) -> Result<bool> {
    let (answered, answer) = bounded(1);
    thread::spawn(move || answered.send(ask(&question)));
    select! {
        recv(answer) -> answer => answer?,
        recv(output.stop()) -> _ => {
            end_line();
            Ok(false)
        }
    }
}

/// Ctrl-C and Ctrl-D leave the cursor behind the question.
fn end_line() {
    let _ = writeln!(io::stderr());
}
