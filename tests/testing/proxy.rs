//! Each of the proxy's faults, and its rewriting of addresses.

use std::time::{Duration, Instant};

use kafjet::testing::{ActiveRule, Api, Cluster, ErrorCode, Fault, Proxy, Rule, TopicConfig};
use kafka_protocol::messages::{FindCoordinatorRequest, ProduceRequest};

use crate::client::{Client, VERSION, one_record, only, text};
use crate::kafka::Kafka;

const PAUSE: Duration = Duration::from_millis(20);

struct Rig {
    client: Client,
    rule: ActiveRule,
    proxy: Proxy,
    cluster: Cluster,
}

impl Rig {
    /// Sends `count` Produce requests, of which the first gets `fault`.
    fn after(fault: Fault, count: usize) -> Self {
        let mut rig = Self::with(Rule::on(Api::Produce, fault));
        for _ in 0..count {
            rig.client.send(VERSION, &one_record("t"));
        }
        rig.rule.wait_for_fired(1);
        rig
    }

    fn with(rule: Rule) -> Self {
        let cluster = Cluster::start(2).unwrap();
        cluster.create_topic("t", TopicConfig::new(1));
        let proxy = cluster.proxy().unwrap();
        Self {
            client: Client::connect(proxy.bootstrap_servers()),
            rule: proxy.add(rule),
            proxy,
            cluster,
        }
    }

    /// The next reply's correlation id, error code and offset.
    fn reply(&mut self) -> (i32, i16, i64) {
        let (id, response) = self.client.receive::<ProduceRequest>(VERSION);
        let response = only(response);
        (id, response.error_code, response.base_offset)
    }

    fn written(&self) -> i64 {
        self.cluster.end_offset("t", 0)
    }
}

#[test]
fn every_address_in_a_response_leads_to_the_proxy() {
    let mut rig = Rig::with(Rule::on_any(Fault::Disconnect).times(0));
    rig.cluster.move_broker(2);
    rig.cluster.set_leader("t", 0, 2);
    rig.cluster.set_coordinator(2);
    let port = rig.client.call(VERSION, &one_record("t")).node_endpoints[0].port;
    assert_eq!(rig.client.metadata(12, "t").brokers[1].port, port);
    let one_key = FindCoordinatorRequest::default().with_key(text("id"));
    assert_eq!(rig.client.call(3, &one_key).port, port);
    let keys = FindCoordinatorRequest::default().with_coordinator_keys(vec![text("id")]);
    assert_eq!(rig.client.call(4, &keys).coordinators[0].port, port);
    Client::connect(format!("127.0.0.1:{port}")).write_one("t");
    assert_eq!(rig.proxy.traffic().requests_to(Api::Produce, 2), 1);
    assert_eq!(rig.written(), 1);
}

#[test]
fn a_rule_counts_only_its_own_api_and_broker() {
    let rule = Rule::on(Api::Produce, Fault::Error(ErrorCode(7)));
    let mut rig = Rig::with(rule.clone().broker(2).always());
    let rule = rig.proxy.add(rule.broker(1).skip(1).times(2));
    assert_eq!(rig.client.metadata(12, "t").topics[0].error_code, 0);
    let codes = [(); 4].map(|()| rig.client.write_one("t").error_code);
    assert_eq!(codes, [0, 7, 7, 0]);
    assert_eq!((rule.fired(), rig.rule.fired(), rig.written()), (2, 0, 2));
}

#[test]
fn an_error_keeps_its_place_among_the_replies() {
    let mut rig = Rig::after(Fault::HoldReply, 1);
    let refusal = Rule::on(Api::Produce, Fault::Error(ErrorCode(7)));
    let refusal = rig.proxy.add(refusal);
    rig.client.send(VERSION, &one_record("t"));
    refusal.wait_for_fired(1);
    assert_eq!((rig.proxy.traffic().in_flight(), rig.written()), (2, 1));
    rig.rule.release();
    assert_eq!((rig.reply(), rig.reply()), ((1, 0, 0), (2, 7, -1)));
}

#[test]
fn an_error_after_forwarding_hides_a_write() {
    let mut rig = Rig::after(Fault::ErrorAfterForwarding(ErrorCode(7)), 2);
    assert_eq!((rig.reply(), rig.reply()), ((1, 7, -1), (2, 0, 1)));
}

#[test]
fn a_throttle_time_is_put_into_replies_and_errors() {
    let with_error = Fault::ThrottledError(ErrorCode(7), PAUSE);
    for (fault, code) in [(Fault::Throttle(PAUSE), 0), (with_error, 7)] {
        let (_, response) = Rig::after(fault, 1)
            .client
            .receive::<ProduceRequest>(VERSION);
        assert_eq!(
            (response.throttle_time_ms, only(response).error_code),
            (20, code)
        );
    }
}

#[test]
fn slowed_messages_arrive_whole_and_in_order() {
    for fault in [
        Fault::DelayRequest(PAUSE),
        Fault::DelayReply(PAUSE),
        Fault::TrickleRequest(50, PAUSE),
        Fault::TrickleReply(20, PAUSE),
    ] {
        let started = Instant::now();
        let mut rig = Rig::after(fault, 2);
        assert_eq!((rig.reply(), rig.reply()), ((1, 0, 0), (2, 0, 1)));
        assert!(started.elapsed() >= PAUSE);
    }
}

#[test]
fn the_longest_delay_keeps_its_connection_waiting() {
    for fault in [Fault::DelayRequest, Fault::DelayReply] {
        let rig = Rig::after(fault(Duration::MAX), 1);
        Client::connect(rig.proxy.bootstrap_servers()).write_one("t");
        assert_eq!(rig.proxy.traffic().in_flight(), 1);
    }
}

#[test]
fn held_and_unread_requests_go_on_when_released() {
    for fault in [Fault::HoldRequest, Fault::StopReading] {
        let mut rig = Rig::after(fault, 2);
        assert_eq!(rig.cluster.traffic().requests(Api::Produce), 0);
        rig.proxy.clear();
        assert_eq!((rig.reply(), rig.reply()), ((1, 0, 0), (2, 0, 1)));
    }
}

#[test]
fn a_late_request_lands_after_its_connection_is_gone() {
    let mut rig = Rig::after(Fault::DeliverLate, 1);
    assert!(rig.client.rest().is_empty());
    drop(rig.client);
    let mut second = Client::connect(rig.proxy.bootstrap_servers());
    assert_eq!(second.write_one("t").base_offset, 0);
    rig.rule.release();
    rig.rule.wait_for_answered(1);
    assert_eq!(rig.cluster.end_offset("t", 0), 2);
}

#[test]
fn later_requests_pass_a_lost_request_or_reply() {
    assert_eq!(Rig::after(Fault::DropRequest, 2).reply(), (2, 0, 0));
    assert_eq!(Rig::after(Fault::DropReply, 2).reply(), (2, 0, 1));
}

#[test]
fn hanging_up_comes_before_during_or_after_the_write() {
    for (fault, received, written) in [
        (Fault::Disconnect, 0, 0),
        (Fault::CutRequest(usize::MAX), 0, 0),
        (Fault::DisconnectAfterForwarding, 0, 1),
        (Fault::CutReply(9), 9, 1),
    ] {
        let mut rig = Rig::after(fault, 1);
        assert_eq!(rig.client.rest().len(), received);
        rig.cluster.traffic().wait_for_closed_connections(1);
        assert_eq!(rig.written(), written);
    }
}

#[test]
fn a_silent_connection_stays_open_until_it_is_cut() {
    let mut rig = Rig::after(Fault::Silence, 3);
    rig.proxy.traffic().wait_for_in_flight(3);
    rig.proxy.cut_connections();
    assert!(rig.client.rest().is_empty());
    assert_eq!((rig.proxy.traffic().in_flight(), rig.written()), (0, 0));
}

#[test]
fn a_reply_is_replaced_with_given_bytes() {
    for (fault, expected) in [
        (Fault::ReplaceFrame("ab".into()), &b"ab"[..]),
        (Fault::ReplaceBody("ab".into()), b"\0\0\0\x06\0\0\0\x01ab"),
    ] {
        let mut rig = Rig::after(fault, 1);
        rig.cluster.stop_broker(1);
        assert_eq!(rig.client.rest(), expected);
    }
}

#[test]
fn requests_without_acks_pass_and_the_brokers_hanging_up_does_too() {
    let mut rig = Rig::with(Rule::on(Api::Produce, Fault::DropReply));
    rig.client.send(VERSION, &one_record("t").with_acks(0));
    rig.client
        .send(VERSION, &one_record("missing").with_acks(0));
    assert!(rig.client.rest().is_empty());
    assert_eq!((rig.written(), rig.rule.fired()), (1, 0));
}

#[test]
fn an_address_without_a_port_is_refused() {
    let error = Proxy::start("127.0.0.1").unwrap_err();
    assert_eq!(
        error.to_string(),
        "\"127.0.0.1\" is not of the form host:port"
    );
}

#[test]
fn real_brokers_are_found_and_reached_through_the_proxy() {
    let kafka = Kafka::shared();
    let topic = kafka.new_topic("proxied", 1);
    let leader = kafka.leader(&topic, 0);
    let proxy = Proxy::start(kafka.bootstrap()).unwrap();
    let fault = Fault::ErrorAfterForwarding(ErrorCode(7));
    proxy.add(Rule::on(Api::Produce, fault).broker(leader));
    let brokers = Client::connect(proxy.bootstrap_servers())
        .metadata(7, &topic)
        .brokers;
    let node = brokers.iter().find(|node| node.node_id == leader).unwrap();
    let mut client = Client::connect(format!("{}:{}", node.host, node.port));
    assert_eq!(client.write_one(&topic).error_code, 7);
    assert_eq!(client.write_one(&topic).base_offset, 1);
}
