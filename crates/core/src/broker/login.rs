//! Logging in as one of the broker's own users.

use std::sync::Arc;

use crate::access::identity::Identity;
use crate::access::user::User;
use crate::access::verifier::LoginError;
use crate::broker::Broker;
use crate::model::password::{Hashing, Password};

impl Broker {
    /// For an AMQP client.
    pub async fn log_in(&self, name: &str, password: &[u8], is_loopback: bool) -> Result<Arc<Identity>, LoginError> {
        let user = self.amqp_logins.count(self.check_login(name, password, is_loopback).await)?;
        Ok(user.identity.clone())
    }

    /// For an AMQP client whose certificate has established who it is.
    pub fn log_in_without_password(&self, name: &str, is_loopback: bool) -> Result<Arc<Identity>, LoginError> {
        let user = self.user(name).ok_or(LoginError::Credentials).and_then(|user| self.admit(user, is_loopback));
        Ok(self.amqp_logins.count(user)?.identity.clone())
    }

    /// Checks a name and a password, and counts no attempt.
    pub async fn check_login(&self, name: &str, password: &[u8], is_loopback: bool) -> Result<Arc<User>, LoginError> {
        let user = self.verifier.check(self.user(name), password).await?;
        self.admit(user, is_loopback)
    }

    /// Like [`Password::hash`], but it waits until there is memory for that. Keep it off the runtime.
    pub fn hash_password(&self, hashing: Hashing, password: &[u8]) -> Password {
        self.verifier.hash(hashing, password)
    }

    /// Refuses a user who has been recognised, but may not log in from where it is.
    pub fn admit(&self, user: Arc<User>, is_loopback: bool) -> Result<Arc<User>, LoginError> {
        let is_loopback_only = self.config().loopback_users.contains(&user.name);
        if is_loopback_only && !is_loopback { Err(LoginError::LoopbackOnly) } else { Ok(user) }
    }

    /// A name for the log of a refused login. An unknown name is hidden, because it may be a misplaced password.
    pub fn loggable_name<'a>(&self, name: &'a str) -> &'a str {
        self.user(name).map_or("(unknown)", |_| name)
    }
}
