//! What keeps a connection or a channel open. Handles, consumers and deliveries share these, and the last one to go
//! closes it.

use std::sync::Arc;
use std::time::Duration;

use harebell_core::session::{ChannelKey, Session};
use log::Level;

use crate::deadline::clamp;
use crate::driver::{Caller, Driver, Threads};
use crate::observer::{Part, Registration};
use crate::{Result, log_target};

/// The longest that dropping the last handle waits for what was published to be flushed and confirmed.
const DROP_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct OpenConnection {
    driver: Arc<Driver>,
    threads: Threads,
    _observed: Option<Registration>,
}

impl OpenConnection {
    pub(crate) fn new(driver: Arc<Driver>, threads: Threads) -> OpenConnection {
        let observed = driver.observer().map(|observer| {
            let driver = Arc::clone(&driver);
            observer.register(Part::Connection, move || driver.look(|state| state.unfinished_work()).map(Into::into))
        });
        OpenConnection { driver, threads, _observed: observed }
    }

    pub(crate) fn driver(&self) -> &Arc<Driver> {
        &self.driver
    }

    pub(crate) fn close(&self, caller: Caller) -> Result<()> {
        let result = self.driver.close(caller, Session::close);
        self.threads.join(&self.driver);
        result
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        let caller = Caller { timeout: self.driver.timeout().min(DROP_TIMEOUT), is_set_up: false };
        if let Err(error) = self.driver.close(caller, Session::close) {
            let text = || "a dropped connection did not close cleanly".into();
            self.driver.log().add(log_target::CONNECTION, Level::Warn, Some(&error), text);
        }
        self.threads.join(&self.driver);
    }
}

pub(crate) struct OpenChannel {
    driver: Arc<Driver>,
    key: ChannelKey,
    /// A channel of the set-up hook does not keep its connection open.
    connection: Option<Arc<OpenConnection>>,
}

impl OpenChannel {
    pub(crate) fn new(driver: Arc<Driver>, key: ChannelKey, connection: Option<Arc<OpenConnection>>) -> OpenChannel {
        OpenChannel { driver, key, connection }
    }

    #[inline]
    pub(crate) fn driver(&self) -> &Arc<Driver> {
        &self.driver
    }

    #[inline]
    pub(crate) fn key(&self) -> ChannelKey {
        self.key
    }

    pub(crate) fn connection(&self) -> Option<&Arc<OpenConnection>> {
        self.connection.as_ref()
    }
}

impl Drop for OpenChannel {
    fn drop(&mut self) {
        self.driver.run(|state| {
            let channel_state = state.session().channel_state(self.key);
            state.mailbox().release_channel(self.key, channel_state);
            state.command(|session, now| session.release_channel(self.key, now + clamp(self.driver.timeout()), now));
        });
    }
}
