//! Which requests the proxy breaks, and how.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;

use crate::poison::IgnorePoison;
use crate::testing::traffic::Watched;
use crate::testing::{Api, ErrorCode};

/// What the proxy does to a request or to its reply.
///
/// A connection keeps its order, so whatever follows a delayed or held message waits behind it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Forwards the request this long after it arrived.
    DelayRequest(Duration),
    /// Returns the reply this long after it arrived.
    DelayReply(Duration),
    /// Keeps the request until [`ActiveRule::release`], then forwards it even if the client has left.
    HoldRequest,
    /// Keeps the reply until [`ActiveRule::release`].
    HoldReply,
    /// Hangs up on the client, keeps the request until [`ActiveRule::release`], then forwards it.
    DeliverLate,
    /// Loses the request. Later ones go through, so the client misses a reply.
    DropRequest,
    /// Loses the reply. Later ones go through, so the client misses one.
    DropReply,
    /// Forwards at most this many bytes of the request, never all, and hangs up on both sides.
    CutRequest(usize),
    /// Returns at most this many bytes of the reply, never all, and hangs up on both sides.
    CutReply(usize),
    /// Forwards the request so many bytes at a time, with a pause after each piece.
    TrickleRequest(usize, Duration),
    /// Returns the reply so many bytes at a time, with a pause after each piece.
    TrickleReply(usize, Duration),
    /// Loses this request and all later ones on its connection, which stays open.
    Silence,
    /// Reads nothing after the request's first bytes until [`ActiveRule::release`].
    StopReading,
    /// Loses the request and hangs up, once the earlier ones have their replies.
    Disconnect,
    /// Lets the broker handle the request, and hangs up in place of the reply.
    DisconnectAfterForwarding,
    /// Answers with this error, and the broker writes nothing.
    Error(ErrorCode),
    /// Lets the broker handle the request, then answers with this error.
    ErrorAfterForwarding(ErrorCode),
    /// As [`Error`](Self::Error), with a throttle time in the reply.
    ThrottledError(ErrorCode, Duration),
    /// Puts a throttle time into the broker's reply.
    Throttle(Duration),
    /// Returns these bytes in place of the reply's body, after a true length and correlation id.
    ReplaceBody(Bytes),
    /// Returns exactly these bytes in place of the whole reply.
    ReplaceFrame(Bytes),
}

/// A [`Fault`], and the requests that get it: unless changed, the next one at any broker.
#[derive(Debug, Clone)]
#[must_use = "a rule does nothing until it is given to `Proxy::add`"]
pub struct Rule {
    fault: Fault,
    api: Option<Api>,
    broker: Option<i32>,
    skip: usize,
    times: usize,
}

impl Rule {
    /// For a request of `api`.
    pub fn on(api: Api, fault: Fault) -> Self {
        Self {
            api: Some(Api::from_key(api.key())),
            ..Self::on_any(fault)
        }
    }

    /// For a request of any API.
    pub fn on_any(fault: Fault) -> Self {
        Self {
            fault,
            api: None,
            broker: None,
            skip: 0,
            times: 1,
        }
    }

    /// Only for requests to this broker.
    pub fn broker(mut self, broker: i32) -> Self {
        self.broker = Some(broker);
        self
    }

    /// Lets this many matching requests pass first.
    pub fn skip(mut self, count: usize) -> Self {
        self.skip = count;
        self
    }

    /// For this many requests.
    pub fn times(mut self, count: usize) -> Self {
        self.times = count;
        self
    }

    /// For every matching request, until the rule is released.
    pub fn always(self) -> Self {
        self.times(usize::MAX)
    }
}

/// A rule that a proxy has been given. Dropping this leaves the rule in force.
#[derive(Debug, Clone)]
pub struct ActiveRule(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    fault: Fault,
    released: watch::Sender<bool>,
    fired: Watched<usize>,
    answered: Watched<usize>,
}

impl ActiveRule {
    /// How often the fault has struck. One that concerns the reply strikes when the broker has
    /// answered.
    pub fn fired(&self) -> usize {
        *self.0.fired.get()
    }

    /// Blocks until the fault has struck `count` times in all.
    #[track_caller]
    pub fn wait_for_fired(&self, count: usize) {
        let what = format!("strikes of {:?}", self.0.fault);
        self.0.fired.wait_for(count, &what, |fired| *fired);
    }

    /// Blocks until brokers have answered `count` of the requests that this rule matched. After
    /// [`release`](Self::release), this tells that a held request has been handled.
    #[track_caller]
    pub fn wait_for_answered(&self, count: usize) {
        let what = format!("answers after {:?}", self.0.fault);
        self.0.answered.wait_for(count, &what, |answered| *answered);
    }

    /// Removes the rule, and lets all that it holds go on.
    pub fn release(&self) {
        self.0.released.send_replace(true);
    }

    pub(super) fn fault(&self) -> &Fault {
        &self.0.fault
    }

    pub(super) fn note_fired(&self) {
        self.0.fired.update(|fired| *fired += 1);
    }

    pub(super) fn note_answered(&self) {
        self.0.answered.update(|answered| *answered += 1);
    }

    pub(super) async fn released(&self) {
        let mut released = self.0.released.subscribe();
        let _ = released.wait_for(|released| *released).await;
    }
}

#[derive(Default)]
pub(super) struct Rules(Mutex<Vec<(Rule, ActiveRule)>>);

impl Rules {
    pub(super) fn add(&self, rule: Rule) -> ActiveRule {
        let active = ActiveRule(Arc::new(Shared {
            fault: rule.fault.clone(),
            released: watch::Sender::new(false),
            fired: Watched::default(),
            answered: Watched::default(),
        }));
        self.0.lock().ignore_poison().push((rule, active.clone()));
        active
    }

    pub(super) fn clear(&self) {
        for (_, active) in self.0.lock().ignore_poison().drain(..) {
            active.release();
        }
    }

    /// Spends the oldest rule that matches a request and whose fault is `wanted`.
    pub(super) fn take(
        &self,
        api: Api,
        broker: Option<i32>,
        wanted: impl Fn(&Fault) -> bool,
    ) -> Option<ActiveRule> {
        let mut rules = self.0.lock().ignore_poison();
        rules.retain(|(_, active)| !*active.0.released.borrow());
        let mut taken = None;
        for (rule, active) in rules.iter_mut() {
            let matches = rule.api.is_none_or(|only| only.key() == api.key())
                && (rule.broker.is_none() || rule.broker == broker)
                && wanted(&rule.fault);
            if matches && rule.skip > 0 {
                rule.skip -= 1;
            } else if matches && rule.times > 0 && taken.is_none() {
                rule.times -= 1;
                taken = Some(active.clone());
            }
        }
        taken
    }
}

impl Fault {
    /// Whether it strikes only when the broker has answered.
    pub(super) fn concerns_reply(&self) -> bool {
        matches!(
            self,
            Self::DelayReply(_)
                | Self::HoldReply
                | Self::DropReply
                | Self::CutReply(_)
                | Self::TrickleReply(..)
                | Self::DisconnectAfterForwarding
                | Self::ErrorAfterForwarding(_)
                | Self::Throttle(_)
                | Self::ReplaceBody(_)
                | Self::ReplaceFrame(_)
        )
    }

    pub(super) fn error(&self) -> Option<ErrorCode> {
        match *self {
            Self::Error(code) | Self::ErrorAfterForwarding(code) => Some(code),
            Self::ThrottledError(code, _) => Some(code),
            _ => None,
        }
    }

    pub(super) fn throttle(&self) -> Duration {
        match *self {
            Self::Throttle(time) | Self::ThrottledError(_, time) => time,
            _ => Duration::ZERO,
        }
    }
}
