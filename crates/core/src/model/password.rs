//! Password hashes: Argon2id, and RabbitMQ's salted SHA-2 and MD5 so that its users can be imported.

use std::fmt;

use argon2::{Argon2, Params, PasswordHash, PasswordHasher, PasswordVerifier};
use leveret_codec::Exception;
use md5::Md5;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

use crate::model::names::{random_bytes, refusal};

const RABBITMQ_SALT_BYTES: usize = 4;
/// An imported hash names its own cost, which every attempt to log in then pays.
const MOST_ARGON2_KIB: u32 = 256 * 1024;
const MOST_ARGON2_PASSES: u32 = 16;
/// What our own hashes take.
pub(crate) const ARGON2_BYTES: usize = Params::DEFAULT_M_COST as usize * 1024;
pub(crate) const GUEST: &str = "guest";

/// The algorithm of a password hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hashing {
    /// Argon2id, which is slow on purpose. RabbitMQ cannot import it.
    #[default]
    Argon2,
    /// RabbitMQ's default.
    Sha256,
    /// RabbitMQ's other choice.
    Sha512,
    /// RabbitMQ used this before 3.6, and a user keeps it until its password is changed.
    Md5,
}

/// What is stored of a password. Its `Debug` output shows none of it.
#[derive(Clone, Default, PartialEq, Eq)]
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

fn salted<Hash: Digest>(salt: &[u8], password: &[u8]) -> Vec<u8> {
    [salt, &Hash::new().chain_update(salt).chain_update(password).finalize()].concat()
}

impl Password {
    /// With Argon2 this takes tens of milliseconds and 19 MiB: keep it off the runtime.
    pub fn hash(hashing: Hashing, password: &[u8]) -> Self {
        let salt = random_bytes::<16>();
        let hash = match hashing {
            Hashing::Sha256 => salted::<Sha256>(&salt[..RABBITMQ_SALT_BYTES], password),
            Hashing::Sha512 => salted::<Sha512>(&salt[..RABBITMQ_SALT_BYTES], password),
            Hashing::Md5 => salted::<Md5>(&salt[..RABBITMQ_SALT_BYTES], password),
            Hashing::Argon2 => Argon2::default()
                .hash_password_with_salt(password, &salt)
                .expect("valid parameters")
                .to_string()
                .into_bytes(),
        };
        Self::Hashed(hashing, hash)
    }

    /// A hash that was made elsewhere. An empty one means no password.
    pub fn from_hash(hashing: Hashing, hash: Vec<u8>) -> Result<Self, Exception> {
        if hash.is_empty() {
            return Ok(Self::None);
        }
        let is_affordable = |cost: Params| cost.m_cost() <= MOST_ARGON2_KIB && cost.t_cost() <= MOST_ARGON2_PASSES;
        // As in RabbitMQ, any other hash is kept, and one of the wrong length matches no password.
        if hashing == Hashing::Argon2
            && !PasswordHash::new(&String::from_utf8_lossy(&hash))
                .is_ok_and(|hash| Params::try_from(&hash).is_ok_and(is_affordable))
        {
            return Err(refusal("the hash is not an Argon2 hash of at most 256 MiB and 16 passes"));
        }
        Ok(Self::Hashed(hashing, hash))
    }

    /// What [`Self::from_hash`] takes. The built-in `guest` gets a hash that RabbitMQ can verify, always the same.
    pub fn to_hash(&self) -> (Hashing, Vec<u8>) {
        match self {
            Self::None => (Hashing::Sha256, Vec::new()),
            Self::Guest => (Hashing::Sha256, salted::<Sha256>(&[0; RABBITMQ_SALT_BYTES], GUEST.as_bytes())),
            Self::Hashed(hashing, hash) => (*hashing, hash.clone()),
        }
    }

    /// The memory that it takes to verify. `None` for the hashes that take none, and no time either.
    pub(crate) fn working_bytes(&self) -> Option<usize> {
        let Self::Hashed(Hashing::Argon2, hash) = self else { return None };
        let cost = PasswordHash::new(&String::from_utf8_lossy(hash)).ok().and_then(|hash| Params::try_from(&hash).ok());
        Some(cost.map_or(ARGON2_BYTES, |cost| cost.m_cost() as usize * 1024))
    }

    /// A blank password is never right, even if the hash is of one: that is how users without a password are made.
    pub(crate) fn verify(&self, password: &[u8]) -> bool {
        let (hashing, hash) = match self {
            _ if password.is_empty() => return false,
            Self::None => return false,
            Self::Guest => return password == GUEST.as_bytes(),
            Self::Hashed(hashing, hash) => (hashing, hash),
        };
        let salt = hash.get(..RABBITMQ_SALT_BYTES).unwrap_or_default();
        match hashing {
            Hashing::Sha256 => salted::<Sha256>(salt, password).ct_eq(hash).into(),
            Hashing::Sha512 => salted::<Sha512>(salt, password).ct_eq(hash).into(),
            Hashing::Md5 => salted::<Md5>(salt, password).ct_eq(hash).into(),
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
        for hashing in [Hashing::Argon2, Hashing::Sha256, Hashing::Sha512, Hashing::Md5] {
            let password = Password::hash(hashing, b"open sesame");
            assert!(password.verify(b"open sesame") && !password.verify(b"open sesam"), "{hashing:?}");
            assert!(!Password::Hashed(hashing, Vec::new()).verify(b"x"));
            assert!(!Password::hash(hashing, b"").verify(b""), "a blank password logs in with {hashing:?}");
        }
    }

    #[test]
    fn an_imported_hash_cannot_make_logins_arbitrarily_costly() {
        let (hashing, hash) = Password::hash(Hashing::Argon2, b"open sesame").to_hash();
        let costly = String::from_utf8_lossy(&hash).replace("m=19456", "m=4000000000");
        assert!(Password::from_hash(hashing, hash).is_ok());
        assert!(Password::from_hash(hashing, costly.into_bytes()).is_err());
    }
}
