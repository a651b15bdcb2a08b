//! The proxy's port for each broker, and the rewriting that sends clients there.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;

use super::{Shared, relay};
use crate::poison::IgnorePoison;
use crate::testing::message::{Response, text};
use crate::testing::socket::{Listener, reserve};

/// By the broker's own `host:port`.
#[derive(Default)]
pub(super) struct Routes(Mutex<BTreeMap<String, Route>>);

struct Route {
    listener: Listener,
    broker: Option<i32>,
}

impl Routes {
    pub(super) fn broker_at(&self, upstream: &str) -> Option<i32> {
        self.0.lock().ignore_poison().get(upstream)?.broker
    }

    pub(super) fn listeners(&self) -> Vec<Listener> {
        let routes = self.0.lock().ignore_poison();
        routes
            .values()
            .map(|route| route.listener.clone())
            .collect()
    }
}

impl Shared {
    /// The address that leads to `upstream`, which is opened on first use.
    pub(super) fn front(
        self: &Arc<Self>,
        upstream: &str,
        broker: Option<i32>,
    ) -> io::Result<SocketAddr> {
        let mut routes = self.routes.0.lock().ignore_poison();
        if let Some(route) = routes.get_mut(upstream) {
            route.broker = broker;
            return Ok(route.listener.address);
        }
        let (shared, target) = (self.clone(), upstream.to_owned());
        let serve = move |client| relay::run(shared.clone(), target.clone(), client);
        let listener = Listener::spawn(&self.runtime, reserve(0)?, serve)?;
        let address = listener.address;
        routes.insert(upstream.to_owned(), Route { listener, broker });
        Ok(address)
    }

    /// Replaces every broker's address in `response` with the proxy's.
    pub(super) fn rewrite(self: &Arc<Self>, response: &mut Response) -> io::Result<()> {
        let redirect = |broker: BrokerId, host: &mut StrBytes, port: &mut i32| {
            if *port > 0 {
                let upstream = match host.contains(':') {
                    true => format!("[{host}]:{port}"),
                    false => format!("{host}:{port}"),
                };
                let front = self.front(&upstream, Some(broker.0))?;
                (*host, *port) = (text(&front.ip().to_string()), front.port().into());
            }
            Ok(())
        };
        match response {
            Response::Metadata(body) => (body.brokers.iter_mut())
                .try_for_each(|node| redirect(node.node_id, &mut node.host, &mut node.port)),
            Response::Produce(body) => (body.node_endpoints.iter_mut())
                .try_for_each(|node| redirect(node.node_id, &mut node.host, &mut node.port)),
            Response::Fetch(body) => (body.node_endpoints.iter_mut())
                .try_for_each(|node| redirect(node.node_id, &mut node.host, &mut node.port)),
            Response::DescribeCluster(body) => (body.brokers.iter_mut())
                .try_for_each(|node| redirect(node.broker_id, &mut node.host, &mut node.port)),
            Response::FindCoordinator(body) => {
                redirect(body.node_id, &mut body.host, &mut body.port)?;
                (body.coordinators.iter_mut())
                    .try_for_each(|node| redirect(node.node_id, &mut node.host, &mut node.port))
            }
            _ => Ok(()),
        }
    }
}
