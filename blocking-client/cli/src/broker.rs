//! Reaching the broker: the options that every subcommand shares, and the limit on every wait for it.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ArgMatches;
use clap::parser::ValueSource;
use harebell::admin::Backlog;
use harebell::routing::{DEFAULT_NAMESPACE, Management, QueueName, Routing, RoutingError, RoutingOptions};
use harebell::{Config, Connection, Endpoint, Queue, Recovery, ReplyCode, RetryPolicy};

use crate::diagnostics;

/// Stands for no limit, and can still be added to an `Instant`.
const NO_TIMEOUT: Duration = Duration::from_secs(u32::MAX as u64);

/// How long closing the connection may take once the work is done, or has failed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

// Not `Debug`, since the URL may hold a password.
#[derive(clap::Args)]
#[command(next_help_heading = "Broker")]
pub(crate) struct Broker {
    /// The broker, as amqp[s]://USER:PASSWORD@HOST:PORT/VHOST
    #[arg(long, global = true, env = "AMQP_URL", hide_env_values = true, default_value = "amqp://localhost")]
    url: String,

    /// The nodes of a cluster, tried in turn. They replace the URL's host
    #[arg(long, global = true, value_name = "HOST[:PORT],...", value_delimiter = ',', value_parser = Endpoint::from_str)]
    endpoints: Vec<Endpoint>,

    /// Give up on a broker that stays away, blocked or silent for this long; 0 never gives up
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 60)]
    timeout: u32,

    /// The namespace of queues that are named without one
    #[arg(long, global = true, value_parser = parse_namespace, default_value = DEFAULT_NAMESPACE)]
    namespace: String,

    /// The management API, as http[s]://USER:PASSWORD@HOST:PORT [default: the broker's host and login, on port 15672,
    /// or 15671 for amqps]
    #[arg(long, global = true, value_name = "URL", env = "HAREBELL_MANAGEMENT_URL", hide_env_values = true)]
    management_url: Option<String>,

    /// The management URL comes from the environment, but the broker from `--url`. That API must not get this broker's
    /// password, nor decide where its messages go.
    #[arg(skip)]
    is_management_url_foreign: bool,
}

fn parse_namespace(text: &str) -> Result<String> {
    Ok(QueueName::parse("q", text)?.namespace().into())
}

impl Broker {
    pub(crate) fn note_sources(&mut self, matches: &ArgMatches) {
        self.is_management_url_foreign = matches.value_source("url") == Some(ValueSource::CommandLine)
            && matches.value_source("management_url") == Some(ValueSource::EnvVariable);
    }

    pub(crate) fn timeout(&self) -> Duration {
        if self.timeout == 0 { NO_TIMEOUT } else { Duration::from_secs(self.timeout.into()) }
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The name on the broker of a queue that is given to `--queue`. It is not checked, so any queue can be named.
    pub(crate) fn queue(&self, name: &str) -> String {
        match name.strip_prefix("default:") {
            Some(plain) if !plain.is_empty() => plain.into(),
            _ if self.namespace == DEFAULT_NAMESPACE || name.contains(':') => name.into(),
            _ => format!("{}:{name}", self.namespace),
        }
    }

    fn url_and_endpoints(&self) -> Result<Config> {
        let config = Config::from_uri(&self.url)?;
        Ok(if self.endpoints.is_empty() { config } else { config.endpoints(self.endpoints.clone()) })
    }

    /// A connection made from this recovers within the timeout.
    pub(crate) fn config(&self, subcommand: &str) -> Result<Config> {
        Ok(self
            .url_and_endpoints()?
            .connection_name(format!("harebell {subcommand}"))
            .timeout(self.timeout())
            .recovery(Recovery::new().retry(RetryPolicy::new().max_time(self.timeout()))))
    }

    /// Tries once, so that a wrong URL fails at once.
    pub(crate) fn connect(&self, subcommand: &str) -> Result<Connection> {
        let config = self.config(subcommand)?;
        Ok(diagnostics::without_warnings(|| Connection::open_with(config))?)
    }

    /// For a job on a queue. That can't go on after a lost link, so it fails at once and does not wait for a new one.
    pub(crate) fn connect_for_job(&self, subcommand: &str) -> Result<Connection> {
        let config = self.config(subcommand)?.recovery(Recovery::off());
        Ok(diagnostics::without_warnings(|| Connection::open_with(config))?)
    }

    fn given_management_url(&self) -> Option<&str> {
        if self.is_management_url_foreign {
            log::warn!("HAREBELL_MANAGEMENT_URL is ignored, since --url is given without --management-url");
            return None;
        }
        self.management_url.as_deref()
    }

    /// The management API, unless it may be another broker's. The one on the standard port of a host belongs to the
    /// broker on the standard port.
    pub(crate) fn own_management(&self) -> Result<Option<Management>> {
        let config = self.url_and_endpoints()?;
        let is_standard = |endpoint: &Endpoint| matches!(endpoint.get_port(), Some(5671 | 5672));
        Ok(match self.given_management_url() {
            Some(url) => Some(Management::with_url(&config, url)?),
            None if config.get_endpoints().iter().all(is_standard) => Some(Management::new(&config)?),
            None => None,
        })
    }

    /// For work that can do without it.
    pub(crate) fn management_if_usable(&self) -> Option<Management> {
        self.own_management().inspect_err(|error| log::warn!("going on without the management API: {error:#}")).ok()?
    }

    /// The messages of a queue that is named on the command line.
    pub(crate) fn backlog(&self, connection: &Connection, name: &str) -> Result<Backlog> {
        let backlog = Backlog::new(connection, &self.queue(name))?;
        Ok(self.management_if_usable().into_iter().fold(backlog, Backlog::directory))
    }

    /// Another broker, with this one's timeout and namespace.
    pub(crate) fn another(&self, url: String, management_url: Option<String>) -> Broker {
        let (timeout, namespace) = (self.timeout, self.namespace.clone());
        Broker { url, endpoints: Vec::new(), timeout, namespace, management_url, is_management_url_foreign: false }
    }

    /// The management API that is given, or else the one on the standard port.
    pub(crate) fn management(&self) -> Result<Management> {
        let config = self.url_and_endpoints()?;
        Ok(match self.given_management_url() {
            Some(url) => Management::with_url(&config, url)?,
            None => Management::new(&config)?,
        })
    }

    /// The namespace, and the management API as the directory.
    pub(crate) fn routing_options(&self) -> Result<RoutingOptions> {
        Ok(RoutingOptions::new().namespace(&self.namespace).directory(self.management()?))
    }

    /// For an answer that must be about this broker.
    pub(crate) fn required_management(&self) -> Result<Management> {
        self.own_management()?.context(
            "this needs the management API, whose port can't be guessed when the broker's is not the standard one: \
             give --management-url",
        )
    }

    pub(crate) fn routing(&self, connection: &Connection) -> Result<Routing> {
        Ok(Routing::with_options(connection, self.routing_options()?)?)
    }

    /// Connects for the one call.
    pub(crate) fn with_routing<T>(
        &self,
        subcommand: &str,
        call: impl FnOnce(&Routing) -> Result<T, RoutingError>,
    ) -> Result<T> {
        let connection = self.connect(subcommand)?;
        let result = call(&self.routing(&connection)?);
        self.disconnect(&connection);
        Ok(result?)
    }

    /// Closes the connection and ignores a failure. Call it only once every outcome that matters is known.
    pub(crate) fn disconnect(&self, connection: &Connection) {
        let _ = connection.with_timeout(self.close_timeout()).close();
    }

    pub(crate) fn close_timeout(&self) -> Duration {
        self.timeout().min(CLOSE_TIMEOUT)
    }
}

/// Creates a durable queue, unless there is one of that name already, of whatever type and arguments.
pub(crate) fn declare_if_missing(connection: &Connection, name: &str) -> Result<()> {
    // A refusal closes the channel, so each question has its own.
    let inspect = || connection.channel()?.inspect_queue(name).map(drop);
    let declare = || connection.channel()?.declare_queue(Queue::durable(name)).map(drop);
    let declared = inspect().or_else(|error| match error.reply_code() {
        // Another program may create it first, and differently.
        Some(ReplyCode::NOT_FOUND) => declare().or_else(|error| inspect().map_err(|_| error)),
        // It is exclusive to another connection, so it exists.
        Some(ReplyCode::RESOURCE_LOCKED) => Ok(()),
        _ => Err(error),
    });
    declared.with_context(|| format!("can't declare the queue {name:?}"))
}
