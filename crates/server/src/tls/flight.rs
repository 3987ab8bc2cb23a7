//! The server's side of a handshake, with TLS 1.3's Finished message in a record of its own.
//!
//! rustls packs its encrypted handshake messages into as few records as it can. After a record that holds both the
//! certificate and Finished, the Java client's NIO mode reads once more, and waits for ever. rustls has no setting for
//! this, so those records are opened with the secret that it logs, and sealed again, before any byte is sent.
//!
//! The nonces are used a second time, which is safe because the first records never leave this module, and because
//! the server's handshake key seals nothing after Finished.

use std::io;
use std::sync::{Arc, OnceLock};

use ring::aead::{self, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hkdf::{self, KeyType, Prk};
use rustls::{CertificateError, CipherSuite, KeyLog, ServerConfig, ServerConnection};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

const HEADER_BYTES: usize = 5;
const MOST_RECORD_BYTES: usize = 1 << 14;
const HANDSHAKE_RECORD: u8 = 22;
const ENCRYPTED_RECORD: u8 = 23;
const FINISHED_HEADER_BYTES: usize = 4;

pub(super) async fn handshake(mut stream: TcpStream, config: &Arc<ServerConfig>) -> io::Result<TlsStream<TcpStream>> {
    let secret = Arc::new(HandshakeSecret::default());
    let mut own_config = ServerConfig::clone(config);
    own_config.key_log = secret.clone();
    let mut connection = ServerConnection::new(own_config.into()).map_err(io::Error::other)?;

    // With TLS 1.2 there is never a secret, and this goes on to the handshake's end.
    let mut buffer = vec![0; 4096];
    while secret.0.get().is_none() && connection.is_handshaking() {
        let len = stream.read(&mut buffer).await?;
        if len == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let outcome = receive(&mut connection, &buffer[..len]);
        let mut records = Vec::new();
        while connection.wants_write() {
            connection.write_tls(&mut records)?;
        }
        if let (Ok(()), Some(secret), Some(suite)) = (&outcome, secret.0.get(), connection.negotiated_cipher_suite()) {
            let resealed = Sealer::new(suite.suite(), secret).and_then(|sealer| sealer.separate_finished(&records));
            records = resealed.ok_or_else(|| io::Error::other("the handshake's records could not be rearranged"))?;
        }
        // After a failure, this is the alert that tells the client why.
        let sent = stream.write_all(&records).await;
        outcome.map_err(explain).and(sent)?;
    }
    TlsAcceptor::from(config.clone()).accept_with(stream, |fresh| *fresh = connection).await.map_err(explain)
}

fn receive(connection: &mut ServerConnection, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        if connection.read_tls(&mut bytes)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        connection.process_new_packets().map_err(io::Error::other)?;
    }
    Ok(())
}

/// Unwraps the verifier's reason for refusing a certificate from rustls's error.
fn explain(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::Other(reason))) => {
            io::Error::other(reason.to_string())
        }
        _ => error,
    }
}

#[derive(Debug, Default)]
struct HandshakeSecret(OnceLock<Vec<u8>>);

impl KeyLog for HandshakeSecret {
    fn will_log(&self, label: &str) -> bool {
        label == "SERVER_HANDSHAKE_TRAFFIC_SECRET"
    }

    fn log(&self, label: &str, _client_random: &[u8], secret: &[u8]) {
        if self.will_log(label) {
            self.0.get_or_init(|| secret.into());
        }
    }
}

/// Record protection, as in sections 5.2 and 7.3 of RFC 8446.
struct Sealer {
    key: LessSafeKey,
    vector: [u8; NONCE_LEN],
    finished_bytes: usize,
}

impl Sealer {
    fn new(suite: CipherSuite, secret: &[u8]) -> Option<Self> {
        let (cipher, hash) = match suite {
            CipherSuite::TLS13_AES_128_GCM_SHA256 => (&aead::AES_128_GCM, hkdf::HKDF_SHA256),
            CipherSuite::TLS13_AES_256_GCM_SHA384 => (&aead::AES_256_GCM, hkdf::HKDF_SHA384),
            CipherSuite::TLS13_CHACHA20_POLY1305_SHA256 => (&aead::CHACHA20_POLY1305, hkdf::HKDF_SHA256),
            _ => return None,
        };
        let secret = Prk::new_less_safe(hash, secret);
        Some(Self {
            key: LessSafeKey::new(UnboundKey::new(cipher, &expand(&secret, b"tls13 key", cipher.key_len())?).ok()?),
            vector: expand(&secret, b"tls13 iv", NONCE_LEN)?.try_into().ok()?,
            finished_bytes: FINISHED_HEADER_BYTES + hash.len(),
        })
    }

    /// The records that are not encrypted come first, and stay as they are.
    fn separate_finished(&self, mut records: &[u8]) -> Option<Vec<u8>> {
        let mut output = Vec::new();
        let mut messages = Vec::new();
        let mut sequence = 0;
        while let Some((header, rest)) = records.split_first_chunk::<HEADER_BYTES>() {
            let (body, rest) = rest.split_at_checked(u16::from_be_bytes([header[3], header[4]]).into())?;
            records = rest;
            if header[0] != ENCRYPTED_RECORD {
                output.extend([header, body].concat());
                continue;
            }
            let mut body = body.to_vec();
            let opened = self.key.open_in_place(self.nonce(sequence), Aad::from(header), &mut body).ok()?;
            messages.extend_from_slice(opened.strip_suffix(&[HANDSHAKE_RECORD])?);
            sequence += 1;
        }
        let (others, finished) = messages.split_at(messages.len().checked_sub(self.finished_bytes)?);
        for (content, sequence) in others.chunks(MOST_RECORD_BYTES).chain([finished]).zip(0..) {
            output.extend(self.seal(content, sequence)?);
        }
        Some(output)
    }

    fn seal(&self, content: &[u8], sequence: u64) -> Option<Vec<u8>> {
        let mut body = [content, &[HANDSHAKE_RECORD]].concat();
        let [high, low] = u16::try_from(body.len() + self.key.algorithm().tag_len()).ok()?.to_be_bytes();
        let header = [ENCRYPTED_RECORD, 3, 3, high, low];
        self.key.seal_in_place_append_tag(self.nonce(sequence), Aad::from(header), &mut body).ok()?;
        Some([&header, &body[..]].concat())
    }

    fn nonce(&self, sequence: u64) -> Nonce {
        let mut nonce = self.vector;
        for (byte, mask) in nonce.iter_mut().rev().zip(sequence.to_le_bytes()) {
            *byte ^= mask;
        }
        Nonce::assume_unique_for_key(nonce)
    }
}

fn expand(secret: &Prk, label: &[u8], len: usize) -> Option<Vec<u8>> {
    struct Length(usize);
    impl KeyType for Length {
        fn len(&self) -> usize {
            self.0
        }
    }
    let mut output = vec![0; len];
    let info = [&(len as u16).to_be_bytes(), &[label.len() as u8][..], label, &[0]];
    secret.expand(&info, Length(len)).and_then(|material| material.fill(&mut output)).ok()?;
    Some(output)
}
