//! Values that `rabbitmqctl encode` has encrypted, and `config_entry_decoder`, which says how.

use std::num::NonZeroU32;
use std::path::PathBuf;

use super::source::Source;
use crate::Failure;
use crate::encryption::{CIPHERS, Encryption, HASHES, MARK};
use crate::settings::read_text;

/// Puts each value in the place of its encrypted form. No error quotes either.
pub(super) fn decrypt_all(source: &mut Source) -> Result<(), Failure> {
    let cipher = source.choice("config_entry_decoder.cipher", &CIPHERS)?.unwrap_or(CIPHERS[0].1);
    let hash = source.choice("config_entry_decoder.hash", &HASHES)?.unwrap_or(HASHES[0].1);
    let iterations = source.parse("config_entry_decoder.iterations")?.unwrap_or(NonZeroU32::MIN);
    let decoder = passphrase(source)?.map(|passphrase| Encryption { passphrase, cipher, hash, iterations });

    for entry in source.entries_mut() {
        let Some(encoded) = entry.value.strip_prefix(MARK) else { continue };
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
        return Ok(read_text(&path)?.lines().next().map(Into::into));
    }
    let passphrase = source.parse::<String>("config_entry_decoder.passphrase")?;
    Ok(passphrase.filter(|word| word != "undefined" && word != "prompt"))
}
