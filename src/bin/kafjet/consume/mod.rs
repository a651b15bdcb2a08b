//! `kafjet consume`: one line of output for each record.
//!
//! One thread polls and writes. The main thread watches, so that it can commit and end the run even
//! while a write is blocked on a full pipe.

mod format;
mod output;
mod start;
mod transfer;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kafjet::admin::{Admin, AdminConfig, TopicDescription};
use kafjet::consumer::Offset;
use kafjet::{Consumer, ConsumerConfig, TopicPartition};

use self::format::Format;
use self::output::Output;
use self::transfer::{Status, Transfer};
use crate::console::{self, PROGRESS};
use crate::stdout::{self, Closed};
use crate::worker::Worker;
use crate::{connection, interrupt};

/// How long a write that is under way has to end, when a run is cut short.
const GRACE: Duration = Duration::from_secs(1);

/// How long the last commit and leaving the group may take.
const CLOSING: Duration = Duration::from_secs(10);

/// A poll's records are written before the next poll, so large polls make large writes.
const DEFAULTS: [(&str, &str); 4] = [
    ("max.poll.records", "32768"),
    // One partition may fill a fetch, since a broker's time goes mostly into the requests.
    ("max.partition.fetch.bytes", "8388608"),
    ("buffer.memory", "134217728"),
    ("allow.auto.create.topics", "false"),
];

const AFTER_HELP: &str = "\
It runs until Ctrl-C, unless -e or -c is given. Only -G commits offsets, and only for records that
have been written to the output. Values are written as they are; --json keeps any record whole.

Examples:
  kafjet consume -b localhost:9092 -t events -e > events.log
  kafjet consume -b localhost:9092 -t events -o -10 -K '\\t'
  kafjet consume -F client.properties -t logs -G archive -X auto.offset.reset=earliest >> logs
  kafjet consume -b old:9092 -t users -e --json | kafjet produce -b new:9092 -t users --json";

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = AFTER_HELP)]
pub struct Options {
    /// More topics to read
    #[arg(value_name = "TOPIC")]
    more_topics: Vec<String>,
    /// The topic to read. Repeatable
    #[arg(short, long = "topic", value_name = "TOPIC")]
    #[arg(required_unless_present = "more_topics")]
    topics: Vec<String>,
    /// Read only this partition. Repeatable
    #[arg(short, long = "partition", value_name = "PARTITION")]
    #[arg(conflicts_with = "group", value_parser = clap::value_parser!(i32).range(0..))]
    partitions: Vec<i32>,
    /// Share the partitions in this group, and commit what has been written
    #[arg(short = 'G', long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Where to start in each partition: beginning, end, stored, N, -N or s@MILLISECONDS
    ///
    /// N is an offset, -N is that many before the end, and s@ takes a time since 1970. "stored" is
    /// the committed offset of -G or group.id, or without one what auto.offset.reset says, which
    /// is the end unless set. The default is stored with -G, and beginning without. With -G, any
    /// other value replaces the group's offsets for the partitions that it is first given.
    #[arg(short, long, allow_negative_numbers = true, value_parser = start::parse)]
    offset: Option<Offset>,
    /// Exit once every partition has been read to its end
    #[arg(short, long)]
    exit_at_end: bool,
    /// Exit after this many records
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: connection::Options,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let output = Output::new(stdout::open()?);
    let consumer = options.start()?;
    interrupt::catch()?;
    // What goes to a pipe may reach the terminal, where progress would garble it.
    if stdout::is_file() {
        console::show_progress(None);
    }
    let status = Arc::new(Status::default());
    let transfer = Transfer {
        consumer: consumer.clone(),
        format: options.format,
        output,
        left: options.count.unwrap_or(u64::MAX),
        exit_at_end: options.exit_at_end,
        commits: options.group.is_some(),
        status: status.clone(),
    };
    let worker = Worker::start(move || transfer.run());
    let ended = worker.watch(|| {
        PROGRESS.set_position(status.bytes.load(Relaxed));
        PROGRESS.set_message(console::records(status.records.load(Relaxed)));
        ensure!(!stdout::is_closed(), Closed);
        interrupt::check()
    });
    status.must_stop.store(true, Relaxed);
    worker.wait(GRACE);
    let closed = consumer.close(CLOSING).wait();
    PROGRESS.finish_and_clear();

    // These are the usual ways to end a run that has no end of its own.
    let was_closed = ended.as_ref().is_err_and(|error| error.is::<Closed>());
    let failure = ended
        .err()
        .filter(|_| !was_closed && !interrupt::has_come());
    failure.iter().for_each(console::failure);
    if let Err(error) = &closed {
        console::error(format_args!("the group may read records again: {error}"));
    }
    let records = console::records(status.records.load(Relaxed));
    // The count leaves out a write that was cut off, so then it only says where a group goes on.
    if !was_closed || options.group.is_some() {
        console::note(format_args!("{records} consumed"));
    }
    Ok(match (failure, closed) {
        (None, Ok(())) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    })
}

impl Options {
    fn start(&self) -> Result<Consumer> {
        let config = self.config()?;
        let topics = self.probe(&config)?;
        let Some(group) = &self.group else {
            let partitions = topics.iter().flat_map(|topic| self.partitions_of(topic));
            return look(
                config,
                partitions.collect(),
                self.offset.unwrap_or(Offset::Beginning),
            );
        };
        let mut config = config.group_id(group);
        if let Some(offset) = self.offset.filter(|offset| *offset != Offset::Committed) {
            // Partitions that come later go on where another member stopped.
            let has_started = AtomicBool::new(false);
            config = config.on_assigned(move |rebalance| {
                if !has_started.swap(true, Relaxed) {
                    for partition in &rebalance.partitions {
                        // It fails only if the partition is lost already.
                        let _ = rebalance.consumer.seek(partition, offset);
                    }
                }
                std::future::ready(())
            });
        }
        let consumer = Consumer::new(config)?;
        consumer.subscribe(topics.iter().map(|topic| &topic.name))?;
        Ok(consumer)
    }

    fn config(&self) -> Result<ConsumerConfig> {
        // A partition that has nothing to read is known to be at its end only after this wait.
        let short_wait = self.exit_at_end.then_some(("fetch.max.wait.ms", "50"));
        // Nothing is written until the first answer is whole, which takes long on a slow link.
        let wants_few = self.count.is_some_and(|count| count <= 100);
        let small_fetch = wants_few.then_some(("fetch.max.bytes", "1048576"));
        let defaults = DEFAULTS.into_iter().chain(short_wait).chain(small_fetch);
        let config = self.connection.consumer_config(defaults)?;
        Ok(config.partition_eof(self.exit_at_end))
    }

    /// Finds a wrong address, password, topic or partition at the start.
    fn probe(&self, config: &ConsumerConfig) -> Result<Vec<TopicDescription>> {
        let admin = Admin::new(AdminConfig::from(config))?.with_timeout(self.connection.timeout);
        let names = self.topics.iter().chain(&self.more_topics);
        let describe = |name: &String| {
            let topic = admin.describe_topic(name).wait()?;
            for partition in &self.partitions {
                connection::check_partition(name, *partition, topic.partitions.len())?;
            }
            Ok(topic)
        };
        names.map(describe).collect()
    }

    fn partitions_of(&self, topic: &TopicDescription) -> impl Iterator<Item = TopicPartition> {
        let all = topic.partitions.iter().map(|one| one.partition);
        all.filter(|number| self.partitions.is_empty() || self.partitions.contains(number))
            .map(|number| TopicPartition::new(&*topic.name, number))
    }
}

/// Reads outside any group. A file's `group.id` is a service's, whose offsets must not move, and a
/// consumer that has one commits wherever a reset puts it.
fn look(
    config: ConsumerConfig,
    partitions: Vec<TopicPartition>,
    offset: Offset,
) -> Result<Consumer> {
    let config = config.auto_commit(false);
    let mut stored = BTreeMap::new();
    if offset == Offset::Committed {
        let asker = Consumer::new(config.clone())?;
        let group = asker.group_metadata().ok();
        group.context("-o stored needs -G, or the setting group.id")?;
        let found = asker.committed(partitions.clone()).wait()?;
        stored.extend(found.iter().map(|at| (at.source(), Offset::At(at.offset))));
    }
    let consumer = Consumer::new(config.set_all([("group.id", ""), ("group.instance.id", "")])?)?;
    consumer.assign(partitions.into_iter().map(|partition| {
        let start = stored.get(&partition).copied().unwrap_or(offset);
        (partition, start)
    }))?;
    Ok(consumer)
}
