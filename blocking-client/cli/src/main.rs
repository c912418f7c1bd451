//! The `harebell` command. Data goes to stdout and diagnostics to stderr. A failure ends with one message and the
//! status 1, or 2 if the command line is at fault.

mod arguments;
mod broker;
mod commands;
mod diagnostics;
mod job;
mod json;
mod lines;
mod message_line;
mod output;
mod passwords;
mod progress;
mod question;
mod times;

use std::process::ExitCode;

use clap::CommandFactory;

use arguments::Arguments;

fn main() -> ExitCode {
    let arguments = arguments::parse();
    diagnostics::show_warnings();
    match arguments.command.run(&arguments.broker, Arguments::command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            diagnostics::fail(&error);
            ExitCode::FAILURE
        }
    }
}
