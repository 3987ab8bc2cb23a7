//! Control methods: each becomes a call on the session, and a reply that waits until the result is durable.

use std::sync::atomic::Ordering::Relaxed;

use leveret_codec::methods::{access, basic, channel, confirm, exchange, queue, tx};
use leveret_codec::{Control, Exception, FieldTable, ReplyCode, ShortString};
use leveret_core::model::arguments::Arguments;
use leveret_core::model::binding::Binding;
use leveret_core::model::delivery::RequeueCause;
use leveret_core::model::exchange_spec::ExchangeSpec;
use leveret_core::model::names::{Kind, Name};
use leveret_core::model::queue_spec::QueueSpec;
use leveret_core::session::consuming::ConsumeRequest;
use leveret_store::{Backpressure, Position};

use super::{Channel, Mode, Phase};
use crate::connection::{ConnectionContext, narration};

/// About what a queue, an exchange or a binding takes in the journal.
const DEFINITION_BYTES: usize = 256;

/// The reply, unless the client asked for none, and when it may be sent.
type Answer = (Option<Control>, Position);

fn answer(nowait: bool, reply: Control, durable_at: Position) -> Result<Answer, Exception> {
    Ok(((!nowait).then_some(reply), durable_at))
}

fn at_once(reply: Control) -> Result<Answer, Exception> {
    answer(false, reply, Position::default())
}

pub(super) fn unimplemented() -> Exception {
    ReplyCode::CommandInvalid.because("unimplemented method")
}

pub(super) fn wire_count(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

fn name(text: &ShortString) -> Name {
    text.as_str().into()
}

fn binding(
    source: &ShortString,
    (destination_kind, destination): (Kind, Name),
    routing_key: Name,
    arguments: &FieldTable,
) -> Result<Binding, Exception> {
    Ok(Binding {
        source: name(source),
        destination_kind,
        destination,
        routing_key,
        arguments: Arguments::new(arguments)?,
    })
}

impl Channel {
    pub(super) fn handle_control(
        &mut self,
        control: Control,
        connection: &mut ConnectionContext,
    ) -> Result<(), Exception> {
        narration::received(connection.peer(), self.number, &control);
        let (reply, durable_at) = match control {
            Control::Basic(method) => self.handle_basic(method, connection),
            Control::Queue(method) => self.handle_queue(method, connection),
            Control::Exchange(method) => handle_exchange(method, connection),
            Control::Channel(method) => self.handle_channel(method, connection),
            Control::Tx(method) => self.handle_transaction(method, connection),
            Control::Confirm(confirm::AMQPMethod::Select(select)) => self.select_confirms(select.nowait),
            // From AMQP 0-8. Some clients still send it.
            Control::Access(access::AMQPMethod::Request(_)) => {
                at_once(Control::Access(access::AMQPMethod::RequestOk(access::RequestOk {})))
            }
            Control::Confirm(_) | Control::Access(_) | Control::Connection(_) => Err(unimplemented()),
        }?;
        if durable_at > Position::default() {
            // Nothing else slows down a client that asks for no replies.
            connection.note_added(Backpressure::JOURNAL, DEFINITION_BYTES);
        }
        if let Some(reply) = reply {
            self.reply(reply, durable_at, connection);
        }
        Ok(())
    }

    /// The empty name stands for the queue that was last declared on this channel.
    pub(super) fn queue_name(&self, given: &ShortString) -> Result<Name, Exception> {
        let chosen = if given.is_empty() { self.last_declared_queue.clone() } else { Some(name(given)) };
        chosen.ok_or_else(|| ReplyCode::NotFound.because("no previously declared queue"))
    }

    fn handle_channel(
        &mut self,
        method: channel::AMQPMethod,
        connection: &mut ConnectionContext,
    ) -> Result<Answer, Exception> {
        use channel::AMQPMethod::*;
        match method {
            Open(_) => Err(ReplyCode::ChannelError.because("second 'channel.open' seen")),
            Flow(channel::Flow { active: true }) => at_once(Control::Channel(FlowOk(channel::FlowOk { active: true }))),
            Flow(_) => Err(ReplyCode::NotImplemented.because("active=false")),
            Close(_) => {
                self.phase = Phase::Closed;
                answer(false, Control::Channel(CloseOk(channel::CloseOk {})), self.release(connection))
            }
            // It answers a close of the previous channel with this number, which crossed the client's own.
            CloseOk(_) => Ok(Answer::default()),
            OpenOk(_) | FlowOk(_) => Err(unimplemented()),
        }
    }

    fn handle_basic(
        &mut self,
        method: basic::AMQPMethod,
        connection: &mut ConnectionContext,
    ) -> Result<Answer, Exception> {
        use basic::AMQPMethod::*;
        match method {
            Qos(qos) => {
                self.consuming.set_prefetch(&connection.session, qos.prefetch_count, qos.global, connection.now);
                at_once(Control::Basic(QosOk(basic::QosOk {})))
            }
            Consume(consume) => {
                let request = ConsumeRequest {
                    arguments: Arguments::new(&consume.arguments)?,
                    queue: &self.queue_name(&consume.queue)?,
                    tag: consume.consumer_tag.as_str(),
                    no_ack: consume.no_ack,
                    exclusive: consume.exclusive,
                };
                let consumer_tag = (*self.consuming.consume(&connection.session, request, connection.now)?).into();
                answer(
                    consume.nowait,
                    Control::Basic(ConsumeOk(basic::ConsumeOk { consumer_tag })),
                    Position::default(),
                )
            }
            Cancel(basic::Cancel { consumer_tag, nowait }) => {
                let durable_at = self.consuming.cancel(consumer_tag.as_str(), &mut connection.outlet());
                answer(nowait, Control::Basic(CancelOk(basic::CancelOk { consumer_tag })), durable_at)
            }
            // Some clients answer our `basic.cancel`.
            CancelOk(_) => Ok(Answer::default()),
            Get(get) => self.handle_get(get, connection).map(|()| Answer::default()),
            Recover(basic::Recover { requeue }) | RecoverAsync(basic::RecoverAsync { requeue }) => {
                if !requeue {
                    return Err(ReplyCode::NotImplemented.because("requeue=false"));
                }
                self.consuming.recover(&connection.session, RequeueCause::Declined, connection.now);
                answer(
                    matches!(method, RecoverAsync(_)),
                    Control::Basic(RecoverOk(basic::RecoverOk {})),
                    Position::default(),
                )
            }
            _ => Err(unimplemented()),
        }
    }

    fn handle_queue(&mut self, method: queue::AMQPMethod, connection: &ConnectionContext) -> Result<Answer, Exception> {
        use queue::AMQPMethod::*;
        let session = &connection.session;
        let queue_binding = |queue: &ShortString, exchange, key: &ShortString, arguments| {
            let destination = self.queue_name(queue)?;
            let routing_key = if queue.is_empty() && key.is_empty() { destination.clone() } else { name(key) };
            binding(exchange, (Kind::Queue, destination), routing_key, arguments)
        };
        match &method {
            Declare(declare) => {
                let done = if declare.passive {
                    session.find_queue(&self.queue_name(&declare.queue)?, connection.now)?
                } else {
                    let queue::Declare { durable, exclusive, auto_delete, .. } = *declare;
                    let name = name(&declare.queue);
                    let arguments = Arguments::new(&declare.arguments)?;
                    session
                        .declare_queue(QueueSpec { name, durable, exclusive, auto_delete, arguments }, connection.now)?
                };
                let message_count = wire_count(done.value.counts.messages);
                let consumer_count = done.value.counts.consumers as u32;
                let reply =
                    DeclareOk(queue::DeclareOk { queue: (*done.value.name).into(), message_count, consumer_count });
                self.last_declared_queue = Some(done.value.name);
                answer(declare.nowait, Control::Queue(reply), done.durable_at)
            }
            Bind(bind) => {
                let done =
                    session.bind(queue_binding(&bind.queue, &bind.exchange, &bind.routing_key, &bind.arguments)?)?;
                answer(bind.nowait, Control::Queue(BindOk(queue::BindOk {})), done.durable_at)
            }
            Unbind(unbind) => {
                let done = session.unbind(queue_binding(
                    &unbind.queue,
                    &unbind.exchange,
                    &unbind.routing_key,
                    &unbind.arguments,
                )?)?;
                answer(false, Control::Queue(UnbindOk(queue::UnbindOk {})), done.durable_at)
            }
            Purge(purge) => {
                let done = session.purge_queue(&self.queue_name(&purge.queue)?, connection.now)?;
                answer(
                    purge.nowait,
                    Control::Queue(PurgeOk(queue::PurgeOk { message_count: wire_count(done.value) })),
                    done.durable_at,
                )
            }
            Delete(delete) => {
                let done = session.delete_queue(&self.queue_name(&delete.queue)?, delete.if_unused, delete.if_empty)?;
                let message_count = wire_count(done.value.unwrap_or(0));
                answer(delete.nowait, Control::Queue(DeleteOk(queue::DeleteOk { message_count })), done.durable_at)
            }
            _ => Err(unimplemented()),
        }
    }

    fn select_confirms(&mut self, nowait: bool) -> Result<Answer, Exception> {
        match self.mode {
            Mode::Plain => self.mode = Mode::Confirming(Default::default()),
            Mode::Confirming(_) => {}
            Mode::Transactional(_) => {
                return Err(ReplyCode::PreconditionFailed.because("cannot switch from tx to confirm mode"));
            }
        }
        self.consuming.handle().confirms.store(true, Relaxed);
        answer(nowait, Control::Confirm(confirm::AMQPMethod::SelectOk(confirm::SelectOk {})), Position::default())
    }

    fn handle_transaction(
        &mut self,
        method: tx::AMQPMethod,
        connection: &mut ConnectionContext,
    ) -> Result<Answer, Exception> {
        use tx::AMQPMethod::*;
        match method {
            Select(_) => {
                match self.mode {
                    Mode::Plain => self.mode = Mode::Transactional(Box::default()),
                    Mode::Transactional(_) => {}
                    Mode::Confirming(_) => {
                        return Err(ReplyCode::PreconditionFailed.because("cannot switch from confirm to tx mode"));
                    }
                }
                self.consuming.handle().is_transactional.store(true, Relaxed);
                at_once(Control::Tx(SelectOk(tx::SelectOk {})))
            }
            Commit(_) => self.commit(connection).map(|()| Answer::default()),
            Rollback(_) => {
                let Mode::Transactional(transaction) = &mut self.mode else { return Err(not_transactional()) };
                transaction.roll_back(&mut self.consuming);
                at_once(Control::Tx(RollbackOk(tx::RollbackOk {})))
            }
            _ => Err(unimplemented()),
        }
    }
}

pub(super) fn not_transactional() -> Exception {
    ReplyCode::PreconditionFailed.because("channel is not transactional")
}

fn handle_exchange(method: exchange::AMQPMethod, connection: &ConnectionContext) -> Result<Answer, Exception> {
    use exchange::AMQPMethod::*;
    let session = &connection.session;
    match method {
        Declare(declare) => {
            let durable_at = if declare.passive {
                session.find_exchange(declare.exchange.as_str())?.durable_at
            } else {
                let exchange::Declare { durable, auto_delete, internal, .. } = declare;
                let spec = ExchangeSpec {
                    name: name(&declare.exchange),
                    kind: name(&declare.kind),
                    durable,
                    auto_delete,
                    internal,
                    arguments: Arguments::new(&declare.arguments)?,
                };
                session.declare_exchange(spec)?.durable_at
            };
            answer(declare.nowait, Control::Exchange(DeclareOk(exchange::DeclareOk {})), durable_at)
        }
        Delete(delete) => {
            let done = session.delete_exchange(delete.exchange.as_str(), delete.if_unused)?;
            answer(delete.nowait, Control::Exchange(DeleteOk(exchange::DeleteOk {})), done.durable_at)
        }
        Bind(bind) => {
            let done = session.bind(binding(
                &bind.source,
                (Kind::Exchange, name(&bind.destination)),
                name(&bind.routing_key),
                &bind.arguments,
            )?)?;
            answer(bind.nowait, Control::Exchange(BindOk(exchange::BindOk {})), done.durable_at)
        }
        Unbind(unbind) => {
            let destination = (Kind::Exchange, name(&unbind.destination));
            let done =
                session.unbind(binding(&unbind.source, destination, name(&unbind.routing_key), &unbind.arguments)?)?;
            answer(unbind.nowait, Control::Exchange(UnbindOk(exchange::UnbindOk {})), done.durable_at)
        }
        _ => Err(unimplemented()),
    }
}
