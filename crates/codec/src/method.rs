//! Decodes method frames.

use amq_protocol::frame::generation::serialized_len;
use amq_protocol::protocol::{gen_class, parse_class};

use crate::reader::Reader;
use crate::{Control, Exception, MethodId, ReplyCode};

/// The payload of a method frame.
#[derive(Clone, Debug, PartialEq)]
pub enum Method<'a> {
    /// `basic.publish`.
    Publish(Publish<'a>),
    /// `basic.deliver`.
    Deliver(Deliver<'a>),
    /// `basic.ack`, `basic.nack` or `basic.reject`.
    Settle(Settle),
    /// Any other method.
    Control(Box<Control>),
}

/// Names on the message path are bytes: like RabbitMQ, we do not spend time checking that they are UTF-8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publish<'a> {
    /// Empty for the default exchange.
    pub exchange: &'a [u8],
    /// As the publisher gave it.
    pub routing_key: &'a [u8],
    /// Whether the message is returned if it reaches no queue.
    pub mandatory: bool,
    /// RabbitMQ refuses this flag, and so does the broker.
    pub immediate: bool,
}

/// The fields of `basic.deliver`, most of which `basic.get-ok` has too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deliver<'a> {
    /// Names the consumer on its channel.
    pub consumer_tag: &'a [u8],
    /// Counts the messages of one channel, from 1.
    pub delivery_tag: u64,
    /// Whether a consumer may have seen the message before.
    pub redelivered: bool,
    /// Empty for the default exchange.
    pub exchange: &'a [u8],
    /// As the publisher gave it.
    pub routing_key: &'a [u8],
}

/// `basic.ack`, `basic.nack` or `basic.reject`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settle {
    /// Counts the messages of one channel, from 1.
    pub delivery_tag: u64,
    /// Whether every earlier tag is meant too.
    pub multiple: bool,
    /// Which of the three methods it is.
    pub verdict: Verdict,
}

/// What a settlement says about its messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// They have been dealt with.
    Ack,
    /// They have not, and the consumer gives them back.
    Nack {
        /// If not, they are dropped or dead-lettered.
        requeue: bool,
    },
    /// Like a nack, for one message only.
    Reject {
        /// If not, it is dropped or dead-lettered.
        requeue: bool,
    },
}

impl Verdict {
    /// The method that carries it.
    pub fn method_id(self) -> MethodId {
        match self {
            Self::Ack => MethodId::ACK,
            Self::Nack { .. } => MethodId::NACK,
            Self::Reject { .. } => MethodId::REJECT,
        }
    }
}

impl<'a> Publish<'a> {
    /// `None` for any other method, and for a publish that [`Method::decode`] would refuse.
    #[inline(always)]
    pub fn decode(payload: &'a [u8]) -> Option<Self> {
        publish(Reader(payload.strip_prefix(&MethodId::PUBLISH.to_bytes())?))
    }
}

impl Settle {
    /// `None` for any other method than `basic.ack`, and for one that [`Method::decode`] would refuse.
    #[inline(always)]
    pub fn decode_ack(payload: &[u8]) -> Option<Self> {
        settle(MethodId::ACK, Reader(payload.strip_prefix(&MethodId::ACK.to_bytes())?))
    }
}

impl<'a> Method<'a> {
    /// Refuses a payload that is cut short, has bytes left over, or is of no known method.
    #[inline]
    pub fn decode(payload: &'a [u8]) -> Result<Self, Exception> {
        let mut fields = Reader(payload);
        let (Some(class), Some(method)) = (fields.u16(), fields.u16()) else {
            return Err(undecodable(MethodId::NONE));
        };
        let id = MethodId { class, method };
        match id {
            MethodId::PUBLISH => publish(fields).map(Self::Publish),
            MethodId::DELIVER => deliver(fields).map(Self::Deliver),
            MethodId::ACK | MethodId::NACK | MethodId::REJECT => settle(id, fields).map(Self::Settle),
            _ => return control(id, payload).map(Self::Control),
        }
        .ok_or_else(|| undecodable(id))
    }

    /// Which method this is.
    pub fn id(&self) -> MethodId {
        match self {
            Self::Publish(_) => MethodId::PUBLISH,
            Self::Deliver(_) => MethodId::DELIVER,
            Self::Settle(settle) => settle.verdict.method_id(),
            Self::Control(control) => {
                MethodId { class: control.get_amqp_class_id(), method: control.get_amqp_method_id() }
            }
        }
    }
}

#[inline(always)]
fn publish(mut fields: Reader<'_>) -> Option<Publish<'_>> {
    let _reserved = fields.u16()?;
    let exchange = fields.short_string()?;
    let routing_key = fields.short_string()?;
    let bits = fields.u8()?;
    fields.finish(Publish { exchange, routing_key, mandatory: bits & 1 != 0, immediate: bits & 2 != 0 })
}

#[inline]
fn deliver(mut fields: Reader<'_>) -> Option<Deliver<'_>> {
    let deliver = Deliver {
        consumer_tag: fields.short_string()?,
        delivery_tag: fields.u64()?,
        redelivered: fields.u8()? & 1 != 0,
        exchange: fields.short_string()?,
        routing_key: fields.short_string()?,
    };
    fields.finish(deliver)
}

#[inline(always)]
fn settle(id: MethodId, mut fields: Reader<'_>) -> Option<Settle> {
    let delivery_tag = fields.u64()?;
    let bits = fields.u8()?;
    let first_bit = bits & 1 != 0;
    let second_bit = bits & 2 != 0;
    let (multiple, verdict) = match id {
        MethodId::ACK => (first_bit, Verdict::Ack),
        MethodId::NACK => (first_bit, Verdict::Nack { requeue: second_bit }),
        _ => (false, Verdict::Reject { requeue: first_bit }),
    };
    fields.finish(Settle { delivery_tag, multiple, verdict })
}

fn control(id: MethodId, payload: &[u8]) -> Result<Box<Control>, Exception> {
    // `amq-protocol` skips this field as reserved, and a limit that is asked for must not be ignored.
    if id == MethodId::QOS
        && let Some(size @ 1..) = Reader(&payload[4..]).u32()
    {
        return Err(ReplyCode::NotImplemented.because(format!("prefetch_size!=0 ({size})")).during(id));
    }
    let Ok(([], control)) = parse_class(payload) else {
        return Err(if is_known(id) { undecodable(id) } else { unknown(id) });
    };
    // A short string with a NUL parses but cannot be generated, so it could be neither echoed nor stored.
    if serialized_len(gen_class(&control)).is_err() {
        return Err(ReplyCode::SyntaxError.because("a name or table key contains a NUL character").during(id));
    }
    Ok(Box::new(control))
}

/// Every method that exists parses from a run of zeros.
fn is_known(id: MethodId) -> bool {
    let mut probe = [0; 64];
    probe[..4].copy_from_slice(&id.to_bytes());
    parse_class(&probe[..]).is_ok()
}

#[cold]
fn unknown(id: MethodId) -> Exception {
    ReplyCode::CommandInvalid.because(format!("unknown method {} of class {}", id.method, id.class)).during(id)
}

#[cold]
fn undecodable(id: MethodId) -> Exception {
    let causes = "a field is cut short or left over, a table is corrupt, or there is Malformed UTF-8 in shortstr";
    ReplyCode::FrameError.because(format!("cannot decode the method: {causes}")).during(id)
}
