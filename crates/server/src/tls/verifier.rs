//! Decides whether a client's certificate lets it in.
//!
//! rustls's own verifier trusts every certificate in the CA file for ever. Here, as in RabbitMQ, only a root ends a
//! chain, the file's other certificates merely help to build one, and the dates of all of them count.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use leveret_client::tls::crypto_provider;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, SignatureVerificationAlgorithm, TrustAnchor, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme};
use webpki::{EndEntityCert, KeyUsage, VerifiedPath};
use x509_cert::der::Encode;
use x509_cert::der::oid::db::rfc5280::ANY_POLICY;

use super::certificate::Certificate;
use super::constraints;
use super::lenient::{StandIn, StandIns};
use super::revocation::{ListFiles, Revocation};
use crate::Failure;
use crate::settings::{ClientCertificates, TlsSettings};

/// The most intermediate certificates of a client's that are looked at.
const MOST_SENT: usize = 16;

#[derive(Debug)]
pub(super) struct Verifier {
    anchors: Vec<TrustAnchor<'static>>,
    /// What each of `anchors` was made from.
    roots: Vec<Certificate>,
    intermediates: Vec<CertificateDer<'static>>,
    /// Helps a client to choose among its certificates.
    hints: Vec<DistinguishedName>,
    revocation: Option<Revocation>,
    algorithms: WebPkiSupportedAlgorithms,
    depth: usize,
    is_required: bool,
    needs_root: bool,
}

impl Verifier {
    pub(super) fn new(settings: &TlsSettings, authorities: &[Certificate], lists: &ListFiles) -> Result<Self, String> {
        if authorities.is_empty() {
            return Err("client certificates cannot be verified, as no CA file is set".into());
        }
        let mut verifier = Self {
            anchors: Vec::new(),
            roots: Vec::new(),
            intermediates: Vec::new(),
            hints: Vec::new(),
            revocation: Revocation::new(settings, lists)?,
            algorithms: crypto_provider().signature_verification_algorithms,
            depth: settings.depth.unwrap_or(usize::MAX),
            is_required: settings.client_certificates() == ClientCertificates::Required,
            needs_root: settings.needs_root,
        };
        for authority in authorities {
            let has_issuer = || authorities.iter().any(|issuer| authority.is_issued_by(issuer));
            if !authority.is_root() && (settings.needs_root || has_issuer()) {
                verifier.intermediates.push(authority.der.clone());
            } else if let Ok(anchor) = webpki::anchor_from_trusted_cert(&authority.der) {
                verifier.anchors.push(anchor.to_owned());
                verifier.roots.push(authority.clone());
            }
            verifier.hints.extend(authority.fields().subject().to_der().map(DistinguishedName::from));
        }
        Ok(verifier)
    }

    fn verify(&self, client: &Certificate, sent: &[CertificateDer<'_>], now: UnixTime) -> Result<(), Error> {
        let refusal = |reason: &str| {
            let reason: Failure = format!("{} is refused: {reason}", client.brief_subject()).into();
            Error::from(CertificateError::Other(OtherError(Arc::from(reason))))
        };
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(now.as_secs());
        client.check_dates(time).map_err(|reason| refusal(&reason))?;
        if self.needs_root && client.is_root() {
            return Err(refusal("it has signed itself"));
        }
        if !client.has_key_for_client() {
            return Err(refusal("its key usage lacks digitalSignature"));
        }

        let intermediates = self.intermediates.iter().chain(sent.iter().take(MOST_SENT)).map(|der| &der[..]);
        let stand_ins = StandIns::new(&client.der, intermediates).map_err(|_| CertificateError::BadEncoding)?;
        let adapted: Vec<_> = self.algorithms.all.iter().map(|algorithm| stand_ins.adapt(*algorithm)).collect();
        let algorithms: Vec<_> = adapted.iter().map(|adapted| adapted as &dyn SignatureVerificationAlgorithm).collect();
        let intermediates = stand_ins.intermediates();
        let lists = self.revocation.as_ref().map(Revocation::lists).unwrap_or_default();
        // `webpki` goes on to other paths after one is turned down, and has no error that could say why it was.
        let turned_down = RefCell::new(None);
        let check_path = |path: &VerifiedPath<'_>| {
            self.check_path(client, path, &stand_ins, time).map_err(|reason| {
                turned_down.replace(Some(reason));
                webpki::Error::UnknownIssuer
            })
        };
        let verify = || {
            let revocation =
                self.revocation.as_ref().map(|revocation| revocation.options(&lists)).transpose()?.flatten();
            let usage = KeyUsage::client_auth();
            EndEntityCert::try_from(&stand_ins.client.der)?
                .verify_for_usage(&algorithms, &self.anchors, &intermediates, now, usage, revocation, Some(&check_path))
                .map(drop)
        };
        verify().map_err(|error| refusal(&turned_down.take().unwrap_or_else(|| describe(error))))
    }

    /// What `webpki` leaves unchecked.
    fn check_path(
        &self,
        client: &Certificate,
        path: &VerifiedPath<'_>,
        stand_ins: &StandIns,
        now: SystemTime,
    ) -> Result<(), String> {
        let intermediates: Option<Vec<_>> =
            path.intermediate_certificates().map(|authority| stand_ins.original_of(&authority.der())).collect();
        let intermediates = intermediates.ok_or("an intermediate certificate in its chain is malformed")?;
        if intermediates.len() > self.depth {
            return Err(format!("its chain has more intermediate certificates than the depth of {}", self.depth));
        }
        if !intermediates.iter().all(|authority| authority.may_sign_certificates()) {
            return Err("an intermediate certificate in its chain may not sign certificates".into());
        }
        // The path runs from the client's issuer up, and an authority's constraints bind all below it.
        for (index, authority) in intermediates.iter().enumerate() {
            if ![client].iter().chain(&intermediates[..index]).all(|holder| constraints::permits(authority, holder)) {
                return Err("a name in its chain breaks the name constraints of an intermediate certificate".into());
            }
        }
        let takes_any_policy = !intermediates.iter().any(|authority| authority.inhibits_any_policy());
        let is_shared = |policy| {
            let allows = |allowed: &_| *allowed == policy || takes_any_policy && *allowed == ANY_POLICY;
            intermediates.iter().all(|authority| authority.policies().iter().any(allows))
        };
        if intermediates.iter().any(|authority| authority.demands_policy())
            && !client.policies().into_iter().any(is_shared)
        {
            return Err("its chain demands a certificate policy, and has none in common".into());
        }
        // A renewed root makes an equal anchor, so this goes by which one it is.
        let mut roots = self.anchors.iter().zip(&self.roots);
        let (_, root) = roots.find(|(anchor, _)| std::ptr::eq(*anchor, path.anchor())).ok_or("its root is unknown")?;
        root.check_dates(now)
    }
}

fn stand_in(certificate: &[u8]) -> Result<StandIn, Error> {
    StandIn::of_client(certificate).map_err(|_| CertificateError::BadEncoding.into())
}

fn describe(error: webpki::Error) -> String {
    use webpki::Error::*;
    match error {
        UnknownIssuer => "its chain does not lead to a root in the CA file".into(),
        CertExpired { .. } => "an intermediate certificate in its chain has expired".into(),
        CertNotValidYet { .. } => "an intermediate certificate in its chain is not valid yet".into(),
        CertRevoked => "it, or a certificate in its chain, is revoked".into(),
        UnknownRevocationStatus => "an issuer in its chain has no revocation list".into(),
        CrlExpired { .. } => "the revocation list of an issuer in its chain has expired".into(),
        RequiredEkuNotFoundContext(_) => "its extended key usage lacks clientAuth".into(),
        other => other.to_string(),
    }
}

impl ClientCertVerifier for Verifier {
    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let client = Certificate::parse(certificate).ok_or(CertificateError::BadEncoding)?;
        self.verify(&client, intermediates, now).map(|()| ClientCertVerified::assertion())
    }

    fn client_auth_mandatory(&self) -> bool {
        self.is_required
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.hints
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, &stand_in(certificate)?.der, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, &stand_in(certificate)?.der, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
