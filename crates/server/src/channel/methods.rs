//! Control methods: each becomes a call on the session, and a reply that waits until the result is durable.

use std::sync::atomic::Ordering::Relaxed;

use leveret_codec::methods::{access, basic, channel, confirm, exchange, queue, tx};
use leveret_codec::{Control, Exception, FieldTable, ReplyCode, ShortString};
use leveret_core::{Arguments, Binding, ExchangeSpec, Kind, Name, Position, QueueSpec};

use super::settling::not_transactional;
use super::{Channel, Mode, Phase};
use crate::connection::Link;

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
    pub(super) fn handle_control(&mut self, control: Control, link: &mut Link) -> Result<(), Exception> {
        let (reply, durable_at) = match control {
            Control::Basic(method) => self.handle_basic(method, link),
            Control::Queue(method) => self.handle_queue(method, link),
            Control::Exchange(method) => handle_exchange(method, link),
            Control::Channel(method) => self.handle_channel(method, link),
            Control::Tx(method) => self.handle_transaction(method, link),
            Control::Confirm(confirm::AMQPMethod::Select(select)) => self.select_confirms(select.nowait),
            // From AMQP 0-8. Some clients still send it.
            Control::Access(access::AMQPMethod::Request(_)) => {
                at_once(Control::Access(access::AMQPMethod::RequestOk(access::RequestOk {})))
            }
            Control::Confirm(_) | Control::Access(_) | Control::Connection(_) => Err(unimplemented()),
        }?;
        reply.into_iter().for_each(|reply| self.reply(reply, durable_at, link));
        Ok(())
    }

    /// The empty name stands for the queue that was last declared on this channel.
    pub(super) fn queue_name(&self, given: &ShortString) -> Result<Name, Exception> {
        let chosen = if given.is_empty() { self.last_declared_queue.clone() } else { Some(name(given)) };
        chosen.ok_or_else(|| ReplyCode::NotFound.because("no previously declared queue"))
    }

    fn handle_channel(&mut self, method: channel::AMQPMethod, link: &mut Link) -> Result<Answer, Exception> {
        use channel::AMQPMethod::*;
        match method {
            Open(_) => Err(ReplyCode::ChannelError.because("second 'channel.open' seen")),
            Flow(channel::Flow { active: true }) => at_once(Control::Channel(FlowOk(channel::FlowOk { active: true }))),
            Flow(_) => Err(ReplyCode::NotImplemented.because("active=false")),
            Close(_) => {
                self.phase = Phase::Closed;
                answer(false, Control::Channel(CloseOk(channel::CloseOk {})), self.release(link))
            }
            // It answers a close of the previous channel with this number, which crossed the client's own.
            CloseOk(_) => Ok(Answer::default()),
            OpenOk(_) | FlowOk(_) => Err(unimplemented()),
        }
    }

    fn handle_basic(&mut self, method: basic::AMQPMethod, link: &mut Link) -> Result<Answer, Exception> {
        use basic::AMQPMethod::*;
        match method {
            Qos(qos) => {
                let is_shared = qos.global && link.session.broker().config().allows_global_qos;
                if !is_shared {
                    self.handle.prefetch_count.store(qos.prefetch_count.into(), Relaxed);
                }
                // As in RabbitMQ, a limit for each consumer lifts the one that they shared.
                let shared = if is_shared { qos.prefetch_count } else { 0 };
                if self.handle.global_prefetch_count() != u32::from(shared) {
                    self.handle.set_global_prefetch_count(shared);
                    self.sources.resume_all(link.now);
                }
                at_once(Control::Basic(QosOk(basic::QosOk {})))
            }
            Consume(consume) => {
                let consumer_tag = (*self.consume(&consume, link)?).into();
                answer(
                    consume.nowait,
                    Control::Basic(ConsumeOk(basic::ConsumeOk { consumer_tag })),
                    Position::default(),
                )
            }
            Cancel(basic::Cancel { consumer_tag, nowait }) => {
                let durable_at = self.cancel(consumer_tag.as_str(), link);
                answer(nowait, Control::Basic(CancelOk(basic::CancelOk { consumer_tag })), durable_at)
            }
            // Some clients answer our `basic.cancel`.
            CancelOk(_) => Ok(Answer::default()),
            Get(get) => self.handle_get(get, link).map(|()| Answer::default()),
            Recover(basic::Recover { requeue }) | RecoverAsync(basic::RecoverAsync { requeue }) => {
                if !requeue {
                    return Err(ReplyCode::NotImplemented.because("requeue=false"));
                }
                self.recover(leveret_core::Return::Declined, link);
                answer(
                    matches!(method, RecoverAsync(_)),
                    Control::Basic(RecoverOk(basic::RecoverOk {})),
                    Position::default(),
                )
            }
            _ => Err(unimplemented()),
        }
    }

    fn handle_queue(&mut self, method: queue::AMQPMethod, link: &Link) -> Result<Answer, Exception> {
        use queue::AMQPMethod::*;
        let session = &link.session;
        let queue_binding = |queue: &ShortString, exchange, key: &ShortString, arguments| {
            let destination = self.queue_name(queue)?;
            let routing_key = if queue.is_empty() && key.is_empty() { destination.clone() } else { name(key) };
            binding(exchange, (Kind::Queue, destination), routing_key, arguments)
        };
        match &method {
            Declare(declare) => {
                let done = if declare.passive {
                    session.find_queue(&self.queue_name(&declare.queue)?, link.now)?
                } else {
                    let queue::Declare { durable, exclusive, auto_delete, .. } = *declare;
                    let (name, arguments) = (name(&declare.queue), Arguments::new(&declare.arguments)?);
                    session.declare_queue(QueueSpec { name, durable, exclusive, auto_delete, arguments }, link.now)?
                };
                let (message_count, consumer_count) = (wire_count(done.value.messages), done.value.consumers as u32);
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
                let done = session.purge_queue(&self.queue_name(&purge.queue)?, link.now)?;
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
        self.handle.confirms.store(true, Relaxed);
        answer(nowait, Control::Confirm(confirm::AMQPMethod::SelectOk(confirm::SelectOk {})), Position::default())
    }

    fn handle_transaction(&mut self, method: tx::AMQPMethod, link: &mut Link) -> Result<Answer, Exception> {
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
                self.handle.is_transactional.store(true, Relaxed);
                at_once(Control::Tx(SelectOk(tx::SelectOk {})))
            }
            Commit(_) => answer(false, Control::Tx(CommitOk(tx::CommitOk {})), self.commit(link)?),
            Rollback(_) if self.roll_back() => at_once(Control::Tx(RollbackOk(tx::RollbackOk {}))),
            Rollback(_) => Err(not_transactional()),
            _ => Err(unimplemented()),
        }
    }
}

fn handle_exchange(method: exchange::AMQPMethod, link: &Link) -> Result<Answer, Exception> {
    use exchange::AMQPMethod::*;
    let session = &link.session;
    match method {
        Declare(declare) => {
            let durable_at = if declare.passive {
                session.find_exchange(declare.exchange.as_str())?.durable_at
            } else {
                let exchange::Declare { durable, auto_delete, internal, .. } = declare;
                let (name, kind, arguments) =
                    (name(&declare.exchange), name(&declare.kind), Arguments::new(&declare.arguments)?);
                session
                    .declare_exchange(ExchangeSpec { name, kind, durable, auto_delete, internal, arguments })?
                    .durable_at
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
