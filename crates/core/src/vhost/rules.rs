//! What a new exchange or queue must be like. Declaring and dry runs both ask here.
//!
//! RabbitMQ checks rights in the middle of these rules, and the first error is the one that a client sees. So the
//! functions that come to such a point call back.

use leveret_codec::Exception;

use crate::model::config::Config;
use crate::model::exchange_spec::ExchangeSpec;
use crate::model::names::{RESERVED_PREFIX, Resource, check_name, refusal};
use crate::model::policy::ALTERNATE_EXCHANGE;
use crate::model::queue_settings;
use crate::model::queue_spec::QueueSpec;
use crate::model::queue_type::QueueType;
use crate::model::vhost_spec::VhostLimits;
use crate::routing::router::Router;

/// `may_use_alternate` is asked about the alternate exchange, if one is named. Returns the new exchange's router.
pub(crate) fn check_new_exchange(
    config: &Config,
    spec: &ExchangeSpec,
    exchange: Resource<'_>,
    may_use_alternate: impl FnOnce(&str) -> Result<(), Exception>,
) -> Result<Router, Exception> {
    config.require_exchange_type(&spec.kind)?;
    check_name("exchange name", &spec.name)?;
    exchange.require_unreserved()?;
    if let Some(value) = spec.arguments.get(ALTERNATE_EXCHANGE) {
        let alternate = spec.arguments.text(ALTERNATE_EXCHANGE);
        may_use_alternate(alternate.ok_or_else(|| exchange.invalid_type(ALTERNATE_EXCHANGE, value.type_name()))?)?;
    }
    Router::new(&spec.kind, &spec.arguments, exchange)
}

/// `may_dead_letter` is asked about the dead-letter exchange, if one is named. Returns the new queue's type.
///
/// The caller has refused a reserved name, unless the broker made it up.
pub(crate) fn check_new_queue(
    config: &Config,
    spec: &QueueSpec,
    vhost_default: QueueType,
    queue: Resource<'_>,
    may_dead_letter: impl FnOnce(&str) -> Result<(), Exception>,
) -> Result<QueueType, Exception> {
    check_name("queue name", &spec.name)?;
    if let Some(exchange) = queue_settings::dead_letter_exchange(&spec.arguments, queue)? {
        may_dead_letter(exchange)?;
    }
    let queue_type = QueueType::requested(&spec.arguments, spec.default_type(vhost_default), queue)?;
    if spec.name.starts_with(RESERVED_PREFIX) && queue_type != QueueType::Classic {
        let type_name = queue_type.as_str();
        return Err(refusal(format!("Cannot declare a server-named queue for type rabbit_{type_name}_queue")));
    }
    spec.validate(queue_type, queue)?;
    config.require_queue_allowed(spec, queue_type, queue)?;
    Ok(queue_type)
}

/// For one more queue in a vhost that has `count`.
pub(crate) fn require_room_for_queue(limits: VhostLimits, count: u64, queue: Resource<'_>) -> Result<(), Exception> {
    let Some(most) = limits.max_queues.filter(|most| count >= *most) else { return Ok(()) };
    let Resource { name, vhost, .. } = queue;
    Err(refusal(format!("cannot declare queue '{name}': queue limit in vhost '{vhost}' ({most}) is reached")))
}
