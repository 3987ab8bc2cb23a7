//! Certificate revocation lists.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use rustls::pki_types::CertificateRevocationListDer;
use rustls::pki_types::pem::PemObject;
use webpki::{
    CertRevocationList, ExpirationPolicy, OwnedCertRevocationList, RevocationCheckDepth, RevocationOptions,
    RevocationOptionsBuilder, UnknownStatusPolicy,
};
use x509_cert::certificate::Raw;
use x509_cert::crl::CertificateList;
use x509_cert::der::Decode;

use crate::settings::{RevocationCheck, TlsSettings};

#[derive(Debug)]
pub(super) struct Revocation {
    /// The newest first, because only the first list of an issuer is looked at.
    lists: Vec<CertRevocationList<'static>>,
    check: RevocationCheck,
}

impl Revocation {
    pub(super) fn load(settings: &TlsSettings) -> Result<Option<Self>, String> {
        let check = match (settings.revocation_check, settings.revocation_lists.is_empty()) {
            (None | Some(RevocationCheck::BestEffort), true) => return Ok(None),
            (Some(_), true) => return Err("revocation cannot be checked, as no revocation lists are set".into()),
            (check, false) => check.unwrap_or(RevocationCheck::Chain),
        };
        let mut dated = Vec::new();
        for path in files(settings)? {
            for der in read(&path)? {
                let unusable = || format!("{} is not a revocation list of version 2, with a number", path.display());
                let parsed = CertificateList::<Raw>::from_der(&der).map_err(|_| unusable())?;
                let list = OwnedCertRevocationList::from_der(&der).map_err(|_| unusable())?;
                dated.push((parsed.tbs_cert_list.this_update.to_system_time(), list.into()));
            }
        }
        dated.sort_by_key(|(issued, _)| Reverse(*issued));
        Ok(Some(Self { lists: dated.into_iter().map(|(_, list)| list).collect(), check }))
    }

    pub(super) fn lists(&self) -> Vec<&CertRevocationList<'static>> {
        self.lists.iter().collect()
    }

    pub(super) fn options<'a>(
        &self,
        lists: &'a [&'a CertRevocationList<'a>],
    ) -> Result<Option<RevocationOptions<'a>>, webpki::Error> {
        let options = match (RevocationOptionsBuilder::new(lists), self.check) {
            (Err(_), RevocationCheck::BestEffort) => return Ok(None),
            (Err(_), _) => return Err(webpki::Error::UnknownRevocationStatus),
            (Ok(options), RevocationCheck::BestEffort) => options.with_status_policy(UnknownStatusPolicy::Allow),
            (Ok(options), RevocationCheck::Chain) => options.with_expiration_policy(ExpirationPolicy::Enforce),
            (Ok(options), RevocationCheck::Peer) => {
                options.with_expiration_policy(ExpirationPolicy::Enforce).with_depth(RevocationCheckDepth::EndEntity)
            }
        };
        Ok(Some(options.build()))
    }
}

/// Each file that is named, and from each folder the files that `openssl rehash` would name, such as `1a2b3c4d.r0`.
pub(super) fn files(settings: &TlsSettings) -> Result<Vec<PathBuf>, String> {
    let is_list = |path: &PathBuf| {
        let number = path.extension().and_then(|extension| extension.to_str()?.strip_prefix('r'));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    let mut files = Vec::new();
    for path in &settings.revocation_lists {
        if path.is_dir() {
            files.extend(crate::settings::files_in(path)?.into_iter().filter(is_list));
        } else {
            files.push(path.clone());
        }
    }
    Ok(files)
}

/// Any number in PEM, or one in DER.
fn read(path: &Path) -> Result<Vec<CertificateRevocationListDer<'static>>, String> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let lists: Result<Vec<_>, _> = CertificateRevocationListDer::pem_slice_iter(&bytes).collect();
    let lists = lists.map_err(|_| format!("{} is not valid PEM", path.display()))?;
    Ok(if lists.is_empty() { vec![bytes.into()] } else { lists })
}
