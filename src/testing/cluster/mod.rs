//! The embedded cluster as a test sees it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;
use std::{fmt, io};

use tokio::net::TcpSocket;
use tokio::sync::watch;

use super::brokers::{Brokers, Log};
use super::server::{Server, now};
use super::socket::{Background, Listener, reserve};
use super::traffic::Watched;
use super::{Api, Batch, ErrorCode, LogRecord, Proxy, Release, TopicConfig, Traffic};
use crate::poison::IgnorePoison;

mod consumers;

/// Kafka brokers inside this process, listening on loopback. They stop when this is dropped.
///
/// Broker ids start at 1. A topic is created on first use, with one partition, unless
/// [`auto_create_topics`](Self::auto_create_topics) says otherwise.
pub struct Cluster {
    brokers: Arc<Watched<Brokers>>,
    changed: watch::Sender<()>,
    traffic: Arc<Traffic>,
    servers: Vec<Server>,
    ports: Mutex<Ports>,
    background: Background,
}

#[derive(Default)]
struct Ports {
    listening: BTreeMap<i32, Listener>,
    /// Ports that refuse connections, and that nothing else may take meanwhile.
    reserved: BTreeMap<SocketAddr, TcpSocket>,
}

/// Starting, and what reached the brokers.
impl Cluster {
    /// Starts this many brokers on free ports.
    ///
    /// # Errors
    /// If `brokers` is 0, or the system has no thread or port to give.
    pub fn start(brokers: usize) -> io::Result<Self> {
        if brokers == 0 {
            let message = "a cluster needs at least one broker";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let mut ports = Ports::default();
        let addresses = (0..brokers).map(|_| ports.reserve(0));
        let state = Brokers::new(addresses.collect::<io::Result<Vec<_>>>()?);
        let (state, traffic) = (Arc::new(Watched::new(state)), Arc::<Traffic>::default());
        let changed = watch::Sender::new(());
        let servers = (1..).take(brokers).map(|id| Server {
            id,
            brokers: state.clone(),
            changed: changed.clone(),
            traffic: traffic.clone(),
            stalled: watch::Sender::new(false),
        });
        let cluster = Self {
            servers: servers.collect(),
            brokers: state,
            changed,
            traffic,
            ports: Mutex::new(ports),
            background: Background::start("kafjet-cluster")?,
        };
        cluster.ids().try_for_each(|id| cluster.listen(id))?;
        Ok(cluster)
    }

    /// Every broker's address, as the value of `bootstrap.servers`.
    pub fn bootstrap_servers(&self) -> String {
        let addresses = self.ids().map(|id| self.address(id).to_string());
        addresses.collect::<Vec<_>>().join(",")
    }

    /// Where one broker listens.
    pub fn address(&self, broker: i32) -> SocketAddr {
        self.state().node(broker).address
    }

    /// Starts a fault proxy in front of this cluster.
    ///
    /// # Errors
    /// If the system has no thread or port to give.
    pub fn proxy(&self) -> io::Result<Proxy> {
        Proxy::in_front_of(
            self.ids()
                .map(|id| (self.address(id).to_string(), Some(id))),
        )
    }

    /// Counts of connections and requests.
    pub fn traffic(&self) -> &Traffic {
        &self.traffic
    }
}

/// Topics.
impl Cluster {
    /// Sets what a topic that is created on first use gets. With `None`, none is.
    pub fn auto_create_topics(&self, config: Option<TopicConfig>) {
        self.state().auto_create = config;
    }

    /// Creates a topic, whose partitions the running brokers lead in turn. Panics if it exists.
    pub fn create_topic(&self, topic: &str, config: TopicConfig) {
        self.state().create_topic(topic, config);
    }

    /// Deletes a topic, its records, and the offsets that groups have committed in it.
    pub fn delete_topic(&self, topic: &str) {
        let _ = self.state().delete_topic(topic);
    }

    /// Deletes a topic and creates it again in one step: empty, with a new id, at leader epoch 0.
    pub fn recreate_topic(&self, topic: &str) {
        let mut state = self.state();
        let config = state.delete_topic(topic);
        state.create_topic(topic, config);
    }

    /// Changes a topic's settings, and adds partitions if `config` has more.
    pub fn alter_topic(&self, topic: &str, config: TopicConfig) {
        let mut state = self.state();
        state.grow_topic(topic, config.partitions);
        state.topics.topic(topic).config = config;
    }

    /// Adds `count` partitions to a topic.
    pub fn add_partitions(&self, topic: &str, count: usize) {
        let mut state = self.state();
        let total = state.topics.topic(topic).partitions.len() + count;
        state.grow_topic(topic, total);
    }

    /// How many partitions a topic has, or `None` if it doesn't exist.
    pub fn partitions(&self, topic: &str) -> Option<usize> {
        Some(self.state().topics.by_name.get(topic)?.partitions.len())
    }

    /// The broker that leads a partition.
    pub fn leader(&self, topic: &str, partition: i32) -> Option<i32> {
        self.state().topics.partition(topic, partition).leader
    }

    /// Gives a partition to `leader`, or to nobody, in a new leader epoch.
    pub fn set_leader(&self, topic: &str, partition: i32, leader: impl Into<Option<i32>>) {
        let (mut state, leader) = (self.state(), leader.into());
        if let Some(broker) = leader {
            state.node(broker);
        }
        state.topics.partition(topic, partition).elect(leader);
    }

    /// Sets the leader epoch that brokers report, for instance to an older one.
    pub fn set_leader_epoch(&self, topic: &str, partition: i32, epoch: i32) {
        self.state().topics.partition(topic, partition).leader_epoch = epoch;
    }

    /// Has metadata say that a topic is unknown, as a broker that is starting may. Writes go on.
    pub fn hide_topic(&self, topic: &str) {
        self.hide_partitions(topic, 0);
    }

    /// Leaves a topic's partitions from `first` on out of metadata.
    pub fn hide_partitions(&self, topic: &str, first: usize) {
        self.state().topics.topic(topic).visible = first;
    }

    /// Undoes [`hide_topic`](Self::hide_topic) and [`hide_partitions`](Self::hide_partitions).
    pub fn show_topic(&self, topic: &str) {
        self.hide_partitions(topic, usize::MAX);
    }

    /// Sets whether every use of a topic gets `TOPIC_AUTHORIZATION_FAILED`.
    pub fn deny_topic(&self, topic: &str, denied: bool) {
        self.state().topics.topic(topic).denied = denied;
    }
}

/// Reading back. A topic that doesn't exist reads as empty, since it may be yet to be created.
impl Cluster {
    /// A partition's records, those of open and aborted transactions included.
    pub fn records(&self, topic: &str, partition: i32) -> Vec<LogRecord> {
        let batches = self.batches(topic, partition);
        batches.iter().flat_map(Batch::records).collect()
    }

    /// The records that a `read_committed` consumer gets from a partition.
    pub fn committed_records(&self, topic: &str, partition: i32) -> Vec<LogRecord> {
        let batches: Vec<_> = self.read(topic, partition, |log| log.committed().cloned().collect());
        batches.iter().flat_map(Batch::records).collect()
    }

    /// A partition's batches, without the transaction markers.
    pub fn batches(&self, topic: &str, partition: i32) -> Vec<Batch> {
        self.read(topic, partition, |log| log.batches().cloned().collect())
    }

    /// The offset that a partition's next record gets. A transaction marker takes one too.
    pub fn end_offset(&self, topic: &str, partition: i32) -> i64 {
        self.read(topic, partition, |log| log.end_offset)
    }
}

/// Brokers.
impl Cluster {
    /// Closes a broker's connections and refuses new ones. The others take over what it led.
    pub fn stop_broker(&self, broker: i32) {
        self.state().set_up(broker, false);
        self.ports.lock().ignore_poison().close(broker);
    }

    /// Starts a stopped broker at its old address.
    pub fn start_broker(&self, broker: i32) {
        self.state().set_up(broker, true);
        self.listen(broker).expect("listening on a reserved port");
    }

    /// Has a broker accept connections and read requests, but handle none. It keeps what it leads.
    pub fn stall_broker(&self, broker: i32) {
        self.server(broker).stalled.send_replace(true);
    }

    /// Has a stalled broker handle what it has read, also for clients that have left.
    pub fn resume_broker(&self, broker: i32) {
        self.server(broker).stalled.send_replace(false);
    }

    /// Moves a broker to a new port. The old one refuses connections from then on.
    pub fn move_broker(&self, broker: i32) {
        let address = self
            .ports
            .lock()
            .ignore_poison()
            .reserve(0)
            .expect("a free loopback port");
        self.state().node(broker).address = address;
        if self.ports.lock().ignore_poison().close(broker) {
            self.listen(broker).expect("listening on a reserved port");
        }
    }

    /// Moves every broker to a new port.
    pub fn move_brokers(&self) {
        self.ids().for_each(|id| self.move_broker(id));
    }

    /// Changes the cluster id in metadata.
    pub fn set_cluster_id(&self, id: &str) {
        self.state().cluster_id = id.to_owned();
    }

    /// Has every broker behave as `release`. Connections stay open, so call it early, or while
    /// the brokers are stopped.
    pub fn mimic(&self, release: Release) {
        self.ids().for_each(|id| self.mimic_on(id, release));
        self.set_transaction_version(if release >= Release::V4_0 { 2 } else { 0 });
    }

    /// Has one broker behave as `release`.
    pub fn mimic_on(&self, broker: i32, release: Release) {
        self.state().node(broker).release = release;
    }

    /// Has every broker speak `api` only up to version `max`, or with -1 not at all.
    pub fn limit_version(&self, api: Api, max: i16) {
        for node in self.state().nodes.values_mut() {
            node.max_versions.insert(api, max);
        }
    }

    /// Has metadata give zero for every topic's id, as a cluster that is being upgraded does.
    pub fn zero_topic_ids(&self) {
        self.state().zero_topic_ids = true;
    }

    /// Puts `time` into every Produce response, and ignores the connection for that long after.
    pub fn throttle(&self, time: Duration) {
        self.state().throttle = time;
    }

    /// Queues errors. Each answers one request of `api`, at any broker, in place of handling it.
    pub fn fail_next(&self, api: Api, errors: impl IntoIterator<Item = ErrorCode>) {
        let mut state = self.state();
        state.queued_errors.entry(api).or_default().extend(errors);
    }

    /// Has a partition's leader refuse every batch with `error`, until that is set to `None`.
    pub fn fail_partition(&self, topic: &str, partition: i32, error: impl Into<Option<ErrorCode>>) {
        self.state().topics.partition(topic, partition).failure = error.into();
    }
}

/// Producers and transactions.
impl Cluster {
    /// Has every partition forget the producers that have no transaction open there, as it does
    /// after `producer.id.expiration.ms`.
    pub fn forget_producers(&self) {
        for partition in self.state().topics.partitions() {
            partition.producers.forget();
        }
    }

    /// Sets the finalized `transaction.version`. It starts at 2, the second protocol of KIP-890.
    pub fn set_transaction_version(&self, version: i16) {
        self.state().transaction_version = version;
    }

    /// The broker that coordinates all transactions and groups.
    pub fn coordinator(&self) -> i32 {
        self.state().coordinator.broker
    }

    /// Makes `broker` the coordinator.
    pub fn set_coordinator(&self, broker: i32) {
        self.state().coordinator.broker = self.server(broker).id;
    }

    /// Aborts the open transaction of `transactional_id`, if any, as its timeout would.
    pub fn time_out_transaction(&self, transactional_id: &str) {
        self.state().time_out_transaction(transactional_id, now());
    }

    /// Fences the producer that holds `transactional_id`, as a second one with that id would.
    pub fn fence_producer(&self, transactional_id: &str) {
        self.state().fence_producer(transactional_id, now());
    }
}

impl Cluster {
    fn state(&self) -> MutexGuard<'_, Brokers> {
        let mut state = self.brokers.get();
        state.advance(now());
        // Those who are told get the lock only after the caller has made its change.
        self.changed.send_replace(());
        state
    }

    fn read<T: Default>(&self, topic: &str, partition: i32, read: impl FnOnce(&Log) -> T) -> T {
        let topics = &mut self.state().topics;
        match topics.by_name.contains_key(topic) {
            true => read(&topics.partition(topic, partition).log),
            false => T::default(),
        }
    }

    fn ids(&self) -> impl Iterator<Item = i32> {
        self.servers.iter().map(|server| server.id)
    }

    fn server(&self, broker: i32) -> &Server {
        let server = self.servers.iter().find(|server| server.id == broker);
        server.unwrap_or_else(|| panic!("there is no broker {broker}"))
    }

    fn listen(&self, broker: i32) -> io::Result<()> {
        let (server, address) = (self.server(broker).clone(), self.address(broker));
        let mut ports = self.ports.lock().ignore_poison();
        if !ports.listening.contains_key(&broker) {
            let reserved = ports.reserved.remove(&address);
            let socket = reserved.map_or_else(|| reserve(address.port()), Ok)?;
            let serve = move |stream| server.clone().serve(stream);
            let listener = Listener::spawn(&self.background.handle, socket, serve)?;
            ports.listening.insert(broker, listener);
        }
        Ok(())
    }
}

impl Ports {
    fn reserve(&mut self, port: u16) -> io::Result<SocketAddr> {
        let socket = reserve(port)?;
        let address = socket.local_addr()?;
        self.reserved.insert(address, socket);
        Ok(address)
    }

    /// Returns whether the broker was listening.
    fn close(&mut self, broker: i32) -> bool {
        let Some(listener) = self.listening.remove(&broker) else {
            return false;
        };
        listener.cut(true);
        // If this fails, a restart tries again and reports it.
        let _ = self.reserve(listener.address.port());
        true
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cluster({})", self.bootstrap_servers())
    }
}
