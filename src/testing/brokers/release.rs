//! What each release of Apache Kafka speaks, and the ApiVersions response that says so.

use std::ops::RangeInclusive;

use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey};
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

use super::{Brokers, Call, Node};
use crate::testing::message::text;
use crate::testing::{Api, ErrorCode};

/// A release of Apache Kafka that a broker can mimic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Release {
    /// No topic ids, `record_errors` or epoch bumps. It answers `UNKNOWN_PRODUCER_ID` when it has
    /// no state for a producer, and takes a transactional batch without asking the coordinator.
    V2_1,
    /// The last release without the second transaction protocol.
    V3_9,
    /// The last release whose Produce requests name topics. Its commits do too.
    V4_0,
    /// Kafka 4.4.
    Latest,
}

/// Each API's oldest version, and its newest in each release.
const VERSIONS: [(Api, i16, [i16; 4]); 26] = [
    (Api::Produce, 3, [7, 11, 12, 13]),
    (Api::Metadata, 1, [7, 12, 13, 13]),
    (Api::FindCoordinator, 0, [2, 6, 6, 6]),
    (Api::ApiVersions, 0, [2, 4, 4, 4]),
    (Api::InitProducerId, 0, [1, 5, 5, 5]),
    (Api::AddPartitionsToTxn, 0, [1, 3, 3, 3]),
    (Api::AddOffsetsToTxn, 0, [1, 4, 4, 4]),
    (Api::EndTxn, 0, [1, 4, 5, 5]),
    (Api::TxnOffsetCommit, 0, [2, 4, 5, 5]),
    (Api::Fetch, 4, [10, 17, 17, 18]),
    (Api::ListOffsets, 1, [4, 9, 10, 10]),
    (Api::OffsetForLeaderEpoch, 2, [2, 4, 4, 4]),
    (Api::OffsetCommit, 2, [6, 9, 9, 10]),
    (Api::OffsetFetch, 1, [5, 9, 9, 9]),
    (Api::JoinGroup, 0, [3, 9, 9, 9]),
    (Api::SyncGroup, 0, [2, 5, 5, 5]),
    (Api::Heartbeat, 0, [2, 4, 4, 4]),
    (Api::LeaveGroup, 0, [2, 5, 5, 5]),
    (Api::ConsumerGroupHeartbeat, 0, [-1, -1, 1, 1]),
    (Api::ConsumerGroupDescribe, 0, [-1, -1, 0, 1]),
    (Api::DescribeGroups, 0, [2, 5, 6, 6]),
    (Api::ListGroups, 0, [2, 5, 5, 5]),
    (Api::CreateTopics, 2, [3, 7, 7, 7]),
    (Api::DeleteTopics, 1, [3, 6, 6, 6]),
    (Api::CreatePartitions, 0, [1, 3, 3, 3]),
    (Api::DescribeCluster, 0, [-1, 1, 2, 2]),
];

impl Node {
    /// Empty for an API that the broker doesn't speak.
    pub(super) fn versions(&self, api: Api) -> RangeInclusive<i16> {
        let row = VERSIONS.iter().find(|row| row.0 == api);
        let (oldest, newest) = row.map_or((0, -1), |row| (row.1, row.2[self.release as usize]));
        let limit = self.max_versions.get(&api).copied().unwrap_or(newest);
        oldest..=newest.min(limit)
    }

    fn advertise(&self, api: Api) -> ApiVersion {
        let versions = self.versions(api);
        ApiVersion::default()
            .with_api_key(api.key())
            .with_min_version(*versions.start().min(versions.end()))
            .with_max_version(*versions.end())
    }

    /// The answer to an ApiVersions request that is too new. Since KIP-511 it says what would do.
    pub(super) fn unsupported_version(&self) -> ApiVersionsResponse {
        let hint = (self.release > Release::V2_1).then(|| self.advertise(Api::ApiVersions));
        ApiVersionsResponse::default()
            .with_error_code(ErrorCode::UNSUPPORTED_VERSION.0)
            .with_api_keys(hint.into_iter().collect())
    }
}

impl Brokers {
    pub(super) fn api_versions(
        &self,
        request: &ApiVersionsRequest,
        call: Call,
    ) -> ApiVersionsResponse {
        let software = [
            &request.client_software_name,
            &request.client_software_version,
        ];
        if call.version >= 3 && !software.iter().all(|word| is_software_word(word)) {
            return ApiVersionsResponse::default().with_error_code(ErrorCode::INVALID_REQUEST.0);
        }
        let node = &self.nodes[&call.broker];
        let apis = VERSIONS.iter().map(|row| node.advertise(row.0));
        let mut response = ApiVersionsResponse::default()
            .with_api_keys(apis.filter(|api| api.max_version >= 0).collect());
        if call.version >= 3 && call.release >= Release::V4_0 && self.transaction_version > 0 {
            response.finalized_features_epoch = 1;
            response.finalized_features = vec![
                FinalizedFeatureKey::default()
                    .with_name(text("transaction.version"))
                    .with_min_version_level(self.transaction_version)
                    .with_max_version_level(self.transaction_version),
            ];
        }
        response
    }
}

/// Letters and digits, with dots and hyphens only between them (KIP-511).
fn is_software_word(word: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    word.starts_with(is_plain)
        && word.ends_with(is_plain)
        && word.chars().all(|c| is_plain(c) || matches!(c, '.' | '-'))
}
