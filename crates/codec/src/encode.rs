//! Appends frames to an output buffer.

use std::ops::Range;

use amq_protocol::protocol::gen_class;

use crate::error::BASIC_CLASS;
use crate::frame::{FRAME_END, FRAME_HEADER_BYTES};
use crate::methods::{channel, connection};
use crate::{
    Control, Deliver, Exception, FRAME_OVERHEAD_BYTES, Frame, FrameKind, MethodId, Publish, ReplyCode, Settle,
    ShortString, Verdict,
};

#[inline(always)]
fn begin(out: &mut Vec<u8>, kind: FrameKind, channel: u16, payload_len: usize) {
    let ([c0, c1], [s0, s1, s2, s3]) = (channel.to_be_bytes(), (payload_len as u32).to_be_bytes());
    out.extend_from_slice(&[kind as u8, c0, c1, s0, s1, s2, s3]);
}

/// A frame whose size is known only once its payload is written.
#[inline(always)]
fn sized(out: &mut Vec<u8>, kind: FrameKind, channel: u16, payload: impl FnOnce(&mut Vec<u8>)) {
    begin(out, kind, channel, 0);
    let start = out.len();
    payload(out);
    let size = (out.len() - start) as u32;
    out[start - size_of::<u32>()..start].copy_from_slice(&size.to_be_bytes());
    out.push(FRAME_END);
}

#[inline(always)]
fn method(out: &mut Vec<u8>, channel: u16, id: MethodId, fields: impl FnOnce(&mut Vec<u8>)) {
    sized(out, FrameKind::Method, channel, |out| {
        out.extend_from_slice(&id.to_bytes());
        fields(out);
    });
}

/// Panics past 255 bytes. Short strings come off the wire, or are checked where they enter by another way.
#[inline(always)]
pub(crate) fn short_string(out: &mut Vec<u8>, text: &[u8]) {
    out.push(u8::try_from(text.len()).expect("a short string has at most 255 bytes"));
    out.extend_from_slice(text);
}

/// Any frame, from its parts.
pub fn frame(out: &mut Vec<u8>, frame: Frame<'_>) {
    out.reserve(FRAME_HEADER_BYTES + frame.payload.len());
    sized(out, frame.kind, frame.channel, |out| out.extend_from_slice(frame.payload));
}

/// A heartbeat frame.
pub fn heartbeat(out: &mut Vec<u8>) {
    frame(out, Frame { kind: FrameKind::Heartbeat, channel: 0, payload: &[] });
}

/// Panics if a name has a NUL, which decoding refuses.
pub fn control(out: &mut Vec<u8>, channel: u16, control: &Control) {
    let payload = gen_class(control)(Vec::new().into()).expect("names are checked on entry").into_inner().0;
    frame(out, Frame { kind: FrameKind::Method, channel, payload: &payload });
}

/// `connection.close` on channel 0, and `channel.close` on any other.
pub fn close(out: &mut Vec<u8>, channel: u16, exception: &Exception) {
    // The text quotes names from the message path, which may hold anything.
    let reply_text = ShortString::truncated(exception.to_string().replace('\0', "\\0"));
    let (reply_code, MethodId { class: class_id, method: method_id }) = (exception.code as u16, exception.method);
    let close = if channel == 0 {
        let close = connection::Close { reply_code, reply_text, class_id, method_id };
        Control::Connection(connection::AMQPMethod::Close(close))
    } else {
        Control::Channel(channel::AMQPMethod::Close(channel::Close { reply_code, reply_text, class_id, method_id }))
    };
    control(out, channel, &close);
}

/// `basic.publish`. Its content must follow.
#[inline]
pub fn publish(out: &mut Vec<u8>, channel: u16, publish: &Publish<'_>) {
    method(out, channel, MethodId::PUBLISH, |out| {
        out.extend_from_slice(&[0, 0]);
        short_string(out, publish.exchange);
        short_string(out, publish.routing_key);
        out.push(u8::from(publish.mandatory) | u8::from(publish.immediate) << 1);
    });
}

#[inline(always)]
fn delivery_fields(out: &mut Vec<u8>, deliver: &Deliver<'_>) {
    out.extend_from_slice(&deliver.delivery_tag.to_be_bytes());
    out.push(deliver.redelivered.into());
    short_string(out, deliver.exchange);
    short_string(out, deliver.routing_key);
}

/// `basic.deliver`. Its content must follow.
#[inline]
pub fn deliver(out: &mut Vec<u8>, channel: u16, deliver: &Deliver<'_>) {
    method(out, channel, MethodId::DELIVER, |out| {
        short_string(out, deliver.consumer_tag);
        delivery_fields(out, deliver);
    });
}

/// The answer to `basic.get`: a delivery without its consumer tag.
pub fn get_ok(out: &mut Vec<u8>, channel: u16, deliver: &Deliver<'_>, message_count: u32) {
    method(out, channel, MethodId::GET_OK, |out| {
        delivery_fields(out, deliver);
        out.extend_from_slice(&message_count.to_be_bytes());
    });
}

/// `basic.return` for a mandatory message that reached no queue.
pub fn return_unroutable(out: &mut Vec<u8>, channel: u16, exchange: &[u8], routing_key: &[u8]) {
    method(out, channel, MethodId::RETURN, |out| {
        out.extend_from_slice(&(ReplyCode::NoRoute as u16).to_be_bytes());
        short_string(out, ReplyCode::NoRoute.name().as_bytes());
        short_string(out, exchange);
        short_string(out, routing_key);
    });
}

/// `basic.ack`, `basic.nack` or `basic.reject`.
#[inline]
pub fn settle(out: &mut Vec<u8>, channel: u16, settle: Settle) {
    method(out, channel, settle.verdict.method_id(), |out| {
        out.extend_from_slice(&settle.delivery_tag.to_be_bytes());
        out.push(match settle.verdict {
            Verdict::Ack => settle.multiple.into(),
            Verdict::Nack { requeue } => u8::from(settle.multiple) | u8::from(requeue) << 1,
            Verdict::Reject { requeue } => requeue.into(),
        });
    });
}

/// The header frame of a message, whose `properties` are encoded already.
#[inline]
pub fn content_header(out: &mut Vec<u8>, channel: u16, body_len: usize, properties: &[u8]) {
    begin(out, FrameKind::Header, channel, 12 + properties.len());
    out.extend_from_slice(&MethodId { class: BASIC_CLASS, method: 0 }.to_bytes());
    out.extend_from_slice(&(body_len as u64).to_be_bytes());
    out.extend_from_slice(properties);
    out.push(FRAME_END);
}

/// The frames of a body. `put` supplies each range of it: by appending it, or by noting where it belongs in a
/// vectored write.
#[inline]
pub fn body_frames<Out: AsMut<Vec<u8>>>(
    out: &mut Out,
    channel: u16,
    body_len: usize,
    frame_max: u32,
    mut put: impl FnMut(&mut Out, Range<usize>),
) {
    let mut start = 0;
    while start < body_len {
        let end = body_len.min(start + frame_max as usize - FRAME_OVERHEAD_BYTES);
        begin(out.as_mut(), FrameKind::Body, channel, end - start);
        put(out, start..end);
        out.as_mut().push(FRAME_END);
        start = end;
    }
}

/// A content header and a copy of its body.
#[inline]
pub fn content(out: &mut Vec<u8>, channel: u16, properties: &[u8], body: &[u8], frame_max: u32) {
    content_header(out, channel, body.len(), properties);
    body_frames(out, channel, body.len(), frame_max, |out, range| out.extend_from_slice(&body[range]));
}
