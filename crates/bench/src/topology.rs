//! Declares and deletes the queues, exchanges and bindings of a run.

use leveret_client::amqp::blocking::Client;
use leveret_client::amqp::long_string;
use leveret_client::method;
use leveret_codec::methods::queue;
use leveret_codec::{Control, FieldTable};

use crate::Error;
use crate::error::unexpected;
use crate::plan::Plan;

pub(crate) fn declare(client: &mut Client, plan: &Plan) -> Result<(), Error> {
    let mut arguments = plan.queue_arguments.clone();
    if plan.dead_letter {
        client.call(&durable_queue(dead_letter_queue(plan), FieldTable::default()))?;
        arguments.insert("x-dead-letter-exchange".into(), long_string(""));
        arguments.insert("x-dead-letter-routing-key".into(), long_string(&dead_letter_queue(plan)));
    }
    for index in 0..plan.routing.queues {
        client.call(&durable_queue(plan.queue_name(index), arguments.clone()))?;
    }
    declare_exchanges(client, plan)
}

fn declare_exchanges(client: &mut Client, plan: &Plan) -> Result<(), Error> {
    let routing = &plan.routing;
    let Some(kind) = &routing.exchange_type else { return Ok(()) };
    let mut declare = |hop, kind, arguments| {
        let exchange = plan.exchange_name(hop).into();
        client.call(&method!(
            Exchange,
            exchange::Declare { exchange, kind, arguments, durable: true, ..Default::default() }
        ))
    };
    declare(routing.hops, kind.clone(), routing.exchange_arguments.clone())?;
    for hop in 0..routing.hops {
        declare(hop, "fanout".into(), FieldTable::default())?;
    }
    for hop in 0..routing.hops {
        let source = plan.exchange_name(hop).into();
        let destination = plan.exchange_name(hop + 1).into();
        client.call(&method!(Exchange, exchange::Bind { source, destination, ..Default::default() }))?;
    }
    for route in 0..routing.bindings {
        let queue = plan.queue_name(route % routing.queues).into();
        let exchange = plan.exchange_name(routing.hops).into();
        let (key, mut arguments) = routing.binding(route);
        for (name, value) in &plan.binding_arguments {
            arguments.insert(name.clone(), value.clone());
        }
        client.call(&method!(
            Queue,
            queue::Bind { queue, exchange, routing_key: key.into(), arguments, nowait: false }
        ))?;
    }
    Ok(())
}

pub(crate) fn delete(client: &mut Client, plan: &Plan) -> Result<(), Error> {
    let queues = (0..plan.routing.queues).map(|index| plan.queue_name(index));
    for name in queues.chain(plan.dead_letter.then(|| dead_letter_queue(plan))) {
        client.call(&method!(Queue, queue::Delete { queue: name.into(), ..Default::default() }))?;
    }
    if plan.routing.exchange_type.is_some() {
        for name in (0..=plan.routing.hops).map(|hop| plan.exchange_name(hop)) {
            client.call(&method!(Exchange, exchange::Delete { exchange: name.into(), ..Default::default() }))?;
        }
    }
    Ok(())
}

pub(crate) fn message_count(client: &mut Client, name: String) -> Result<u64, Error> {
    let declared = client.declare_queue(queue::Declare { queue: name.into(), passive: true, ..Default::default() })?;
    Ok(declared.message_count.into())
}

/// Returns how many messages there were.
pub(crate) fn purge(client: &mut Client, name: String) -> Result<u64, Error> {
    match client.call(&method!(Queue, queue::Purge { queue: name.into(), nowait: false }))? {
        Control::Queue(queue::AMQPMethod::PurgeOk(purged)) => Ok(purged.message_count.into()),
        other => Err(unexpected(other)),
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
    let queue = name.into();
    let consumer_tag = subscription.to_string().into();
    let no_ack = plan.verdict.is_none();
    let arguments = plan.consumer_arguments.clone();
    method!(Basic, basic::Consume { queue, consumer_tag, no_ack, nowait, arguments, ..Default::default() })
}
