//! What a listener shows its clients: a chain of certificates, and the key of the first.

use std::sync::Arc;
use std::time::SystemTime;

use leveret_client::tls::crypto_provider;
use rustls::sign::CertifiedKey;
use x509_cert::der::Encode;

use super::certificate::{self, Certificate};
use super::key;
use crate::settings::TlsSettings;

#[derive(Clone)]
pub(super) struct Identity {
    /// Never empty.
    chain: Vec<Certificate>,
    pub(super) key: Arc<CertifiedKey>,
}

impl Identity {
    pub(super) fn load(settings: &TlsSettings, authorities: &[Certificate]) -> Result<Self, String> {
        let path = settings.certificate.as_deref().ok_or("no certificate is set")?;
        let key_path = settings.key.as_deref().unwrap_or(path);
        let mut chain = certificate::read_chain(path)?;
        complete(&mut chain, authorities);

        let key = key::read(key_path, settings.password.as_deref())?;
        let key = crypto_provider().key_provider.load_private_key(key).map_err(|_| {
            format!("the key in {} is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519", key_path.display())
        })?;
        // rustls has this check too, but only for certificates of version 3.
        let certified = chain[0].fields().subject_public_key_info().to_der().map_err(|error| error.to_string())?;
        if key.public_key().is_some_and(|public_key| *public_key != *certified) {
            return Err(format!("the key in {} is not that of {}", key_path.display(), path.display()));
        }
        let key = CertifiedKey::new(chain.iter().map(|certificate| certificate.der.clone()).collect(), key);
        Ok(Self { chain, key: key.into() })
    }

    pub(super) fn chain(&self) -> &[Certificate] {
        &self.chain
    }

    pub(super) fn check_dates(&self, now: SystemTime) -> Result<(), String> {
        self.chain.iter().try_for_each(|certificate| certificate.check_dates(now))
    }

    /// Fails if clients that take `current` would refuse this one for its dates.
    pub(super) fn check_can_replace(&self, current: &Self, now: SystemTime) -> Result<(), String> {
        if current.check_dates(now).is_ok() {
            self.check_dates(now)
        } else if current.chain[0].check_dates(now).is_ok() {
            // Clients may have another way to a root than through the lapsed part of a chain.
            self.chain[0].check_dates(now)
        } else {
            Ok(())
        }
    }
}

/// Adds the intermediate certificates that the chain lacks. A client has no use for the root.
fn complete(chain: &mut Vec<Certificate>, authorities: &[Certificate]) {
    let now = SystemTime::now();
    while let Some(last) = chain.last().filter(|last| !last.is_root()) {
        let is_new = |candidate: &&Certificate| chain.iter().all(|present| present.der != candidate.der);
        let issuers = authorities.iter().filter(|candidate| last.is_issued_by(candidate)).filter(is_new);
        match issuers.max_by_key(|issuer| (issuer.check_dates(now).is_ok(), issuer.is_root(), issuer.not_after())) {
            Some(issuer) if !issuer.is_root() => chain.push(issuer.clone()),
            _ => break,
        }
    }
}
