//! A service to copy. It appends the orders at `AMQP_URL` to `ORDERS_FILE`, and serves its probes at `HTTP_ADDRESS`.

use std::sync::{Arc, OnceLock};
use std::{env, error::Error, fs::File, io::Write, net::SocketAddr, path::PathBuf, thread, time::Duration};

use harebell::pubsub::{Handler, HandlerError, Preset, Received, Subscriber, Workers};
use harebell::{Config, ErrorKind, Queue, Recovery};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use oxhttp::model::{Body, Response};

#[derive(serde::Deserialize)]
struct Order {
    id: u64,
    customer: String,
}

fn start(subscriber: &Subscriber, path: PathBuf) -> harebell::Result<Workers> {
    let read = |message: &Received| message.json::<Order>().map_err(HandlerError::permanent);
    let open = move || Ok(File::options().create(true).append(true).open(&path)?); // or connect to a database
    let store = Handler::with_state(open, move |file, message| {
        let order = read(message)?; // it can come twice, so a database would upsert by its id
        Ok(file.write_all(format!("{} {:?}\n", order.id, order.customer).as_bytes())?)
    });
    subscriber.start("orders", store.workers(4).ordered_by(move |message| Ok(read(message)?.customer)))
}

fn answer(path: &str, workers: Option<&Workers>, metrics: &PrometheusHandle) -> Response<Body> {
    let (status, text) = match (path, workers.map(Workers::health)) {
        ("/metrics", _) => (200, metrics.render()),
        ("/health", Some(it)) => (if it.is_live(Duration::from_secs(300)) { 200 } else { 503 }, it.to_string()),
        ("/ready", Some(it)) => (if it.is_ready() { 200 } else { 503 }, it.to_string()),
        ("/health" | "/ready", None) => (if path == "/health" { 200 } else { 503 }, "waiting for the broker".into()),
        _ => (404, "not found".into()),
    };
    Response::builder().status(status).header("content-type", "text/plain").body(text.into()).expect("it is valid")
}

fn main() -> Result<(), Box<dyn Error>> {
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("info"));
    let setting = |name, default: &str| env::var(name).unwrap_or_else(|_| default.into());
    let metrics = PrometheusBuilder::new().set_buckets(&[0.001, 0.01, 0.1, 1.0, 10.0])?.install_recorder()?;
    let upkeep = metrics.clone();
    thread::spawn(move || crossbeam_channel::tick(Duration::from_secs(5)).iter().for_each(|_| upkeep.run_upkeep()));

    let config = Config::from_uri(&setting("AMQP_URL", "amqp://localhost"))?;
    let grace = Duration::from_secs(setting("GRACE_SECONDS", "25").parse().or(Err("GRACE_SECONDS is not a number"))?);
    let preset = Preset::work_queue().queue(Queue::single_active_consumer).shutdown_timeout(grace);
    let subscriber = Subscriber::open_with(config.recovery(Recovery::new().connect_in_background(true)), preset)?;
    let running = Arc::new(OnceLock::new());
    let (closing, probed) = (subscriber.clone(), running.clone());
    ctrlc::set_handler(move || drop(closing.close()))?; // on SIGTERM too; `wait` below has the result
    let http = oxhttp::Server::new(move |request| answer(request.uri().path(), probed.get(), &metrics));
    let address: SocketAddr =
        setting("HTTP_ADDRESS", "127.0.0.1:9464").parse().or(Err("HTTP_ADDRESS is not IP:PORT"))?;
    http.bind(address).with_global_timeout(Duration::from_secs(10)).spawn()?;

    loop {
        match start(&subscriber, setting("ORDERS_FILE", "orders.txt").into()) {
            Ok(workers) => return Ok(running.get_or_init(|| workers).wait()?),
            Err(error) if error.kind() == ErrorKind::Timeout => eprintln!("still waiting: {error:#}"),
            Err(error) if error.kind() == ErrorKind::Closed => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}

#[test]
fn an_order_is_stored_and_a_bad_one_is_dead_lettered() -> Result<(), Box<dyn Error>> {
    let (broker, file) = (harebell_testkit::Broker::new(), tempfile::NamedTempFile::new()?);
    let preset = Preset::work_queue().queue(Queue::single_active_consumer);
    let _workers = start(&Subscriber::open_with(broker.config(), preset.clone())?, file.path().into())?;
    let orders = [r#"{"id": 1, "customer": "ada"}"#, "tea"].map(harebell::pubsub::Envelope::new);
    harebell::pubsub::Publisher::open_with(broker.config(), preset)?.publish_all("orders", orders)?;
    broker.wait_until_idle();
    assert_eq!(std::fs::read_to_string(&file)?, "1 \"ada\"\n");
    assert_eq!(broker.texts("orders.dead"), ["tea"]);
    Ok(())
}
