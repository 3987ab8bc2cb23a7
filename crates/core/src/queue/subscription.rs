//! What a queue asks of a new consumer, and what it gives it.

use leveret_codec::{Exception, ReplyCode};
use leveret_store::Millis;

use crate::model::arguments::{duration, integer};
use crate::model::names::{Resource, refusal};
use crate::model::queue_type::QueueType;
use crate::queue::consumers::{ConsumerKey, ConsumerSpec};
use crate::queue::stream::READER_KEYS;

/// A consumer's place on a queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Subscription {
    pub(crate) key: ConsumerKey,
    /// How long a delivery may stay unsettled.
    pub(crate) timeout: Option<Millis>,
}

/// A consumer whose arguments and flags suit the type of its queue.
pub(super) struct NewConsumer {
    pub(super) spec: ConsumerSpec,
    pub(super) priority: i64,
    /// Its own, which counts before the queue's.
    pub(super) timeout: Option<Millis>,
}

impl NewConsumer {
    pub(super) fn check(mut spec: ConsumerSpec, queue_type: QueueType, queue: Resource<'_>) -> Result<Self, Exception> {
        let invalid = |key| move |error| queue.invalid_argument(key, error);
        let priority = spec.arguments.get("x-priority").map_or(Ok(0), integer).map_err(invalid("x-priority"))?;
        let timeout = spec.arguments.get("x-consumer-timeout").map(|value| duration(value, 1));
        let timeout = timeout.transpose().map_err(invalid("x-consumer-timeout"))?;

        let foreign_keys: &[&str] = if queue_type == QueueType::Stream { &["x-priority"] } else { &READER_KEYS };
        if let Some(key) = foreign_keys.iter().find(|key| spec.arguments.get(key).is_some()) {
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
            // As in RabbitMQ, only a classic queue heeds the flag.
            _ => spec.exclusive = false,
        }
        Ok(Self { spec, priority, timeout })
    }
}
