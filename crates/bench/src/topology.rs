//! Declares and deletes the queues, exchanges and bindings of a run.

use leveret_codec::methods::{basic, exchange, queue};
use leveret_codec::{Control, FieldTable};

use crate::Error;
use crate::connection::{Connection, method, unexpected};
use crate::options::text;
use crate::plan::Plan;

pub(crate) fn declare(link: &mut Connection, plan: &Plan) -> Result<(), Error> {
    let mut arguments = plan.queue_arguments.clone();
    if plan.dead_letter {
        link.call(&durable_queue(dead_letter_queue(plan), FieldTable::default()))?;
        arguments.insert("x-dead-letter-exchange".into(), text(""));
        arguments.insert("x-dead-letter-routing-key".into(), text(&dead_letter_queue(plan)));
    }
    for index in 0..plan.routing.queues {
        link.call(&durable_queue(plan.queue_name(index), arguments.clone()))?;
    }
    declare_exchanges(link, plan)
}

fn declare_exchanges(link: &mut Connection, plan: &Plan) -> Result<(), Error> {
    let routing = &plan.routing;
    let Some(kind) = &routing.exchange_type else { return Ok(()) };
    let mut declare = |hop, kind, arguments| {
        let exchange = plan.exchange_name(hop).into();
        link.call(&method!(
            Exchange,
            exchange::Declare { exchange, kind, arguments, durable: true, ..Default::default() }
        ))
    };
    declare(routing.hops, kind.clone(), routing.exchange_arguments.clone())?;
    for hop in 0..routing.hops {
        declare(hop, "fanout".into(), FieldTable::default())?;
    }
    for hop in 0..routing.hops {
        let (source, destination) = (plan.exchange_name(hop).into(), plan.exchange_name(hop + 1).into());
        link.call(&method!(Exchange, exchange::Bind { source, destination, ..Default::default() }))?;
    }
    for route in 0..routing.bindings {
        let (queue, exchange) =
            (plan.queue_name(route % routing.queues).into(), plan.exchange_name(routing.hops).into());
        let (key, mut arguments) = routing.binding(route);
        for (name, value) in &plan.binding_arguments {
            arguments.insert(name.clone(), value.clone());
        }
        link.call(&method!(Queue, queue::Bind { queue, exchange, routing_key: key.into(), arguments, nowait: false }))?;
    }
    Ok(())
}

pub(crate) fn delete(link: &mut Connection, plan: &Plan) -> Result<(), Error> {
    let queues = (0..plan.routing.queues).map(|index| plan.queue_name(index));
    for name in queues.chain(plan.dead_letter.then(|| dead_letter_queue(plan))) {
        link.call(&method!(Queue, queue::Delete { queue: name.into(), ..Default::default() }))?;
    }
    if plan.routing.exchange_type.is_some() {
        for name in (0..=plan.routing.hops).map(|hop| plan.exchange_name(hop)) {
            link.call(&method!(Exchange, exchange::Delete { exchange: name.into(), ..Default::default() }))?;
        }
    }
    Ok(())
}

pub(crate) fn message_count(link: &mut Connection, name: String) -> Result<u64, Error> {
    match link.call(&method!(Queue, queue::Declare { queue: name.into(), passive: true, ..Default::default() }))? {
        Control::Queue(queue::AMQPMethod::DeclareOk(declared)) => Ok(declared.message_count.into()),
        other => Err(unexpected(&other)),
    }
}

/// Returns how many messages there were.
pub(crate) fn purge(link: &mut Connection, name: String) -> Result<u64, Error> {
    match link.call(&method!(Queue, queue::Purge { queue: name.into(), nowait: false }))? {
        Control::Queue(queue::AMQPMethod::PurgeOk(purged)) => Ok(purged.message_count.into()),
        other => Err(unexpected(&other)),
    }
}

pub(crate) fn dead_letter_queue(plan: &Plan) -> String {
    format!("{}-dead", plan.prefix)
}

fn durable_queue(name: String, arguments: FieldTable) -> Control {
    method!(Queue, queue::Declare { queue: name.into(), durable: true, arguments, ..Default::default() })
}

/// A queue that the broker deletes when its connection goes.
pub(crate) fn exclusive_queue(name: String) -> Control {
    method!(Queue, queue::Declare { queue: name.into(), exclusive: true, ..Default::default() })
}

pub(crate) fn consume(plan: &Plan, name: String, subscription: usize, nowait: bool) -> Control {
    let (queue, consumer_tag) = (name.into(), subscription.to_string().into());
    let (no_ack, arguments) = (plan.verdict.is_none(), plan.consumer_arguments.clone());
    method!(Basic, basic::Consume { queue, consumer_tag, no_ack, nowait, arguments, ..Default::default() })
}
