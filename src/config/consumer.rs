//! Resolves the consumer's keys, and checks them against each other.

use std::time::Duration;

use super::keys::client::AUTO_CREATE_TOPICS;
use super::keys::consumer as key;
use super::kinds::Text;
use super::{ClientSettings, ConfigError, Dialect, Properties};

/// Who assigns a group's partitions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum GroupProtocol {
    /// `classic`: one of the members.
    #[default]
    Classic,
    /// `consumer`: the broker, without stopping the group (KIP-848). Needs Kafka 4.0.
    Consumer,
}

/// Which records of transactions are read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Isolation {
    /// `read_uncommitted`: all of them.
    ReadUncommitted = 0,
    /// `read_committed`: the committed ones. Reading waits at the first open transaction.
    #[default]
    ReadCommitted = 1,
}

/// Where to read without a committed offset, or with one that is out of range.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetReset {
    /// `earliest`: at the beginning.
    Earliest,
    /// `latest`: at the end. A partition that appears later is still read from its beginning.
    Latest,
    /// `none`: nowhere. It is an error.
    Error,
}

/// What a consumer runs on.
#[derive(Debug, Clone)]
pub(crate) struct ConsumerSettings {
    pub client: ClientSettings,
    pub group_id: Option<String>,
    pub instance_id: Option<String>,
    pub protocol: GroupProtocol,
    pub remote_assignor: Option<String>,
    pub assignors: Vec<String>,
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub max_poll_interval: Duration,
    pub leave_when_stalled: bool,
    pub poll_marks_done: bool,
    pub max_poll_records: u32,
    pub auto_commit: bool,
    pub auto_commit_interval: Duration,
    pub offset_reset: Option<OffsetReset>,
    pub isolation: Isolation,
    pub fetch_min_bytes: i32,
    pub fetch_max_bytes: i32,
    pub fetch_max_wait: Duration,
    pub partition_fetch_bytes: i32,
    pub memory: Memory,
    pub max_decompressed: usize,
    pub check_crcs: bool,
    pub rack: Option<String>,
    pub exclude_internal: bool,
    pub partition_eof: bool,
    pub api_timeout: Duration,
    pub close_timeout: Duration,
}

/// How `buffer.memory` is shared out. The rest is for buffers being larger than their contents,
/// and for the block that passes a limit.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Memory {
    /// Responses that wait to be read, and those that have been asked for.
    pub fetched: usize,
    /// Blocks that are decoded before a reader wants them.
    pub decoded: usize,
    /// Empty buffers. Under load they may also take what `fetched` leaves unused.
    pub spare: usize,
}

impl ConsumerSettings {
    pub(crate) fn resolve(set: &Properties) -> Result<Self, ConfigError> {
        let mut client = ClientSettings::resolve(set)?;
        if set.dialect == Dialect::Librdkafka {
            client.allow_auto_create_topics &= set.has(&AUTO_CREATE_TOPICS);
        }
        let name = |key: &super::keys::Key<_, Text>| set.given(key).filter(|name| !name.is_empty());
        let (group_id, instance_id) = (name(&key::GROUP_ID), name(&key::INSTANCE_ID));
        let auto_commit = set.given(&key::AUTO_COMMIT);
        if group_id.is_none() && instance_id.is_some() {
            return Err(ConfigError::missing(
                key::GROUP_ID.name,
                "`group.instance.id` names a member of a group",
            ));
        }
        if group_id.is_none() && auto_commit == Some(true) {
            return Err(ConfigError::missing(
                key::GROUP_ID.name,
                "`enable.auto.commit` commits to a group",
            ));
        }
        let (protocol, remote_assignor) = (set.get(&key::PROTOCOL), name(&key::REMOTE_ASSIGNOR));
        match protocol {
            GroupProtocol::Classic if remote_assignor.is_some() => {
                return Err(set.conflict(
                    &key::REMOTE_ASSIGNOR,
                    &key::PROTOCOL,
                    "the broker assigns only under `consumer`",
                ));
            }
            GroupProtocol::Consumer if set.has(&key::STRATEGY) => {
                return Err(set.conflict(
                    &key::STRATEGY,
                    &key::PROTOCOL,
                    "the broker assigns; use `group.remote.assignor`",
                ));
            }
            _ => {}
        }
        let session_timeout = set.get(&key::SESSION_TIMEOUT);
        let heartbeat_interval = set
            .given(&key::HEARTBEAT_INTERVAL)
            .unwrap_or(Duration::from_secs(3).min(session_timeout / 3));
        if heartbeat_interval >= session_timeout {
            return Err(set.conflict(
                &key::HEARTBEAT_INTERVAL,
                &key::SESSION_TIMEOUT,
                "the session would end between heartbeats",
            ));
        }
        let assignors = match set.dialect {
            Dialect::Librdkafka if !set.has(&key::STRATEGY) => {
                vec!["range".into(), "roundrobin".into()]
            }
            _ => set.get(&key::STRATEGY),
        };
        if assignors.is_empty() {
            return Err(ConfigError::invalid(key::STRATEGY.name, "it is empty"));
        }
        let memory = set.get(&key::BUFFER_MEMORY);
        Ok(Self {
            client,
            auto_commit: auto_commit.unwrap_or(group_id.is_some()),
            group_id,
            instance_id,
            protocol,
            remote_assignor,
            assignors,
            session_timeout,
            heartbeat_interval,
            max_poll_interval: set.get(&key::MAX_POLL_INTERVAL),
            poll_marks_done: set.get(&key::POLL_MARKS_DONE),
            leave_when_stalled: set.get(&key::LEAVE_WHEN_STALLED),
            max_poll_records: set.get(&key::MAX_POLL_RECORDS),
            auto_commit_interval: set
                .get(&key::AUTO_COMMIT_INTERVAL)
                .max(Duration::from_millis(1)),
            offset_reset: set.given(&key::OFFSET_RESET),
            isolation: set.get(&key::ISOLATION),
            fetch_min_bytes: set.get(&key::FETCH_MIN_BYTES),
            fetch_max_bytes: set.get(&key::FETCH_MAX_BYTES),
            fetch_max_wait: set.get(&key::FETCH_MAX_WAIT),
            partition_fetch_bytes: set.get(&key::PARTITION_FETCH_BYTES),
            memory: Memory {
                fetched: memory.div_ceil(2),
                decoded: (memory / 16).min(4 << 20),
                spare: (memory / 5).min(64 << 20),
            },
            max_decompressed: set.get(&key::MAX_DECOMPRESSED),
            check_crcs: set.get(&key::CHECK_CRCS),
            rack: Some(set.get(&key::RACK)).filter(|rack| !rack.is_empty()),
            exclude_internal: set.get(&key::EXCLUDE_INTERNAL),
            partition_eof: set.get(&key::PARTITION_EOF),
            api_timeout: set.get(&key::API_TIMEOUT),
            close_timeout: set.get(&key::CLOSE_TIMEOUT),
        })
    }
}
