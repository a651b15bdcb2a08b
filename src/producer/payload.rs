//! A record's key or value: borrowed, owned, or yet to be serialized.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;

use super::accumulator::Owned;
use super::chain::typed::Typed;
use super::scratch::Scratch;
use crate::error::{Error, ErrorKind};

/// A key or a value. It is made from `&[u8]`, `&str`, `Vec<u8>`, `String`, [`Bytes`], a `Cow`, or an
/// `Option` of one of those, where `None` is Kafka's null.
#[derive(Clone, Default)]
pub struct Payload<'a>(pub(super) Source<'a>);

/// The two usual variants are filled out to the size of the largest. Bytes that were never written
/// get copied from stale stack slots, and each such load stalls for a tenth of a whole send.
#[derive(Clone)]
#[allow(dead_code, reason = "the filling is never read")]
pub(super) enum Source<'a> {
    Null([usize; 4]),
    Borrowed(&'a [u8], [usize; 2]),
    Vec(Vec<u8>),
    Bytes(Bytes),
    Serialized(Scratch),
    Typed(Typed<'a>),
    /// Its serializer failed. It stays that way, so that it can't be sent again as null.
    Broken(Error),
}

const FILL: [usize; 2] = [0; 2];

impl Default for Source<'_> {
    #[inline(always)]
    fn default() -> Self {
        Self::Null([0; 4])
    }
}

impl<'a> Payload<'a> {
    /// The bytes. There are none for null, or before [`Self::serialize`].
    #[inline(always)]
    pub(super) fn get(&self) -> Option<&[u8]> {
        match &self.0 {
            Source::Borrowed(bytes, _) => Some(bytes),
            Source::Null(_) => None,
            _ => self.get_owned(),
        }
    }

    #[inline]
    fn get_owned(&self) -> Option<&[u8]> {
        match &self.0 {
            Source::Vec(bytes) => Some(bytes),
            Source::Bytes(bytes) => Some(bytes),
            Source::Serialized(bytes) => Some(bytes),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn has_bytes(&self) -> bool {
        !matches!(self.0, Source::Typed(_) | Source::Broken(_))
    }

    #[inline(always)]
    pub(super) fn is_borrowed(&self) -> bool {
        matches!(self.0, Source::Null(_) | Source::Borrowed(..))
    }

    /// The record that is being built stays in registers only if nothing can take its address. A
    /// plain assignment would, to drop the old payload, and so would the clean-up if that panicked.
    #[inline(always)]
    pub(super) fn replace(&mut self, new: Self) {
        #[cold]
        #[inline(never)]
        #[allow(
            improper_ctypes_definitions,
            reason = "the ABI only says that it does not unwind"
        )]
        extern "C" fn discard(_: Payload<'_>) {}

        let old = std::mem::replace(self, new);
        if old.is_borrowed() {
            std::mem::forget(old)
        } else {
            discard(old)
        }
    }

    #[inline(always)]
    pub(super) fn serialize(&mut self, topic: &str) -> Result<(), Error> {
        if let Source::Typed(typed) = self.0 {
            // Filled in place, since moving a buffer that has just been written to stalls.
            self.0 = Source::Serialized(Scratch::take());
            if let Source::Serialized(out) = &mut self.0
                && let Err(error) =
                    Error::guard(ErrorKind::Serializer, || typed.serialize(topic, out))
            {
                self.0 = Source::Broken(error);
            }
        }
        match &self.0 {
            Source::Broken(error) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// The memory of a buffer that [`Self::take`] can hand over.
    pub(super) fn owned_size(&self) -> Option<usize> {
        match &self.0 {
            Source::Vec(bytes) => Some(bytes.capacity()),
            Source::Bytes(bytes) => Some(bytes.len()),
            _ => None,
        }
    }

    pub(super) fn take(&mut self) -> Option<Owned> {
        match std::mem::take(&mut self.0) {
            Source::Vec(bytes) => Some(Owned::Vec(bytes)),
            Source::Bytes(bytes) => Some(Owned::Bytes(bytes)),
            _ => None,
        }
    }

    pub(super) fn into_owned(mut self, topic: &str) -> Payload<'static> {
        // A failure is kept in the payload.
        let _ = self.serialize(topic);
        Payload(match self.0 {
            Source::Null(_) | Source::Typed(_) => Source::default(),
            Source::Borrowed(bytes, _) => Source::Vec(bytes.to_vec()),
            Source::Vec(bytes) => Source::Vec(bytes),
            Source::Bytes(bytes) => Source::Bytes(bytes),
            Source::Serialized(bytes) => Source::Serialized(bytes),
            Source::Broken(error) => Source::Broken(error),
        })
    }
}

macro_rules! payload_from {
    ($($from:ty => |$bytes:ident| $source:expr;)*) => {$(
        impl<'a> From<$from> for Payload<'a> {
            #[inline(always)]
            fn from($bytes: $from) -> Self {
                Self($source)
            }
        }
    )*};
}

payload_from! {
    &'a [u8] => |bytes| Source::Borrowed(bytes, FILL);
    &'a str => |text| Source::Borrowed(text.as_bytes(), FILL);
    &'a Vec<u8> => |bytes| Source::Borrowed(bytes, FILL);
    &'a String => |text| Source::Borrowed(text.as_bytes(), FILL);
    &'a Bytes => |bytes| Source::Borrowed(bytes, FILL);
    Vec<u8> => |bytes| Source::Vec(bytes);
    String => |text| Source::Vec(text.into_bytes());
    Bytes => |bytes| Source::Bytes(bytes);
    Cow<'a, str> => |text| match text {
        Cow::Borrowed(text) => Source::Borrowed(text.as_bytes(), FILL),
        Cow::Owned(text) => Source::Vec(text.into_bytes()),
    };
    Cow<'a, [u8]> => |bytes| match bytes {
        Cow::Borrowed(bytes) => Source::Borrowed(bytes, FILL),
        Cow::Owned(bytes) => Source::Vec(bytes),
    };
}

impl<'a, const N: usize> From<&'a [u8; N]> for Payload<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8; N]) -> Self {
        Self(Source::Borrowed(bytes, FILL))
    }
}

impl<'a, T: Into<Payload<'a>>> From<Option<T>> for Payload<'a> {
    #[inline(always)]
    fn from(payload: Option<T>) -> Self {
        match payload {
            Some(payload) => payload.into(),
            None => Self::default(),
        }
    }
}

/// Shows the length alone: errors carry records, and are logged.
impl fmt::Debug for Payload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.get() {
            Some(bytes) => write!(f, "<{} bytes>", bytes.len()),
            None => f.write_str(if self.has_bytes() {
                "null"
            } else {
                "<not serialized>"
            }),
        }
    }
}
