//! Who is calling, and what their tags let them do.

use std::sync::Arc;

use axum::http::{StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use leveret_core::access::identity::Identity;
use leveret_core::access::user::User;
use leveret_core::access::verifier::LoginError;
use leveret_core::model::audit::Actor;
use serde::Serialize;

use super::{Call, Error, Result, origin};
use crate::Peer;

/// What a route asks of its caller. Each but the first is a tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Access {
    Anyone,
    Management,
    Monitoring,
    Policymaker,
    Administrator,
}

pub(crate) enum Caller {
    Anonymous,
    User(Arc<User>),
    Operator,
}

impl Caller {
    pub(crate) fn user(&self) -> Option<&Arc<User>> {
        if let Self::User(user) = self { Some(user) } else { None }
    }

    /// `None` for the operator.
    pub(crate) fn identity(&self) -> Option<Arc<Identity>> {
        self.user().map(|user| user.identity.clone())
    }

    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Anonymous => "",
            Self::User(user) => &user.name,
            Self::Operator => "(operator)",
        }
    }

    pub(crate) fn actor(&self) -> Actor {
        self.user().map_or(Actor::Operator, |user| Actor::User(user.name.clone()))
    }

    pub(crate) fn has(&self, access: Access) -> bool {
        let tags: &[&str] = match access {
            Access::Anyone => return true,
            Access::Management => &["administrator", "monitoring", "policymaker", "management"],
            Access::Monitoring => &["administrator", "monitoring"],
            Access::Policymaker => &["administrator", "policymaker"],
            Access::Administrator => &["administrator"],
        };
        matches!(self, Self::Operator)
            || self.user().is_some_and(|user| tags.iter().any(|tag| user.identity.has_tag(tag)))
    }

    pub(crate) fn require(&self, access: Access) -> Result<()> {
        if self.has(access) {
            return Ok(());
        }
        Err(Error::not_allowed(match access {
            _ if !self.has(Access::Management) => "Not management user",
            Access::Monitoring => "Not monitor user",
            Access::Policymaker => "Not policymaker user",
            _ => "Not administrator user",
        }))
    }

    /// Whether what belongs to `owner` is open to the caller: it is their own, or they have `access`.
    pub(crate) fn is_or_has(&self, owner: &str, access: Access) -> bool {
        self.user().is_some_and(|user| *user.name == *owner) || self.has(access)
    }

    pub(crate) fn require_is_or_has(&self, owner: &str, access: Access) -> Result<()> {
        if self.is_or_has(owner, access) { Ok(()) } else { self.require(access) }
    }
}

impl From<LoginError> for Error {
    fn from(error: LoginError) -> Self {
        match error {
            LoginError::Credentials => Self::not_logged_in(),
            LoginError::LoopbackOnly => Self::not_allowed(
                "User can only log in via localhost. To have one who can log in from anywhere, set [user] in \
                 leveret.toml, or RABBITMQ_DEFAULT_USER and RABBITMQ_DEFAULT_PASS",
            ),
            LoginError::Busy | LoginError::Memory(_) => Self::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
        }
    }
}

impl Call {
    fn is_loopback(&self) -> bool {
        match self.peer {
            Some(Peer::Network { address, .. }) => {
                address.ip().to_canonical().is_loopback()
                    && !origin::is_remote_page(self.headers())
                    && !origin::is_proxied(self.headers())
            }
            Some(Peer::Operator) => true,
            None => false,
        }
    }

    pub(super) async fn identify(&self) -> Result<Caller> {
        if matches!(self.peer, Some(Peer::Operator)) {
            return Ok(Caller::Operator);
        }
        if let Some(user) = self.management.sessions.user(self.headers(), self.broker().now()) {
            return Ok(Caller::User(self.broker().admit(user, self.is_loopback())?));
        }
        let (name, password) = self.basic_credentials().ok_or_else(Error::not_logged_in)?;
        self.log_in(&name, &password).await.map(Caller::User)
    }

    /// The user whose session the request's cookie names, if they are still admitted from here.
    pub(crate) fn session_user(&self) -> Option<Arc<User>> {
        let user = self.management.sessions.user(self.headers(), self.broker().now())?;
        self.broker().admit(user, self.is_loopback()).ok()
    }

    fn basic_credentials(&self) -> Option<(String, Vec<u8>)> {
        let (scheme, encoded) = self.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let mut name = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        let password = name.split_off(name.iter().position(|byte| *byte == b':')? + 1);
        name.pop();
        Some((String::from_utf8(name).ok()?, password))
    }

    pub(crate) async fn log_in(&self, name: &str, password: &[u8]) -> Result<Arc<User>> {
        // Only the number of waiting logins is limited, so the size of each needs a limit too.
        const MOST_BYTES: usize = 4096;
        if name.len() + password.len() > MOST_BYTES {
            return Err(Error::not_logged_in());
        }
        let logged_in =
            self.broker().http_logins.count(self.broker().check_login(name, password, self.is_loopback()).await);
        if let (Err(error), Some(Peer::Network { address, .. })) = (&logged_in, self.peer) {
            let user = self.broker().loggable_name(name);
            tracing::warn!(peer = %address, ?user, %error, "HTTP login refused");
        }
        Ok(logged_in?)
    }
}
