//! Checking passwords without disturbing connected clients.
//!
//! Slow hashes run one at a time on a thread of low priority, so a flood of wrong passwords costs one hash's memory and
//! little of a busy core. A password that has been verified is remembered as a keyed digest.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, LazyLock};

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::oneshot;

use super::{Hashing, Password, User};
use crate::Broker;
use crate::names::random_bytes;

/// Logins beyond this many that wait for the thread are refused at once.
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

pub(crate) struct Verifier {
    key: [u8; 32],
    jobs: LazyLock<SyncSender<Job>>,
}

impl Default for Verifier {
    fn default() -> Self {
        Self { key: random_bytes(), jobs: LazyLock::new(start_thread) }
    }
}

fn start_thread() -> SyncSender<Job> {
    let (sender, jobs) = sync_channel::<Job>(MOST_WAITING);
    let work = move || {
        // On Linux, this lowers the priority of the calling thread alone.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(10);
        jobs.into_iter().for_each(|job| job());
    };
    std::thread::Builder::new().name("passwords".into()).spawn(work).expect("a thread can be started");
    sender
}

impl Verifier {
    /// Skips the work if its caller has gone by the time its turn comes.
    async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, LoginError> {
        let (sender, result) = oneshot::channel();
        let job = move || drop((!sender.is_closed()).then(|| sender.send(work())));
        self.jobs.try_send(Box::new(job)).map_err(|_| LoginError::Busy)?;
        result.await.map_err(|_| LoginError::Busy)
    }
}

impl Broker {
    pub async fn log_in(&self, name: &str, password: &[u8], is_loopback: bool) -> Result<Arc<User>, LoginError> {
        let password = password.to_vec();
        let Some(user) = self.user(name) else {
            // As slow as a wrong password, so that the time taken does not tell which names exist.
            self.verifier.run(move || Password::hash(Hashing::Argon2, &password)).await?;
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
                is_right.then(|| *checked.verified.lock() = digest).is_some()
            };
            is_remembered(&user) || self.verifier.run(check).await?
        } else {
            stored.verify(&password)
        };
        if is_right { self.admit(user, is_loopback) } else { Err(LoginError::Credentials) }
    }

    /// For a user whose identity is established already.
    pub fn admit(&self, user: Arc<User>, is_loopback: bool) -> Result<Arc<User>, LoginError> {
        let is_loopback_only = match &self.config().loopback_users {
            Some(names) => names.contains(&user.name),
            None => user.spec().password == Password::Guest,
        };
        if is_loopback_only && !is_loopback { Err(LoginError::LoopbackOnly) } else { Ok(user) }
    }

    pub async fn hash_password(&self, hashing: Option<Hashing>, password: Vec<u8>) -> Result<Password, LoginError> {
        let hashing = hashing.unwrap_or(self.config().hashing);
        self.verifier.run(move || Password::hash(hashing, &password)).await
    }
}
