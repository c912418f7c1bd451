//! RabbitMQ's management API as a directory: what is asked for.
//!
//! Lists are asked for whole. RabbitMQ builds the whole list for every page, so paging multiplies the cost, and a
//! queue that is deleted between two pages would make another slip through.

mod answers;
mod client;
mod link;
mod location;
mod reports;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::{Definitions, Directory, QueueDetails, QueueReport};
use crate::{Config, Error, ErrorKind, Queue, Result, Topology};
use answers::{BINDING_COLUMNS, DetailedQueue, ListedExchange, ListedQueue, MeasuredQueue, topology};
use client::Client;
use location::{Location, segment};
use reports::Reporter;

/// Sorting by nothing spares RabbitMQ 3 more than half of its work.
const QUEUE_COLUMNS: &str = "columns=name,exclusive&disable_stats=true&sort=";
const DETAIL_COLUMNS: &str = "columns=type,durable,exclusive,auto_delete,arguments,effective_policy_definition";
const SIZE_COLUMNS: &str = "columns=messages_ready,message_bytes_ready";
const EXCHANGE_COLUMNS: &str = "columns=name,type,durable,internal,arguments&disable_stats=true";

/// The [`Directory`] of a RabbitMQ that has the management plugin. It needs the feature `management`.
///
/// The user needs the tag `management`, or a higher one, and access to the virtual host. No proxy is used and no
/// redirect followed, so the password goes only where it was meant to. Clones share their HTTP connections.
///
/// ```
/// use harebell::Config;
/// use harebell::routing::Management;
///
/// let config = Config::from_uri("amqps://billing:s3cret@rabbit.internal/prod")?;
/// assert_eq!(Management::new(&config)?.to_string(), "https://rabbit.internal:15671");
/// # Ok::<(), harebell::Error>(())
/// ```
#[derive(Clone)]
pub struct Management {
    client: Arc<Client>,
    /// Percent-encoded.
    virtual_host: String,
}

impl Management {
    /// The API on the hosts of `config`, tried in turn, with its credentials, virtual host and TLS settings: HTTP on
    /// port 15672, or HTTPS on 15671 if it has TLS. Nothing is sent yet.
    ///
    /// It refuses a `config` with a [connector](Config::connector), which HTTP would bypass with the password. Use
    /// [`with_url`](Self::with_url) then.
    pub fn new(config: &Config) -> Result<Management> {
        if config.connector.is_some() {
            let message = "the management API is not reached through the configuration's connector: give its URL to \
                           `Management::with_url`";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Management::at(Location::beside(config)?, config)
    }

    /// The API at `http[s]://[user:password@]host[:port][/prefix]`, for the virtual host of `config`. That also gives
    /// the TLS settings and, unless the URL has its own, the credentials. Nothing is sent yet.
    pub fn with_url(config: &Config, url: &str) -> Result<Management> {
        let (location, config) = Location::parse(url, config)?;
        Management::at(vec![location], &config)
    }

    fn at(locations: Vec<Location>, config: &Config) -> Result<Management> {
        Ok(Management {
            client: Arc::new(Client::new(locations, config)),
            virtual_host: segment(config.get_virtual_host()),
        })
    }

    fn list<T: for<'a> Deserialize<'a>>(&self, what: &str, columns: &str, timeout: Duration) -> Result<Vec<T>> {
        self.client
            .get(&format!("{what}/{}?{columns}", self.virtual_host), timeout)?
            .ok_or_else(|| self.client.not_found())
    }
}

/// A path can't hold these, however they are encoded.
fn fits_a_path(name: &str) -> bool {
    !matches!(name, "" | "." | "..")
}

impl Directory for Management {
    fn queues(&self, timeout: Duration) -> Result<Vec<Queue>> {
        let listed: Vec<ListedQueue> = self.list("queues", QUEUE_COLUMNS, timeout)?;
        Ok(listed.into_iter().map(ListedQueue::into_queue).collect())
    }

    fn exchanges(&self, timeout: Duration) -> Result<Topology> {
        let began = Instant::now();
        let exchanges = self.list("exchanges", EXCHANGE_COLUMNS, timeout)?;
        Ok(topology(exchanges, self.list("bindings", BINDING_COLUMNS, timeout.saturating_sub(began.elapsed()))?))
    }

    fn exchange(&self, name: &str, timeout: Duration) -> Result<Topology> {
        if !fits_a_path(name) {
            return self.exchanges(timeout);
        }
        let began = Instant::now();
        let left = || timeout.saturating_sub(began.elapsed());
        let path = format!("exchanges/{}/{}", self.virtual_host, segment(name));
        let Some(exchange) = self.client.get(&format!("{path}?{EXCHANGE_COLUMNS}"), timeout)? else {
            // The answer is the same if it is the virtual host that is missing, or the API.
            let sure_to_exist = format!("exchanges/{}/amq.fanout?{EXCHANGE_COLUMNS}", self.virtual_host);
            let found = self.client.get::<ListedExchange>(&sure_to_exist, left())?;
            return found.map(|_| Topology::new()).ok_or_else(|| self.client.not_found());
        };
        let bindings = self.client.get(&format!("{path}/bindings/source?{BINDING_COLUMNS}"), left())?;
        Ok(bindings.map_or_else(Topology::new, |bindings| topology(vec![exchange], bindings)))
    }

    /// RabbitMQ 3 has the policy only among its statistics, which by default are up to 5 seconds old.
    fn queue(&self, name: &str, timeout: Duration) -> Result<Option<QueueDetails>> {
        if !fits_a_path(name) {
            return Ok(None);
        }
        let began = Instant::now();
        for disable_stats in [true, false] {
            let host = &self.virtual_host;
            let queue = segment(name);
            let path = format!("queues/{host}/{queue}?{DETAIL_COLUMNS}&disable_stats={disable_stats}");
            let found = self.client.get::<DetailedQueue>(&path, timeout.saturating_sub(began.elapsed()))?;
            let Some(found) = found else { break };
            if let Some(details) = found.details(name) {
                // The statistics may be missing, and the settings are of use without them.
                let path = format!("queues/{host}/{queue}?{SIZE_COLUMNS}");
                let measured = self.client.get::<MeasuredQueue>(&path, timeout.saturating_sub(began.elapsed()));
                return Ok(Some(details.with_contents(measured.ok().flatten().map(MeasuredQueue::contents))));
            }
        }
        Ok(None)
    }

    /// Counts and policies are among RabbitMQ's statistics, which by default are up to 5 seconds old. Where those are
    /// disabled, consumers are not counted.
    fn queue_reports(&self, timeout: Duration) -> Result<Vec<QueueReport>> {
        Reporter::new(&self.client, &self.virtual_host, timeout).queue_reports()
    }

    /// On RabbitMQ 3, in a virtual host that has operator policies, the policies come from the statistics.
    fn definitions(&self, timeout: Duration) -> Result<Definitions> {
        Reporter::new(&self.client, &self.virtual_host, timeout).definitions()
    }

    fn identity(&self) -> Option<String> {
        Some(format!("{self} for the virtual host {}", self.virtual_host))
    }
}

/// Where the API is, without credentials. The nodes of a cluster are separated by commas.
impl fmt::Display for Management {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.client.urls().collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for Management {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Management").field("url", &self.to_string()).field("virtual_host", &self.virtual_host).finish()
    }
}
