//! Certificate revocation lists.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use leveret_config::text_file;
use rustls::pki_types::CertificateRevocationListDer;
use rustls::pki_types::pem::PemObject;
use webpki::{
    CertRevocationList, ExpirationPolicy, OwnedCertRevocationList, RevocationCheckDepth, RevocationOptions,
    RevocationOptionsBuilder, UnknownStatusPolicy,
};
use x509_cert::certificate::Raw;
use x509_cert::crl::CertificateList;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5280::ID_CE_CRL_NUMBER;

use crate::settings::{RevocationCheck, TlsSettings};

#[derive(Debug)]
struct List {
    issued: SystemTime,
    /// Big-endian, after its length, so that a later one sorts higher.
    number: (usize, Vec<u8>),
    revoked: CertRevocationList<'static>,
}

/// The lists that each file held when it could last be read.
#[derive(Default)]
pub(super) struct ListFiles(BTreeMap<PathBuf, Vec<Arc<List>>>);

impl ListFiles {
    /// Reads every file again. An unusable file keeps its old lists and is reported, and the others are still read.
    pub(super) fn refresh(&mut self, settings: &TlsSettings) -> Result<(), String> {
        let paths = files(settings)?;
        self.0.retain(|path, _| paths.contains(path));
        let mut outcome = Ok(());
        for path in paths {
            match read(&path).and_then(|lists| lists.iter().map(|der| parse(der, &path)).collect()) {
                Ok(lists) => {
                    self.0.insert(path, lists);
                }
                Err(reason) => outcome = Err(reason),
            }
        }
        outcome
    }
}

fn parse(der: &[u8], path: &Path) -> Result<Arc<List>, String> {
    let unusable = || format!("{} is not a revocation list of version 2, with a number", path.display());
    let fields = CertificateList::<Raw>::from_der(der).map_err(|_| unusable())?.tbs_cert_list;
    let revoked = OwnedCertRevocationList::from_der(der).map_err(|_| unusable())?.into();
    let number = fields.crl_extensions.iter().flatten().find(|extension| extension.extn_id == ID_CE_CRL_NUMBER);
    let number = number.map(|extension| extension.extn_value.as_bytes().to_vec()).unwrap_or_default();
    Ok(Arc::new(List { issued: fields.this_update.to_system_time(), number: (number.len(), number), revoked }))
}

#[derive(Debug)]
pub(super) struct Revocation {
    /// The newest first, because only the first list of an issuer is looked at.
    lists: Vec<Arc<List>>,
    check: RevocationCheck,
}

impl Revocation {
    pub(super) fn new(settings: &TlsSettings, files: &ListFiles) -> Result<Option<Self>, String> {
        let check = match (settings.revocation_check, settings.revocation_lists.is_empty()) {
            (None | Some(RevocationCheck::BestEffort), true) => return Ok(None),
            (Some(_), true) => return Err("revocation cannot be checked, as no revocation lists are set".into()),
            (check, false) => check.unwrap_or(RevocationCheck::Chain),
        };
        let mut lists: Vec<_> = files.0.values().flatten().cloned().collect();
        lists.sort_by_key(|list| Reverse((list.issued, list.number.clone())));
        Ok(Some(Self { lists, check }))
    }

    pub(super) fn lists(&self) -> Vec<&CertRevocationList<'static>> {
        self.lists.iter().map(|list| &list.revoked).collect()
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
            files.extend(text_file::files_in(path)?.into_iter().filter(is_list));
        } else {
            files.push(path.clone());
        }
    }
    Ok(files)
}

/// A file holds any number of lists in PEM, or one in DER.
fn read(path: &Path) -> Result<Vec<CertificateRevocationListDer<'static>>, String> {
    let bytes = text_file::read_bytes(path)?;
    let text = text_file::decode_pem(&bytes);
    let lists: Result<Vec<_>, _> = CertificateRevocationListDer::pem_slice_iter(text.as_bytes()).collect();
    let lists = lists.map_err(|_| format!("{} is not valid PEM", path.display()))?;
    Ok(if lists.is_empty() { vec![bytes.into()] } else { lists })
}
