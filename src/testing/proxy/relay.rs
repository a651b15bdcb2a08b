//! One connection through the proxy.
//!
//! ```text
//! client -> read_requests -> forward -> broker
//!                               | steps, in order
//! client <----- reply <---------+------ read_replies <- broker
//! ```
//!
//! Both readers run ahead, so that delays overlap as a network's do and a rule sees a request
//! while an earlier one is held.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc::{self, Receiver, Sender, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use super::{ActiveRule, Fault, Shared};
use crate::config::kinds::FOREVER;
use crate::protocol::frame::correlation_id;
use crate::testing::message::{Api, Request};
use crate::testing::refusal;
use crate::testing::socket::{READ_AHEAD, read_frame, read_head, read_rest};
use crate::testing::traffic::Meter;

/// A frame from its length on, and when it was read.
type Arrival = (Bytes, Instant);

struct Exchange {
    request: Request,
    rule: Option<ActiveRule>,
}

/// What the replying side does next.
enum Step {
    /// Waits for the broker's reply and passes it on.
    Relay(Exchange),
    /// Answers in the broker's place.
    Refuse(Exchange),
    HangUp,
}

struct Relay {
    shared: Arc<Shared>,
    upstream: String,
    meter: Meter,
}

pub(super) async fn run(shared: Arc<Shared>, upstream: String, client: TcpStream) {
    let relay = Relay {
        meter: Meter::open(shared.traffic.clone()),
        shared,
        upstream,
    };
    let Ok(broker) = TcpStream::connect(&relay.upstream).await else {
        return;
    };
    let _ = broker.set_nodelay(true);
    let (from_client, to_client) = client.into_split();
    let (from_broker, to_broker) = broker.into_split();
    let (requests, unforwarded) = mpsc::channel(READ_AHEAD);
    let (steps, next_steps) = mpsc::unbounded_channel();
    let (replies, unreturned) = mpsc::unbounded_channel();
    let (broker_open, broker_closed) = oneshot::channel::<()>();
    let feed = async {
        let _ = tokio::join!(
            async {
                let _ = relay.read_requests(from_client, requests).await;
                relay.meter.close();
            },
            forward(unforwarded, to_broker, steps),
            async {
                read_replies(from_broker, replies).await;
                drop(broker_open);
            },
        );
        std::future::pending().await
    };
    tokio::select! {
        () = feed => {}
        _ = relay.reply(next_steps, unreturned, broker_closed, to_client) => {}
    }
}

impl Exchange {
    fn fault(&self) -> Option<&Fault> {
        self.rule.as_ref().map(ActiveRule::fault)
    }

    async fn released(&self) {
        if let Some(rule) = &self.rule {
            rule.released().await;
        }
    }
}

impl Relay {
    async fn read_requests(
        &self,
        mut client: OwnedReadHalf,
        requests: Sender<(Exchange, Arrival)>,
    ) -> io::Result<()> {
        let rules = &self.shared.rules;
        let mut silent = false;
        loop {
            let head = read_head(&mut client).await?;
            let api = Api::from_key(i16::from_be_bytes([head[4], head[5]]));
            let broker = self.shared.routes.broker_at(&self.upstream);
            if let Some(rule) = rules.take(api, broker, |fault| *fault == Fault::StopReading) {
                rule.note_fired();
                rule.released().await;
            }
            let frame = read_rest(&mut client, head).await?;
            let request = Request::parse(&frame.slice(4..)).ok_or(io::ErrorKind::InvalidData)?;
            let rule = rules.take(api, broker, |fault| {
                let applies = request.expects_reply() || !fault.concerns_reply();
                applies && !silent && *fault != Fault::StopReading
            });
            self.meter.request(&request, broker);
            if let Some(rule) = rule.as_ref().filter(|rule| !rule.fault().concerns_reply()) {
                rule.note_fired();
            }
            let exchange = Exchange { request, rule };
            let last = match exchange.fault() {
                Some(Fault::Disconnect) => return Ok(()),
                Some(Fault::Silence) => {
                    silent = true;
                    continue;
                }
                Some(Fault::DropRequest) => continue,
                fault => matches!(fault, Some(Fault::DeliverLate | Fault::CutRequest(_))),
            };
            if silent {
                continue;
            }
            let queued = requests.send((exchange, (frame, Instant::now()))).await;
            if last || queued.is_err() {
                return Ok(());
            }
        }
    }

    /// Ends, and with it the connection, when nothing more can come from either side.
    async fn reply(
        &self,
        mut steps: UnboundedReceiver<Step>,
        mut replies: UnboundedReceiver<Arrival>,
        mut broker_closed: oneshot::Receiver<()>,
        mut client: OwnedWriteHalf,
    ) -> Option<()> {
        loop {
            let step = tokio::select! {
                biased;
                step = steps.recv() => step?,
                _ = &mut broker_closed => return None,
            };
            let (exchange, real) = match step {
                Step::HangUp => {
                    let _ = client.shutdown().await;
                    continue;
                }
                Step::Refuse(exchange) => (exchange, None),
                Step::Relay(exchange) => {
                    let real = await_reply(&exchange, &mut replies).await?;
                    (exchange, Some(real))
                }
            };
            let frame = self.edit(&exchange, real)?;
            if exchange.fault() == Some(&Fault::DropReply) {
                continue;
            }
            self.meter.reply();
            // A client that has left must not keep its other requests from the broker.
            let _ = match exchange.fault() {
                Some(Fault::DisconnectAfterForwarding) => return None,
                Some(&Fault::CutReply(len)) => {
                    return write_cut(&mut client, &frame, len).await.ok();
                }
                Some(&Fault::TrickleReply(len, pause)) => {
                    trickle(&mut client, &frame, len, pause).await
                }
                _ => client.write_all(&frame).await,
            };
        }
    }

    /// The frame that the client gets, given the broker's, if it was asked.
    fn edit(&self, exchange: &Exchange, real: Option<Bytes>) -> Option<Bytes> {
        let (request, fault) = (&exchange.request, exchange.fault());
        match fault {
            Some(Fault::ReplaceFrame(frame)) => return Some(frame.clone()),
            Some(Fault::ReplaceBody(body)) => {
                let len = (4 + body.len() as u32).to_be_bytes();
                let frame = [&len[..], &request.correlation_id.to_be_bytes(), body];
                return Some(frame.concat().into());
            }
            _ => {}
        }
        let throttle = fault.map_or(Duration::ZERO, Fault::throttle);
        let error = fault.and_then(Fault::error);
        let has_addresses = match request.api {
            Api::Metadata | Api::FindCoordinator | Api::Produce | Api::DescribeCluster => true,
            // It names new leaders since KIP-951. A version that can't be read here passes as it is.
            Api::Fetch => request.version >= 16 && request.body.is_some(),
            _ => false,
        };
        if error.is_none() && throttle.is_zero() && !has_addresses {
            return real;
        }
        let mut response = real.and_then(|frame| request.decode_reply(frame.slice(4..)));
        if let Some(error) = error {
            response = refusal::refuse(request, error, response);
        }
        let mut response = response?;
        self.shared.rewrite(&mut response).ok()?;
        Some(request.reply(response, throttle))
    }
}

async fn forward(
    mut requests: Receiver<(Exchange, Arrival)>,
    mut broker: OwnedWriteHalf,
    steps: UnboundedSender<Step>,
) -> io::Result<()> {
    let push = |step| drop(steps.send(step));
    while let Some((exchange, (frame, arrived))) = requests.recv().await {
        let expects_reply = exchange.request.expects_reply();
        let mut pieces = (frame.len(), Duration::ZERO);
        match exchange.fault() {
            Some(&Fault::DelayRequest(delay)) => sleep_until(arrived + delay.min(FOREVER)).await,
            Some(Fault::HoldRequest) => exchange.released().await,
            Some(Fault::DeliverLate) => {
                push(Step::HangUp);
                exchange.released().await;
            }
            Some(&Fault::CutRequest(len)) => return write_cut(&mut broker, &frame, len).await,
            Some(&Fault::TrickleRequest(len, pause)) => pieces = (len, pause),
            Some(Fault::Error(_) | Fault::ThrottledError(..)) if !expects_reply => break,
            Some(Fault::Error(_) | Fault::ThrottledError(..))
                if !refusal::needs_real_response(exchange.request.api) =>
            {
                push(Step::Refuse(exchange));
                continue;
            }
            _ => {}
        }
        if expects_reply {
            push(Step::Relay(exchange));
        }
        trickle(&mut broker, &frame, pieces.0, pieces.1).await?;
    }
    // Kafka drops unhandled requests when a client stops writing, so the socket stays whole.
    broker.forget();
    Ok(())
}

async fn read_replies(mut broker: OwnedReadHalf, replies: UnboundedSender<Arrival>) {
    while let Ok(frame) = read_frame(&mut broker).await {
        let _ = replies.send((frame, Instant::now()));
    }
}

/// The broker's reply in `exchange`, once its rule lets it go.
async fn await_reply(
    exchange: &Exchange,
    replies: &mut UnboundedReceiver<Arrival>,
) -> Option<Bytes> {
    let (frame, arrived) = loop {
        let (frame, arrived) = replies.recv().await?;
        if correlation_id(&frame[4..]) == Some(exchange.request.correlation_id) {
            break (frame, arrived);
        }
    };
    if let Some(rule) = &exchange.rule {
        rule.note_answered();
        if rule.fault().concerns_reply() {
            rule.note_fired();
        }
        match *rule.fault() {
            Fault::DelayReply(delay) => sleep_until(arrived + delay.min(FOREVER)).await,
            Fault::HoldReply => rule.released().await,
            _ => {}
        }
    }
    Some(frame)
}

async fn write_cut(output: &mut OwnedWriteHalf, frame: &[u8], len: usize) -> io::Result<()> {
    output.write_all(&frame[..len.min(frame.len() - 1)]).await
}

async fn trickle(
    output: &mut OwnedWriteHalf,
    frame: &[u8],
    piece_len: usize,
    pause: Duration,
) -> io::Result<()> {
    for piece in frame.chunks(piece_len.max(1)) {
        output.write_all(piece).await?;
        if !pause.is_zero() {
            sleep(pause).await;
        }
    }
    Ok(())
}
