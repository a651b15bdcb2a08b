//! An HTTP service that writes each line of a request to Kafka, and answers once all are written.
//!
//! ```sh
//! cargo run --release --example http_ingest    # add -- --bootstrap-server HOST:PORT for real Kafka
//! curl --data-binary $'one\ntwo' http://127.0.0.1:8080/events
//! curl http://127.0.0.1:8080/metrics
//! ```
//!
//! | Status | Means |
//! |---|---|
//! | 200 | Every line is written. |
//! | 413 | A line is too large, or the request has over 4 MiB or 100,000 lines. |
//! | 503 | The buffer is full, or Kafka did not take the lines in time. Try again. |
//!
//! The body of a failure says how many lines may be in the log all the same.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use clap::Parser;
use kafjet::stats::Metrics;
use kafjet::testing::{Cluster, TopicConfig};
use kafjet::{ErrorKind, GroupError, Outcome, Producer, ProducerConfig, Record};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

const MAX_BODY: usize = 4 << 20;
/// Each record of a request takes a few hundred bytes beside `buffer.memory`, however short it is.
const MAX_LINES: usize = 100_000;
const TIMEOUT: Duration = Duration::from_secs(20);

/// Serves POST /events, GET /metrics and GET /health
#[derive(Parser)]
struct Options {
    /// A real cluster. Without it, an embedded one is started
    #[arg(long, value_name = "HOST:PORT")]
    bootstrap_server: Option<String>,
    /// The topic to send to
    #[arg(long, default_value = "events")]
    topic: String,
    /// Where to serve
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080")]
    listen: String,
}

struct App {
    producer: Producer,
    topic: String,
    metrics: Mutex<Metrics>,
    prometheus: PrometheusHandle,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let options = Options::parse();
    let embedded;
    let servers = match options.bootstrap_server {
        Some(servers) => servers,
        None => {
            embedded = Cluster::start(3)?;
            embedded.auto_create_topics(Some(TopicConfig::new(6).retention_bytes(16 << 20)));
            embedded.bootstrap_servers()
        }
    };

    // A request waits this long for room in the buffer, and this long for Kafka.
    let config = ProducerConfig::new(servers)
        .set("max.block.ms", "500")?
        .set("request.timeout.ms", "10000")?
        .set("delivery.timeout.ms", "60000")?
        .load_env("INGEST_KAFKA")?;
    let producer = Producer::new(config)?;
    producer.partitions(&options.topic, TIMEOUT).await?;

    let app = App {
        producer: producer.clone(),
        topic: options.topic,
        metrics: Mutex::new(Metrics::new("ingest")),
        prometheus: PrometheusBuilder::new().install_recorder()?,
    };
    let router = Router::new()
        .route("/events", post(ingest))
        .route("/metrics", get(metrics))
        .route("/health", get(health))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .with_state(Arc::new(app));

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let listener = TcpListener::bind(&options.listen).await?;
    println!("Listening on http://{}", listener.local_addr()?);
    // No new connections after the signal, and each request under way gets its answer.
    let stop = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        println!("Draining");
    };
    axum::serve(listener, router)
        .with_graceful_shutdown(stop)
        .await?;
    // What is left are the records of clients that hung up.
    Ok(producer.close(TIMEOUT).await?)
}

async fn ingest(State(app): State<Arc<App>>, body: String) -> (StatusCode, String) {
    let lines = body.trim_start_matches('\u{feff}').lines();
    let events = lines.filter(|line| !line.trim().is_empty());
    if events.clone().count() > MAX_LINES {
        return (
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("too_large: over {MAX_LINES} lines\n"),
        );
    }
    let records: Vec<_> = events
        .map(|event| Record::to(&app.topic).value(event))
        .collect();
    // All are queued or none is. The second wait is for the brokers.
    match async { app.producer.send_all(records).await?.await }.await {
        Ok(written) => (StatusCode::OK, format!("{} written\n", written.len())),
        Err(error) => refusal(&error),
    }
}

fn refusal(error: &GroupError) -> (StatusCode, String) {
    let status = match error.kind() {
        ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorKind::Full | ErrorKind::TimedOut | ErrorKind::Closed => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    let results = error.results().iter();
    let in_log = results.filter(|result| match result {
        Ok(_) => true,
        Err(error) => error.outcome() == Outcome::MaybeWritten,
    });
    // The error's own words name brokers, which is for the log and not for clients.
    let body = format!(
        "{}: {} may be written\n",
        error.kind().name(),
        in_log.count()
    );
    (status, body)
}

async fn metrics(State(app): State<Arc<App>>) -> String {
    app.metrics
        .lock()
        .unwrap()
        .record_producer(&app.producer.stats());
    app.prometheus.render()
}

async fn health(State(app): State<Arc<App>>) -> StatusCode {
    match app.producer.health() {
        Ok(()) => StatusCode::OK,
        Err(_) => StatusCode::SERVICE_UNAVAILABLE,
    }
}
