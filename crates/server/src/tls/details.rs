//! What a connection's handshake settled, in the words in which RabbitMQ's API shows it.

use humantime::format_rfc3339_seconds;
use leveret_core::runtime::client::{PeerCertificate, TlsDetails};
use rustls::ProtocolVersion;
use tokio_util::either::Either;

use super::Stream;
use super::certificate::Certificate;
use super::names::distinguished_name;

/// `None` for a plain connection.
pub(crate) fn details(stream: &Stream) -> Option<TlsDetails> {
    let Either::Right(tls) = stream else { return None };
    let (_, connection) = tls.get_ref();
    let is_latest = connection.protocol_version()? == ProtocolVersion::TLSv1_3;
    // Such as TLS13_AES_256_GCM_SHA384 or TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384.
    let suite = connection.negotiated_cipher_suite()?.suite().as_str()?.to_lowercase();
    let (_prefix, rest) = suite.split_once('_')?;
    let (rest, _hash) = rest.rsplit_once('_')?;
    let (key_exchange, cipher) = rest.split_once("_with_").unwrap_or(("any", rest));
    let certificate = connection.peer_certificates().and_then(|chain| Certificate::parse(chain.first()?));
    Some(TlsDetails {
        protocol: if is_latest { "tlsv1.3" } else { "tlsv1.2" }.into(),
        key_exchange: key_exchange.into(),
        cipher: cipher.into(),
        hash: "aead".into(),
        peer_certificate: certificate.as_ref().map(describe),
    })
}

fn describe(certificate: &Certificate) -> PeerCertificate {
    let [start, end] = [certificate.not_before(), certificate.not_after()].map(format_rfc3339_seconds);
    PeerCertificate {
        subject: certificate.subject(),
        issuer: distinguished_name(certificate.fields().issuer()),
        validity: format!("{start} - {end}"),
    }
}
