//! What a connection does, for the log at the level `debug`.
//!
//! Each method that is not about one message gets a line. Publishes, deliveries and acks get one for each batch.

use std::net::SocketAddr;

use leveret_codec::Control;
use leveret_codec::methods::connection::AMQPMethod as Connection;
use leveret_core::model::delivery::Settlement;

pub(crate) fn received(peer: SocketAddr, channel: u16, method: &Control) {
    tracing::debug!(%peer, channel, method = %name(method), fields = %fields(method), "received");
}

pub(crate) fn sent(peer: SocketAddr, channel: u16, method: &Control) {
    tracing::debug!(%peer, channel, method = %name(method), fields = %fields(method), "sent");
}

#[inline]
pub(crate) fn settled(peer: SocketAddr, channel: u16, settlements: impl Iterator<Item = Settlement>) {
    if !tracing::enabled!(tracing::Level::DEBUG) {
        return;
    }
    let mut acked = 0;
    let mut requeued = 0;
    let mut discarded = 0;
    for how in settlements {
        match how {
            Settlement::Ack => acked += 1,
            Settlement::Requeue(_) => requeued += 1,
            Settlement::Discard => discarded += 1,
        }
    }
    if acked + requeued + discarded > 0 {
        tracing::debug!(%peer, channel, acked, requeued, discarded, "settled");
    }
}

/// Channel 0 stands for the whole connection.
pub(crate) fn waiting(peer: SocketAddr, channel: u16, awaited: &str) {
    tracing::debug!(%peer, channel, "waiting for {awaited}");
}

/// As the specification spells it: `Tx(CommitOk(..))` is `tx.commit-ok`.
pub(super) fn name(method: &Control) -> String {
    let text = format!("{method:?}");
    text.split('(').take(2).collect::<Vec<_>>().join(".").replace("Ok", "-ok").to_lowercase()
}

/// In braces, with whatever the client wrote quoted and escaped.
fn fields(method: &Control) -> String {
    match method {
        // These carry a password or a token.
        Control::Connection(Connection::StartOk(start)) => format!("{{ mechanism: {:?} }}", start.mechanism.as_str()),
        Control::Connection(Connection::SecureOk(_) | Connection::UpdateSecret(_)) => "{..}".into(),
        // Its table of properties is long, and always the same.
        Control::Connection(Connection::Start(_)) => "{..}".into(),
        other => {
            let text = format!("{other:?}");
            text.find('{').map_or("{}".into(), |start| without_type_names(&text[start..]))
        }
    }
}

/// Turns `LongString("a")` into `"a"`, wherever it is not itself inside quotes.
fn without_type_names(debug_text: &str) -> String {
    let mut plain = String::new();
    let mut is_quoted = false;
    let mut characters = debug_text.chars();
    while let Some(character) = characters.next() {
        match character {
            '(' if !is_quoted => plain.truncate(plain.trim_end_matches(char::is_alphanumeric).len()),
            ')' if !is_quoted => {}
            '\\' => plain.extend([character].into_iter().chain(characters.next())),
            _ => {
                is_quoted ^= character == '"';
                plain.push(character);
            }
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use leveret_client::amqp::{long_string, table};
    use leveret_codec::methods::queue::{AMQPMethod as Queue, Unbind};

    use super::*;

    #[test]
    fn fields_are_plain_and_a_clients_text_stays_quoted() {
        let arguments = table([("x-match", long_string("all")), ("n", 3.into())]);
        let unbind = Unbind { queue: "a(\"b\")\n".into(), exchange: "e".into(), routing_key: "".into(), arguments };
        assert_eq!(
            fields(&Control::Queue(Queue::Unbind(unbind))),
            r#"{ queue: "a(\"b\")\n", exchange: "e", routing_key: "", arguments: {"n": 3, "x-match": "all"} }"#
        );
    }
}
