//! `kafjet consume -G` commits what it has written, and no more, however it ends.

use std::io::{BufRead, Read};
use std::process::{Child, Stdio};

use crate::kafka::{Kafka, unique_name};
use crate::{finish, on_kafka, output, start_with};

const LINE_LEN: usize = 100;

/// A topic of one partition, and a group that has not read it.
struct Source {
    topic: String,
    group: String,
}

impl Source {
    fn new(lines: usize) -> Self {
        let kafka = Kafka::shared();
        let topic = kafka.new_topic("cli", 1);
        let options = ["-b", kafka.bootstrap(), "-t", &topic, "-m60"];
        assert_eq!(finish(start_with(&options), numbered(0..lines)).0, 0);
        let group = unique_name("group");
        Self { topic, group }
    }

    fn command(&self, options: &str) -> String {
        let Self { topic, group } = self;
        let settings = "-Xauto.offset.reset=earliest -Xauto.commit.interval.ms=10";
        format!("consume -G {group} {topic} {settings} {options}")
    }

    fn start(&self) -> Child {
        let mut command = on_kafka(&self.command(""));
        let piped = command.stdout(Stdio::piped()).stderr(Stdio::piped());
        piped.spawn().unwrap()
    }

    fn committed(&self) -> usize {
        Kafka::shared().committed(&self.group)[0].offset as usize
    }
}

fn numbered(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("{number:099}\n")).collect()
}

/// Reads `count` lines, and leaves the pipe open.
fn read(child: &mut Child, count: usize) -> Vec<u8> {
    let mut lines = vec![0; count * LINE_LEN];
    let pipe = child.stdout.as_mut().unwrap();
    pipe.read_exact(&mut lines).unwrap();
    lines
}

#[test]
fn a_group_goes_on_exactly_where_the_last_run_ended() {
    let source = Source::new(10);
    assert_eq!(output(&source.command("-c3")), numbered(0..3));
    assert_eq!(source.committed(), 3);

    let Source { topic, group } = &source;
    let look = format!("consume -t {topic} -e -Xgroup.id={group} -Xenable.auto.commit=true");
    assert_eq!(output(&look), numbered(0..10));
    assert_eq!(output(&(look + " -o stored")), numbered(3..10));
    assert_eq!(source.committed(), 3);

    let options = "-e -Xgroup.protocol=consumer";
    assert_eq!(output(&source.command(options)), numbered(3..10));
    assert_eq!(output(&source.command("-e")), "");
    assert_eq!(output(&source.command("-o -4 -c1")), numbered(6..7));
    assert_eq!(source.committed(), 7);
}

#[test]
fn a_look_at_a_groups_offsets_commits_no_reset() {
    let source = Source::new(10);
    let Source { topic, group } = &source;
    let look = format!("consume -t {topic} -e -Xgroup.id={group} -Xgroup.instance.id=a -o");
    assert_eq!(output(&format!("{look} stored")), "");
    for start in ["stored", "99"] {
        let reset = format!("{look} {start} -Xauto.offset.reset=earliest");
        assert_eq!(output(&reset), numbered(0..10));
    }
    assert!(Kafka::shared().committed(group).is_empty());
}

#[test]
fn a_closed_pipe_ends_the_run_and_what_it_did_not_take_is_read_again() {
    let source = Source::new(30_000);
    let mut child = source.start();
    read(&mut child, 6000);
    drop(child.stdout.take());
    let ended = child.wait_with_output().unwrap();
    assert_eq!(ended.stderr.lines().count(), 1, "{ended:?}");
    assert!(ended.status.success(), "{ended:?}");
    // A pipe holds 16 pages, of up to 64 KiB, that its reader has not seen.
    let committed = source.committed();
    assert!(
        (1..6000 + (1 << 20) / LINE_LEN).contains(&committed),
        "{committed}"
    );
    assert!(output(&source.command("-e")) == numbered(committed..30_000));
}

#[cfg(unix)]
#[test]
fn a_closed_pipe_is_noticed_while_there_is_nothing_to_write() {
    let source = Source::new(2);
    let mut child = source.start();
    read(&mut child, 2);
    drop(child.stdout.take());
    assert!(child.wait().unwrap().success());
    assert_eq!(source.committed(), 2);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error_and_commits_nothing() {
    let source = Source::new(2);
    let full = std::fs::File::create("/dev/full").unwrap();
    let ended = on_kafka(&source.command("")).stdout(full).output().unwrap();
    let stderr = String::from_utf8(ended.stderr).unwrap();
    crate::assert_fails((ended.status.code().unwrap(), stderr), "cannot write");
    assert_eq!(source.committed(), 0);
}

#[cfg(unix)]
#[test]
fn a_signal_commits_what_was_written_even_while_the_pipe_is_full() {
    use std::os::unix::process::ExitStatusExt;

    for (lines, taken) in [(5, 5), (30_000, 6000)] {
        let source = Source::new(lines);
        let mut child = source.start();
        let mut written = read(&mut child, taken);
        crate::signal(&child, 2);
        assert_eq!(child.wait().unwrap().signal(), Some(2));
        let ended = child.wait_with_output().unwrap();
        written.extend(ended.stdout);
        assert!(numbered(0..lines).as_bytes().starts_with(&written));
        let committed = source.committed();
        assert!(
            (5..=written.len() / LINE_LEN).contains(&committed),
            "{committed}"
        );
        let count = String::from_utf8(ended.stderr).unwrap().replace(',', "");
        assert_eq!(count, format!("kafjet: {committed} records consumed\n"));
    }
}
