//! Everything that is decided before a connection opens.
//!
//! Builders never fail: [`Config::prepare`] finds what is wrong, before any thread starts. No secret is ever printed.

pub mod auth;
mod credentials;
mod dial;
mod endpoint;
mod error;
mod login;
#[cfg(any(feature = "native-tls", feature = "rustls"))]
mod pem;
mod percent_encoding;
#[cfg(feature = "native-tls")]
mod platform;
#[cfg(test)]
mod tests;
mod tls;
#[cfg(any(feature = "native-tls", feature = "rustls"))]
mod tls_context;
mod tls_material;
mod uri;
mod uri_list;
mod uri_parameters;
mod validate;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::deadline::clamp;
use crate::observer::Observer;
use crate::transport::Connector;
use crate::{Recovery, Table};
use auth::Mechanism;
use credentials::Login;
pub use credentials::{Credentials, CredentialsProvider};
pub use endpoint::Endpoint;
pub use tls::Tls;

/// Where and how to connect: a URI, builder calls, or both.
///
/// A setting that can't be used is reported when the connection is opened. `Display` gives a URI without the password
/// and the parameters, and `Debug` shows no secret.
///
/// ```
/// use std::time::Duration;
/// use harebell::Config;
///
/// let config = Config::from_uri("amqp://billing:s3cret@rabbit.internal/prod")?
///     .connection_name("invoice-worker")
///     .heartbeat(Duration::from_secs(20));
///
/// assert_eq!(config.to_string(), "amqp://billing@rabbit.internal:5672/prod");
/// # Ok::<(), harebell::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Config {
    endpoints: Vec<Endpoint>,
    port: Option<u16>,
    login: Login,
    /// Empty stands for the default.
    mechanisms: Vec<Arc<dyn Mechanism>>,
    tls: Option<Tls>,
    pub(crate) connector: Option<Arc<dyn Connector>>,
    pub(crate) shuffle_endpoints: bool,
    pub(crate) virtual_host: String,
    /// Whole seconds.
    pub(crate) heartbeat: Option<Duration>,
    pub(crate) connection_timeout: Duration,
    pub(crate) timeout: Duration,
    pub(crate) channel_max: u16,
    pub(crate) frame_max: u32,
    pub(crate) connection_name: Option<String>,
    pub(crate) client_properties: Table,
    pub(crate) locale: String,
    pub(crate) write_buffer: usize,
    pub(crate) unconfirmed_buffer: usize,
    pub(crate) read_buffer: usize,
    pub(crate) recovery: Recovery,
    pub(crate) observer: Option<Observer>,
}

impl Config {
    /// The user `guest` on `localhost`, in the virtual host `/`.
    pub fn new() -> Config {
        Config {
            endpoints: vec![Endpoint::new("localhost")],
            port: None,
            login: Login::Fixed(Credentials::new("guest", "guest")),
            mechanisms: Vec::new(),
            tls: None,
            connector: None,
            shuffle_endpoints: false,
            virtual_host: "/".into(),
            heartbeat: None,
            connection_timeout: Duration::from_secs(10),
            timeout: Duration::from_secs(30),
            channel_max: 0,
            frame_max: 0,
            connection_name: None,
            client_properties: Table::new(),
            locale: "en_US".into(),
            write_buffer: 256 << 10,
            unconfirmed_buffer: 32 << 20,
            read_buffer: 8 << 20,
            recovery: Recovery::new(),
            observer: None,
        }
    }

    /// The broker's host name or IP address. It replaces the [`endpoints`](Config::endpoints).
    pub fn host(self, host: impl AsRef<str>) -> Config {
        self.endpoints([Endpoint::new(host)])
    }

    /// The port of every endpoint that has none of its own. The default is 5672, or 5671 with TLS.
    pub fn port(mut self, port: u16) -> Config {
        self.port = Some(port);
        self
    }

    /// The nodes of a cluster, tried in turn. They replace the [`host`](Config::host).
    ///
    /// ```
    /// let config = harebell::Config::new().endpoints(["rabbit-1", "rabbit-2:5673", "[::1]:5674"]);
    /// assert_eq!(config.get_endpoints()[0].to_string(), "rabbit-1:5672");
    /// ```
    pub fn endpoints(mut self, endpoints: impl IntoIterator<Item = impl Into<Endpoint>>) -> Config {
        self.endpoints = endpoints.into_iter().map(Into::into).collect();
        self
    }

    /// Tries the endpoints in random order, which spreads many clients over a cluster. Off by default.
    pub fn shuffle_endpoints(mut self, shuffle: bool) -> Config {
        self.shuffle_endpoints = shuffle;
        self
    }

    /// How the connection recovers from a lost link. By default it does, and restores everything.
    pub fn recovery(mut self, recovery: Recovery) -> Config {
        self.recovery = recovery;
        self
    }

    /// The virtual host, as it is named on the broker and not percent-encoded. The default is `/`.
    pub fn virtual_host(mut self, name: impl Into<String>) -> Config {
        self.virtual_host = name.into();
        self
    }

    /// The user name and password, not percent-encoded. They replace a provider.
    pub fn credentials(mut self, user: impl Into<String>, password: impl AsRef<[u8]>) -> Config {
        self.login = Login::Fixed(Credentials::new(user, password));
        self
    }

    /// Asks `provider` for credentials on each connection attempt, and before they expire.
    pub fn credentials_provider(mut self, provider: impl CredentialsProvider) -> Config {
        self.login = Login::Provided(Arc::new(provider));
        self
    }

    /// Adds a way to log in. Of those added, the first that the broker offers is used. If none is added, they are
    /// [`Plain`](auth::Plain) and [`AmqPlain`](auth::AmqPlain).
    pub fn mechanism(mut self, mechanism: impl Mechanism) -> Config {
        self.mechanisms.push(Arc::new(mechanism));
        self
    }

    /// Connects over TLS with these settings, which replace any that the URI gave.
    pub fn tls(mut self, tls: Tls) -> Config {
        self.tls = Some(tls);
        self
    }

    /// Opens links through `connector` instead of dialling TCP.
    pub fn connector(mut self, connector: impl Connector) -> Config {
        self.connector = Some(Arc::new(connector));
        // The links may now lead to another broker than the one that observes.
        self.observer = None;
        self
    }

    /// For `harebell-testkit`. It is no part of the stable API.
    #[doc(hidden)]
    pub fn observer(mut self, observer: Observer) -> Config {
        self.observer = Some(observer);
        self
    }

    /// The heartbeat timeout, rounded up to whole seconds, of which there may be 65,535. Zero turns heartbeats off.
    /// Unless it is set, it is negotiated with the broker.
    pub fn heartbeat(mut self, timeout: Duration) -> Config {
        let seconds = timeout.as_secs().saturating_add(u64::from(timeout.subsec_nanos() > 0));
        self.heartbeat = Some(Duration::from_secs(seconds));
        self
    }

    /// How long one attempt may take, from the dial until the virtual host is open. The default is 10 seconds.
    pub fn connection_timeout(mut self, timeout: Duration) -> Config {
        self.connection_timeout = clamp(timeout);
        self
    }

    /// How long a blocking call may take unless it is given its own deadline. The default is 30 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Config {
        self.timeout = clamp(timeout);
        self
    }

    /// The most channels that may be open at once, if the broker allows as many. The default, 0, takes its limit.
    pub fn channel_max(mut self, channels: u16) -> Config {
        self.channel_max = channels;
        self
    }

    /// The largest frame in bytes, if the broker allows it. The default, 0, takes its limit. The protocol's minimum
    /// is 4096, and RabbitMQ 4.2 wants 8192.
    pub fn frame_max(mut self, bytes: u32) -> Config {
        self.frame_max = bytes;
        self
    }

    /// The name under which the broker's logs and management pages show the connection.
    pub fn connection_name(mut self, name: impl Into<String>) -> Config {
        self.connection_name = Some(name.into());
        self
    }

    /// Adds to what the client tells the broker about itself.
    pub fn client_properties(mut self, properties: Table) -> Config {
        self.client_properties.extend(properties);
        self
    }

    /// The language of the broker's messages. The default is `en_US`, the only one that RabbitMQ has.
    pub fn locale(mut self, locale: impl Into<String>) -> Config {
        self.locale = locale.into();
        self
    }

    /// How many bytes may wait to be written before publishers wait. The default is 256 KiB.
    pub fn write_buffer(mut self, bytes: usize) -> Config {
        self.write_buffer = bytes;
        self
    }

    /// How many bytes may be kept for unconfirmed messages before publishers wait. The default is 32 MiB.
    pub fn unconfirmed_buffer(mut self, bytes: usize) -> Config {
        self.unconfirmed_buffer = bytes;
        self
    }

    /// How many bytes of no-ack deliveries may wait for their consumers before reading pauses. The default is 8 MiB.
    pub fn read_buffer(mut self, bytes: usize) -> Config {
        self.read_buffer = bytes;
        self
    }

    /// The endpoints in the order given, each with its port filled in.
    pub fn get_endpoints(&self) -> Vec<Endpoint> {
        self.endpoints.iter().map(|endpoint| endpoint.clone().port(self.port_of(endpoint))).collect()
    }

    /// The virtual host.
    pub fn get_virtual_host(&self) -> &str {
        &self.virtual_host
    }

    /// The user name, unless it comes from a provider.
    pub fn get_user(&self) -> Option<&str> {
        match &self.login {
            Login::Fixed(credentials) => Some(credentials.user()),
            Login::Provided(_) => None,
        }
    }

    /// The TLS settings, if TLS is on.
    pub fn get_tls(&self) -> Option<&Tls> {
        self.tls.as_ref()
    }

    /// Never empty once [`prepare`](Config::prepare) has passed.
    pub(crate) fn endpoint_list(&self) -> Vec<Endpoint> {
        self.get_endpoints()
    }

    fn port_of(&self, endpoint: &Endpoint) -> u16 {
        endpoint.get_port().or(self.port).unwrap_or(if self.tls.is_some() { 5671 } else { 5672 })
    }
}

impl Default for Config {
    fn default() -> Config {
        Config::new()
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("endpoints", &self.get_endpoints())
            .field("shuffle_endpoints", &self.shuffle_endpoints)
            .field("virtual_host", &self.virtual_host)
            .field("user", &self.get_user())
            .field("mechanisms", &self.mechanisms().iter().map(|mechanism| mechanism.name()).collect::<Vec<_>>())
            .field("tls", &self.tls)
            .field("has_connector", &self.connector.is_some())
            .field("heartbeat", &self.heartbeat)
            .field("connection_timeout", &self.connection_timeout)
            .field("timeout", &self.timeout)
            .field("channel_max", &self.channel_max)
            .field("frame_max", &self.frame_max)
            .field("connection_name", &self.connection_name)
            .field("client_properties", &self.client_properties)
            .field("locale", &self.locale)
            .field("write_buffer", &self.write_buffer)
            .field("unconfirmed_buffer", &self.unconfirmed_buffer)
            .field("read_buffer", &self.read_buffer)
            .field("recovery", &self.recovery)
            .finish_non_exhaustive()
    }
}
