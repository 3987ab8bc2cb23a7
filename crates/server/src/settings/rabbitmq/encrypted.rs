//! Values that `rabbitmqctl encode` has encrypted, and `config_entry_decoder`, which says how.

use std::num::NonZeroU32;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use ring::pbkdf2;

use super::source::Source;
use crate::Failure;
use crate::settings::read_text;

/// How such a value begins in `rabbitmq.conf`.
pub(super) const MARK: &str = "encrypted:";
const SALT_BYTES: usize = 16;
const VECTOR_BYTES: usize = 16;

type Cipher = fn(&Decoder, &[u8]) -> Option<Vec<u8>>;

struct Decoder {
    passphrase: String,
    hash: pbkdf2::Algorithm,
    iterations: NonZeroU32,
}

/// Puts each value in the place of its encrypted form. No error quotes either.
pub(super) fn decrypt_all(source: &mut Source) -> Result<(), Failure> {
    let hashes = [
        ("sha", pbkdf2::PBKDF2_HMAC_SHA1),
        ("sha256", pbkdf2::PBKDF2_HMAC_SHA256),
        ("sha384", pbkdf2::PBKDF2_HMAC_SHA384),
        ("sha512", pbkdf2::PBKDF2_HMAC_SHA512),
    ];
    let ciphers: [(&str, Cipher); 3] = [
        ("aes_128_cbc", decrypt::<cbc::Decryptor<aes::Aes128>>),
        ("aes_192_cbc", decrypt::<cbc::Decryptor<aes::Aes192>>),
        ("aes_256_cbc", decrypt::<cbc::Decryptor<aes::Aes256>>),
    ];
    let cipher = source.choice("config_entry_decoder.cipher", &ciphers)?.unwrap_or(ciphers[0].1);
    let hash = source.choice("config_entry_decoder.hash", &hashes)?.unwrap_or(pbkdf2::PBKDF2_HMAC_SHA256);
    let iterations = source.parse("config_entry_decoder.iterations")?.unwrap_or(NonZeroU32::MIN);
    let decoder = passphrase(source)?.map(|passphrase| Decoder { passphrase, hash, iterations });

    for entry in source.entries_mut() {
        let Some(encoded) = entry.value.strip_prefix(MARK) else { continue };
        let Some(decoder) = &decoder else {
            return Err(entry.error("it is encrypted, and config_entry_decoder has no passphrase, or file with one"));
        };
        let term = BASE64_STANDARD.decode(encoded.trim()).ok().and_then(|sealed| cipher(decoder, &sealed));
        let text = term.and_then(|term| text_of(&term));
        entry.value = text.ok_or_else(|| entry.error("config_entry_decoder does not decrypt this to text"))?;
    }
    Ok(())
}

fn passphrase(source: &mut Source) -> Result<Option<String>, Failure> {
    if let Some(path) = source.parse::<PathBuf>("config_entry_decoder.passphrase.file")? {
        return Ok(read_text(&path)?.lines().next().map(Into::into));
    }
    let passphrase = source.parse::<String>("config_entry_decoder.passphrase")?;
    Ok(passphrase.filter(|word| word != "undefined" && word != "prompt"))
}

fn decrypt<Mode: KeyIvInit + BlockModeDecrypt>(decoder: &Decoder, sealed: &[u8]) -> Option<Vec<u8>> {
    let (salt, rest) = sealed.split_at_checked(SALT_BYTES)?;
    let (vector, body) = rest.split_at_checked(VECTOR_BYTES)?;
    let mut key = vec![0; Mode::key_size()];
    pbkdf2::derive(decoder.hash, decoder.iterations, salt, decoder.passphrase.as_bytes(), &mut key);
    Mode::new_from_slices(&key, vector).ok()?.decrypt_padded_vec::<Pkcs7>(body).ok()
}

/// A binary or a string, in Erlang's external term format.
fn text_of(term: &[u8]) -> Option<String> {
    match term {
        [131, b'm', _, _, _, _, binary @ ..] => String::from_utf8(binary.into()).ok(),
        [131, b'k', _, _, latin_1 @ ..] => Some(latin_1.iter().copied().map(char::from).collect()),
        _ => None,
    }
}
