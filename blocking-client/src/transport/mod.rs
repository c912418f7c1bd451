//! The byte stream under a connection, and how to supply your own: a proxy, a Unix socket, another TLS library.
//!
//! A [`Connector`] makes a [`Transport`] for each connection attempt. Most connectors return a [`Socket`], or
//! something that wraps one.
//!
//! ```
//! use harebell::Config;
//! use harebell::transport::{Socket, Target, Transport};
//!
//! let config = Config::new().connector(|target: &Target| {
//!     println!("dialling {target}");
//!     let socket = Socket::connect(target)?;
//!     Ok(Box::new(socket) as Box<dyn Transport>)
//! });
//! ```

#[cfg(any(feature = "native-tls", feature = "rustls"))]
mod ciphertext;
mod interrupted;
mod socket;
#[cfg(any(feature = "native-tls", feature = "rustls"))]
pub(crate) mod tls;
#[cfg(any(feature = "native-tls", feature = "rustls"))]
pub(crate) mod tls_library;
mod watcher;

use std::fmt;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

pub(crate) use interrupted::repeat_if_interrupted;
pub use socket::Socket;
pub use watcher::{Waker, Watcher};

/// Opens the byte stream for a connection attempt. Closures of the same shape are connectors too.
pub trait Connector: Send + Sync + 'static {
    /// Called for each attempt, never on the I/O thread. It may block, for at most [`Target::timeout`].
    fn connect(&self, target: &Target) -> io::Result<Box<dyn Transport>>;
}

impl<F> Connector for F
where
    F: Fn(&Target) -> io::Result<Box<dyn Transport>> + Send + Sync + 'static,
{
    fn connect(&self, target: &Target) -> io::Result<Box<dyn Transport>> {
        self(target)
    }
}

/// A byte stream to a broker.
///
/// After [`watch`](Transport::watch), `read`, `write` and `flush` never block: they fail with
/// [`WouldBlock`](io::ErrorKind::WouldBlock), and harebell tries again once the watched socket turns ready or the
/// [`Waker`] is woken. harebell reads until `WouldBlock`, and takes a read of 0 bytes as the end of the stream. It
/// calls `flush` after writing; `flush` fails with `WouldBlock` while the transport still holds bytes that it accepted.
///
/// Calls come from any thread, one at a time, and under none of harebell's locks. Any other error ends the link, and so
/// does a panic, or `Interrupted` that keeps coming. harebell ends a link by dropping its transport, which may block.
pub trait Transport: Read + Write + Send + 'static {
    /// Called once, before harebell reads or writes. Pass it on to the [`Socket`] underneath; a transport that has
    /// none keeps [`Watcher::waker`] instead.
    fn watch(&mut self, watcher: &Watcher) -> io::Result<()>;

    /// Whether the stream is already under TLS. If it isn't and the configuration asks for TLS, harebell runs its
    /// own on top.
    fn is_encrypted(&self) -> bool {
        false
    }

    /// The address of this end, if it has one.
    fn local_addr(&self) -> Option<SocketAddr> {
        None
    }

    /// The address of the other end, if it has one.
    fn peer_addr(&self) -> Option<SocketAddr> {
        None
    }

    /// The other end's TLS certificate in DER, if it has shown one.
    fn peer_certificate(&self) -> Option<Vec<u8>> {
        None
    }
}

/// Where a [`Connector`] is asked to connect. It displays as `host:port`.
#[derive(Clone, Debug)]
pub struct Target {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) is_tls: bool,
    pub(crate) server_name: String,
    pub(crate) timeout: Duration,
}

impl Target {
    /// The host name or IP address, unresolved. An IPv6 address has no brackets.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether the configuration asks for TLS. A connector that does TLS itself says so through
    /// [`Transport::is_encrypted`].
    pub fn is_tls(&self) -> bool {
        self.is_tls
    }

    /// The name that the broker's certificate must be valid for.
    pub fn server_name(&self) -> &str {
        &self.server_name
    }

    /// How long the connector may take.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Target { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
