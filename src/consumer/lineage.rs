//! Tells an offset of a deleted topic from one of its successor of the same name.
//!
//! Transactions, and commits up to Kafka 4.0, name a topic and carry no id. So one that is late
//! lands on the successor. Its metadata says where it came from, and the next reader checks that.

use std::fmt;

use uuid::Uuid;

use crate::PartitionOffset;

const PREFIX: &str = "kafjet-topic:";

/// One life of a topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Lineage {
    /// Stands for the cluster and the topic's name. Mirrors copy offsets, with their metadata, to
    /// topics that have other ids and the same records.
    name: u32,
    id: Uuid,
}

impl Lineage {
    /// `None` on brokers that have no topic ids.
    pub(super) fn new(cluster: &str, topic: &str, id: Uuid) -> Option<Self> {
        let name = crc32c::crc32c(format!("{cluster}/{topic}").as_bytes());
        (!id.is_nil()).then_some(Self { name, id })
    }

    pub(super) fn of(offset: &PartitionOffset) -> Option<Self> {
        let (name, id) = offset.metadata.strip_prefix(PREFIX)?.split_once(':')?;
        Some(Self {
            name: u32::from_str_radix(name, 16).ok()?,
            id: id.parse().ok()?,
        })
    }

    pub(super) fn is_replaced_by(self, other: Self) -> bool {
        self.name == other.name && self.id != other.id
    }
}

impl fmt::Display for Lineage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{:08x}:{}", self.name, self.id.simple())
    }
}

impl PartitionOffset {
    /// Notes `lineage` in the metadata, unless that has a text already.
    pub(super) fn stamped(mut self, lineage: Option<Lineage>) -> Self {
        if let Some(lineage) = lineage.filter(|_| self.metadata.is_empty()) {
            self.metadata = lineage.to_string();
        }
        self
    }

    /// With only the application's own metadata.
    pub(super) fn unstamped(mut self) -> Self {
        if Lineage::of(&self).is_some() {
            self.metadata.clear();
        }
        self
    }
}
