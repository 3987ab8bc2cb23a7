//! Checking passwords without disturbing connected clients.
//!
//! Slow hashes run on threads of their own, each once there is memory for it. A password that has been verified is
//! remembered as a keyed digest.

use std::sync::Arc;

use leveret_store::{Account, MemoryUse, OutOfMemory};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::oneshot;

use crate::access::hashers::Hashers;
use crate::access::user::User;
use crate::model::names::{Name, random_bytes};
use crate::model::password::{ARGON2_BYTES, Hashing, Password};

/// Well over what a connection takes while it waits, so that one name cannot take all their memory.
const BYTES_PER_FAILING_LOGIN: usize = 128 << 10;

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
    /// The user's hash was imported, and is too costly for this machine.
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
}

fn hash_within(account: &Arc<Account>, hashing: Hashing, password: &[u8]) -> Password {
    let _charge = (hashing == Hashing::Argon2).then(|| account.claim(MemoryUse::Passwords, ARGON2_BYTES).wait(None));
    Password::hash(hashing, password)
}

pub(crate) struct Verifier {
    key: [u8; 32],
    hashers: Hashers,
    account: Arc<Account>,
}

impl Verifier {
    pub(crate) fn new(account: Arc<Account>) -> Self {
        Self {
            key: random_bytes(),
            hashers: Hashers::new(account.limit(MemoryUse::Handshakes) / BYTES_PER_FAILING_LOGIN),
            account,
        }
    }

    /// Like [`Password::hash`], once there is memory for it.
    pub(crate) fn hash(&self, hashing: Hashing, password: &[u8]) -> Password {
        hash_within(&self.account, hashing, password)
    }

    /// Skips the work if its caller has gone by the time its turn comes.
    async fn run(&self, name: Option<Name>, check: impl FnOnce() -> bool + Send + 'static) -> Result<bool, LoginError> {
        let (sender, result) = oneshot::channel();
        let job = move || {
            let is_right = !sender.is_closed() && check();
            _ = sender.send(is_right);
            !is_right
        };
        self.hashers.submit(name, Box::new(job)).map_err(|_| LoginError::Busy)?;
        result.await.map_err(|_| LoginError::Busy)
    }

    /// Gives the user back if `password` is its own.
    pub(crate) async fn check(&self, user: Option<Arc<User>>, password: &[u8]) -> Result<Arc<User>, LoginError> {
        let password = password.to_vec();
        let account = self.account.clone();
        let Some(user) = user else {
            // As slow as a wrong password, so that the time taken does not tell which names exist.
            self.run(None, move || {
                std::hint::black_box(hash_within(&account, Hashing::Argon2, &password));
                false
            })
            .await?;
            return Err(LoginError::Credentials);
        };
        let stored = user.password();
        let is_right = match &stored {
            Password::Hashed(_, hash) if let Some(bytes) = stored.working_bytes() => {
                if bytes > ARGON2_BYTES {
                    account.require_possible(MemoryUse::Passwords, bytes)?;
                }
                // The digest covers the stored hash, so a change of password makes it useless.
                let digest: [u8; 32] =
                    Sha256::new().chain_update(self.key).chain_update(hash).chain_update(&password).finalize().into();
                let is_remembered = move |user: &User| bool::from(user.last_verified.lock().ct_eq(&digest));
                let checked = user.clone();
                let check = move || {
                    let is_right = is_remembered(&checked) || {
                        let _charge = account.claim(MemoryUse::Passwords, bytes).wait(None);
                        stored.verify(&password)
                    };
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
