//! A message: one allocation, in the form in which it is also stored.
//!
//! The store's payload has the time of arrival and the size of the body. Its contents are:
//!
//! | Bytes | Field |
//! |---|---|
//! | 1 + 1 | flags, priority |
//! | 1 + 1 | lengths of the exchange's name and of the routing key |
//! | as given | the exchange's name, the routing key |
//! | 8, if flagged | time to live in milliseconds, little-endian |
//! | 4 + as given, if flagged | the elements of the `BCC` header, which consumers must not see |
//! | the rest | the properties as on the wire, then the body |

use leveret_codec::{Exception, Properties, ReplyCode, Table, TableWriter, Value};
use leveret_filter::MessageView;
use leveret_store::{Millis, Payload, PayloadBuilder, Timestamp};

use crate::turn;

const PERSISTENT: u8 = 1;
const HAS_TTL: u8 = 2;
const HAS_CC: u8 = 4;
const HAS_BCC: u8 = 8;
/// The `x-death` header is ours. A publisher's own is not interpreted.
const HAS_DIED: u8 = 16;

/// Ten years, as in RabbitMQ.
pub(crate) const MAX_TTL_MS: i64 = 315_360_000_000;

/// It never changes, and clones share its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message(pub(crate) Payload);

/// A message's parts, in place.
#[derive(Clone, Copy, Debug)]
pub struct MessageParts<'a> {
    flags: u8,
    pub(crate) priority: u8,
    pub(crate) ttl: Option<Millis>,
    bcc_keys: &'a [u8],
    /// The name of the one that it was published or dead-lettered to.
    pub exchange: &'a [u8],
    /// Without the further keys in `CC` and `BCC`.
    pub routing_key: &'a [u8],
    /// Encoded as on the wire. See [`Self::decoded`].
    pub properties: &'a [u8],
    /// The publisher's bytes, untouched.
    pub body: &'a [u8],
}

impl Message {
    /// Splits it up, without copying or decoding anything.
    #[inline(always)]
    pub fn parts(&self) -> MessageParts<'_> {
        MessageParts::of(&self.0)
    }

    /// The form in which the store keeps it.
    pub fn payload(&self) -> &Payload {
        &self.0
    }

    /// When it was published, or last moved to another queue. Its time to live counts from then.
    pub fn arrived_at(&self) -> Timestamp {
        self.0.arrived_at()
    }

    /// In bytes, with its exchange's name, its routing key and its properties.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.contents().len()
    }

    #[inline]
    pub(crate) fn is_persistent(&self) -> bool {
        self.0.contents()[0] & PERSISTENT != 0
    }

    /// The same message, arriving now.
    pub(crate) fn arriving_at(&self, now: Timestamp) -> Self {
        Self::from_contents(self.0.contents(), self.0.body_bytes(), now)
    }

    /// `contents` are those of another message's payload.
    pub(crate) fn from_contents(contents: &[u8], body_bytes: u32, now: Timestamp) -> Self {
        Self(turn::spend_on_copy(contents.len(), || Payload::new(now, body_bytes, &[contents])))
    }
}

impl<'a> MessageParts<'a> {
    #[inline(always)]
    pub(crate) fn of(payload: &'a Payload) -> Self {
        fn cut<const N: usize>(rest: &mut &[u8]) -> [u8; N] {
            *rest.split_off(..N).and_then(<[u8]>::first_chunk).expect("written by `MessageBuilder`")
        }
        let mut rest = payload.contents();
        let [flags, priority, exchange_len, key_len] = cut(&mut rest);
        let (exchange, rest) = rest.split_at(exchange_len.into());
        let (routing_key, mut rest) = rest.split_at(key_len.into());
        let ttl = (flags & HAS_TTL != 0).then(|| Millis::new(u64::from_le_bytes(cut(&mut rest))));
        let bcc_len = if flags & HAS_BCC != 0 { u32::from_le_bytes(cut(&mut rest)) as usize } else { 0 };
        let (bcc_keys, rest) = rest.split_at(bcc_len);
        let (properties, body) = rest.split_at(rest.len() - payload.body_bytes() as usize);
        Self { flags, priority, ttl, bcc_keys, exchange, routing_key, properties, body }
    }

    /// The properties, which are parsed again at each call.
    pub fn decoded(&self) -> Properties<'a> {
        Properties::read(self.properties).expect("validated on arrival")
    }

    /// Empty if the message has none.
    pub fn headers(&self) -> Table<'a> {
        self.decoded().headers.unwrap_or_default()
    }

    /// What a filter can see of it.
    #[inline]
    pub fn view(&self) -> MessageView<'a> {
        MessageView { routing_key: self.routing_key, properties: self.properties, body: self.body }
    }

    pub(crate) fn has_died(&self) -> bool {
        self.flags & HAS_DIED != 0
    }

    pub(crate) fn has_more_keys(&self) -> bool {
        self.flags & (HAS_CC | HAS_BCC) != 0
    }

    /// The routing key, and then those in `CC`.
    pub fn visible_keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let copies = (self.flags & HAS_CC != 0).then(|| self.headers().get(b"CC")).flatten();
        [self.routing_key].into_iter().chain(copies.into_iter().flat_map(Value::elements).filter_map(Value::as_string))
    }

    /// Every key that the message is routed with.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.visible_keys().chain(Value::Array(self.bcc_keys).elements().filter_map(Value::as_string))
    }

    /// Encodes the properties with one header set.
    pub fn encode_with_header(&self, key: &[u8], value: Value<'_>, out: &mut Vec<u8>) {
        let properties = self.decoded();
        let mut headers = TableWriter::keeping(properties.headers.unwrap_or_default(), |other| other != key);
        headers.put(key, value);
        Properties { headers: Some(headers.as_table()), ..properties }.encode(out);
    }

    /// Changes it into a dead letter: no time to live, and only the one key if `routing_key` is given.
    pub(crate) fn into_dead_letter(mut self, exchange: &'a [u8], routing_key: Option<&'a [u8]>) -> Self {
        self.exchange = exchange;
        self.ttl = None;
        self.flags |= HAS_DIED;
        if let Some(routing_key) = routing_key {
            self.routing_key = routing_key;
            self.bcc_keys = &[];
            self.flags &= !HAS_CC;
        }
        self
    }

    pub(crate) fn to_message(self, now: Timestamp) -> Message {
        let mut message = self.builder(self.body.len());
        turn::spend_on_copy(self.body.len(), || message.put(self.body));
        message.finish(now)
    }

    #[inline]
    fn builder(&self, body_len: usize) -> MessageBuilder {
        let mut flags = self.flags & !(HAS_TTL | HAS_BCC);
        let mut len = 4 + self.exchange.len() + self.routing_key.len() + self.properties.len() + body_len;
        if self.ttl.is_some() {
            flags |= HAS_TTL;
            len += 8;
        }
        if !self.bcc_keys.is_empty() {
            flags |= HAS_BCC;
            len += 4 + self.bcc_keys.len();
        }
        let short = |name: &[u8]| u8::try_from(name.len()).expect("names are checked on entry");
        let mut builder = PayloadBuilder::new(len);
        builder.put(&[flags, self.priority, short(self.exchange), short(self.routing_key)]);
        builder.put(self.exchange);
        builder.put(self.routing_key);
        if let Some(ttl) = self.ttl {
            builder.put(&ttl.get().to_le_bytes());
        }
        if !self.bcc_keys.is_empty() {
            builder.put(&(self.bcc_keys.len() as u32).to_le_bytes());
            builder.put(self.bcc_keys);
        }
        builder.put(self.properties);
        MessageBuilder { builder, body_len }
    }
}

/// A message whose body is still arriving.
pub struct MessageBuilder {
    builder: PayloadBuilder,
    body_len: usize,
}

impl MessageBuilder {
    /// `encoded` is the wire form of `properties`. Names have at most 255 bytes, and the body less than 2 GiB.
    #[inline(always)]
    pub(crate) fn new(
        exchange: &[u8],
        routing_key: &[u8],
        properties: &Properties<'_>,
        encoded: &[u8],
        body_len: usize,
    ) -> Result<Self, Exception> {
        let parts = MessageParts {
            flags: if properties.delivery_mode == Some(Properties::PERSISTENT) { PERSISTENT } else { 0 },
            priority: properties.priority.unwrap_or(0),
            ttl: properties.expiration.map(parse_expiration).transpose()?,
            bcc_keys: &[],
            exchange,
            routing_key,
            properties: encoded,
            body: &[],
        };
        match properties.headers {
            None => Ok(parts.builder(body_len)),
            Some(headers) => Self::with_headers(parts, headers, *properties, body_len),
        }
    }

    /// Reads `CC` and `BCC`. Kept apart, so that a message without headers never has its properties put together.
    #[inline(never)]
    fn with_headers<'a>(
        mut parts: MessageParts<'a>,
        headers: Table<'a>,
        properties: Properties<'a>,
        body_len: usize,
    ) -> Result<Self, Exception> {
        let mut has_bcc_keys = false;
        for (key, value) in headers.iter().filter(|(key, _)| matches!(*key, b"CC" | b"BCC")) {
            match (key, value) {
                (b"CC", Value::Array(_)) => parts.flags |= HAS_CC,
                (_, Value::Array(keys)) => {
                    parts.bcc_keys = keys;
                    has_bcc_keys = true;
                }
                _ => {
                    let key = key.escape_ascii();
                    let kind = value.type_name();
                    let detail = format!("invalid message: {{unacceptable_type_in_header,\"{key}\",{kind}}}");
                    return Err(ReplyCode::PreconditionFailed.because(detail));
                }
            }
        }
        if !has_bcc_keys {
            return Ok(parts.builder(body_len));
        }
        let visible = TableWriter::keeping(headers, |key| key != b"BCC");
        let mut stripped = Vec::new();
        Properties { headers: Some(visible.as_table()), ..properties }.encode(&mut stripped);
        Ok(MessageParts { properties: &stripped, ..parts }.builder(body_len))
    }

    /// For a message that has waited elsewhere. All that another builder would have [received](Self::received) is to be put.
    pub fn resume(contents_len: usize, body_len: usize) -> Self {
        Self { builder: PayloadBuilder::new(contents_len), body_len }
    }

    /// All that it holds so far: what comes before the body, and the part of that which has been put.
    #[inline]
    pub fn received(&self) -> &[u8] {
        self.builder.received()
    }

    /// The [size](Message::size) that the message will have.
    #[inline]
    pub fn size(&self) -> usize {
        self.builder.total_len()
    }

    /// The size that the content header has announced.
    pub fn body_len(&self) -> usize {
        self.body_len
    }

    /// How many bytes of the body are still to come.
    #[inline]
    pub fn missing(&self) -> usize {
        self.builder.missing()
    }

    /// Panics if `part` is longer than what is missing.
    #[inline]
    pub fn put(&mut self, part: &[u8]) {
        self.builder.put(part);
    }

    /// Panics if part of the body is missing.
    #[inline(always)]
    pub fn finish(self, now: Timestamp) -> Message {
        Message(self.builder.finish(now, self.body_len as u32))
    }
}

fn parse_expiration(text: &[u8]) -> Result<Millis, Exception> {
    let sign_len = usize::from(matches!(text.first(), Some(b'+' | b'-')));
    let digit_count = text[sign_len..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (number, rest) = text.split_at(sign_len + digit_count);
    let fault = match String::from_utf8_lossy(number).parse::<i64>() {
        _ if number.len() == sign_len => "no_integer".into(),
        _ if !rest.is_empty() => format!("{{leftover_string,\"{}\"}}", String::from_utf8_lossy(rest)),
        Ok(ttl @ 0..=MAX_TTL_MS) => return Ok(Millis::new(ttl as u64)),
        _ if number[0] == b'-' => format!("{{value_negative,{}}}", number.escape_ascii()),
        _ => format!("{{value_too_large,{}}}", number.escape_ascii()),
    };
    let text = String::from_utf8_lossy(text);
    Err(ReplyCode::PreconditionFailed.because(format!("invalid expiration '{text}': {fault}")))
}
