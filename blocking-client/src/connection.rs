//! The handle to a connection. It is the same value through every link.

use std::fmt;
use std::net::SocketAddr;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use harebell_core::session::{Mode, Options, Session};

use crate::channel::BaseChannel;
use crate::deadline::{Deadline, deadline_in, time_until};
use crate::driver::{Awaited, Caller, Driver, Log, Threads};
use crate::owners::OpenConnection;
use crate::{
    Binding, Channel, Config, Counters, Error, ErrorKind, Events, QueueRef, Recovery, Result, ServerInfo, State,
    Topology, TransactionalChannel, UnconfirmedChannel, supervisor,
};

/// A connection to RabbitMQ that restores itself when its link breaks. Clones are handles to the same connection.
///
/// Its channels, consumers and deliveries keep it alive. When the last of them is dropped it closes, waiting up to
/// 5 seconds for the broker; [`close`](Self::close) does that sooner and reports how it went.
///
/// ```no_run
/// use harebell::Connection;
///
/// let connection = Connection::open("amqp://guest:guest@localhost")?;
/// println!("connected to RabbitMQ {}", connection.server().version().unwrap_or("?"));
/// connection.close()?;
/// # Ok::<(), harebell::Error>(())
/// ```
#[derive(Clone)]
pub struct Connection {
    open: Arc<OpenConnection>,
    caller: Caller,
    /// The supervisor owns it, so that the hooks in it are dropped at a close.
    config: Weak<Config>,
    max_resends: u32,
    connects_in_background: bool,
}

// The hooks in its `Config` run only on the connection's threads, which contain their panics.
impl UnwindSafe for Connection {}
impl RefUnwindSafe for Connection {}

impl Connection {
    /// Connects to the broker of an `amqp://` or `amqps://` URI, with recovery on.
    pub fn open(uri: &str) -> Result<Connection> {
        Connection::open_with(Config::from_uri(uri)?)
    }

    /// Connects as `config` says. It tries each endpoint once, unless
    /// [`retry_first_connect`](crate::Recovery::retry_first_connect) is set. With
    /// [`connect_in_background`](crate::Recovery::connect_in_background) it only checks the settings, and returns at
    /// once.
    pub fn open_with(config: Config) -> Result<Connection> {
        config.prepare()?;
        if config.recovery.connects_in_background() {
            return Connection::start(config);
        }
        // The session bounds each attempt. This bounds the set-up hook too.
        let attempts = config.connection_timeout.saturating_mul(config.endpoint_list().len() as u32);
        let patience = attempts.saturating_add(config.timeout).saturating_add(Duration::from_secs(1));
        let deadline = if config.recovery.retries_first_connect() { Deadline::Never } else { Deadline::In(patience) };
        let connection = Connection::start(config)?;
        let is_pending = |error: &Error| error.kind() == ErrorKind::WouldBlock;
        connection.driver().wait(Awaited::State, deadline, |state| {
            (!check_has_opened(state.session()).is_err_and(|error| is_pending(&error))).then_some(())
        });
        match connection.look(check_has_opened) {
            Err(error) if is_pending(&error) => {
                Err(Error::caused_by(ErrorKind::Timeout, "connecting timed out", error))
            }
            opened => opened.map(|()| connection),
        }
    }

    /// Starts the threads, which start dialling.
    fn start(config: Config) -> Result<Connection> {
        let options = Options::new(config.endpoint_list().iter().map(ToString::to_string))
            .shuffle_endpoints(config.shuffle_endpoints)
            .connection_timeout(config.connection_timeout)
            .write_buffer(config.write_buffer)
            .unconfirmed_buffer(config.unconfirmed_buffer)
            .read_buffer(config.read_buffer);
        let (options, max_resends) = (config.recovery.apply(options), config.recovery.max_resends);
        let caller = Caller { timeout: config.timeout, is_set_up: false };
        let connects_in_background = config.recovery.connects_in_background();
        let observer = config.observer.clone();
        let owned_config = Arc::new(config);
        let config = Arc::downgrade(&owned_config);
        let (driver, threads) = Threads::start(options, caller.timeout, observer, |driver, watcher| {
            supervisor::run(driver, owned_config, watcher)
        })?;
        let open = Arc::new(OpenConnection::new(driver, threads));
        Ok(Connection { open, caller, config, max_resends, connects_in_background })
    }

    /// A handle to the same connection whose blocking calls each have this deadline. Channels opened through it
    /// inherit it.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Connection {
        Connection { caller: Caller { timeout, ..self.caller }, ..self.clone() }
    }

    /// How long each of this handle's blocking calls may take.
    pub fn timeout(&self) -> Duration {
        self.caller.timeout
    }

    /// Opens a channel on which every publish is confirmed.
    pub fn channel(&self) -> Result<Channel> {
        self.open_channel(Mode::Confirmed).map(Channel)
    }

    /// As [`channel`](Self::channel), but a message whose outcome a lost link leaves unknown is sent again after
    /// recovery, in order and ahead of new ones, and its confirmation then resolves. So a queue may get it twice.
    ///
    /// Each message is kept until it is confirmed, within [`Config::unconfirmed_buffer`]. One that is nacked or
    /// returned is not sent again.
    pub fn at_least_once_channel(&self) -> Result<Channel> {
        self.open_channel(Mode::AtLeastOnce(self.max_resends)).map(Channel)
    }

    /// Opens a channel without confirms. What it has published may be lost with the link, and nobody is told.
    pub fn unconfirmed_channel(&self) -> Result<UnconfirmedChannel> {
        self.open_channel(Mode::Unconfirmed).map(UnconfirmedChannel)
    }

    /// Opens a channel whose publishes and settlements take effect together, at a commit.
    pub fn transactional_channel(&self) -> Result<TransactionalChannel> {
        self.open_channel(Mode::Transactional).map(TransactionalChannel)
    }

    fn open_channel(&self, mode: Mode) -> Result<BaseChannel> {
        let open = Some(Arc::clone(&self.open));
        BaseChannel::open(self.driver(), open, self.caller, mode, |session, now| session.open_channel(mode, now))
    }

    /// Closes the connection and all that belongs to it, through every handle. Consumers are cancelled, and
    /// outstanding confirms waited for, within the deadline. During recovery it returns at once.
    ///
    /// It fails if it was cut short, if at-least-once messages were waiting to be sent again, or with a channel error
    /// that no call had reported yet. The connection is closed in any case, and closing it again does nothing.
    pub fn close(&self) -> Result<()> {
        self.open.close(self.caller)
    }

    /// The state now.
    pub fn state(&self) -> State {
        self.look(Session::state)
    }

    /// Waits until the connection is in `state`. It fails at the deadline or, with the reason, if the connection
    /// closes instead. A state that lasts only a moment can be missed; [`events`](Self::events) has them all.
    pub fn wait_for(&self, state: State) -> Result<()> {
        self.driver().wait_for(self.caller, state, |session| (session.state(), session.check_open()))
    }

    /// The connection's events from now on: changes of state, failed attempts, skipped entities, blocked and unblocked.
    pub fn events(&self) -> Events {
        Events::new(self.driver().run(|state| state.mailbox().connection_events()), self.driver())
    }

    /// Why the broker has blocked the connection, such as `low on memory`, if it has.
    pub fn blocked(&self) -> Option<String> {
        self.look(|session| session.blocked().map(str::to_owned))
    }

    /// The totals so far. This is cheap enough for a health check.
    pub fn counters(&self) -> Counters {
        self.look(Session::counters)
    }

    /// What the broker of the latest link said of itself, and the limits agreed with it.
    ///
    /// A connection that [connects in the background](crate::Recovery::connect_in_background) may have had no link
    /// yet. Then it has no product, version or capability: [`wait_for`](Self::wait_for) the connection to open first.
    pub fn server(&self) -> ServerInfo {
        self.look(|session| session.server().clone())
    }

    /// This end's address, while there is a link and it has one.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.driver().look(|state| state.link_ends().local_address)
    }

    /// The broker's address, while there is a link and it has one.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.driver().look(|state| state.link_ends().peer_address)
    }

    /// The broker's TLS certificate in DER, while there is a link and it has one.
    pub fn peer_certificate(&self) -> Option<Vec<u8>> {
        self.driver().look(|state| state.link_ends().peer_certificate.clone())
    }

    /// Gives the broker a new secret, such as an OAuth 2 token, before the old one expires. Recovery logs in with it
    /// too, unless there is a [credentials provider](Config::credentials_provider).
    pub fn update_secret(&self, secret: impl AsRef<[u8]>, reason: &str) -> Result<()> {
        let secret = secret.as_ref();
        self.driver()
            .call(self.caller, "updating the secret", |session, now| session.update_secret(secret, reason, now))?;
        self.driver().run(|state| state.set_secret(secret));
        Ok(())
    }

    /// Gives up the current link and recovers on a new one, at the next endpoint. During a backoff it tries at once.
    /// It does not wait for the result.
    pub fn reconnect(&self) -> Result<()> {
        self.driver().tell(Session::reconnect)
    }

    /// The exchanges, queues and bindings that have been recorded for recovery.
    pub fn topology(&self) -> Topology {
        self.look(Session::topology)
    }

    /// Leaves a queue and its bindings out of recovery from now on. The broker is not told.
    pub fn forget_queue<'a>(&self, queue: impl Into<QueueRef<'a>>) {
        let queue = queue.into();
        self.driver().run(|state| state.session_mut().forget_queue(&queue.name()));
    }

    /// Leaves an exchange and its bindings out of recovery from now on. The broker is not told.
    pub fn forget_exchange(&self, name: &str) {
        self.driver().run(|state| state.session_mut().forget_exchange(name));
    }

    /// Leaves a binding out of recovery from now on. The broker is not told.
    pub fn forget_binding(&self, binding: &Binding) {
        self.driver().run(|state| state.session_mut().forget_binding(binding));
    }

    /// The user that the broker knows this connection as, if that is certain.
    pub(crate) fn login(&self) -> Option<String> {
        let used = self.look(|session| session.server().mechanism().to_owned());
        let config = self.config.upgrade()?;
        let is_by_name = |mechanism: &str| matches!(mechanism, "PLAIN" | "AMQPLAIN");
        let is_certain = match used.as_str() {
            // There has been no link yet.
            "" => config.mechanisms().iter().all(|mechanism| is_by_name(mechanism.name())),
            used => is_by_name(used),
        };
        config.fixed_user().filter(|_| is_certain).map(str::to_owned)
    }

    /// Whether it was handed out before it was open. What is built on it must not wait for the broker either.
    pub(crate) fn connects_in_background(&self) -> bool {
        self.connects_in_background
    }

    /// Waits until it has been open once. Callers that would otherwise queue up behind each other do this first, so
    /// that each keeps its deadline and learns the cause.
    pub(crate) fn await_first_link(&self, what: &str, timeout: Duration) -> Result<()> {
        if !self.connects_in_background {
            return Ok(());
        }
        let caller = Caller { timeout, ..self.caller };
        self.driver()
            .admit(Awaited::State, caller, deadline_in(timeout), what, |state| check_has_opened(state.session()))
    }

    /// Whether both are handles to one connection.
    pub(crate) fn is_same(&self, other: &Connection) -> bool {
        Arc::ptr_eq(&self.open, &other.open)
    }

    /// A handle whose next call ends by `deadline`, or sooner by this handle's timeout.
    pub(crate) fn until(&self, deadline: Instant) -> Connection {
        self.with_timeout(self.timeout().min(time_until(deadline)))
    }

    /// Connects once more to the same broker, as the same user, with no recovery and no hooks. `purpose` is added to
    /// its name.
    pub(crate) fn open_another(&self, purpose: &str) -> Result<Connection> {
        let config = self.config.upgrade().ok_or_else(|| Error::new(ErrorKind::Closed, "the connection is closed"))?;
        let mut config = Config::clone(&config).recovery(Recovery::off());
        let secret = self.driver().look(|state| state.secret().map(Vec::from));
        if let Some((user, secret)) = config.fixed_user().map(str::to_owned).zip(secret) {
            config = config.credentials(user, secret);
        }
        let name = format!("{} ({purpose})", config.connection_name.as_deref().unwrap_or("harebell"));
        Connection::open_with(config.connection_name(name))
    }

    /// For a thread that must not wait for the logger.
    pub(crate) fn log(&self) -> &Log {
        self.driver().log()
    }

    fn look<T>(&self, look: impl FnOnce(&Session) -> T) -> T {
        self.driver().look(|state| look(state.session()))
    }

    pub(crate) fn driver(&self) -> &Arc<Driver> {
        self.open.driver()
    }
}

/// `Ok` once it has been open. Until then the error says why not.
fn check_has_opened(session: &Session) -> Result<()> {
    if session.has_been_open() { Ok(()) } else { session.check_open() }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("state", &self.state()).field("peer", &self.peer_addr()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Message, Queue};

    #[test]
    fn if_a_thread_dies_every_waiter_gets_an_error() -> Result<()> {
        let broker = harebell_testkit::Broker::new();
        let connection = Connection::open(&broker.uri().expect("a loopback port is free"))?;
        let (channel, events) = (connection.channel()?, connection.events());
        let consumer = channel.consume(channel.declare_queue(Queue::durable("q"))?)?;
        broker.with(|engine| engine.hold_confirms());
        let confirmation = channel.publish(Message::new("").to_exchange("amq.direct", ""))?;
        let receiver = std::thread::spawn(move || consumer.iter().next().map(|next| next.map(drop)));

        connection.driver().run_or_fail("supervisor", || panic!("this thread panics on purpose"));

        let end = receiver.join().unwrap().expect("the loop does not end quietly").unwrap_err();
        let last = events.last();
        let Some(crate::Event::StateChanged(change)) = &last else { panic!("{last:?}") };
        assert_eq!(change.to(), State::Closed);
        let closed = change.error().expect("it is no clean close").clone();
        for error in [end, closed, confirmation.wait().unwrap_err(), connection.channel().unwrap_err()] {
            assert!(error.to_string().contains("supervisor thread has panicked"), "{error:?}");
        }
        Ok(())
    }
}
