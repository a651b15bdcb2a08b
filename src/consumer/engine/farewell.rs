//! Closes the fetch sessions. A broker keeps only so many, and evicts an abandoned one only after
//! minutes, so consumers that come and go would leave none for the rest.

use std::time::{Duration, Instant};

use super::fetcher::FetcherId;
use super::{Engine, Token};
use crate::cluster::Channel;

/// How long closing waits for this. Nothing is lost without it.
const PATIENCE: Duration = Duration::from_millis(500);

impl Engine {
    /// Says whether the consumer, which began closing at `since`, has no more to wait for.
    pub(super) fn close_sessions(&mut self, since: Instant) -> bool {
        let mut is_done = true;
        for (id, fetcher) in &mut self.fetchers {
            let Some(mut route) = id.route(&self.cluster.metadata) else {
                continue;
            };
            // A session belongs to no connection, and a fetch that waits would hold this one up.
            let is_turned_away = id.is_second && self.cluster.route_error(&route).is_some();
            if fetcher.reserved.is_some() || is_turned_away {
                route.channel = Channel::Data;
            }
            if self.cluster.route_error(&route).is_some() {
                continue;
            }
            if fetcher.reserved.is_some() && fetcher.session.is_opening() {
                is_done = false;
            } else if let Some(request) = fetcher.session.last_request() {
                let (token, now) = (Token::SessionClosed(*id), self.clock.now);
                fetcher.is_closing = fetcher.is_closing
                    || (self.cluster.send(&route, 10..=17, token, now, |_| request))
                        .unwrap_or(false);
                is_done = false;
            }
        }
        is_done || self.clock.has_come(since + PATIENCE)
    }

    pub(super) fn on_session_closed(&mut self, id: FetcherId) {
        self.fetchers.remove(&id);
    }
}
