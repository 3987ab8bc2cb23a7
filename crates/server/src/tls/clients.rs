//! Clients' certificates: verifying them, and the user that one names.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};
use tokio_util::either::Either;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use super::Stream;
use crate::settings::CertificateName;

/// `None` unless the client has shown a certificate, which was then verified, and it has a name of this kind.
pub(crate) fn user_name(stream: &Stream, kind: CertificateName) -> Option<String> {
    let Either::Right(tls) = stream else { return None };
    let certificate = Certificate::from_der(tls.get_ref().1.peer_certificates()?.first()?).ok()?;
    let certificate = certificate.tbs_certificate();
    match kind {
        CertificateName::DistinguishedName => Some(certificate.subject().to_string()),
        CertificateName::CommonName => certificate.subject().common_name().ok()?.map(Into::into),
        _ => {
            let (_is_critical, SubjectAltName(names)) = certificate.get_extension().ok()??;
            names.into_iter().find_map(|name| match (kind, name) {
                (CertificateName::Dns, GeneralName::DnsName(name))
                | (CertificateName::Email, GeneralName::Rfc822Name(name))
                | (CertificateName::Uri, GeneralName::UniformResourceIdentifier(name)) => Some(name.to_string()),
                _ => None,
            })
        }
    }
}

pub(super) fn verifier(
    roots: RootCertStore,
    is_required: bool,
    depth: Option<usize>,
) -> Result<Arc<dyn ClientCertVerifier>, String> {
    let builder = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), super::provider());
    let builder = if is_required { builder } else { builder.allow_unauthenticated() };
    let verifier = builder.build().map_err(|error| error.to_string())?;
    Ok(Arc::new(WithinDepth { verifier, depth: depth.unwrap_or(usize::MAX) }))
}

/// Bounds a chain's length by showing the verifier no more than `depth` of its intermediate certificates.
#[derive(Debug)]
struct WithinDepth {
    verifier: Arc<dyn ClientCertVerifier>,
    depth: usize,
}

impl ClientCertVerifier for WithinDepth {
    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verifier.verify_client_cert(certificate, intermediates.get(..self.depth).unwrap_or(intermediates), now)
    }

    fn client_auth_mandatory(&self) -> bool {
        self.verifier.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.verifier.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verifier.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verifier.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.verifier.supported_verify_schemes()
    }
}
