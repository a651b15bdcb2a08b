//! The HTTP ingest example, run as a program and loaded over loopback.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use kafjet::testing::{Api, Fault};
use ureq::Agent;

use crate::examples::example;
use crate::kafka::Kafka;
use crate::metrics::assert_has_lines;
use crate::support::*;

struct Server {
    child: Child,
    printed: Lines<BufReader<ChildStdout>>,
    client: Client,
}

#[derive(Clone)]
struct Client {
    url: String,
    agent: Agent,
}

impl Server {
    fn start(args: &[&str], settings: &[(&str, &str)]) -> Self {
        let mut child = example("http_ingest")
            .args(["--listen", "127.0.0.1:0"])
            .args(args)
            .envs(settings.iter().copied())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut printed = BufReader::new(child.stdout.take().unwrap()).lines();
        let line = printed.next().expect("it starts").unwrap();
        let config = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(Duration::from_secs(90)));
        let client = Client {
            url: line.strip_prefix("Listening on ").unwrap().to_owned(),
            agent: config.build().into(),
        };
        Self {
            child,
            printed,
            client,
        }
    }

    fn on(servers: &str, topic: &str, settings: &[(&str, &str)]) -> Self {
        Self::start(&["--bootstrap-server", servers, "--topic", topic], settings)
    }

    fn terminate(&mut self) {
        let killed = Command::new("kill")
            .args(["-TERM", &self.child.id().to_string()])
            .status();
        assert!(killed.unwrap().success());
        assert_eq!(self.printed.next().unwrap().unwrap(), "Draining");
    }

    fn assert_ends_cleanly(mut self) {
        until(|| self.child.try_wait().unwrap().is_some());
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Client {
    fn post(&self, body: &str) -> (u16, String) {
        answer(self.agent.post(format!("{}/events", self.url)).send(body))
    }

    fn get(&self, path: &str) -> (u16, String) {
        answer(self.agent.get(format!("{}{path}", self.url)).call())
    }
}

fn answer(response: Result<ureq::http::Response<ureq::Body>, ureq::Error>) -> (u16, String) {
    let mut response = response.unwrap();
    (
        response.status().as_u16(),
        response.body_mut().read_to_string().unwrap(),
    )
}

#[test]
fn it_serves_events_metrics_and_health_on_its_own_cluster() {
    let mut server = Server::start(&[], &[]);
    let client = &server.client;
    assert_eq!(client.post("a\nb\nc"), (200, "3 written\n".into()));
    assert_eq!(client.post(""), (200, "0 written\n".into()));
    assert_eq!(client.get("/health").0, 200);
    let lines = [
        "# TYPE kafjet_producer_written_records_total counter",
        r#"kafjet_producer_written_records_total{client="ingest"} 3"#,
        r#"kafjet_producer_queued_records{client="ingest"} 0"#,
    ];
    assert_has_lines(&client.get("/metrics").1, &lines);
    server.terminate();
    server.assert_ends_cleanly();
}

#[test]
fn a_request_that_is_too_large_or_finds_the_buffer_full_writes_nothing() {
    let rig = Rig::new(1, 1);
    let settings = [("INGEST_KAFKA_BUFFER_MEMORY", "100000")];
    let server = Server::on(&rig.proxy.bootstrap_servers(), TOPIC, &settings);
    let (client, line) = (&server.client, "x".repeat(60_000));
    let too_large = (413, "too_large: 0 may be written\n".into());
    assert_eq!(
        client.post(&format!("small\n{}", "x".repeat(1 << 20))),
        too_large
    );
    assert_eq!(client.post(&format!("{line}\n{line}")), too_large);
    let too_many = (413, "too_large: over 100000 lines\n".into());
    assert_eq!(client.post(&"a\n".repeat(100_001)), too_many);

    let held = rig.once(Api::Produce, Fault::HoldReply);
    thread::scope(|scope| {
        let first = scope.spawn(|| client.post(&line));
        held.wait_for_fired(1);
        let second = client.post(&format!("small\n{line}"));
        held.release();
        assert_eq!(second, (503, "full: 0 may be written\n".into()));
        assert_eq!(first.join().unwrap().0, 200);
    });
    assert_eq!(client.post("\u{feff}a\r\n\r\nb").0, 200);
    assert_eq!(rig.log(0), [&line, "a", "b"]);
}

#[test]
fn sigterm_lets_a_request_under_way_finish() {
    let rig = Rig::new(1, 1);
    let mut server = Server::on(&rig.proxy.bootstrap_servers(), TOPIC, &[]);
    let held = rig.once(Api::Produce, Fault::HoldRequest);
    let client = server.client.clone();
    let request = thread::spawn(move || client.post("a\nb"));
    held.wait_for_fired(1);
    server.terminate();
    assert!(!request.is_finished() && rig.log(0).is_empty());
    held.release();
    assert_eq!(request.join().unwrap().0, 200);
    server.assert_ends_cleanly();
    assert_eq!(rig.log(0), ["a", "b"]);
}

#[test]
fn every_200_is_in_the_log_once_though_a_real_broker_is_killed() {
    const CLIENTS: usize = 8;
    const LINES: usize = 20;
    /// How many requests are answered before the kill, and how many more after it.
    const PHASE: usize = 300;
    const MOST_REQUESTS: usize = 2000;
    let kafka = Kafka::private().brokers(3).start();
    let topic = kafka.new_topic("http", 3);
    let victim = kafka.leader(&topic, 0);
    // Every request then needs every broker.
    let settings = [("INGEST_KAFKA_PARTITIONER_CLASS", "round_robin")];
    let mut server = Server::on(kafka.bootstrap(), &topic, &settings);
    let (answered, enough) = (AtomicUsize::new(0), AtomicUsize::new(usize::MAX));

    let load = |client: usize| {
        let mut confirmed = Vec::new();
        for request in
            (0..MOST_REQUESTS).take_while(|_| answered.load(Relaxed) < enough.load(Relaxed))
        {
            let lines: Vec<_> = (0..LINES)
                .map(|line| format!("{client}-{request}-{line}"))
                .collect();
            let (status, body) = server.client.post(&lines.join("\n"));
            assert_eq!(status, 200, "{body}");
            confirmed.extend(lines);
            answered.fetch_add(1, Relaxed);
        }
        confirmed
    };
    let confirmed: BTreeSet<_> = thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS)
            .map(|client| scope.spawn(move || load(client)))
            .collect();
        until(|| answered.load(Relaxed) >= PHASE);
        kafka.kill(victim);
        enough.store(answered.load(Relaxed) + PHASE, Relaxed);
        clients
            .into_iter()
            .flat_map(|client| client.join().unwrap())
            .collect()
    });
    assert!(
        answered.into_inner() >= enough.into_inner(),
        "the load ended before the kill"
    );

    let written = format!(
        r#"kafjet_producer_written_records_total{{client="ingest"}} {}"#,
        confirmed.len()
    );
    let down = format!(
        r#"kafjet_broker_down{{client="ingest",broker="{}"}} 1"#,
        kafka.broker_address(victim)
    );
    assert_has_lines(&server.client.get("/metrics").1, &[&written, &down]);
    assert_eq!(server.client.get("/health").0, 200);
    server.terminate();
    server.assert_ends_cleanly();

    let stored = kafka.read(&topic).into_iter();
    let mut stored: Vec<_> = stored
        .map(|record| String::from_utf8(record.value.unwrap()).unwrap())
        .collect();
    stored.sort();
    assert!(
        stored.iter().eq(&confirmed),
        "{} stored, {} confirmed",
        stored.len(),
        confirmed.len()
    );
}
