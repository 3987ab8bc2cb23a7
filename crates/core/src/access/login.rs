//! Checking passwords without disturbing connected clients.
//!
//! Slow hashes run one at a time on a thread of low priority, so a flood of wrong passwords costs one hash's memory and
//! little of a busy core. A password that has been verified is remembered as a keyed digest.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::oneshot;

use super::{Hashing, Password, User};
use crate::names::random_bytes;
use crate::{Broker, Name};

/// With this many logins waiting, a further one for a name that is among them is refused at once.
const MOST_WAITING: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    #[error("no such user, or the wrong password")]
    Credentials,
    #[error("this user may log in only over loopback")]
    LoopbackOnly,
    #[error("too many logins are waiting")]
    Busy,
}

type Job = Box<dyn FnOnce() + Send>;

/// Names take turns, and all unknown ones share a turn, so that a flood of one does not lock the others out.
#[derive(Default)]
struct Waiting {
    turns: VecDeque<(Option<Name>, VecDeque<Job>)>,
    len: usize,
    has_thread: bool,
}

impl Waiting {
    fn push(&mut self, name: Option<Name>, job: Job) -> Result<(), LoginError> {
        match self.turns.iter_mut().find(|(other, _)| *other == name) {
            Some(_) if self.len >= MOST_WAITING => return Err(LoginError::Busy),
            Some((_, jobs)) => jobs.push_back(job),
            None => self.turns.push_back((name, [job].into())),
        }
        self.len += 1;
        Ok(())
    }

    fn pop(&mut self) -> Option<Job> {
        self.has_thread = !self.turns.is_empty();
        let (name, mut jobs) = self.turns.pop_front()?;
        let job = jobs.pop_front();
        self.turns.extend((!jobs.is_empty()).then_some((name, jobs)));
        self.len -= 1;
        job
    }
}

pub(crate) struct Verifier {
    key: [u8; 32],
    waiting: Arc<Mutex<Waiting>>,
}

impl Default for Verifier {
    fn default() -> Self {
        Self { key: random_bytes(), waiting: Arc::default() }
    }
}

/// The thread lasts as long as there is work.
fn work_off(waiting: &Mutex<Waiting>) {
    // On Linux, this lowers the priority of the calling thread alone.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
    std::iter::from_fn(|| waiting.lock().pop()).for_each(|job| job());
}

impl Verifier {
    fn submit(&self, name: Option<Name>, job: Job) -> Result<(), LoginError> {
        let (mut waiting, shared) = (self.waiting.lock(), self.waiting.clone());
        if !waiting.has_thread {
            let thread = std::thread::Builder::new().name("passwords".into()).spawn(move || work_off(&shared));
            waiting.has_thread = thread.map(|_| true).map_err(|_| LoginError::Busy)?;
        }
        waiting.push(name, job)
    }

    /// Skips the work if its caller has gone by the time its turn comes.
    async fn run<T: Send + 'static>(
        &self,
        name: Option<Name>,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, LoginError> {
        let (sender, result) = oneshot::channel();
        let job = move || {
            if !sender.is_closed() {
                _ = sender.send(work());
            }
        };
        self.submit(name, Box::new(job))?;
        result.await.map_err(|_| LoginError::Busy)
    }
}

impl Broker {
    /// For an AMQP client.
    pub async fn log_in(&self, name: &str, password: &[u8], is_loopback: bool) -> Result<Arc<User>, LoginError> {
        self.amqp_logins.count(self.check_login(name, password, is_loopback).await)
    }

    /// For an AMQP client whose certificate has established who it is.
    pub fn log_in_without_password(&self, name: &str, is_loopback: bool) -> Result<Arc<User>, LoginError> {
        let user = self.user(name).ok_or(LoginError::Credentials);
        self.amqp_logins.count(user.and_then(|user| self.admit(user, is_loopback)))
    }

    /// Counts no attempt.
    pub async fn check_login(&self, name: &str, password: &[u8], is_loopback: bool) -> Result<Arc<User>, LoginError> {
        let password = password.to_vec();
        let Some(user) = self.user(name) else {
            // As slow as a wrong password, so that the time taken does not tell which names exist.
            self.verifier.run(None, move || Password::hash(Hashing::Argon2, &password)).await?;
            return Err(LoginError::Credentials);
        };
        let stored = user.spec().password.clone();
        let is_right = if let Password::Hashed(_, hash) = &stored
            && stored.is_slow_to_verify()
        {
            // The digest covers the stored hash, so a change of password makes it useless.
            let digest: [u8; 32] = Sha256::new()
                .chain_update(self.verifier.key)
                .chain_update(hash)
                .chain_update(&password)
                .finalize()
                .into();
            let is_remembered = move |user: &User| bool::from(user.verified.lock().ct_eq(&digest));
            let checked = user.clone();
            let check = move || {
                let is_right = is_remembered(&checked) || stored.verify(&password);
                if is_right {
                    *checked.verified.lock() = digest;
                }
                is_right
            };
            is_remembered(&user) || self.verifier.run(Some(user.name.clone()), check).await?
        } else {
            stored.verify(&password)
        };
        if is_right { self.admit(user, is_loopback) } else { Err(LoginError::Credentials) }
    }

    /// For a user whose identity is established already.
    pub fn admit(&self, user: Arc<User>, is_loopback: bool) -> Result<Arc<User>, LoginError> {
        let is_loopback_only = self.config().loopback_users.contains(&user.name);
        if is_loopback_only && !is_loopback { Err(LoginError::LoopbackOnly) } else { Ok(user) }
    }

    /// A name for the log of a refused login. One that is nobody's may be a password typed in the wrong box.
    pub fn loggable_name<'a>(&self, name: &'a str) -> &'a str {
        self.user(name).map_or("(unknown)", |_| name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_one_name_delays_another_by_one_turn() {
        let (mut waiting, order) = (Waiting::default(), Arc::new(Mutex::new(Vec::new())));
        for name in ["flood", "flood", "flood", "other"] {
            let order = order.clone();
            waiting.push(Some(name.into()), Box::new(move || order.lock().push(name))).unwrap();
        }
        std::iter::from_fn(|| waiting.pop()).for_each(|job| job());
        assert_eq!(*order.lock(), ["flood", "other", "flood", "flood"]);
    }
}
