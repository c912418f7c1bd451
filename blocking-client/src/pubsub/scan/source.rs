//! A queue to go through, with what is known about it and who watches the work.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::probe::exists;
use crate::routing::Directory;
use crate::{Connection, Error, ErrorKind, Result};

type Watcher = dyn Fn(u32, u32) -> ControlFlow<()> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Source {
    connection: Connection,
    queue: String,
    directory: Option<Arc<dyn Directory>>,
    watcher: Option<Arc<Watcher>>,
}

impl Source {
    pub(crate) fn new(connection: &Connection, queue: String) -> Source {
        Source { connection: connection.clone(), queue, directory: None, watcher: None }
    }

    /// Fails unless the queue exists.
    pub(crate) fn existing(connection: &Connection, queue: &str) -> Result<Source> {
        match queue {
            "" => Err(Error::new(ErrorKind::InvalidInput, "the queue's name is empty")),
            _ if exists(connection, queue)? => Ok(Source::new(connection, queue.into())),
            _ => Err(Error::new(ErrorKind::InvalidInput, format!("there is no queue {queue:?}"))),
        }
    }

    pub(crate) fn set_directory(&mut self, directory: Arc<dyn Directory>) {
        self.directory = Some(directory);
    }

    pub(crate) fn set_watcher(&mut self, watcher: Arc<Watcher>) {
        self.watcher = Some(watcher);
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.connection
    }

    pub(crate) fn queue(&self) -> &str {
        &self.queue
    }

    pub(crate) fn directory(&self) -> Option<&dyn Directory> {
        self.directory.as_deref()
    }

    /// Tells the watcher how far the work is, and says whether to go on.
    pub(super) fn report(&self, done: u32, total: u32) -> bool {
        self.watcher.as_ref().is_none_or(|watcher| watcher(done, total).is_continue())
    }
}
