//! The producer's settings, as an application gives them.

use std::time::Duration;

use super::Interceptor;
use super::hooks::Hooks;
use crate::config::keys::{self, producer as key};
use crate::config::{ProducerSettings, Properties, client_methods, setters};
use crate::{Acks, Compression, ConfigError};

/// A producer's settings. Keys, meanings and defaults are those of Kafka 4's Java client.
///
/// Typed setters never fail: their values are checked, with everything that depends on several
/// keys, when the producer is made.
///
/// ```
/// use std::time::Duration;
/// use kafjet::{Compression, ProducerConfig};
///
/// let config = ProducerConfig::new("localhost:9092")
///     .compression(Compression::Lz4)
///     .linger(Duration::from_millis(20))
///     .set("reconnect.backoff.ms", "200")?;
/// # Ok::<(), kafjet::ConfigError>(())
/// ```
#[derive(Debug, Clone)]
pub struct ProducerConfig {
    pub(crate) properties: Properties,
    pub(crate) hooks: Hooks,
}

client_methods!(ProducerConfig, keys::PRODUCER, hooks: Interceptor);

/// # The producer's own settings
impl ProducerConfig {
    setters! {
        /// `acks`: how many replicas must hold a record before it counts as written.
        acks(Acks) word key::ACKS;
        /// `enable.idempotence`: retries write no duplicates.
        idempotence(bool) plain key::IDEMPOTENCE;
        /// `transactional.id`: makes the producer transactional.
        transactional_id(impl AsRef<str>) text key::TRANSACTIONAL_ID;
        /// `transaction.timeout.ms`: the broker aborts a transaction that is open this long.
        transaction_timeout(Duration) millis key::TRANSACTION_TIMEOUT;
        /// `retries`: the most times that a batch is sent again.
        retries(u32) plain key::RETRIES;
        /// `delivery.timeout.ms`: every record has its outcome within this time.
        delivery_timeout(Duration) millis key::DELIVERY_TIMEOUT;
        /// `max.in.flight.requests.per.connection`: the most requests that await an answer.
        max_in_flight(usize) plain key::MAX_IN_FLIGHT;
        /// `max.request.size`: the largest request in bytes, and so the largest record.
        max_request_size(usize) plain key::MAX_REQUEST_SIZE;
        /// `batch.size`: a batch is ready to send at this many bytes.
        batch_size(usize) plain key::BATCH_SIZE;
        /// `batch.max.size`: a batch that can't be sent yet grows up to this many bytes.
        batch_max_size(usize) plain key::BATCH_MAX_SIZE;
        /// `linger.ms`: a batch is ready to send at this age.
        linger(Duration) millis key::LINGER;
        /// `buffer.memory`: the ceiling in bytes on records that have no outcome yet.
        buffer_memory(usize) plain key::BUFFER_MEMORY;
        /// `buffer.always.copy`: copy large owned values too.
        always_copy(bool) plain key::ALWAYS_COPY;
        /// `max.block.ms`: how long a send waits for memory.
        max_block(Duration) millis key::MAX_BLOCK;
        /// `close.timeout.ms`: how long dropping the last handle waits for pending records.
        close_timeout(Duration) millis key::CLOSE_TIMEOUT;
        /// `compression.type`: the codec.
        compression(Compression) word key::COMPRESSION;
        /// `compression.level`: the level of gzip or zstd.
        compression_level(i32) plain key::LEVEL;
        /// `compression.threads`: the most threads that compress beside the Sender.
        compression_threads(usize) plain key::COMPRESSION_THREADS;
    }

    pub(crate) fn settings(&self) -> Result<ProducerSettings, ConfigError> {
        ProducerSettings::resolve(&self.properties)
    }
}
