//! RabbitMQ's encryption of the values in its settings: an Erlang term, under a key that comes from a passphrase.

use std::num::NonZeroU32;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use ring::pbkdf2;
use ring::rand::{SecureRandom, SystemRandom};

use crate::{ENCRYPTED_PREFIX, Failure, Source, text_file};

const SALT_BYTES: usize = 16;
const VECTOR_BYTES: usize = 16;

// The tags of Erlang's external term format.
const VERSION: u8 = 131;
const BINARY: u8 = b'm';
const STRING: u8 = b'k';

/// The ciphers, by RabbitMQ's names. The first is the default.
pub const CIPHERS: [(&str, Cipher); 3] = [
    ("aes_128_cbc", Cipher::of::<cbc::Encryptor<aes::Aes128>, cbc::Decryptor<aes::Aes128>>(16)),
    ("aes_192_cbc", Cipher::of::<cbc::Encryptor<aes::Aes192>, cbc::Decryptor<aes::Aes192>>(24)),
    ("aes_256_cbc", Cipher::of::<cbc::Encryptor<aes::Aes256>, cbc::Decryptor<aes::Aes256>>(32)),
];
/// The hashes that derive a key, by RabbitMQ's names. The first is the default.
pub static HASHES: [(&str, &pbkdf2::Algorithm); 4] = [
    ("sha256", &pbkdf2::PBKDF2_HMAC_SHA256),
    ("sha", &pbkdf2::PBKDF2_HMAC_SHA1),
    ("sha384", &pbkdf2::PBKDF2_HMAC_SHA384),
    ("sha512", &pbkdf2::PBKDF2_HMAC_SHA512),
];

/// Takes the key, the initial vector and the bytes.
type Transform = fn(&[u8], &[u8], &[u8]) -> Option<Vec<u8>>;

/// One of [`CIPHERS`].
#[derive(Clone, Copy)]
pub struct Cipher {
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

/// How values are encrypted: the parts of RabbitMQ's `config_entry_decoder`.
pub struct Encryption {
    /// What the key is derived from.
    pub passphrase: String,
    /// One of [`CIPHERS`].
    pub cipher: Cipher,
    /// One of [`HASHES`].
    pub hash: &'static pbkdf2::Algorithm,
    /// How often the passphrase is hashed.
    pub iterations: NonZeroU32,
}

impl Encryption {
    fn key(&self, salt: &[u8]) -> Vec<u8> {
        let mut key = vec![0; self.cipher.key_bytes];
        pbkdf2::derive(*self.hash, self.iterations, salt, self.passphrase.as_bytes(), &mut key);
        key
    }

    /// `text` as an Erlang binary, encrypted, in base64. `None` if the system gives no random bytes.
    pub fn encrypt(&self, text: &str) -> Option<String> {
        let length = u32::try_from(text.len()).ok()?.to_be_bytes();
        let term = [&[VERSION, BINARY], &length[..], text.as_bytes()].concat();
        let mut sealed = vec![0; SALT_BYTES + VECTOR_BYTES];
        SystemRandom::new().fill(&mut sealed).ok()?;
        let (salt, vector) = sealed.split_at(SALT_BYTES);
        sealed.extend((self.cipher.encrypt)(&self.key(salt), vector, &term)?);
        Some(BASE64_STANDARD.encode(sealed))
    }

    /// `None` unless it decrypts to an Erlang binary or string.
    pub fn decrypt(&self, encoded: &str) -> Option<String> {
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

/// Replaces each encrypted value with its plain text, as the source's `config_entry_decoder` says. No error quotes
/// either form.
pub fn decrypt_all(source: &mut Source) -> Result<(), Failure> {
    let cipher = source.choice("config_entry_decoder.cipher", &CIPHERS)?.unwrap_or(CIPHERS[0].1);
    let hash = source.choice("config_entry_decoder.hash", &HASHES)?.unwrap_or(HASHES[0].1);
    let iterations = source.parse("config_entry_decoder.iterations")?.unwrap_or(NonZeroU32::MIN);
    let decoder = passphrase(source)?.map(|passphrase| Encryption { passphrase, cipher, hash, iterations });

    for entry in source.entries_mut() {
        let Some(encoded) = entry.value.strip_prefix(ENCRYPTED_PREFIX) else { continue };
        let Some(decoder) = &decoder else {
            return Err(entry.error("it is encrypted, and config_entry_decoder has no passphrase, or file with one"));
        };
        let text = decoder.decrypt(encoded);
        entry.value = text.ok_or_else(|| entry.error("config_entry_decoder does not decrypt this to text"))?;
    }
    Ok(())
}

fn passphrase(source: &mut Source) -> Result<Option<String>, Failure> {
    if let Some(path) = source.parse::<PathBuf>("config_entry_decoder.passphrase.file")? {
        return Ok(text_file::read(&path)?.lines().next().map(Into::into));
    }
    let passphrase = source.parse::<String>("config_entry_decoder.passphrase")?;
    Ok(passphrase.filter(|word| word != "undefined" && word != "prompt"))
}
