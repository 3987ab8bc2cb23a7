//! RabbitMQ's encryption of the values in its settings: an Erlang term, under a key that comes from a passphrase.

use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use ring::pbkdf2;
use ring::rand::{SecureRandom, SystemRandom};

/// How such a value begins in `rabbitmq.conf`.
pub(crate) const MARK: &str = "encrypted:";
const SALT_BYTES: usize = 16;
const VECTOR_BYTES: usize = 16;

// The tags of Erlang's external term format.
const VERSION: u8 = 131;
const BINARY: u8 = b'm';
const STRING: u8 = b'k';

/// The first is the default, in both lists.
pub(crate) const CIPHERS: [(&str, Cipher); 3] = [
    ("aes_128_cbc", Cipher::of::<cbc::Encryptor<aes::Aes128>, cbc::Decryptor<aes::Aes128>>(16)),
    ("aes_192_cbc", Cipher::of::<cbc::Encryptor<aes::Aes192>, cbc::Decryptor<aes::Aes192>>(24)),
    ("aes_256_cbc", Cipher::of::<cbc::Encryptor<aes::Aes256>, cbc::Decryptor<aes::Aes256>>(32)),
];
pub(crate) static HASHES: [(&str, &pbkdf2::Algorithm); 4] = [
    ("sha256", &pbkdf2::PBKDF2_HMAC_SHA256),
    ("sha", &pbkdf2::PBKDF2_HMAC_SHA1),
    ("sha384", &pbkdf2::PBKDF2_HMAC_SHA384),
    ("sha512", &pbkdf2::PBKDF2_HMAC_SHA512),
];

/// Takes the key, the initial vector and the bytes.
type Transform = fn(&[u8], &[u8], &[u8]) -> Option<Vec<u8>>;

#[derive(Clone, Copy)]
pub(crate) struct Cipher {
    key_bytes: usize,
    encrypt: Transform,
    decrypt: Transform,
}

impl Cipher {
    const fn of<Encryptor, Decryptor>(key_bytes: usize) -> Self
    where
        Encryptor: KeyIvInit + BlockModeEncrypt,
        Decryptor: KeyIvInit + BlockModeDecrypt,
    {
        Self {
            key_bytes,
            encrypt: |key, vector, bytes| {
                Some(Encryptor::new_from_slices(key, vector).ok()?.encrypt_padded_vec::<Pkcs7>(bytes))
            },
            decrypt: |key, vector, bytes| {
                Decryptor::new_from_slices(key, vector).ok()?.decrypt_padded_vec::<Pkcs7>(bytes).ok()
            },
        }
    }
}

pub(crate) struct Encryption {
    pub(crate) passphrase: String,
    pub(crate) cipher: Cipher,
    pub(crate) hash: &'static pbkdf2::Algorithm,
    pub(crate) iterations: NonZeroU32,
}

impl Encryption {
    fn key(&self, salt: &[u8]) -> Vec<u8> {
        let mut key = vec![0; self.cipher.key_bytes];
        pbkdf2::derive(*self.hash, self.iterations, salt, self.passphrase.as_bytes(), &mut key);
        key
    }

    /// `text` as an Erlang binary, encrypted, in base64. `None` if the system gives no random bytes.
    pub(crate) fn encrypt(&self, text: &str) -> Option<String> {
        let length = u32::try_from(text.len()).ok()?.to_be_bytes();
        let term = [&[VERSION, BINARY], &length[..], text.as_bytes()].concat();
        let mut sealed = vec![0; SALT_BYTES + VECTOR_BYTES];
        SystemRandom::new().fill(&mut sealed).ok()?;
        let (salt, vector) = sealed.split_at(SALT_BYTES);
        sealed.extend((self.cipher.encrypt)(&self.key(salt), vector, &term)?);
        Some(BASE64_STANDARD.encode(sealed))
    }

    /// `None` unless it decrypts to an Erlang binary or string.
    pub(crate) fn decrypt(&self, encoded: &str) -> Option<String> {
        let sealed = BASE64_STANDARD.decode(encoded.trim()).ok()?;
        let (salt, rest) = sealed.split_at_checked(SALT_BYTES)?;
        let (vector, body) = rest.split_at_checked(VECTOR_BYTES)?;
        match &(self.cipher.decrypt)(&self.key(salt), vector, body)?[..] {
            [VERSION, BINARY, _, _, _, _, binary @ ..] => String::from_utf8(binary.into()).ok(),
            [VERSION, STRING, _, _, latin_1 @ ..] => Some(latin_1.iter().copied().map(char::from).collect()),
            _ => None,
        }
    }
}
