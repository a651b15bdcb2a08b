//! A record to send.

use std::borrow::Cow;
use std::fmt;

use super::accumulator::{Appendable, Owned};
use super::chain::Progress;
use super::chain::serializer::Serializer;
use super::chain::typed::Typed;
use super::payload::{Payload, Source};
use super::scratch::Scratch;
use crate::error::Error;
use crate::protocol::record::{Body, Headers};

/// A record to send. Building one allocates nothing, and it may borrow all its parts.
///
/// ```
/// use kafjet::Record;
///
/// let record = Record::to("orders").key("42").value(&b"..."[..]).header("source", "web");
/// assert_eq!(record.key_bytes(), Some(&b"42"[..]));
/// ```
#[derive(Clone)]
#[must_use = "a record does nothing until it is sent"]
pub struct Record<'a> {
    pub(super) topic: Cow<'a, str>,
    pub(super) key: Payload<'a>,
    pub(super) value: Payload<'a>,
    /// In their wire form.
    header_bytes: Scratch,
    header_count: u32,
    pub(super) partition: Option<i32>,
    pub(super) timestamp: Option<i64>,
    token: Option<u64>,
    pub(super) progress: Progress,
}

impl<'a> Record<'a> {
    /// A record for `topic`, with a null key and a null value.
    #[inline(always)]
    pub fn to(topic: impl Into<Cow<'a, str>>) -> Self {
        Self {
            topic: topic.into(),
            key: Payload::default(),
            value: Payload::default(),
            header_bytes: Scratch::EMPTY,
            header_count: 0,
            partition: None,
            timestamp: None,
            token: None,
            progress: Progress::default(),
        }
    }

    /// Sets the key. Records with equal keys go to the same partition.
    #[inline(always)]
    pub fn key(mut self, key: impl Into<Payload<'a>>) -> Self {
        self.key.replace(key.into());
        self
    }

    /// Sets the value. A borrowed one is copied once. An owned one of 2 KiB or more is not copied.
    #[inline(always)]
    pub fn value(mut self, value: impl Into<Payload<'a>>) -> Self {
        self.value.replace(value.into());
        self
    }

    /// Sets the key to what `serializer` makes of `key` when the record is sent.
    #[inline(always)]
    pub fn key_with<T: Sync + ?Sized, S: Serializer<T>>(
        self,
        serializer: &'a S,
        key: &'a T,
    ) -> Self {
        self.key(Payload(Source::Typed(Typed::new(serializer, key))))
    }

    /// Sets the value to what `serializer` makes of `value` when the record is sent.
    ///
    /// ```
    /// use kafjet::Record;
    /// use kafjet::serializer::BigEndian;
    ///
    /// let record = Record::to("readings").key_with(&BigEndian, &7_i64).value_with(&BigEndian, &21.5_f64);
    /// assert_eq!(record.into_owned().key_bytes(), Some(&[0, 0, 0, 0, 0, 0, 0, 7][..]));
    /// ```
    #[inline(always)]
    pub fn value_with<T: Sync + ?Sized, S: Serializer<T>>(
        self,
        serializer: &'a S,
        value: &'a T,
    ) -> Self {
        self.value(Payload(Source::Typed(Typed::new(serializer, value))))
    }

    /// Adds a header, whose value may be null. Names may repeat, and the order is kept.
    #[inline]
    pub fn header<'v>(mut self, name: &str, value: impl Into<Payload<'v>>) -> Self {
        self.push_header(name, value.into().get());
        self
    }

    /// Adds each of `headers`, as [`header`](Self::header) does. For many, this is the faster way.
    #[inline]
    pub fn with_headers<'v>(
        mut self,
        headers: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Payload<'v>>)>,
    ) -> Self {
        for (name, value) in headers {
            self.push_header(name.as_ref(), value.into().get());
        }
        self
    }

    /// Chooses the partition, whatever the key.
    #[inline(always)]
    pub fn partition(mut self, partition: i32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// Sets the timestamp, in milliseconds since 1970. The default is the time of the send.
    #[inline(always)]
    pub fn timestamp(mut self, millis: i64) -> Self {
        self.timestamp = Some(millis);
        self
    }

    /// Sets a number by which the [producer's callback](crate::ProducerConfig::on_delivery) and
    /// interceptors can tell this record's outcome from others. It is not sent.
    #[inline(always)]
    pub fn token(mut self, token: u64) -> Self {
        self.token = Some(token);
        self
    }

    /// Sends the record to another topic, such as one for dead letters. Its partition is unset.
    pub fn redirect(mut self, topic: impl Into<Cow<'a, str>>) -> Self {
        (self.topic, self.partition) = (topic.into(), None);
        self
    }

    /// The topic.
    #[inline(always)]
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The key, unless it is null or has not been serialized.
    #[inline(always)]
    pub fn key_bytes(&self) -> Option<&[u8]> {
        self.key.get()
    }

    /// The value, unless it is null or has not been serialized.
    #[inline(always)]
    pub fn value_bytes(&self) -> Option<&[u8]> {
        self.value.get()
    }

    /// The headers' names and values, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        self.body()
            .headers
            .iter()
            .map(|(name, value)| (str::from_utf8(name).expect("it came from a str"), value))
    }

    /// The partition that was chosen, if any.
    #[inline(always)]
    pub fn partition_choice(&self) -> Option<i32> {
        self.partition
    }

    /// The timestamp that was set, if any.
    pub fn timestamp_millis(&self) -> Option<i64> {
        self.timestamp
    }

    /// The [token](Self::token) that was set, if any.
    #[inline(always)]
    pub fn delivery_token(&self) -> Option<u64> {
        self.token
    }

    /// Copies what the record borrows, and runs its serializers. If one fails, so will a send.
    pub fn into_owned(self) -> Record<'static> {
        Record {
            key: self.key.into_owned(&self.topic),
            value: self.value.into_owned(&self.topic),
            topic: Cow::Owned(self.topic.into_owned()),
            header_bytes: self.header_bytes,
            header_count: self.header_count,
            partition: self.partition,
            timestamp: self.timestamp,
            token: self.token,
            progress: self.progress,
        }
    }

    /// Runs the serializers, in place.
    #[inline(always)]
    pub(crate) fn serialize(&mut self) -> Result<(), Error> {
        self.key.serialize(&self.topic)?;
        self.value.serialize(&self.topic)
    }

    #[inline]
    pub(super) fn push_header(&mut self, name: &str, value: Option<&[u8]>) {
        if self.header_bytes.capacity() == 0 {
            self.header_bytes = Scratch::take();
        }
        Headers::push(&mut self.header_bytes, name.as_bytes(), value);
        self.header_count += 1;
    }

    pub(super) fn retain_headers(&mut self, mut keep: impl FnMut(&str, Option<&[u8]>) -> bool) {
        let mut kept = Record::to("");
        self.headers()
            .filter(|(name, value)| keep(name, *value))
            .for_each(|(name, value)| kept.push_header(name, value));
        (self.header_bytes, self.header_count) = (kept.header_bytes, kept.header_count);
    }

    #[inline(always)]
    pub(super) fn body(&self) -> Body<'_> {
        let headers = Headers {
            count: self.header_count,
            bytes: &self.header_bytes,
        };
        Body {
            key: self.key.get(),
            value: self.value.get(),
            headers,
        }
    }

    /// A copy of a record that was in a batch.
    pub(super) fn restore(topic: &str, body: Body<'_>, token: Option<u64>) -> Record<'static> {
        let mut record = Record::to(topic)
            .key(body.key)
            .value(body.value)
            .into_owned();
        record.header_bytes.extend_from_slice(body.headers.bytes);
        (record.header_count, record.token) = (body.headers.count, token);
        record
    }

    pub(super) fn owned_value_size(&self) -> Option<usize> {
        self.value.owned_size()
    }

    /// Whether dropping the record would do nothing, so that the call can be spared.
    #[inline(always)]
    pub(super) fn only_borrows(&self) -> bool {
        matches!(self.topic, Cow::Borrowed(_))
            && self.key.is_borrowed()
            && self.value.is_borrowed()
            && self.header_bytes.capacity() == 0
    }
}

impl Appendable for Record<'_> {
    #[inline(always)]
    fn body(&self) -> Body<'_> {
        Record::body(self)
    }

    fn take_value(&mut self) -> Option<Owned> {
        self.value.take()
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("topic", &self.topic)
            .field("partition", &self.partition)
            .field("timestamp", &self.timestamp)
            .field("key", &self.key)
            .field("value", &self.value)
            .field("headers", &self.header_count)
            .finish()
    }
}
