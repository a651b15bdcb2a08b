//! Resolves the producer's keys, and checks them against each other.

use std::num::NonZero;
use std::time::Duration;

use super::keys::client::REQUEST_TIMEOUT;
use super::keys::producer as key;
use super::kinds::{FOREVER, Kind};
use super::{
    Acks, BuiltinPartitioner, ClientSettings, ConfigError, Dialect, ProducerSettings, Properties,
};
use crate::protocol::codec::Compression;

/// A broker remembers this many batches of each producer and partition.
const IDEMPOTENT_WINDOW: usize = 5;

/// Brokers take timeouts as 32 bits of milliseconds.
const LONGEST_ON_WIRE: Duration = Duration::from_millis(i32::MAX as u64);

impl ProducerSettings {
    pub(crate) fn resolve(set: &Properties) -> Result<Self, ConfigError> {
        let mut client = ClientSettings::resolve(set)?;
        client.request_timeout = client.request_timeout.min(LONGEST_ON_WIRE);
        let mut linger = set.get(&key::LINGER);
        let delivery_timeout = delivery_timeout(set, &mut linger, &mut client.request_timeout)?;
        let max_request_size = set.get(&key::MAX_REQUEST_SIZE);
        let (batch_size, batch_max_size) = batch_sizes(set)?;
        let (compression, compression_level) = compression(set)?;
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        Ok(Self {
            client,
            acks: set.get(&key::ACKS),
            idempotent: idempotent(set)?,
            transactional_id: set.given(&key::TRANSACTIONAL_ID),
            transaction_timeout: set.get(&key::TRANSACTION_TIMEOUT).min(LONGEST_ON_WIRE),
            retries: set.get(&key::RETRIES),
            delivery_timeout,
            max_in_flight: set.get(&key::MAX_IN_FLIGHT),
            max_request_size,
            batch_size: batch_size.min(max_request_size),
            batch_max_size: batch_max_size.min(max_request_size),
            batch_max_records: set.given(&key::BATCH_MAX_RECORDS).unwrap_or(u32::MAX),
            linger,
            buffer_memory: set.get(&key::BUFFER_MEMORY),
            always_copy: set.get(&key::ALWAYS_COPY),
            max_block: set.get(&key::MAX_BLOCK),
            close_timeout: set.get(&key::CLOSE_TIMEOUT),
            compression,
            compression_level,
            compression_threads: set
                .given(&key::COMPRESSION_THREADS)
                .unwrap_or_else(|| cores().min(8)),
            partitioner: partitioner(set),
            named_partitioner: set
                .given(&key::PARTITIONER)
                .filter(|name| key::PARTITIONERS.parse(name).is_none())
                .map(|name| (set.name(&key::PARTITIONER), name)),
            named_interceptors: set.given(&key::INTERCEPTORS).unwrap_or_default(),
            sticky_bytes: match set.given(&key::STICKY_LINGER) {
                Some(Duration::ZERO) => 0,
                _ => batch_size.min(max_request_size),
            },
            adaptive_partitioning: set.get(&key::ADAPTIVE_PARTITIONING),
            metadata_max_idle: set.get(&key::METADATA_MAX_IDLE),
        })
    }
}

fn idempotent(set: &Properties) -> Result<bool, ConfigError> {
    let wish = set.given(&key::IDEMPOTENCE);
    let transactional_id = set.given(&key::TRANSACTIONAL_ID);
    if transactional_id.as_deref() == Some("") {
        return Err(ConfigError::invalid(
            key::TRANSACTIONAL_ID.name,
            "it is empty",
        ));
    }
    let demanded_by = match (&transactional_id, wish) {
        (Some(_), _) => Some(key::TRANSACTIONAL_ID.name),
        (None, Some(true)) => Some(key::IDEMPOTENCE.name),
        (None, Some(false)) => return Ok(false),
        (None, None) => None,
    };
    let (obstacle, reason) = if wish == Some(false) {
        (key::IDEMPOTENCE.name, "transactions need idempotence")
    } else if set.get(&key::ACKS) != Acks::All {
        (set.name(&key::ACKS), "idempotence needs acks=all")
    } else if set.get(&key::RETRIES) == 0 {
        (
            set.name(&key::RETRIES),
            "idempotence needs at least one retry",
        )
    } else if set.get(&key::MAX_IN_FLIGHT) > IDEMPOTENT_WINDOW {
        (
            set.name(&key::MAX_IN_FLIGHT),
            "idempotence allows at most 5 requests in flight",
        )
    } else {
        return Ok(true);
    };
    if let Some(key) = demanded_by {
        return Err(ConfigError::conflict(key, obstacle, reason));
    }
    tracing::info!("idempotence is off because of `{obstacle}`: {reason}");
    Ok(false)
}

fn delivery_timeout(
    set: &Properties,
    linger: &mut Duration,
    request_timeout: &mut Duration,
) -> Result<Duration, ConfigError> {
    let least = (*linger + *request_timeout).min(FOREVER);
    match set.given(&key::DELIVERY_TIMEOUT) {
        None => Ok(set.get(&key::DELIVERY_TIMEOUT).max(least)),
        Some(timeout) if timeout >= least => Ok(timeout),
        // In librdkafka this timeout cuts the others short, and only has to outlast the linger.
        Some(timeout) if set.alias(&key::DELIVERY_TIMEOUT).is_some() => {
            if !set.has(&key::LINGER) {
                *linger = (timeout / 2).min(*linger);
            } else if *linger >= timeout {
                let reason = "records would time out before they are sent";
                return Err(set.conflict(&key::DELIVERY_TIMEOUT, &key::LINGER, reason));
            }
            *request_timeout = (timeout - *linger).min(*request_timeout);
            Ok(timeout)
        }
        Some(timeout) => Err(set.conflict(
            &key::DELIVERY_TIMEOUT,
            &REQUEST_TIMEOUT,
            format!(
                "{timeout:?} is less than `{}` ({linger:?}) plus the request timeout \
                 ({request_timeout:?})",
                set.name(&key::LINGER)
            ),
        )),
    }
}

/// Whichever of the two sizes the user did not set gives way to the other.
fn batch_sizes(set: &Properties) -> Result<(usize, usize), ConfigError> {
    let (ready, max) = (set.get(&key::BATCH_SIZE), set.get(&key::BATCH_MAX_SIZE));
    match (set.given(&key::BATCH_SIZE), set.given(&key::BATCH_MAX_SIZE)) {
        (Some(_), Some(_)) if ready > max => Err(set.conflict(
            &key::BATCH_SIZE,
            &key::BATCH_MAX_SIZE,
            format!("{ready} is more than {max}"),
        )),
        (_, Some(_)) => Ok((ready.min(max), max)),
        // With no answers, nothing would tell that a grown batch is over its topic's limit.
        (_, None) if set.get(&key::ACKS) == Acks::None => Ok((ready, ready)),
        (_, None) => Ok((ready, max.max(ready))),
    }
}

fn compression(set: &Properties) -> Result<(Compression, Option<i32>), ConfigError> {
    let (codec, any_level) = (set.get(&key::COMPRESSION), set.get(&key::LEVEL));
    let level = match codec {
        Compression::Gzip => set
            .given(&key::GZIP_LEVEL)
            .unwrap_or(any_level.map(|level| level.min(9))),
        Compression::Zstd => set.given(&key::ZSTD_LEVEL).or(any_level),
        _ => None,
    };
    match codec.codec(level) {
        Ok(_) => Ok((codec, level)),
        Err(missing) => Err(ConfigError::unsupported(
            set.name(&key::COMPRESSION),
            missing,
        )),
    }
}

fn partitioner(set: &Properties) -> BuiltinPartitioner {
    let named = set
        .given(&key::PARTITIONER)
        .and_then(|name| key::PARTITIONERS.parse(&name));
    match named {
        None | Some(BuiltinPartitioner::Murmur2) if set.get(&key::IGNORE_KEYS) => {
            BuiltinPartitioner::Sticky
        }
        Some(builtin) => builtin,
        None if set.dialect == Dialect::Librdkafka => BuiltinPartitioner::Crc32,
        None => BuiltinPartitioner::Murmur2,
    }
}
