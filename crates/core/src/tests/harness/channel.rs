//! A session with one channel, which does what a connection would. Deliveries are named by their bodies.

use std::sync::Arc;
use std::task::{Poll, Waker};

use leveret_codec::Exception;
use leveret_store::Timestamp;

use crate::broker::Broker;
use crate::model::arguments::show;
use crate::model::delivery::{Delivery, DeliveryTag, RequeueCause, Settlement};
use crate::model::message::Message;
use crate::model::names::Name;
use crate::session::Session;
use crate::session::consuming::{ConsumeRequest, Consuming, Outlet};
use crate::session::inbox::{Inbox, Incoming};
use crate::tests::harness::{Field, arguments};

type Sender<'a> = &'a mut dyn FnMut(&str, DeliveryTag, &Delivery);

/// A delivery as its client would see it.
pub(crate) struct Received {
    /// Empty for `basic.get`.
    pub(crate) consumer_tag: String,
    pub(crate) tag: DeliveryTag,
    pub(crate) redelivered: bool,
    pub(crate) message: Message,
    added_header: Option<(&'static [u8], String)>,
}

impl Received {
    fn new(consumer_tag: &str, tag: DeliveryTag, delivery: &Delivery) -> Self {
        Self {
            consumer_tag: consumer_tag.into(),
            tag,
            redelivered: delivery.redelivered,
            message: delivery.message.clone(),
            added_header: delivery.added_header().map(|(name, value)| (name, show(value))),
        }
    }

    pub(crate) fn body(&self) -> String {
        String::from_utf8(self.message.parts().body.to_vec()).unwrap()
    }

    /// The header's value, as text.
    pub(crate) fn header(&self, name: &str) -> Option<String> {
        match &self.added_header {
            Some((added, value)) if *added == name.as_bytes() => Some(value.clone()),
            _ => self.message.parts().headers().get(name.as_bytes()).map(show),
        }
    }
}

pub(crate) struct TestChannel {
    pub(crate) session: Session,
    pub(crate) consuming: Consuming,
    pub(crate) inbox: Inbox,
    /// Every delivery so far, oldest first.
    pub(crate) received: Vec<Received>,
}

impl TestChannel {
    pub(super) fn open(broker: &Arc<Broker>) -> Self {
        let session = Session::open(broker, None, "/").unwrap();
        let consuming = Consuming::open(&session, 1).unwrap();
        let inbox = Inbox::new(&session, Waker::noop().clone());
        Self { session, consuming, inbox, received: Vec::new() }
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.session.broker().now()
    }

    /// For each later consumer.
    pub(crate) fn set_prefetch(&mut self, count: u16) {
        self.consuming.set_prefetch(&self.session, count, false, self.now());
    }

    pub(crate) fn set_global_prefetch(&mut self, count: u16) {
        self.consuming.set_prefetch(&self.session, count, true, self.now());
    }

    /// For a consumer that acknowledges, and whose tag is the name of its queue.
    pub(crate) fn request(queue: &str) -> ConsumeRequest<'_> {
        ConsumeRequest { queue, tag: queue, no_ack: false, exclusive: false, arguments: arguments(&[]) }
    }

    pub(crate) fn try_consume(&mut self, request: ConsumeRequest<'_>) -> Result<Name, Exception> {
        self.consuming.consume(&self.session, request, self.now())
    }

    pub(crate) fn consume(&mut self, queue: &str, fields: &[Field<'_>]) {
        self.try_consume(ConsumeRequest { arguments: arguments(fields), ..Self::request(queue) }).unwrap();
    }

    /// Runs `act` in one turn, and returns the bodies that it has sent.
    fn in_turn(&mut self, act: impl FnOnce(&mut Consuming, &mut Outlet<'_, Sender<'_>>)) -> Vec<String> {
        let now = self.now();
        let earlier = self.received.len();
        let send: Sender<'_> =
            &mut |consumer, tag, delivery| self.received.push(Received::new(consumer, tag, delivery));
        act(&mut self.consuming, &mut Outlet { session: &self.session, inbox: &mut self.inbox, now, send });
        self.received[earlier..].iter().map(Received::body).collect()
    }

    /// The bodies of all that can be sent once the journal is synced.
    pub(crate) fn receive(&mut self) -> Vec<String> {
        let mut received = self.receive_without_sync();
        while self.inbox.awaited_position().is_some() {
            self.session.broker().store().flush().unwrap();
            received.extend(self.receive_without_sync());
        }
        received
    }

    /// The bodies of all that can be sent now.
    pub(crate) fn receive_without_sync(&mut self) -> Vec<String> {
        let synced = self.session.broker().store().synced();
        self.in_turn(|consuming, outlet| {
            outlet.inbox.begin_round();
            while let Some(incoming) = outlet.inbox.next(synced) {
                match incoming {
                    Incoming::Deliveries(batch) => consuming.deliver(batch, outlet),
                    Incoming::Stalled(consumer) => consuming.resume(consumer, outlet.now),
                }
            }
            outlet.inbox.release_memory();
        })
    }

    /// `basic.get`, with a delivery to acknowledge.
    pub(crate) fn get(&mut self, queue: &str) -> Option<String> {
        loop {
            match self.consuming.get(&self.session, queue, false, self.now(), Waker::noop()).unwrap() {
                Poll::Ready(got) => {
                    let got = got?;
                    self.received.push(Received::new("", got.tag, &got.delivery));
                    return Some(self.last().body());
                }
                Poll::Pending => {
                    let store = self.session.broker().store();
                    assert!(store.load().unwrap() || store.flush().unwrap(), "it waits for no read and no sync");
                }
            }
        }
    }

    pub(crate) fn last(&self) -> &Received {
        self.received.last().unwrap()
    }

    /// The latest delivery with this body.
    pub(crate) fn delivery(&self, body: &str) -> &Received {
        self.received.iter().rfind(|received| received.body() == body).unwrap()
    }

    pub(crate) fn settle(&mut self, tag: DeliveryTag, multiple: bool, how: Settlement) -> Result<(), Exception> {
        self.consuming.settle(tag, multiple, how)?;
        self.consuming.flush_settlements(&self.session, self.now());
        Ok(())
    }

    fn settle_one(&mut self, body: &str, how: Settlement) {
        self.settle(self.delivery(body).tag, false, how).unwrap();
    }

    pub(crate) fn ack(&mut self, body: &str) {
        self.settle_one(body, Settlement::Ack);
    }

    /// `basic.nack` with requeue.
    pub(crate) fn nack(&mut self, body: &str) {
        self.settle_one(body, Settlement::Requeue(RequeueCause::Declined));
    }

    /// `basic.reject` with requeue.
    pub(crate) fn reject(&mut self, body: &str) {
        self.settle_one(body, Settlement::Requeue(RequeueCause::Failed));
    }

    /// `basic.reject` without requeue.
    pub(crate) fn discard(&mut self, body: &str) {
        self.settle_one(body, Settlement::Discard);
    }

    /// `basic.cancel`. Returns the bodies that the consumer is still sent.
    pub(crate) fn cancel(&mut self, tag: &str) -> Vec<String> {
        self.in_turn(|consuming, outlet| {
            consuming.cancel(tag, outlet);
            consuming.flush_settlements(outlet.session, outlet.now);
        })
    }

    /// Ends the consumers that have timed out, and requeues what they hold. Returns their tags.
    pub(crate) fn enforce_timeouts(&mut self) -> Vec<String> {
        let mut tags = Vec::new();
        self.in_turn(|consuming, outlet| {
            let late = consuming.timed_out(outlet.inbox, outlet.now);
            tags.extend(consuming.revoke_timed_out(&late, outlet).iter().map(|tag| tag.to_string()));
        });
        tags
    }

    pub(crate) fn close(mut self) {
        self.in_turn(|consuming, outlet| {
            consuming.cancel_all(outlet);
            consuming.release(outlet.session, outlet.now);
        });
    }
}
