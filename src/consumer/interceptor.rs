//! Interceptors, which see records before they are handed out, and see commits.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;

use super::block::Entry;
use crate::error::{BoxError, survive};
use crate::protocol::fields::Fields;
use crate::protocol::record::{Body, Headers};
use crate::{PartitionOffset, TopicPartition};

/// Sees, changes or filters records, and sees commits.
///
/// A call that fails or panics is logged, and the record goes on as if it had not been made.
pub trait Interceptor: Send + Sync + 'static {
    /// Runs on the reading thread, in each partition's order, shortly before `record` is handed
    /// out. After a seek or a rebalance it may have seen records that never were.
    fn on_consume(&self, record: &mut Incoming<'_>) -> Result<(), BoxError> {
        let _ = record;
        Ok(())
    }

    /// Runs on the consumer's hook thread once `offsets` are committed.
    fn on_commit(&self, offsets: &[PartitionOffset]) -> Result<(), BoxError> {
        let _ = offsets;
        Ok(())
    }
}

/// A record on its way to the application.
#[derive(Debug, Clone)]
pub struct Incoming<'a> {
    source: &'a TopicPartition,
    offset: i64,
    timestamp: i64,
    key: Option<Cow<'a, [u8]>>,
    value: Option<Cow<'a, [u8]>>,
    header_count: u32,
    headers: Cow<'a, [u8]>,
    edited: bool,
    discarded: bool,
}

impl Incoming<'_> {
    /// The topic.
    pub fn topic(&self) -> &str {
        &self.source.topic
    }

    /// The partition.
    pub fn partition(&self) -> i32 {
        self.source.partition
    }

    /// The offset.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// Milliseconds since the Unix epoch.
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }

    /// The key, unless it is null.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_deref()
    }

    /// The value, unless it is null.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }

    /// Each header's name and value, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        Headers {
            count: self.header_count,
            bytes: &self.headers,
        }
        .iter()
    }

    /// Replaces the key.
    pub fn set_key(&mut self, key: Option<Vec<u8>>) {
        (self.key, self.edited) = (key.map(Cow::Owned), true);
    }

    /// Replaces the value.
    pub fn set_value(&mut self, value: Option<Vec<u8>>) {
        (self.value, self.edited) = (value.map(Cow::Owned), true);
    }

    /// Adds a header after the others.
    pub fn add_header(&mut self, name: &str, value: Option<&[u8]>) {
        self.retain_headers(|_| true);
        Headers::push(self.headers.to_mut(), name.as_bytes(), value);
        self.header_count += 1;
    }

    /// Removes every header of this name.
    pub fn remove_header(&mut self, name: &str) {
        self.retain_headers(|other| other != name.as_bytes());
    }

    /// Keeps the record from later interceptors and the application. Commits step over it.
    pub fn discard(&mut self) {
        self.discarded = true;
    }

    fn retain_headers(&mut self, keep: impl Fn(&[u8]) -> bool) {
        let (mut bytes, mut count) = (Vec::new(), 0);
        for (name, value) in self.headers().filter(|(name, _)| keep(name)) {
            Headers::push(&mut bytes, name, value);
            count += 1;
        }
        (self.headers, self.header_count, self.edited) = (bytes.into(), count, true);
    }

    /// Appends the fields to `edits`, and says where they are.
    fn store(mut self, edits: &mut Vec<u8>) -> Fields {
        self.retain_headers(|_| true);
        let parts = [self.key(), self.value(), Some(&*self.headers)].map(|part| {
            let start = edits.len();
            edits.extend_from_slice(part?);
            Some(start..edits.len())
        });
        let [key, value, headers] = parts.map(|part| Some(&edits[part?]));
        let headers = Headers {
            count: self.header_count,
            bytes: headers.unwrap_or_default(),
        };
        Fields::locate(
            &Body {
                key,
                value,
                headers,
            },
            edits,
        )
    }
}

/// Passes `entries`, which index `data`, through `interceptors`. Returns the changed fields.
pub(super) fn run(
    interceptors: &[Arc<dyn Interceptor>],
    source: &TopicPartition,
    data: &[u8],
    entries: &mut Vec<Entry>,
) -> Bytes {
    let mut edits = Vec::new();
    entries.retain_mut(|entry| {
        let headers = entry.fields.headers(data);
        let mut record = Incoming {
            source,
            offset: entry.offset,
            timestamp: entry.timestamp,
            key: entry.fields.key(data).map(Cow::Borrowed),
            value: entry.fields.value(data).map(Cow::Borrowed),
            header_count: headers.count,
            headers: headers.bytes.into(),
            edited: false,
            discarded: false,
        };
        for interceptor in interceptors {
            let before = record.clone();
            if !survive("an interceptor's on_consume", || {
                interceptor.on_consume(&mut record)
            }) {
                record = before;
            }
            if record.discarded {
                return false;
            }
        }
        if record.edited {
            (entry.fields, entry.edited) = (record.store(&mut edits), true);
        }
        true
    });
    edits.into()
}
