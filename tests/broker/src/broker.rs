//! The handle that tests hold. It owns the broker's threads, and ends them when its last clone goes.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use harebell::transport::{Target, Transport, Watcher};
use harebell::{Config, Connection, Observer};

use crate::engine::{Engine, Options};
use crate::idle;
use crate::listener::Listener;
use crate::pipe::Pipe;
use crate::shared::Shared;

const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a jump of the clock waits for handlers. A test may have one stuck on purpose.
const HANDLER_PATIENCE: Duration = Duration::from_secs(5);

/// A private broker that runs on the real clock. Clones are handles to the same broker.
///
/// The common faults and looks are its methods; [`with`](Broker::with) lends the [`Engine`], which has them all.
/// The broker's threads end with its last handle; a [`config`](Broker::config) and a connection made from one
/// count as handles.
///
/// ```
/// use harebell_testkit::Broker;
///
/// let broker = Broker::new();
/// let client = std::net::TcpStream::connect(broker.listen()?)?;
/// broker.wait_until(|engine| engine.links().len() == 1);
///
/// broker.cut_all();
/// assert!(broker.with(|engine| engine.links().is_empty()));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Broker(Arc<Threads>);

struct Threads {
    shared: Arc<Shared>,
    clients: Observer,
    timer: Option<JoinHandle<()>>,
    listener: Mutex<Option<Listener>>,
}

impl Broker {
    /// A broker with the default [`Options`].
    pub fn new() -> Broker {
        Broker::with_options(Options::new())
    }

    /// A broker with these options.
    ///
    /// # Panics
    /// If no thread can be started.
    pub fn with_options(mut options: Options) -> Broker {
        options.start_time.get_or_insert_with(SystemTime::now);
        let shared = Arc::new(Shared::new(Engine::new(options, Instant::now())));
        let clock = shared.clone();
        let timer = thread::Builder::new().name("testkit-timer".into()).spawn(move || clock.keep_time());
        let timer = Some(timer.expect("the test broker needs a thread"));
        Broker(Arc::new(Threads { shared, clients: Observer::default(), timer, listener: Mutex::new(None) }))
    }

    /// A configuration that reaches this broker through memory, as `guest` with password `guest` on `/`.
    pub fn config(&self) -> Config {
        let broker = self.clone();
        let config = Config::new().connector(move |_: &Target| -> io::Result<Box<dyn Transport>> {
            Ok(Box::new(InMemory { pipe: Pipe::open(&broker.0.shared)?.observed(), _broker: broker.clone() }))
        });
        config.observer(self.0.clients.clone())
    }

    /// A connection to this broker through memory, with the default settings.
    pub fn connect(&self) -> harebell::Result<Connection> {
        Connection::open_with(self.config())
    }

    /// Serves any AMQP client on a free port of 127.0.0.1. Later calls return the same address.
    ///
    /// The port stays open while the broker is stopped, so that nothing else takes it; clients are dropped at once.
    pub fn listen(&self) -> io::Result<SocketAddr> {
        let mut slot = self.0.listener.lock().unwrap_or_else(PoisonError::into_inner);
        match &*slot {
            Some(listener) => Ok(listener.address),
            None => Ok(slot.insert(Listener::start(self.0.shared.clone())?).address),
        }
    }

    /// [Listens](Broker::listen), and returns the URI for `guest` with password `guest` on `/`.
    pub fn uri(&self) -> io::Result<String> {
        Ok(format!("amqp://guest:guest@{}/%2f", self.listen()?))
    }

    /// Lends the engine, to look into it or to inject faults. The broker stands still meanwhile, so the closure must
    /// not use this broker or a connection to it.
    pub fn with<T>(&self, action: impl FnOnce(&mut Engine) -> T) -> T {
        self.0.shared.change(|state, now| {
            state.engine.handle_timeout(now);
            action(&mut state.engine)
        })
    }

    /// Waits until the condition holds. It is checked whenever the broker changes, so it should be about the engine.
    ///
    /// # Panics
    /// After 30 seconds, showing the broker's connections and queues.
    #[track_caller]
    pub fn wait_until(&self, condition: impl FnMut(&Engine) -> bool) {
        self.wait_until_timeout(WAIT_TIMEOUT, condition);
    }

    /// [`wait_until`](Broker::wait_until) with another time limit.
    ///
    /// # Panics
    /// When the time is up.
    #[track_caller]
    pub fn wait_until_timeout(&self, timeout: Duration, condition: impl FnMut(&Engine) -> bool) {
        if let Err(engine) = self.0.shared.wait(timeout, condition) {
            panic!("the condition did not hold within {timeout:?}; the broker has {engine}");
        }
    }

    /// Waits until the clients and their workers have nothing left to do: all that they sent has arrived and has been
    /// answered, every delivery is settled or dropped, and none is connecting or recovering.
    ///
    /// A message that waits in a queue, as for a delayed retry, is no work, and neither is one that a paused consumer
    /// has prefetched. Of a client that came by [`listen`](Broker::listen), only what has reached the broker is seen.
    ///
    /// ```
    /// # use harebell::{Message, Queue};
    /// # let broker = harebell_testkit::Broker::new();
    /// let channel = broker.connect()?.unconfirmed_channel()?;
    /// # channel.declare_queue(Queue::durable("jobs"))?;
    /// channel.publish(Message::new("resize").to("jobs"))?;
    /// broker.wait_until_idle();
    /// assert_eq!(broker.texts("jobs"), ["resize"]);
    /// # Ok::<(), harebell::Error>(())
    /// ```
    ///
    /// # Panics
    /// After 30 seconds, saying what is not finished.
    #[track_caller]
    pub fn wait_until_idle(&self) {
        self.wait_until_idle_timeout(WAIT_TIMEOUT);
    }

    /// [`wait_until_idle`](Broker::wait_until_idle) with another time limit.
    ///
    /// # Panics
    /// When the time is up.
    #[track_caller]
    pub fn wait_until_idle_timeout(&self, timeout: Duration) {
        if let Err(work) = idle::wait(&self.0.shared, &self.0.clients, timeout) {
            let engine = self.with(|engine| format!("{engine:#?}"));
            panic!("not idle within {timeout:?}: {work}; the broker has {engine}");
        }
    }

    /// Lets the handlers finish, if they may publish delayed retries or outputs.
    pub(crate) fn wait_for_delayed_messages(&self) {
        if self.0.clients.may_delay_messages() && !self.with(|engine| engine.is_stopped()) {
            let _ = idle::wait(&self.0.shared, &self.0.clients, HANDLER_PATIENCE);
        }
    }
}

impl Default for Broker {
    fn default() -> Broker {
        Broker::new()
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").finish_non_exhaustive()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.shared.change(|state, _| state.retired = true);
        if let Some(listener) = self.listener.get_mut().unwrap_or_else(PoisonError::into_inner).take() {
            listener.join();
        }
        // The error is ignored: the thread has printed its panic, and this may run during another panic.
        if let Some(timer) = self.timer.take() {
            let _ = timer.join();
        }
    }
}

/// A pipe as the client's transport.
struct InMemory {
    pipe: Pipe,
    _broker: Broker,
}

impl Read for InMemory {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.pipe.read(buffer)
    }
}

impl Write for InMemory {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pipe.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.pipe.flush()
    }
}

impl Transport for InMemory {
    fn watch(&mut self, watcher: &Watcher) -> io::Result<()> {
        let waker = watcher.waker();
        self.pipe.on_ready(move || waker.wake());
        Ok(())
    }
}
