//! The producer's keys.

use crate::config::kinds::{BOOL, Int, List, Millis, OneOf, OrOff, Size, Text, Word};
use crate::config::{Acks, BuiltinPartitioner};
use crate::protocol::codec::Compression;

const INT_MAX: usize = i32::MAX as usize;

/// What `partitioner.class` takes, besides the names that users register.
pub(crate) const PARTITIONERS: OneOf<BuiltinPartitioner> = OneOf(&[
    ("murmur2_random", BuiltinPartitioner::Murmur2),
    ("murmur2", BuiltinPartitioner::Murmur2Always),
    ("consistent_random", BuiltinPartitioner::Crc32),
    ("consistent", BuiltinPartitioner::Crc32Always),
    ("fnv1a_random", BuiltinPartitioner::Fnv1a),
    ("fnv1a", BuiltinPartitioner::Fnv1aAlways),
    ("random", BuiltinPartitioner::Sticky),
    ("round_robin", BuiltinPartitioner::RoundRobin),
    ("murmur2_round_robin", BuiltinPartitioner::KeylessRoundRobin),
    (
        "org.apache.kafka.clients.producer.internals.DefaultPartitioner",
        BuiltinPartitioner::Murmur2,
    ),
    (
        "org.apache.kafka.clients.producer.UniformStickyPartitioner",
        BuiltinPartitioner::Sticky,
    ),
    (
        "org.apache.kafka.clients.producer.RoundRobinPartitioner",
        BuiltinPartitioner::RoundRobin,
    ),
]);

keys! {
    /// How many replicas must hold a record before it counts as written.
    ACKS: OneOf<Acks> = "acks",
        OneOf(&[("all", Acks::All), ("-1", Acks::All), ("1", Acks::Leader), ("0", Acks::None)]),
        Fixed("all");
    /// Retries write no duplicates. It needs `acks=all`, retries, and at most 5 requests in flight.
    IDEMPOTENCE: OneOf<bool> = "enable.idempotence", BOOL, Unset("on if the other settings allow");
    /// Makes the producer transactional, and fences earlier producers with the same id.
    TRANSACTIONAL_ID: Text = "transactional.id", Text, Unset("");
    /// The broker aborts a transaction that is open this long.
    TRANSACTION_TIMEOUT: Millis = "transaction.timeout.ms", Millis(1), Fixed("60000");
    /// The most times that a batch is sent again. Prefer `delivery.timeout.ms`.
    RETRIES: Int<u32> = "retries", Int(0, u32::MAX), Fixed("2147483647");
    /// Every record has its outcome this long after it was accepted. It must cover `linger.ms`
    /// plus `request.timeout.ms`, and is raised to that if it is not set.
    DELIVERY_TIMEOUT: Millis = "delivery.timeout.ms", Millis(1), Fixed("120000");
    /// The most requests that await an answer on one connection.
    MAX_IN_FLIGHT: Int<usize> = "max.in.flight.requests.per.connection", Int(1, INT_MAX), Fixed("5");
    /// The largest request in bytes, and so the largest record.
    MAX_REQUEST_SIZE: Int<usize> = "max.request.size", Int(1, INT_MAX), Fixed("1048576");
    /// A batch is ready to send at this many bytes.
    BATCH_SIZE: Int<usize> = "batch.size", Int(0, INT_MAX), Fixed("16384");
    /// A ready batch that can't be sent yet grows up to this many bytes, within
    /// `max.request.size`. With `acks=0` the default is `batch.size`. Not in Java.
    BATCH_MAX_SIZE: Int<usize> = "batch.max.size", Int(0, INT_MAX), Fixed("1000000");
    /// The most records in one batch. Not in Java.
    BATCH_MAX_RECORDS: Int<u32> = "batch.num.messages", Int(1, u32::MAX), Unset("no limit");
    /// A batch is ready to send at this age.
    LINGER: Millis = "linger.ms", Millis(0), Fixed("5");
    /// The ceiling on records that have no outcome yet. It is not allocated ahead.
    BUFFER_MEMORY: Size = "buffer.memory", Size(1), Fixed("33554432");
    /// Copy large owned values too, so that a `Bytes` pins no larger buffer. Not in Java.
    ALWAYS_COPY: OneOf<bool> = "buffer.always.copy", BOOL, Fixed("false");
    /// How long a send waits for room in `buffer.memory`.
    MAX_BLOCK: Millis = "max.block.ms", Millis(0), Fixed("60000");
    /// How long dropping the last handle waits for pending records. Not in Java.
    CLOSE_TIMEOUT: Millis = "close.timeout.ms", Millis(0), Fixed("5000");
    /// The codec. Each is a default Cargo feature of the same name.
    COMPRESSION: OneOf<Compression> = "compression.type",
        OneOf(&[
            ("none", Compression::None),
            ("gzip", Compression::Gzip),
            ("snappy", Compression::Snappy),
            ("lz4", Compression::Lz4),
            ("zstd", Compression::Zstd),
        ]),
        Fixed("none");
    /// The level of gzip (up to 9) or zstd, unless the codec's own key is set. With -1 the codec
    /// chooses. Snappy and LZ4 have one level. Not in Java.
    LEVEL: OrOff<Int<i32>> = "compression.level", OrOff(Int(0, 22)), Fixed("-1");
    /// The level of gzip.
    GZIP_LEVEL: OrOff<Int<i32>> = "compression.gzip.level", OrOff(Int(1, 9)), Unset("6");
    /// The level of zstd.
    ZSTD_LEVEL: Int<i32> = "compression.zstd.level", Int(-131_072, 22), Unset("3");
    /// The most threads that compress beside the Sender. They start on demand. Not in Java.
    COMPRESSION_THREADS: Int<usize> = "compression.threads", Int(0, 1024), Unset("the cores, up to 8");
    /// A [built-in partitioner](#partitioners), or the name that one of yours is registered under.
    PARTITIONER: Word = "partitioner.class", Word, Unset("`murmur2_random`");
    /// The default partitioner treats every record as keyless.
    IGNORE_KEYS: OneOf<bool> = "partitioner.ignore.keys", BOOL, Fixed("false");
    /// Keyless records favour partitions with short queues.
    ADAPTIVE_PARTITIONING: OneOf<bool> = "partitioner.adaptive.partitioning.enable", BOOL, Fixed("true");
    /// With 0, each keyless record draws its partition anew. Otherwise they stick to one for
    /// `batch.size` bytes, whatever the time. Not in Java.
    STICKY_LINGER: Millis = "sticky.partitioning.linger.ms", Millis(0), Unset("");
    /// The names of registered interceptors, in the order in which they run.
    INTERCEPTORS: List = "interceptor.classes", List, Unset("");
    /// A topic that nothing was sent to for this long is forgotten.
    METADATA_MAX_IDLE: Millis = "metadata.max.idle.ms", Millis(1), Fixed("300000");
}
