//! Requests and responses as a broker sees them.

use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request as _, StrBytes};

use crate::protocol::frame::{decode_message, decode_response};

macro_rules! apis {
    ($($api:ident($request:ident, $response:ident),)*) => {
        /// A kind of request.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Api {
            $(#[doc = concat!("Kafka's ", stringify!($api), ".")] $api,)*
            /// Another API, by its key. The proxy passes it on, and the embedded cluster hangs up.
            Other(i16),
        }

        #[derive(Debug, Clone)]
        pub(crate) enum Body {
            $($api($request),)*
        }

        #[derive(Debug, Clone)]
        pub(crate) enum Response {
            $($api($response),)*
        }

        impl Api {
            pub(super) fn from_key(key: i16) -> Self {
                match key {
                    $($request::KEY => Self::$api,)*
                    other => Self::Other(other),
                }
            }

            pub(super) fn key(self) -> i16 {
                match self {
                    $(Self::$api => $request::KEY,)*
                    Self::Other(key) => key,
                }
            }
        }

        impl Body {
            /// Returns the client's id too.
            fn decode(api: Api, version: i16, mut frame: Bytes) -> Option<(Self, StrBytes)> {
                match api {
                    $(Api::$api => {
                        let header_version = $request::header_version(version);
                        let header: RequestHeader =
                            decode_message(&mut frame, header_version, true).ok()?;
                        let body = decode_message(&mut frame, version, header_version >= 2).ok()?;
                        let client_id = header.client_id.unwrap_or_default();
                        frame.is_empty().then_some((Self::$api(body), client_id))
                    })*
                    Api::Other(_) => None,
                }
            }
        }

        impl Request {
            /// Decodes the reply to this request from `frame`, which starts after its length.
            pub(crate) fn decode_reply(&self, frame: Bytes) -> Option<Response> {
                match self.api {
                    $(Api::$api => {
                        decode_response::<$request>(frame, self.version).ok().map(Response::$api)
                    })*
                    Api::Other(_) => None,
                }
            }

            /// The frame, from its length on, that carries `response` and asks for `throttle`.
            pub(crate) fn reply(&self, response: Response, throttle: Duration) -> Bytes {
                let version = match &response {
                    // KIP-511: a broker that doesn't know the request's version answers in version 0.
                    Response::ApiVersions(refusal)
                        if refusal.error_code == super::ErrorCode::UNSUPPORTED_VERSION.0 => 0,
                    _ => self.version,
                };
                let throttle = i32::try_from(throttle.as_millis()).unwrap_or(i32::MAX);
                match response {
                    $(Response::$api(mut body) => {
                        body.throttle_time_ms = body.throttle_time_ms.max(throttle);
                        encode(self.correlation_id, version, &body)
                    })*
                }
            }
        }
    };
}

apis! {
    ApiVersions(ApiVersionsRequest, ApiVersionsResponse),
    Metadata(MetadataRequest, MetadataResponse),
    Produce(ProduceRequest, ProduceResponse),
    InitProducerId(InitProducerIdRequest, InitProducerIdResponse),
    FindCoordinator(FindCoordinatorRequest, FindCoordinatorResponse),
    AddPartitionsToTxn(AddPartitionsToTxnRequest, AddPartitionsToTxnResponse),
    AddOffsetsToTxn(AddOffsetsToTxnRequest, AddOffsetsToTxnResponse),
    TxnOffsetCommit(TxnOffsetCommitRequest, TxnOffsetCommitResponse),
    EndTxn(EndTxnRequest, EndTxnResponse),
    Fetch(FetchRequest, FetchResponse),
    ListOffsets(ListOffsetsRequest, ListOffsetsResponse),
    OffsetForLeaderEpoch(OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse),
    OffsetCommit(OffsetCommitRequest, OffsetCommitResponse),
    OffsetFetch(OffsetFetchRequest, OffsetFetchResponse),
    JoinGroup(JoinGroupRequest, JoinGroupResponse),
    SyncGroup(SyncGroupRequest, SyncGroupResponse),
    Heartbeat(HeartbeatRequest, HeartbeatResponse),
    LeaveGroup(LeaveGroupRequest, LeaveGroupResponse),
    ConsumerGroupHeartbeat(ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse),
    ConsumerGroupDescribe(ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse),
    DescribeGroups(DescribeGroupsRequest, DescribeGroupsResponse),
    ListGroups(ListGroupsRequest, ListGroupsResponse),
    CreateTopics(CreateTopicsRequest, CreateTopicsResponse),
    DeleteTopics(DeleteTopicsRequest, DeleteTopicsResponse),
    CreatePartitions(CreatePartitionsRequest, CreatePartitionsResponse),
    DescribeCluster(DescribeClusterRequest, DescribeClusterResponse),
}

#[derive(Debug, Clone)]
pub(crate) struct Request {
    pub api: Api,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: StrBytes,
    /// `None` if the API or its version is unknown, or the bytes are malformed.
    pub body: Option<Body>,
}

impl Request {
    /// Reads `frame`, which starts after its length. `None` if it is too short for a request.
    pub(crate) fn parse(frame: &Bytes) -> Option<Self> {
        let mut header = &frame[..];
        let api = Api::from_key(header.try_get_i16().ok()?);
        let version = header.try_get_i16().ok()?;
        let (body, client_id) = Body::decode(api, version, frame.clone()).unzip();
        Some(Self {
            api,
            version,
            correlation_id: header.try_get_i32().ok()?,
            client_id: client_id.unwrap_or_default(),
            body,
        })
    }

    pub(crate) fn expects_reply(&self) -> bool {
        !matches!(&self.body, Some(Body::Produce(produce)) if produce.acks == 0)
    }
}

fn encode<M: Encodable + HeaderVersion>(correlation_id: i32, version: i16, body: &M) -> Bytes {
    let mut frame = Vec::with_capacity(16 + body.compute_size(version).unwrap_or(0));
    frame.extend([0; 4]);
    ResponseHeader::default()
        .with_correlation_id(correlation_id)
        .encode(&mut frame, M::header_version(version))
        .and_then(|()| body.encode(&mut frame, version))
        .expect("a response sets only fields that its version has");
    let len = (frame.len() - 4) as u32;
    frame[..4].copy_from_slice(&len.to_be_bytes());
    frame.into()
}

pub(super) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}
