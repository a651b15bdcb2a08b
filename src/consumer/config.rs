//! The consumer's settings, as an application gives them.

use std::sync::Arc;
use std::time::Duration;

use super::hooks::Hooks;
use super::{Assignor, GroupProtocol, Interceptor, Isolation, OffsetReset, Rebalance, assignor};
use crate::config::keys::{self, consumer as key};
use crate::config::{ConsumerSettings, Hook, Properties, client_methods, setters};
use crate::{ConfigError, Error, PartitionOffset};

/// A consumer's settings. Keys and meanings are those of Kafka 4's Java client, and so are the
/// defaults, except where those can lose or misread records.
///
/// Typed setters never fail: their values are checked when the consumer is made.
///
/// ```
/// use kafjet::ConsumerConfig;
/// use kafjet::consumer::OffsetReset;
///
/// let config = ConsumerConfig::new("localhost:9092")
///     .group_id("billing")
///     .offset_reset(OffsetReset::Earliest)
///     .on_revoked(|rebalance| async move { println!("giving up {:?}", rebalance.partitions) });
/// ```
#[derive(Debug, Clone)]
pub struct ConsumerConfig {
    pub(crate) properties: Properties,
    pub(super) hooks: Hooks,
}

client_methods!(ConsumerConfig, keys::CONSUMER, hooks: Interceptor);

/// # The consumer's own settings
impl ConsumerConfig {
    setters! {
        /// `group.id`: the group that shares the partitions and stores the offsets.
        group_id(impl AsRef<str>) text key::GROUP_ID;
        /// `group.instance.id`: a static member keeps its partitions across a restart.
        group_instance_id(impl AsRef<str>) text key::INSTANCE_ID;
        /// `group.protocol`: whether a member or the broker assigns the partitions.
        group_protocol(GroupProtocol) word key::PROTOCOL;
        /// `partition.assignment.strategy`: assignors' names with commas, the preferred one first.
        assignment_strategy(impl AsRef<str>) text key::STRATEGY;
        /// `session.timeout.ms`: a member that is silent this long loses its partitions.
        session_timeout(Duration) millis key::SESSION_TIMEOUT;
        /// `heartbeat.interval.ms`: the time between heartbeats.
        heartbeat_interval(Duration) millis key::HEARTBEAT_INTERVAL;
        /// `max.poll.interval.ms`: the longest time between reads, and for a rebalance.
        max_poll_interval(Duration) millis key::MAX_POLL_INTERVAL;
        /// `group.leave.when.stalled`: leave the group after `max.poll.interval.ms` without a read.
        leave_when_stalled(bool) plain key::LEAVE_WHEN_STALLED;
        /// `enable.auto.offset.store`: the next poll marks a poll's records as done.
        poll_marks_done(bool) plain key::POLL_MARKS_DONE;
        /// `max.poll.records`: the most records that a poll returns.
        max_poll_records(u32) plain key::MAX_POLL_RECORDS;
        /// `enable.auto.commit`: commit finished records in the background.
        auto_commit(bool) plain key::AUTO_COMMIT;
        /// `auto.commit.interval.ms`: the time between automatic commits.
        auto_commit_interval(Duration) millis key::AUTO_COMMIT_INTERVAL;
        /// `auto.offset.reset`: where to read without a valid offset.
        offset_reset(OffsetReset) word key::OFFSET_RESET;
        /// `isolation.level`: whether records of open and aborted transactions are read.
        isolation(Isolation) word key::ISOLATION;
        /// `fetch.min.bytes`: a broker waits for this much before it answers.
        fetch_min_bytes(i32) plain key::FETCH_MIN_BYTES;
        /// `fetch.max.bytes`: the most that one fetch asks for.
        fetch_max_bytes(i32) plain key::FETCH_MAX_BYTES;
        /// `fetch.max.wait.ms`: how long a broker waits for `fetch.min.bytes`.
        fetch_max_wait(Duration) millis key::FETCH_MAX_WAIT;
        /// `max.partition.fetch.bytes`: the most that one fetch asks for from one partition.
        max_partition_fetch_bytes(i32) plain key::PARTITION_FETCH_BYTES;
        /// `buffer.memory`: the bound in bytes on prefetched and decompressed data.
        buffer_memory(usize) plain key::BUFFER_MEMORY;
        /// `batch.max.decompressed.bytes`: a batch that decompresses to more is an error.
        max_decompressed_bytes(usize) plain key::MAX_DECOMPRESSED;
        /// `check.crcs`: check each batch's checksum.
        check_crcs(bool) plain key::CHECK_CRCS;
        /// `client.rack`: lets brokers name a replica that is nearer than the leader.
        rack(impl AsRef<str>) text key::RACK;
        /// `exclude.internal.topics`: a pattern does not match Kafka's own topics.
        exclude_internal_topics(bool) plain key::EXCLUDE_INTERNAL;
        /// `enable.partition.eof`: polls report [the ends](super::Records::ends) of partitions.
        partition_eof(bool) plain key::PARTITION_EOF;
        /// `default.api.timeout.ms`: how long a commit or a lookup is retried.
        api_timeout(Duration) millis key::API_TIMEOUT;
        /// `close.timeout.ms`: how long dropping the last handle waits to commit and leave.
        close_timeout(Duration) millis key::CLOSE_TIMEOUT;
    }

    pub(crate) fn settings(&self) -> Result<ConsumerSettings, ConfigError> {
        ConsumerSettings::resolve(&self.properties)
    }

    pub(super) fn resolve(mut self) -> Result<(ConsumerSettings, Hooks), ConfigError> {
        let settings = self.settings()?;
        let named = self
            .properties
            .given(&key::INTERCEPTORS)
            .unwrap_or_default()
            .into_iter()
            .map(|name| {
                let unknown = || {
                    ConfigError::invalid(
                        key::INTERCEPTORS.name,
                        format!("{name:?} was not given to `register_interceptor`"),
                    )
                };
                self.hooks
                    .named_interceptors
                    .get(&name)
                    .cloned()
                    .ok_or_else(unknown)
            });
        let named: Vec<_> = named.collect::<Result<_, _>>()?;
        self.hooks.interceptors.splice(..0, named);
        let own = std::mem::take(&mut self.hooks.assignors);
        if settings.protocol == GroupProtocol::Consumer && !own.is_empty() {
            return Err(ConfigError::invalid(
                key::PROTOCOL.name,
                "the broker assigns the partitions, so your assignor would not run",
            ));
        }
        self.hooks.assignors = match self.properties.has(&key::STRATEGY) || own.is_empty() {
            true => assignor::by_name(&settings.assignors, &own)?,
            false => own,
        };
        Ok((settings, self.hooks))
    }
}

/// # The application's code
///
/// Hooks run one at a time, in a tokio runtime on a thread of the consumer's, whether or not
/// anyone polls. Heartbeats go on meanwhile. A hook that panics, or is cancelled at its
/// [deadline](Rebalance::deadline), gives the next reader an [`ErrorKind::Hook`](crate::ErrorKind).
impl ConsumerConfig {
    /// Awaits `hook` when the group gives this member partitions, before any of them is read.
    #[must_use]
    pub fn on_assigned<F>(mut self, hook: impl Fn(Rebalance) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.hooks.assigned = Some(Hook::new(hook));
        self
    }

    /// Awaits `hook` before partitions are given up, also on unsubscribing and closing. No more of
    /// their records are handed out, and the hook can still finish records and commit.
    #[must_use]
    pub fn on_revoked<F>(mut self, hook: impl Fn(Rebalance) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.hooks.revoked = Some(Hook::new(hook));
        self
    }

    /// Awaits `hook` after partitions were taken away unasked. Nothing can be committed for them,
    /// and another member may be reading them already.
    #[must_use]
    pub fn on_lost<F>(mut self, hook: impl Fn(Rebalance) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.hooks.lost = Some(Hook::new(hook));
        self
    }

    /// Calls `callback` on the hook thread with the result of every commit, automatic ones too.
    #[must_use]
    pub fn on_commit(
        mut self,
        callback: impl Fn(&[PartitionOffset], Result<(), &Error>) + Send + Sync + 'static,
    ) -> Self {
        self.hooks.commit = Some(Arc::new(callback));
        self
    }

    /// Adds an interceptor, to run after those added before it.
    #[must_use]
    pub fn interceptor(mut self, interceptor: impl Interceptor) -> Self {
        self.hooks.interceptors.push(Arc::new(interceptor));
        self
    }

    /// Adds an assignor. If `partition.assignment.strategy` is set, it must name it. If not, only
    /// the assignors added here are offered to the group.
    #[must_use]
    pub fn assignor(mut self, assignor: impl Assignor) -> Self {
        self.hooks.assignors.push(Arc::new(assignor));
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Dialect;

    fn resolve(dialect: Dialect, pairs: &str) -> Result<(ConsumerSettings, Hooks), ConfigError> {
        let pairs = pairs.split(' ').filter_map(|pair| pair.split_once('='));
        ConsumerConfig::with_dialect(dialect)
            .bootstrap_servers("localhost")
            .set_all(pairs)?
            .resolve()
    }

    fn assignors(hooks: &Hooks) -> Vec<&str> {
        hooks
            .assignors
            .iter()
            .map(|assignor| assignor.name())
            .collect()
    }

    #[test]
    fn the_defaults_lose_and_misread_nothing() {
        let (settings, hooks) = resolve(Dialect::Java, "group.id=g acks=all batch.size=1").unwrap();
        assert_eq!(
            (settings.isolation, settings.offset_reset),
            (Isolation::ReadCommitted, None)
        );
        assert!(settings.auto_commit && settings.check_crcs);
        assert_eq!(assignors(&hooks), ["cooperative-sticky"]);
        assert!(!resolve(Dialect::Java, "").unwrap().0.auto_commit);
    }

    #[test]
    fn librdkafkas_keys_and_assignors_carry_over() {
        let pairs = "group.id=g fetch.wait.max.ms=7 queued.max.messages.kbytes=64 auto.offset.reset=smallest";
        let (settings, hooks) = resolve(Dialect::Librdkafka, pairs).unwrap();
        assert_eq!(
            (settings.fetch_max_wait.as_millis(), settings.memory.fetched),
            (7, 32 << 10)
        );
        assert_eq!(settings.offset_reset, Some(OffsetReset::Earliest));
        assert_eq!(assignors(&hooks), ["range", "roundrobin"]);
    }

    #[test]
    fn under_librdkafkas_keys_a_topic_is_created_only_when_that_is_asked_for() {
        let creates = |dialect, pairs| {
            resolve(dialect, pairs)
                .unwrap()
                .0
                .client
                .allow_auto_create_topics
        };
        assert!(!creates(Dialect::Librdkafka, ""));
        assert!(creates(
            Dialect::Librdkafka,
            "allow.auto.create.topics=true"
        ));
        assert!(creates(Dialect::Java, ""));
    }

    #[test]
    fn settings_that_cannot_work_are_refused_by_name() {
        for (pairs, key) in [
            ("enable.auto.commit=true", "group.id"),
            ("group.instance.id=a", "group.id"),
            ("heartbeat.interval.ms=45000", "heartbeat.interval.ms"),
            (
                "partition.assignment.strategy=rnage",
                "partition.assignment.strategy",
            ),
            (
                "group.protocol=consumer partition.assignment.strategy=range",
                "group.protocol",
            ),
            ("group.remote.assignor=uniform", "group.remote.assignor"),
            (
                "interceptor.classes=com.example.Audit",
                "interceptor.classes",
            ),
            ("max.poll.records=0", "max.poll.records"),
        ] {
            let error = resolve(Dialect::Java, pairs).unwrap_err();
            assert!(error.keys().contains(&key), "{pairs}: {error}");
        }
    }
}
