//! The client's side of the handshake: start, tune and open.

use leveret_codec::methods::connection::{AMQPMethod, Tune, TuneOk};
use leveret_codec::{Control, FRAME_MIN_BYTES, FieldValue, encode};

use super::target::lower_limit;
use super::{Error, Options, long_string, table};
use crate::method;

const CAPABILITIES: [&str; 4] =
    ["authentication_failure_close", "basic.nack", "consumer_cancel_notify", "publisher_confirms"];

/// The method that the broker is to send next.
#[derive(Clone, Copy)]
enum Awaiting {
    Start,
    Tune,
    OpenOk,
}

pub(super) struct Handshake {
    options: Options,
    awaiting: Awaiting,
}

/// What a method of the broker's has led to.
pub(super) enum Progress {
    LoginSent,
    /// These limits apply from now on.
    Tuned(TuneOk),
    Opened,
}

impl Handshake {
    pub(super) fn new(options: Options) -> Self {
        Self { options, awaiting: Awaiting::Start }
    }

    /// Appends the answer to `output`.
    pub(super) fn handle(&mut self, method: Box<Control>, output: &mut Vec<u8>) -> Result<Progress, Error> {
        match (self.awaiting, &*method) {
            (Awaiting::Start, Control::Connection(AMQPMethod::Start(_))) => {
                encode::control(output, 0, &self.start_ok());
                self.awaiting = Awaiting::Tune;
                Ok(Progress::LoginSent)
            }
            (Awaiting::Tune, Control::Connection(AMQPMethod::Tune(proposal))) => {
                let agreed = self.tune_ok(proposal);
                let virtual_host = self.options.vhost.clone();
                encode::control(output, 0, &Control::Connection(AMQPMethod::TuneOk(agreed.clone())));
                encode::control(output, 0, &method!(Connection, connection::Open { virtual_host }));
                self.awaiting = Awaiting::OpenOk;
                Ok(Progress::Tuned(agreed))
            }
            (Awaiting::OpenOk, Control::Connection(AMQPMethod::OpenOk(_))) => Ok(Progress::Opened),
            _ => Err(Error::UnexpectedMethod(method)),
        }
    }

    fn start_ok(&self) -> Control {
        let Options { user, password, product, wants_blocked_notices, .. } = &self.options;
        let names = CAPABILITIES.into_iter().chain(wants_blocked_notices.then_some("connection.blocked"));
        let capabilities = table(names.map(|name| (name, FieldValue::Boolean(true))));
        let client_properties =
            table([("product", long_string(product)), ("capabilities", FieldValue::FieldTable(capabilities))]);
        let response = format!("\0{user}\0{password}").into();
        method!(
            Connection,
            connection::StartOk { client_properties, mechanism: "PLAIN".into(), response, locale: "en_US".into() }
        )
    }

    fn tune_ok(&self, proposal: &Tune) -> TuneOk {
        TuneOk {
            channel_max: lower_limit(self.options.channel_max, proposal.channel_max),
            frame_max: lower_limit(self.options.frame_max, proposal.frame_max).max(FRAME_MIN_BYTES),
            heartbeat: lower_limit(self.options.heartbeat_seconds, proposal.heartbeat),
        }
    }
}
