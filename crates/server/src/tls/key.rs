//! Private keys in PEM files, plain or encrypted in either of OpenSSL's ways.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use leveret_config::text_file;
use md5::{Digest, Md5};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};

const PKCS8_START: &str = "-----BEGIN ENCRYPTED PRIVATE KEY-----";
/// The last header of a key in the traditional form. It names the cipher and the initialisation vector.
const TRADITIONAL_START: &str = "DEK-Info:";

/// No error quotes the file.
pub(super) fn read(path: &Path, password: Option<&str>) -> Result<PrivateKeyDer<'static>, String> {
    let text = text_file::read_pem(path)?;
    let password = password.ok_or("holds an encrypted key, and no password is set");
    let key = if let Some((_, rest)) = text.split_once(PKCS8_START) {
        password.and_then(|password| decrypt_pkcs8(rest, password))
    } else if let Some((_, rest)) = text.split_once(TRADITIONAL_START) {
        password.and_then(|password| decrypt_traditional(rest, password))
    } else {
        PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| "holds no PEM private key")
    };
    key.map_err(|fault| format!("{} {fault}", path.display()))
}

const MALFORMED: &str = "holds a malformed encrypted key";
const UNKNOWN_CIPHER: &str = "holds a key with an unknown kind of encryption; convert it with `openssl pkcs8 -topk8`";
const WRONG_PASSWORD: &str = "holds a key that the password does not open";

/// Decodes up to the end of the PEM block.
fn body(text: &str) -> Result<Vec<u8>, &'static str> {
    let (encoded, _) = text.split_once("-----END").ok_or(MALFORMED)?;
    BASE64_STANDARD.decode(encoded.split_whitespace().collect::<String>()).map_err(|_| MALFORMED)
}

fn decrypt_pkcs8(text: &str, password: &str) -> Result<PrivateKeyDer<'static>, &'static str> {
    let der = body(text)?;
    let encrypted = EncryptedPrivateKeyInfoRef::try_from(&der[..]).map_err(|_| UNKNOWN_CIPHER)?;
    if encrypted.encryption_algorithm.pbes2().is_none() {
        return Err(UNKNOWN_CIPHER);
    }
    let plain = encrypted.decrypt(password).map_err(|_| WRONG_PASSWORD)?;
    Ok(PrivatePkcs8KeyDer::from(plain.as_bytes().to_vec()).into())
}

fn decrypt_traditional(text: &str, password: &str) -> Result<PrivateKeyDer<'static>, &'static str> {
    let (header, rest) = text.split_once('\n').ok_or(MALFORMED)?;
    let (cipher, vector) = header.trim().split_once(',').ok_or(MALFORMED)?;
    let vector = hex::decode(vector).map_err(|_| MALFORMED)?;
    let decrypt = match cipher {
        "AES-128-CBC" => decrypt_cbc::<cbc::Decryptor<aes::Aes128>>,
        "AES-192-CBC" => decrypt_cbc::<cbc::Decryptor<aes::Aes192>>,
        "AES-256-CBC" => decrypt_cbc::<cbc::Decryptor<aes::Aes256>>,
        "DES-EDE3-CBC" => decrypt_cbc::<cbc::Decryptor<des::TdesEde3>>,
        _ => return Err(UNKNOWN_CIPHER),
    };
    let plain = decrypt(password, &vector, &body(rest)?);
    plain.and_then(|der| PrivateKeyDer::try_from(der).ok()).ok_or(WRONG_PASSWORD)
}

fn decrypt_cbc<Cipher: KeyIvInit + BlockModeDecrypt>(password: &str, vector: &[u8], body: &[u8]) -> Option<Vec<u8>> {
    // OpenSSL's derivation: each digest covers the one before it, the password, and the vector's start as a salt.
    let salt = vector.get(..8)?;
    let first = Md5::new().chain_update(password).chain_update(salt).finalize();
    let second = Md5::new().chain_update(first).chain_update(password).chain_update(salt).finalize();
    let key = [first, second].concat();
    Cipher::new_from_slices(&key[..Cipher::key_size()], vector).ok()?.decrypt_padded_vec::<Pkcs7>(body).ok()
}
