//! Password hashes: Argon2id, and RabbitMQ's salted SHA-2 so that its users can be imported.

use std::fmt;

use argon2::{Argon2, PasswordHash, PasswordHasher, PasswordVerifier};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

use crate::names::random_bytes;

const SHA_SALT_BYTES: usize = 4;
pub(crate) const GUEST: &str = "guest";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hashing {
    #[default]
    Argon2,
    Sha256,
    Sha512,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Password {
    /// Nothing matches.
    #[default]
    None,
    /// The built-in `guest`, whose password is public and so needs no hash.
    Guest,
    /// For Argon2 a PHC string; otherwise the salt, and then the hash of the salt and the password.
    Hashed(Hashing, Vec<u8>),
}

impl fmt::Debug for Password {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("<password>")
    }
}

fn salted<Sha: Digest>(salt: &[u8], password: &[u8]) -> Vec<u8> {
    [salt, &Sha::new().chain_update(salt).chain_update(password).finalize()].concat()
}

impl Password {
    /// With Argon2 this takes tens of milliseconds and 19 MiB: keep it off the runtime.
    pub fn hash(hashing: Hashing, password: &[u8]) -> Self {
        let salt = random_bytes::<16>();
        let hash = match hashing {
            Hashing::Sha256 => salted::<Sha256>(&salt[..SHA_SALT_BYTES], password),
            Hashing::Sha512 => salted::<Sha512>(&salt[..SHA_SALT_BYTES], password),
            Hashing::Argon2 => Argon2::default()
                .hash_password_with_salt(password, &salt)
                .expect("valid parameters")
                .to_string()
                .into_bytes(),
        };
        Self::Hashed(hashing, hash)
    }

    pub(crate) fn is_slow_to_verify(&self) -> bool {
        matches!(self, Self::Hashed(Hashing::Argon2, _))
    }

    pub(crate) fn verify(&self, password: &[u8]) -> bool {
        let (hashing, hash) = match self {
            Self::None => return false,
            Self::Guest => return password == GUEST.as_bytes(),
            Self::Hashed(hashing, hash) => (hashing, hash),
        };
        let salt = hash.get(..SHA_SALT_BYTES).unwrap_or_default();
        match hashing {
            Hashing::Sha256 => salted::<Sha256>(salt, password).ct_eq(hash).into(),
            Hashing::Sha512 => salted::<Sha512>(salt, password).ct_eq(hash).into(),
            Hashing::Argon2 => PasswordHash::new(&String::from_utf8_lossy(hash))
                .is_ok_and(|hash| Argon2::default().verify_password(password, &hash).is_ok()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_hash_accepts_only_its_password() {
        for hashing in [Hashing::Argon2, Hashing::Sha256, Hashing::Sha512] {
            let password = Password::hash(hashing, b"open sesame");
            assert!(password.verify(b"open sesame") && !password.verify(b"open sesam"), "{hashing:?}");
            assert!(!Password::Hashed(hashing, Vec::new()).verify(b""));
        }
    }
}
