//! `harebell check`.

use anyhow::{Result, bail};
use harebell::admin::{self, Finding};
use serde_json::json;

use super::names::{printable, write_stdout};
use crate::broker::Broker;
use crate::json;

#[derive(clap::Args)]
pub(crate) struct Check {
    /// Print each finding as a JSON object, on a line
    #[arg(long)]
    json: bool,
}

impl Check {
    pub(super) fn run(self, broker: &Broker) -> Result<()> {
        let findings = admin::check(&broker.required_management()?, broker.timeout())?;
        write_stdout(&match self.json {
            true => findings.iter().map(json_line).collect(),
            false if findings.is_empty() => "Found no setting that would lose messages.\n".into(),
            false => findings.iter().map(paragraph).collect::<String>(),
        })?;
        match findings.len() {
            0 => Ok(()),
            1 => bail!("found 1 problem"),
            count => bail!("found {count} problems"),
        }
    }
}

/// The names within its sentences are quoted and escaped already.
fn paragraph(finding: &Finding) -> String {
    format!("{}\n  Problem: {}\n  Fix: {}\n\n", printable(finding.queue()), finding.problem(), finding.fix())
}

fn json_line(finding: &Finding) -> String {
    let object = json!({
        "kind": finding.kind().as_str(),
        "queue": finding.queue(),
        "problem": finding.problem(),
        "fix": finding.fix(),
    });
    json::for_a_terminal(&object) + "\n"
}
