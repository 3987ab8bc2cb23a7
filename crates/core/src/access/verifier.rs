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

use crate::access::user::User;
use crate::model::names::{Name, random_bytes};
use crate::model::password::{Hashing, Password};

/// With this many logins waiting, a further one for a name that is among them is refused at once.
const MOST_WAITING: usize = 8192;

/// Why a login is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    /// The two cases look the same, so that an attempt does not reveal which users exist.
    #[error("no such user, or the wrong password")]
    Credentials,
    /// The user is among the `loopback_users`, and has come from elsewhere.
    #[error("this user may log in only over loopback")]
    LoopbackOnly,
    /// The password has not been checked. A later attempt may succeed.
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
        if !jobs.is_empty() {
            self.turns.push_back((name, jobs));
        }
        self.len -= 1;
        debug_assert_eq!(self.len, self.turns.iter().map(|(_, jobs)| jobs.len()).sum::<usize>());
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
    // A function, so that the lock is not held while a job runs.
    let next_job = || waiting.lock().pop();
    while let Some(job) = next_job() {
        job();
    }
}

impl Verifier {
    fn submit(&self, name: Option<Name>, job: Job) -> Result<(), LoginError> {
        let mut waiting = self.waiting.lock();
        if !waiting.has_thread {
            let shared = self.waiting.clone();
            let thread = std::thread::Builder::new().name("passwords".into());
            thread.spawn(move || work_off(&shared)).map_err(|_| LoginError::Busy)?;
            waiting.has_thread = true;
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

    /// Gives the user back if `password` is its own.
    pub(crate) async fn check(&self, user: Option<Arc<User>>, password: &[u8]) -> Result<Arc<User>, LoginError> {
        let password = password.to_vec();
        let Some(user) = user else {
            // As slow as a wrong password, so that the time taken does not tell which names exist.
            self.run(None, move || Password::hash(Hashing::Argon2, &password)).await?;
            return Err(LoginError::Credentials);
        };
        let stored = user.password();
        let is_right = match &stored {
            Password::Hashed(_, hash) if stored.is_slow_to_verify() => {
                // The digest covers the stored hash, so a change of password makes it useless.
                let digest: [u8; 32] =
                    Sha256::new().chain_update(self.key).chain_update(hash).chain_update(&password).finalize().into();
                let is_remembered = move |user: &User| bool::from(user.last_verified.lock().ct_eq(&digest));
                let checked = user.clone();
                let check = move || {
                    let is_right = is_remembered(&checked) || stored.verify(&password);
                    if is_right {
                        *checked.last_verified.lock() = digest;
                    }
                    is_right
                };
                is_remembered(&user) || self.run(Some(user.name.clone()), check).await?
            }
            _ => stored.verify(&password),
        };
        if is_right { Ok(user) } else { Err(LoginError::Credentials) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_one_name_delays_another_by_one_turn() {
        let mut waiting = Waiting::default();
        let order = Arc::new(Mutex::new(Vec::new()));
        for name in ["flood", "flood", "flood", "other"] {
            let order = order.clone();
            waiting.push(Some(name.into()), Box::new(move || order.lock().push(name))).unwrap();
        }
        std::iter::from_fn(|| waiting.pop()).for_each(|job| job());
        assert_eq!(*order.lock(), ["flood", "other", "flood", "flood"]);
    }
}
