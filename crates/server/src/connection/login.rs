//! The mechanisms that a client is offered, and its login with one of them.

use std::sync::Arc;

use leveret_codec::methods::connection::StartOk;
use leveret_codec::{Exception, ReplyCode, Table, Value};
use leveret_core::access::identity::Identity;
use leveret_core::access::verifier::LoginError;
use leveret_core::broker::Broker;

use super::{Ending, Ends};
use crate::settings::{ConnectionLimits, GUEST};
use crate::tls::{self, Stream};

pub(super) struct Offer<'a> {
    limits: &'a ConnectionLimits,
    /// If EXTERNAL is offered: the user that the client's certificate names, or why it names none.
    certified: Option<Result<String, String>>,
}

#[derive(Clone, Copy)]
enum Credentials<'a> {
    Password { name: &'a [u8], password: &'a [u8] },
    Certificate(&'a Result<String, String>),
}

impl<'a> Offer<'a> {
    pub(super) fn new(limits: &'a ConnectionLimits, socket: &Stream) -> Self {
        let certified = limits.mechanisms.external.then(|| tls::user_name(socket, limits.mechanisms));
        Self { limits, certified: certified.flatten() }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.limits.mechanism_names().filter(|name| *name != "EXTERNAL" || self.certified.is_some())
    }

    fn credentials(&'a self, mechanism: &str, response: &'a [u8]) -> Option<Credentials<'a>> {
        let field = |name: &[u8]| Table::new(response).get(name).and_then(Value::as_string);
        let (name, password) = match mechanism {
            "PLAIN" => match response.split(|byte| *byte == 0).collect::<Vec<_>>()[..] {
                [_authorisation_identity, name, password] => (name, password),
                _ => return None,
            },
            "AMQPLAIN" => (field(b"LOGIN")?, field(b"PASSWORD").unwrap_or_default()),
            "ANONYMOUS" => (self.limits.anonymous_user.as_ref()?.as_bytes(), self.limits.anonymous_password.as_bytes()),
            _ => return self.certified.as_ref().map(Credentials::Certificate),
        };
        Some(Credentials::Password { name, password })
    }

    /// Returns the mechanism that the client chose, and its user.
    pub(super) async fn log_in(
        &self,
        broker: &Broker,
        start_ok: &StartOk,
        ends: Ends,
    ) -> Result<(&'static str, Arc<Identity>), Ending> {
        let chosen = start_ok.mechanism.as_str();
        let mechanism = self.names().find(|name| *name == chosen);
        let mechanism = mechanism
            .ok_or_else(|| Ending::Dropped(format!("the authentication mechanism '{chosen}' was not offered")))?;
        let credentials = self.credentials(mechanism, start_ok.response.as_bytes());
        let credentials =
            credentials.ok_or_else(|| Ending::Dropped(format!("the {mechanism} response is malformed")))?;

        let (name, outcome) = match credentials {
            Credentials::Password { name, password } => {
                let name = String::from_utf8_lossy(name);
                let outcome = broker.log_in(&name, password, ends.is_loopback).await;
                (broker.loggable_name(&name).to_owned(), outcome)
            }
            // No user has an empty name, so one that is missing is refused, and counted, like any other.
            Credentials::Certificate(name) => {
                let name = name.clone().unwrap_or_default();
                let outcome = broker.log_in_without_password(&name, ends.is_loopback);
                (name, outcome)
            }
        };
        let error = match outcome {
            Ok(user) => return Ok((mechanism, user)),
            Err(error) => error,
        };
        let reason = match (error, credentials) {
            (_, Credentials::Certificate(Err(lack))) => lack.clone(),
            (LoginError::Credentials, Credentials::Certificate(_)) => "no user has the certificate's name".into(),
            (LoginError::LoopbackOnly, _) if name == GUEST => format!(
                "{error}; set RABBITMQ_DEFAULT_USER and RABBITMQ_DEFAULT_PASS for one who may log in from anywhere"
            ),
            _ => error.to_string(),
        };
        tracing::warn!(peer = %ends.peer, user = name, reason, "login refused");
        Err(refusal(mechanism, error, &reason).into())
    }
}

fn refusal(mechanism: &str, error: LoginError, reason: &str) -> Exception {
    let advice = match error {
        LoginError::Credentials => "For details see the broker logfile.".into(),
        // The password was right, so this gives nothing away.
        LoginError::LoopbackOnly | LoginError::Busy | LoginError::Memory(_) => format!("Cause: {reason}."),
    };
    ReplyCode::AccessRefused.because(format!("Login was refused using authentication mechanism {mechanism}. {advice}"))
}
