//! Certificates: reading them from PEM files, and what they say about themselves.

use std::path::Path;
use std::time::SystemTime;

use leveret_client::tls::{holds_no_certificate, read_certificates};
use rustls::pki_types::CertificateDer;
use x509_cert::certificate::{CertificateInner, Raw, TbsCertificateInner};
use x509_cert::der::Decode;
use x509_cert::der::oid::{AssociatedOid, ObjectIdentifier};
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, CertificatePolicies, ExtendedKeyUsage, InhibitAnyPolicy, KeyUsage, PolicyConstraints,
    SubjectKeyIdentifier,
};

#[derive(Clone, Debug)]
pub(super) struct Certificate {
    pub(super) der: CertificateDer<'static>,
    parsed: CertificateInner<Raw>,
}

impl Certificate {
    pub(super) fn parse(der: &[u8]) -> Option<Self> {
        Some(Self { parsed: CertificateInner::from_der(der).ok()?, der: der.to_vec().into() })
    }

    pub(super) fn fields(&self) -> &TbsCertificateInner<Raw> {
        self.parsed.tbs_certificate()
    }

    pub(super) fn extension<'a, T: Decode<'a> + AssociatedOid>(&'a self) -> Option<T> {
        let (_is_critical, extension) = self.fields().get_extension().ok()??;
        Some(extension)
    }

    pub(super) fn not_before(&self) -> SystemTime {
        self.fields().validity().not_before.to_system_time()
    }

    pub(super) fn not_after(&self) -> SystemTime {
        self.fields().validity().not_after.to_system_time()
    }

    /// The error names the certificate and the date.
    pub(super) fn check_dates(&self, now: SystemTime) -> Result<(), String> {
        let (fault, date) = if now < self.not_before() {
            ("is not valid until", self.not_before())
        } else if now > self.not_after() {
            ("expired at", self.not_after())
        } else {
            return Ok(());
        };
        Err(format!("the certificate {} {fault} {}", self.brief_subject(), humantime::format_rfc3339_seconds(date)))
    }

    pub(super) fn subject(&self) -> String {
        super::names::distinguished_name(self.fields().subject())
    }

    /// The subject, cut short for the log. Otherwise anyone who can connect could fill the log with a long one.
    pub(super) fn brief_subject(&self) -> String {
        self.subject().chars().take(256).collect()
    }

    /// Goes by names and key identifiers alone. No signature is checked.
    pub(super) fn is_issued_by(&self, issuer: &Self) -> bool {
        let wanted_key = self.extension::<AuthorityKeyIdentifier>().and_then(|identifier| identifier.key_identifier);
        let keys = wanted_key.zip(issuer.extension::<SubjectKeyIdentifier>());
        self.fields().issuer() == issuer.fields().subject() && keys.is_none_or(|(wanted, found)| wanted == found.0)
    }

    pub(super) fn is_root(&self) -> bool {
        self.is_issued_by(self)
    }

    /// A certificate with an extended key usage must also have a key usage that allows a client's handshake.
    pub(super) fn has_key_for_client(&self) -> bool {
        let usage = self.extension::<KeyUsage>().filter(|_| self.extension::<ExtendedKeyUsage>().is_some());
        usage.is_none_or(|usage| usage.digital_signature() || usage.key_agreement())
    }

    pub(super) fn demands_policy(&self) -> bool {
        self.extension::<PolicyConstraints>().is_some_and(|constraints| constraints.require_explicit_policy.is_some())
    }

    pub(super) fn inhibits_any_policy(&self) -> bool {
        self.extension::<InhibitAnyPolicy>().is_some()
    }

    pub(super) fn policies(&self) -> Vec<ObjectIdentifier> {
        let policies = self.extension::<CertificatePolicies>().map(|extension| extension.0).unwrap_or_default();
        policies.iter().map(|policy| policy.policy_identifier).collect()
    }

    pub(super) fn may_sign_certificates(&self) -> bool {
        match self.fields().get_extension::<KeyUsage>() {
            Ok(usage) => usage.is_none_or(|(_is_critical, usage)| usage.key_cert_sign()),
            Err(_) => false,
        }
    }
}

/// `None` stands for a certificate that cannot be parsed. It is an error if none can.
fn read(path: &Path) -> Result<Vec<Option<Certificate>>, String> {
    let certificates = Vec::from_iter(read_certificates(path)?.iter().map(|der| Certificate::parse(der)));
    if certificates.iter().all(Option::is_none) {
        return Err(holds_no_certificate(path));
    }
    Ok(certificates)
}

pub(super) fn read_chain(path: &Path) -> Result<Vec<Certificate>, String> {
    let chain: Option<Vec<_>> = read(path)?.into_iter().collect();
    chain.ok_or_else(|| format!("{} holds a malformed certificate", path.display()))
}

/// A system's whole bundle may be given, so an odd certificate in it is passed over, and not trusted.
pub(super) fn read_authorities(path: &Path) -> Result<Vec<Certificate>, String> {
    Ok(read(path)?.into_iter().flatten().collect())
}
