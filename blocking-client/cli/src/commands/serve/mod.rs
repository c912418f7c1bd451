//! `harebell serve`: routing and an operator's jobs as an HTTP API, and a page that uses it. One thread speaks HTTP to
//! every client, and hands the calls that block to others.

mod api;
mod backend;
mod counts;
mod demo;
mod failure;
mod guard;
mod input;
mod jobs;
mod letters;
mod messages;
mod once;
mod page;
mod queues;
mod remark;
mod requests;
mod responses;
mod server;
mod token;

use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use anyhow::{Context, Result, anyhow};
use axum::middleware::map_response;
use harebell::{Connection, Recovery};
use tokio::sync::watch;

use self::backend::{Backend, CALL_TIMEOUT};
use self::jobs::Jobs;
use self::token::Token;
use crate::broker::Broker;
use crate::diagnostics;

#[derive(clap::Args)]
pub(crate) struct Serve {
    /// Where to listen, as HOST:PORT, or a PORT of loopback; port 0 takes any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8672", value_parser = parse_address)]
    listen: SocketAddr,

    /// Use an in-memory broker with sample queues, instead of RabbitMQ
    #[arg(long)]
    demo: bool,
}

fn parse_address(text: &str) -> Result<SocketAddr> {
    let text = text.trim();
    if let Ok(port) = text.parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let hint = "write it as 127.0.0.1:8672, [::1]:8672, localhost:8672 or 8672";
    let addresses = text.to_socket_addrs().map_err(|error| anyhow!("{error}; {hint}"))?;
    // Of a name with both kinds of address, IPv4 is the one that every machine has.
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| anyhow!("it has no address; {hint}"))
}

impl Serve {
    pub(crate) fn run(self, broker: &Broker) -> Result<()> {
        let token = Token::from_environment()?;
        let listener = TcpListener::bind(self.listen).with_context(|| format!("can't listen on {}", self.listen))?;
        listener.set_nonblocking(true)?;
        let backend = if self.demo { demo::open(broker.namespace())? } else { connect(broker)? };

        let (stopper, stop) = watch::channel(());
        ctrlc::set_handler(move || stopper.send_replace(())).context("can't handle signals")?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        announce(listener.local_addr()?, &token).context("can't print the link")?;

        let routes = page::routes().merge(api::routes(backend.clone(), token)).layer(map_response(guard::confine));
        runtime.block_on(async {
            server::serve(tokio::net::TcpListener::from_std(listener)?, routes, stop).await;
            anyhow::Ok(())
        })?;
        runtime.shutdown_background();
        broker.disconnect(&backend.connection);
        Ok(())
    }
}

/// Tries once, so that a wrong URL fails at once. From then on the connection recovers without end.
fn connect(broker: &Broker) -> Result<Backend> {
    let config = broker.config("serve")?.recovery(Recovery::new()).timeout(broker.timeout().min(CALL_TIMEOUT));
    let for_a_job = config.clone().recovery(Recovery::off()).connection_name("harebell serve: a job");
    let connection = diagnostics::without_warnings(|| Connection::open_with(config))?;
    let own_management = diagnostics::without_warnings(|| broker.own_management())?;
    let jobs = Jobs::new(move || Connection::open_with(for_a_job.clone()), own_management);
    Backend::new(connection, broker.namespace(), broker.management()?, jobs)
}

/// The token goes in the fragment, which a browser sends to no server.
fn announce(mut address: SocketAddr, token: &Token) -> io::Result<()> {
    if !address.ip().to_canonical().is_loopback() {
        log::warn!("other machines can reach {address}, and HTTP carries the token unencrypted; put TLS in front");
    }
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    let fragment = token.to_show().map(|token| format!("#token={token}")).unwrap_or_default();
    writeln!(io::stdout(), "http://{address}/{fragment}")
}
