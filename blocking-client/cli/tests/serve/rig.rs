//! Runs the server and makes requests. Every answer is held against the OpenAPI description, and no process outlives
//! its test.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, unbounded};
use harebell::{Channel, Connection};
use harebell_suite::{RabbitMq, Subject};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use ureq::http::Request;

use crate::openapi;
use crate::reply::Reply;

pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// `line` is the arguments after `serve`, with spaces between them.
pub(crate) fn command(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_harebell"));
    command.arg("serve").args(line.split_whitespace()).env_remove("HAREBELL_TOKEN");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub(crate) struct Process(pub(crate) Child);

impl Process {
    pub(crate) fn wait(&mut self) -> Option<i32> {
        wait_until("the process ends", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(crate) fn lines_of(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, lines) = unbounded();
    thread::spawn(move || BufReader::new(pipe).lines().try_for_each(|line| sender.send(line.unwrap())));
    lines
}

pub(crate) struct Server {
    process: Process,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
    pub(crate) link: String,
    /// As `host:port`.
    pub(crate) address: String,
    pub(crate) token: String,
}

impl Server {
    pub(crate) fn demo() -> Server {
        Server::start(&mut command("--demo --listen 0"))
    }

    pub(crate) fn on(url: &str, management_url: &str, options: &str) -> Server {
        Server::start(&mut command(&format!("--listen 0 --url {url} --management-url {management_url} {options}")))
    }

    pub(crate) fn start(command: &mut Command) -> Server {
        let mut process = Process(command.spawn().unwrap());
        let (stdout, stderr) = (lines_of(process.0.stdout.take().unwrap()), lines_of(process.0.stderr.take().unwrap()));
        let Ok(link) = stdout.recv_timeout(PATIENCE) else { panic!("no link: {:?}", stderr.recv_timeout(PATIENCE)) };
        let (address, fragment) = link.strip_prefix("http://").unwrap().split_once('/').unwrap();
        let (address, token) = (address.into(), fragment.trim_start_matches("#token=").into());
        Server { process, stdout, stderr, link, address, token }
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.0), signal).unwrap();
    }

    /// Asserts that it ends with success, and gives all that it printed after the link.
    pub(crate) fn end(mut self) -> String {
        assert_eq!(self.process.wait(), Some(0));
        self.stdout.iter().chain(&self.stderr).collect()
    }

    pub(crate) fn get(&self, path: &str) -> Reply {
        self.request("GET", path, &[], "")
    }

    pub(crate) fn delete(&self, path: &str) -> Reply {
        self.request("DELETE", path, &[], "")
    }

    pub(crate) fn post(&self, path: &str, body: Value) -> Reply {
        self.request("POST", path, &[], &body.to_string())
    }

    /// `headers` replace the token and the content type that it has by default; an empty value leaves one out.
    pub(crate) fn request(&self, method: &str, path: &str, headers: &[(&'static str, &str)], body: &str) -> Reply {
        let mut request = Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let bearer = format!("Bearer {}", self.token);
        let all = request.headers_mut().unwrap();
        for &(name, value) in [("authorization", &*bearer), ("content-type", "application/json")].iter().chain(headers)
        {
            if value.is_empty() {
                all.remove(name)
            } else {
                all.insert(name, value.parse().unwrap())
            };
        }
        let reply = fetch(request.body(body).unwrap());
        openapi::check(method, path, body, &reply);
        reply
    }

    /// Connects, and sends `text` with `TOKEN` standing for the token.
    pub(crate) fn raw(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        // It may have refused the request already.
        let _ = stream.write_all(text.replace("TOKEN", &self.token).as_bytes());
        stream
    }

    pub(crate) fn create_queues(&self, names: &[&str]) {
        for name in names {
            self.post("/api/queues", json!({ "name": name })).is(201);
        }
    }

    pub(crate) fn depth(&self, queue: &str) -> Value {
        self.post("/api/depths", json!({ "queues": [queue] })).is(200)["depths"][0]["ready"].take()
    }

    /// A queue's entry in the overview, or null.
    pub(crate) fn status_of(&self, queue: &str) -> Value {
        let overview = self.get("/api/overview").is(200);
        overview["queues"].as_array().unwrap().iter().find(|status| status["name"] == queue).cloned().into()
    }

    pub(crate) fn is_available(&self) -> bool {
        self.get("/api/status").is(200)["broker"]["available"] == true
    }
}

fn fetch(request: Request<&str>) -> Reply {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).timeout_global(Some(PATIENCE));
    let (head, mut body) = config.build().new_agent().run(request).unwrap().into_parts();
    Reply { status: head.status.as_u16(), headers: head.headers, text: body.read_to_string().unwrap() }
}

/// All that comes until the server hangs up, as it may do with a reset.
pub(crate) fn rest_of(mut stream: TcpStream) -> String {
    let mut text = Vec::new();
    if let Err(error) = stream.read_to_end(&mut text) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8(text).unwrap()
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// A management API that gives every request this status.
pub(crate) fn management_that_answers(status: u16) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _ = write!(stream, "HTTP/1.1 {status} No\r\nconnection: close\r\ncontent-length: 2\r\n\r\n{{}}");
        }
    });
    url
}

/// An empty virtual host on the shared node, so that a test sees its own queues and no others.
pub(crate) struct VirtualHost {
    pub(crate) node: RabbitMq,
    pub(crate) name: String,
}

impl VirtualHost {
    pub(crate) fn new() -> VirtualHost {
        let node = RabbitMq::shared();
        let host = VirtualHost { name: Subject::RabbitMq(node.clone()).name("serve"), node };
        host.manage("PUT", &format!("vhosts/{}", host.name), "{}").is(201);
        host.permit(".*");
        host
    }

    /// Lets the user configure only what `pattern` matches.
    pub(crate) fn permit(&self, pattern: &str) {
        let permissions = json!({ "configure": pattern, "write": ".*", "read": ".*" }).to_string();
        assert!(self.manage("PUT", &format!("permissions/{}/guest", self.name), &permissions).status < 300);
    }

    /// Makes the queues whose names match be deleted once they are unused for this long.
    pub(crate) fn expire(&self, pattern: &str, milliseconds: u32) {
        let policy = json!({ "pattern": pattern, "apply-to": "queues", "definition": { "expires": milliseconds } });
        self.manage("PUT", &format!("policies/{}/expiry", self.name), &policy.to_string()).is(201);
    }

    fn manage(&self, method: &str, path: &str, body: &str) -> Reply {
        let url = format!("http://guest:guest@{}/api/{path}", self.node.management_address());
        fetch(Request::builder().method(method).uri(url).header("content-type", "application/json").body(body).unwrap())
    }

    pub(crate) fn url(&self) -> String {
        format!("amqp://{}/{}", self.node.address(), self.name)
    }

    pub(crate) fn serve(&self) -> Server {
        Server::on(&self.url(), &self.node.management_url(), "")
    }

    pub(crate) fn channel(&self) -> Channel {
        Connection::open(&self.url()).unwrap().channel().unwrap()
    }
}

impl Drop for VirtualHost {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.manage("DELETE", &format!("vhosts/{}", self.name), "");
        }
    }
}
