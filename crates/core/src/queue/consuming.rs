//! What consumers and `basic.get` ask of a queue.

use super::state::State;
use super::stream;
use super::{Condition, ConsumerKey, ConsumerSpec, Effects, Queue, QueueType, Settlement, Ticket};
use crate::arguments::{integer, number};
use crate::message::MAX_TTL_MS;
use crate::names::refusal;
use crate::{ConsumerId, Delivery, Millis};
use leveret_codec::{Exception, ReplyCode};
use leveret_store::Position;
use std::task::{Poll, Waker};

/// A consumer's place on a queue.
#[derive(Clone, Copy, Debug)]
pub struct Subscription {
    pub key: ConsumerKey,
    /// How long a delivery may stay unsettled.
    pub timeout: Option<Millis>,
}

impl Queue {
    /// Settles deliveries, each with the consumer that it went to. Dead letters that result are left to be drained.
    #[inline]
    pub(crate) fn apply_settlements(
        &self,
        deliveries: impl Iterator<Item = (Ticket, Option<ConsumerKey>, Settlement)>,
        now: Millis,
    ) -> Effects {
        let settle =
            |state: &mut State| deliveries.for_each(|(ticket, consumer, how)| state.settle(ticket, consumer, how, now));
        self.change(now, settle).map(|(_, effects)| effects).unwrap_or_default()
    }

    /// Settles deliveries, each with the consumer that it went to.
    #[inline]
    pub fn settle(
        &self,
        deliveries: impl Iterator<Item = (Ticket, Option<ConsumerKey>, Settlement)>,
        now: Millis,
    ) -> Effects {
        let effects = self.apply_settlements(deliveries, now);
        self.drain_dead_letters(now);
        effects
    }

    /// The consumer's mailbox or channel has room again.
    pub fn resume(&self, consumer: ConsumerKey, now: Millis) {
        self.change(now, |state| state.consumers.resume(consumer, 0));
    }

    /// The next message, with how many are left. If that has to wait for the disk, `waker` is woken to try again.
    pub fn get(
        &self,
        consumer: ConsumerId,
        no_ack: bool,
        now: Millis,
        waker: &Waker,
    ) -> Result<Poll<Option<(Delivery, u64)>>, Exception> {
        self.refuse_on_stream("basic.get")?;
        self.request(now, |inner| {
            let state = &mut inner.state;
            if state.settings.single_active_consumer && self.queue_type() == QueueType::Quorum {
                let why = "basic.get operations are not supported by <<\"quorum\">> queues with single active consumer";
                return Err(ReplyCode::ResourceLocked
                    .because(format!("cannot obtain access to locked {}. {why}", self.resource())));
            }
            let store = &self.context.store;
            let got = state.get(consumer, !no_ack, now, |position| {
                let is_synced = position <= store.synced();
                if !is_synced {
                    store.wake_when_synced(position, waker);
                }
                is_synced
            });
            if got.is_pending() {
                inner.getters.add(waker);
            }
            Ok(got)
        })
    }

    pub(crate) fn subscribe(&self, mut spec: ConsumerSpec, now: Millis) -> Result<Subscription, Exception> {
        let (queue, queue_type, arguments) = (self.resource(), self.queue_type(), spec.arguments.clone());
        let invalid = |key| move |fault| queue.invalid_argument(key, fault);
        let priority = arguments.get("x-priority").map(integer).transpose().map_err(invalid("x-priority"))?;
        let timeout = arguments.get("x-consumer-timeout").map(|value| number(value, 1, MAX_TTL_MS));
        let timeout = timeout.transpose().map_err(invalid("x-consumer-timeout"))?;
        let foreign_keys: &[&str] =
            if queue_type == QueueType::Stream { &["x-priority"] } else { &stream::CONSUMER_KEYS };
        if let Some(key) = foreign_keys.iter().find(|key| arguments.get(key).is_some()) {
            return Err(queue_type.refuses(key, queue));
        }
        let unsupported = |detail| Err(ReplyCode::NotImplemented.because(detail));
        match queue_type {
            QueueType::Classic => {}
            QueueType::Stream if spec.prefetch_count == 0 => {
                return Err(refusal(format!("consumer prefetch count is not set for stream {queue}")));
            }
            QueueType::Stream if spec.no_ack => {
                return unsupported(format!("automatic acknowledgement not supported by stream {queue}"));
            }
            _ if spec.channel.global_prefetch_count() > 0 => {
                return unsupported(format!("{queue} does not support global qos"));
            }
            _ => spec.exclusive = false,
        }

        self.request(now, |inner| {
            let state = &mut inner.state;
            let is_taken =
                state.consumers.iter().next().is_some_and(|(first, _)| first.spec.exclusive || spec.exclusive);
            if is_taken || spec.exclusive && state.settings.single_active_consumer {
                return Err(ReplyCode::AccessRefused.because(format!("{queue} in exclusive use")));
            }
            let reader =
                state.stream.as_ref().map(|stream| stream.new_reader(&state.lanes.all[0].log, &arguments, queue, now));
            let reader = reader.transpose()?;
            let key = state.consumers.add(spec, priority.unwrap_or(0));
            if let (Some(stream), Some(reader)) = (&mut state.stream, reader) {
                stream.add_reader(key.slot, reader);
            }
            inner.is_abandoned = false;
            Ok(Subscription {
                key,
                timeout: timeout.or(state.settings.consumer_timeout).or(self.context.config.consumer_timeout),
            })
        })
    }

    /// Removes a consumer. What it has been given stays unsettled. Returns when an auto-delete that follows is durable.
    pub fn unsubscribe(&self, consumer: ConsumerKey, now: Millis) -> Position {
        let changed = self.change_inner(now, |inner| {
            let state = &mut inner.state;
            if state.consumers.remove(consumer) {
                state.stream.iter_mut().for_each(|stream| stream.remove_reader(consumer.slot));
                state.expiry.note_use(now);
                // Consumers that a shutdown sends away have not abandoned the queue.
                inner.is_abandoned =
                    self.spec().auto_delete && state.consumers.is_empty() && !self.context.is_stopping();
            }
            inner.is_abandoned
        });
        if matches!(changed, Some((true, _))) { self.delete_itself(Condition::Abandoned) } else { Position::default() }
    }
}
