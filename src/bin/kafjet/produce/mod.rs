//! `kafjet produce`: one record for each line of the input.
//!
//! One thread reads, and another sends. The main thread watches, so that it can report a failure or
//! end the run even while a read is blocked on a silent pipe.

mod blocks;
mod format;
mod input;
mod lines;
mod tally;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use kafjet::{Producer, Record};

use self::format::Format;
use self::input::Input;
use self::tally::{Place, Tally};
use crate::worker::Worker;
use crate::{connection, console, interrupt};

/// How long the lines already sent have for their outcome, when a run is cut short.
const GRACE: Duration = Duration::from_secs(5);

const AFTER_HELP: &str = "\
A line ends in LF or CRLF, and blank lines are skipped. A record may take up to max.request.size
(1 MiB unless set), and a line up to 64 MiB. A bad line is reported by its number, and the others
are still sent. The exit status is 0 only if every line was written.

Examples:
  kafjet produce -b localhost:9092 -t events events.log
  tail -F app.log | kafjet produce -F client.properties -t logs -z zstd -H host=web-1
  kafjet produce -b localhost:9092 -t users -K '\\t' users.tsv";

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = AFTER_HELP)]
pub struct Options {
    /// Files to send, in order. With none, or for -, standard input
    #[arg(value_name = "FILE", default_value = "-", hide_default_value = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    format: Format,
    /// Compress the batches
    #[arg(short = 'z', long, value_name = "CODEC", ignore_case = true)]
    #[arg(value_parser = ["none", "gzip", "snappy", "lz4", "zstd"])]
    compression: Option<String>,
    #[command(flatten)]
    connection: connection::Options,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let inputs = options.files.into_iter().map(Input::find);
    let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
    let tally = Arc::new(Tally::new(&inputs));
    let config = options.connection.producer_config()?;
    let config = config.set_all(options.compression.map(|codec| ("compression.type", codec)))?;
    let producer = Producer::new(config)?;
    probe(&producer, &options.format, options.connection.timeout)?;

    interrupt::catch()?;
    if !inputs.iter().any(Input::is_typed) {
        console::show_progress(inputs.iter().map(Input::size).sum());
    }
    let job = Job {
        inputs,
        format: options.format,
        tally: tally.clone(),
    };
    let ended = job.watch(producer.clone());
    let closed = producer.close_blocking(GRACE);
    let commit = producer
        .is_transactional()
        .then(|| producer.last_commit_blocking());
    Ok(tally.conclude(ended.and(closed.map_err(Into::into)), commit))
}

/// Finds a wrong address, password, topic or partition before any input is consumed.
fn probe(producer: &Producer, format: &Format, timeout: Duration) -> Result<()> {
    let topic = &format.topic;
    let count = producer.partitions_blocking(topic, timeout)?.len();
    connection::check_partition(topic, format.partition, count)
}

struct Job {
    inputs: Vec<Input>,
    format: Format,
    tally: Arc<Tally>,
}

impl Job {
    /// Runs the job on a thread of its own, until it ends or must be cut short.
    fn watch(self, producer: Producer) -> Result<()> {
        let tally = self.tally.clone();
        Worker::start(move || self.run(&producer)).watch(|| tally.check().map(|()| tally.show()))
    }

    fn run(&self, producer: &Producer) -> Result<()> {
        if !producer.is_transactional() {
            return self.send_inputs(producer);
        }
        let transaction = producer.begin_transaction_blocking()?;
        self.send_inputs(&transaction)?;
        if self.tally.failed() == 0 {
            transaction.commit_blocking()?;
        }
        Ok(())
    }

    /// Returns once every line that was sent has its outcome.
    fn send_inputs(&self, producer: &Producer) -> Result<()> {
        let mut inputs = self.inputs.iter().enumerate();
        let read = inputs.try_for_each(|(index, input)| {
            let sent = self.send_lines(producer, index, input);
            self.tally.check()?;
            sent.with_context(|| format!("cannot read {input}"))
        });
        // It only cuts the linger short: each line's delivery has its own error.
        let _ = producer.flush_blocking();
        self.tally.wait_for_all();
        read.and(self.tally.check())
    }

    fn send_lines(&self, producer: &Producer, index: usize, input: &Input) -> std::io::Result<()> {
        let go_on = || self.tally.check().is_ok();
        lines::each(input.open()?, go_on, |number, line| {
            let place = Place::new(index, number);
            let send = |record: Record<'_>| self.tally.send(producer, place, record);
            line.and_then(|line| self.format.with_record(line, send))
                .unwrap_or_else(|fault| self.tally.reject(place, &fault))
        })
    }
}
