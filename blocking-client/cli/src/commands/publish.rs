//! `harebell publish`.

use anyhow::Result;
use harebell::Message;
use uuid::Uuid;

use super::input::Input;
use super::target::{Place, Target};
use crate::broker::Broker;

#[derive(clap::Args)]
pub(crate) struct Publish {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    input: Input,

    /// Give each message an id of its own: a random UUID, as its message_id
    #[arg(long)]
    ids: bool,
}

impl Publish {
    pub(super) fn run(mut self, broker: &Broker) -> Result<()> {
        if self.ids {
            self.input.refuse_message_id("--ids gives each message an id of its own");
        }
        let messages = self.input.messages();
        let connection = self.target.connect(broker, "publish")?;
        let channel = connection.at_least_once_channel()?;
        let publish = move |message: Message| {
            let message = if self.ids { message.message_id(Uuid::new_v4().to_string()) } else { message };
            let message = match self.target.place() {
                Place::Queue(queue) => message.to(queue),
                Place::Exchange { name, key } => message.to_exchange(name, key.unwrap_or_default()),
            };
            Ok(channel.publish(message.mandatory(true))?)
        };
        let result = messages.send_all(publish, |confirmation| Ok(confirmation.wait()?), drop);
        broker.disconnect(&connection);
        result
    }
}
