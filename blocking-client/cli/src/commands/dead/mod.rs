//! `harebell dead`.

mod letters;

use std::num::NonZeroU32;

use anyhow::{Result, bail, ensure};
use harebell::Connection;
use harebell::pubsub::{DeadLetters, LetterGroup};

use self::letters::Letters;
use crate::broker::Broker;
use crate::job::{Job, counted, report};
use crate::output::Output;
use crate::{json, message_line, question};

#[derive(clap::Args)]
pub(crate) struct Dead {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Count the dead letters by error and handler, the largest group first
    Summary {
        /// Print each group as a JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        letters: Letters,
    },
    /// Print each dead letter on a line, with why it died, and leave them all where they are
    List {
        /// Print each as a JSON object, with its whole body, properties and headers
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        letters: Letters,
    },
    /// Move dead letters back to their queue; each is removed only once its copy is confirmed
    Replay {
        /// Move them to this queue, wherever they came from
        #[arg(long, value_name = "QUEUE")]
        to: Option<String>,
        /// Send at most this many a second
        #[arg(long, value_name = "N")]
        rate: Option<NonZeroU32>,
        /// Only print the letters, each with the queue that it would go to
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        letters: Letters,
    },
    /// Delete dead letters for good
    Drop {
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
        /// Only print the letters that would be deleted
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        letters: Letters,
    },
}

impl Dead {
    pub(crate) fn run(self, broker: &Broker) -> Result<()> {
        let (Action::Summary { letters, .. }
        | Action::List { letters, .. }
        | Action::Replay { letters, .. }
        | Action::Drop { letters, .. }) = &self.action;
        if let Action::Drop { yes: false, dry_run: false, .. } = self.action {
            question::require_terminal("delete dead letters")?;
        }
        let connection = broker.connect_for_job("dead")?;
        let dead = letters.open(broker, &connection)?;
        let mut command = DeadCommand { output: Output::open()?, connection: &connection, dead };
        let result = match &self.action {
            Action::Summary { json, .. } => command.summary(*json),
            Action::List { json, .. } => command.list(*json).map(drop),
            Action::Replay { to, rate, dry_run, .. } => {
                let to = to.as_deref().map(|queue| broker.queue(queue)).or(letters.work_queue(broker));
                command.dead = to.iter().fold(command.dead, DeadLetters::to);
                command.dead = rate.iter().copied().fold(command.dead, DeadLetters::rate);
                if *dry_run { command.preview_replay() } else { command.replay(to.as_deref()) }
            }
            Action::Drop { dry_run: true, .. } => command.preview_drop(),
            Action::Drop { yes: true, .. } => command.drop(),
            Action::Drop { .. } => command.ask_and_drop(letters),
        };
        // The broker has taken every settlement, so nothing is lost if the close fails.
        broker.disconnect(&connection);
        result
    }
}

struct DeadCommand<'a> {
    output: Output,
    connection: &'a Connection,
    dead: DeadLetters,
}

impl DeadCommand<'_> {
    /// Also says whether the work came to its end.
    fn job<T: Send>(
        &mut self,
        verb: &str,
        work: impl FnOnce(&DeadLetters, &Job) -> harebell::Result<T> + Send,
    ) -> Result<(T, bool)> {
        let dead = self.dead.clone();
        Job::run(&mut self.output, &[self.connection], verb, |job| {
            let value = work(&dead.watch(job.watcher()), job)?;
            Ok((value, !job.was_cut_short()))
        })
    }

    fn summary(&mut self, as_json: bool) -> Result<()> {
        let (summary, is_whole) = self.job("Reading", |dead, _| dead.summary())?;
        ensure!(is_whole, "it was stopped before it had read every letter");
        let line = |group| if as_json { json::for_a_terminal(&json::group(group)) } else { group_line(group) };
        let lines: String = summary.groups().iter().map(|group| line(group) + "\n").collect();
        self.output.write(lines.into_bytes())?;
        if summary.others() > 0 {
            log::warn!("there are too many groups, so {} are in none", counted(summary.others(), "letter"));
        }
        Ok(())
    }

    /// Gives how many it printed, unless it was stopped.
    fn list(&mut self, as_json: bool) -> Result<Option<u32>> {
        let mut count = 0;
        let ((), is_whole) = self.job("Reading", |dead, job| {
            dead.list(|delivery| {
                let letter = dead.describe(delivery);
                count += 1;
                job.print(&match as_json {
                    true => json::for_a_terminal(&json::letter(&letter, delivery)),
                    false => message_line::letter(&letter, delivery),
                })
            })
        })?;
        Ok(is_whole.then_some(count))
    }

    fn preview_replay(&mut self) -> Result<()> {
        let (mut going, mut staying) = (0, 0);
        let ((), is_whole) = self.job("Reading", |dead, job| {
            dead.preview_replay(|delivery, target| {
                *(if target.is_ok() { &mut going } else { &mut staying }) += 1;
                let target =
                    target.map_or_else(|why| format!("stays={:?}", why.to_string()), |to| format!("to={to:?}"));
                job.print(&format!("{target} {}", message_line::letter(&dead.describe(delivery), delivery)))
            })
        })?;
        if is_whole {
            let stay = if staying > 0 { format!(", and {staying} would stay") } else { String::new() };
            self.output.write(format!("would move {}{stay}\n", counted(going, "dead letter")).into_bytes())?;
        }
        Ok(())
    }

    fn replay(&mut self, to: Option<&str>) -> Result<()> {
        let (moved, is_whole) = self.job("Replaying", |dead, _| dead.replay())?;
        let to = to.map(|queue| format!(" to {queue:?}"));
        if !is_whole {
            let (to, dead) = (to.unwrap_or_default(), self.dead.queue());
            bail!("the replay{to} was stopped after moving {moved}, and the rest stay in {dead:?}");
        }
        report(
            &mut self.output,
            &format!("moved {}{}", counted(moved, "dead letter"), to.as_deref().unwrap_or(" back")),
        )
    }

    fn preview_drop(&mut self) -> Result<()> {
        if let Some(count) = self.list(false)? {
            self.output.write(format!("would delete {}\n", counted(count, "dead letter")).into_bytes())?;
        }
        Ok(())
    }

    /// Letters that die while the user thinks are not deleted.
    fn ask_and_drop(&mut self, letters: &Letters) -> Result<()> {
        const GROUPS_SHOWN: usize = 10;
        let (summary, is_whole) = self.job("Counting", |dead, _| dead.summary())?;
        ensure!(is_whole, "it was stopped, and nothing was deleted");
        let count = summary.groups().iter().map(LetterGroup::count).sum::<u32>() + summary.others();
        if count > 0 {
            let groups: String = summary.groups().iter().take(GROUPS_SHOWN).map(|one| group_line(one) + "\n").collect();
            let what = format!("{} from {:?}", counted(count, "dead letter"), self.dead.queue());
            let is_agreed = question::ask_unless_stopped(format!("{groups}Delete {what} for good?"), &self.output)?;
            ensure!(is_agreed, "nothing was deleted");
        }
        self.dead = self.dead.clone().filter(letters.filter().count(count));
        self.drop()
    }

    fn drop(&mut self) -> Result<()> {
        let (deleted, is_whole) = self.job("Deleting", |dead, _| dead.remove())?;
        let done = format!("deleted {} from {:?}", counted(deleted, "dead letter"), self.dead.queue());
        ensure!(is_whole, "it was stopped, having {done}");
        report(&mut self.output, &done)
    }
}

fn group_line(group: &LetterGroup) -> String {
    let mut fields = vec![format!("count={}", group.count())];
    for (name, time) in [("first", group.first()), ("last", group.last())] {
        fields.extend(time.and_then(message_line::utc).map(|time| format!("{name}={time}")));
    }
    fields.extend(group.handler().map(|handler| format!("handler={handler:?}")));
    fields.push(group.error().map_or_else(|| message_line::reason(group.reason()), |error| format!("error={error:?}")));
    fields.join(" ")
}
