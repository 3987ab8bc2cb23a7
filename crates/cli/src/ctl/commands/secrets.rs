//! Encrypting values for RabbitMQ's settings files. No broker needs to run.

use leveret_config::ENCRYPTED_PREFIX;
use leveret_config::encryption::{CIPHERS, Encryption, HASHES};

use crate::ctl::call::{Call, Problem};
use crate::ctl::{Command, password};
use crate::output::rabbitmqctl::Output;

const PARAMETERS: &[(&str, &str)] = &[
    ("[value]", "Read from standard input if it is left out"),
    ("[passphrase]", "Likewise"),
    ("--cipher=aes_128_cbc", "One of list_ciphers"),
    ("--hash=sha256", "One of list_hashes"),
    ("--iterations=1", "How often the passphrase is hashed"),
];

pub(super) const COMMANDS: &[Command] = &[
    Command {
        name: "encrypt_conf_value",
        about: "Encrypt a text for rabbitmq.conf",
        parameters: PARAMETERS,
        banner: "Encrypting value to be used in rabbitmq.conf",
        run: |call| encrypt(call).map(|encoded| Output::value(format!("{ENCRYPTED_PREFIX}{encoded}").into())),
    },
    Command {
        name: "encode",
        about: "Encrypt a text for advanced.config",
        parameters: PARAMETERS,
        banner: "Encrypting value to be used in advanced.config",
        run: |call| encrypt(call).map(|encoded| Output::value(format!("{{encrypted,<<\"{encoded}\">>}}").into())),
    },
    Command {
        name: "decrypt_conf_value",
        about: "Decrypt a value of rabbitmq.conf",
        parameters: PARAMETERS,
        banner: "Decrypting a rabbitmq.conf string value",
        run: |call| decrypt(call).map(|text| Output::value(quoted(&text).into())),
    },
    Command {
        name: "decode",
        about: "Decrypt a value of advanced.config",
        parameters: PARAMETERS,
        banner: "Decrypting an advanced.config (Erlang term) value",
        run: |call| decrypt(call).map(|text| Output::value(format!("<<{}>>", quoted(&text)).into())),
    },
    Command {
        name: "list_ciphers",
        about: "List the ciphers for encrypted values",
        parameters: &[],
        banner: "Listing supported ciphers",
        run: |_| Ok(Output::value(CIPHERS.map(|(name, _)| name).into())),
    },
    Command {
        name: "list_hashes",
        about: "List the hashes for encrypted values",
        parameters: &[],
        banner: "Listing supported hash algorithms",
        run: |_| Ok(Output::value(HASHES.map(|(name, _)| name).into())),
    },
];

/// Quotes text as an Erlang string. For the characters in passwords, JSON has the same escapes.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The text of `"text"` or `<<"text">>`, as RabbitMQ takes it. What has no quotes is the text itself.
fn unquoted(term: &str) -> Result<String, Problem> {
    let inner = term.strip_prefix("<<").and_then(|rest| rest.strip_suffix(">>")).unwrap_or(term);
    if !inner.starts_with('"') {
        return Ok(term.into());
    }
    serde_json::from_str(inner.trim_end_matches("/utf8")).map_err(|_| Problem::data("the value's quotes do not match"))
}

fn choose<T: Copy>(call: &Call, option: &str, choices: &[(&str, T)]) -> Result<T, Problem> {
    let chosen = choices.iter().find(|(name, _)| *name == call.text(option)).map(|(_, choice)| *choice);
    chosen.ok_or_else(|| Problem::data(format!("The requested {option} is not supported")))
}

/// The value, and how it is to be encrypted or decrypted.
fn read(call: &Call) -> Result<(String, Encryption), Problem> {
    let cipher = choose(call, "cipher", &CIPHERS)?;
    let hash = choose(call, "hash", &HASHES)?;
    let iterations = call.parse("iterations")?;
    let value = password::given_or_read(call, "value", "Value")?;
    let passphrase = password::given_or_read(call, "passphrase", "Passphrase")?;
    Ok((value, Encryption { passphrase, cipher, hash, iterations }))
}

fn encrypt(call: &Call) -> Result<String, Problem> {
    let (value, encryption) = read(call)?;
    encryption.encrypt(&unquoted(&value)?).ok_or_else(|| Problem::failed("Error during cipher operation"))
}

fn decrypt(call: &Call) -> Result<String, Problem> {
    let (value, encryption) = read(call)?;
    let tagged = value.trim().strip_prefix("{encrypted,").and_then(|rest| rest.strip_suffix('}'));
    let encoded = unquoted(tagged.unwrap_or(&value).trim())?;
    let failure = "Failed to decrypt the value: are the passphrase, the cipher, the hash and the iterations right?";
    encryption.decrypt(encoded.trim_start_matches(ENCRYPTED_PREFIX)).ok_or_else(|| Problem::unavailable(failure))
}
