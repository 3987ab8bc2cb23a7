//! The settings that decide who gets in.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use leveret_core::{FirstUser, Name, Permission};
use serde::Deserialize;

pub(super) const GUEST: &str = "guest";

/// What the sources have said about users, each perhaps a part.
#[derive(Default)]
pub(super) struct Users {
    pub(super) name: Option<String>,
    pub(super) password: Option<String>,
    pub(super) tags: Option<BTreeSet<String>>,
    pub(super) permission: Option<Permission>,
    /// Whether each of these may log in only over loopback.
    pub(super) loopback: BTreeMap<String, bool>,
}

impl Users {
    pub(super) fn default_tags() -> BTreeSet<String> {
        ["administrator".into()].into()
    }

    /// The first user, and those who may log in only over loopback.
    pub(super) fn resolve(mut self) -> Result<(Option<FirstUser>, Option<Vec<Name>>), String> {
        let is_named = self.name.is_some() || self.password.is_some();
        let name = self.name.unwrap_or_else(|| GUEST.into());
        let password = match self.password.filter(|password| !password.is_empty()) {
            Some(password) => password,
            None if !is_named => GUEST.into(),
            None => {
                return Err(format!(
                    "the user {name:?} is named without a password: set RABBITMQ_DEFAULT_PASS, or default_pass"
                ));
            }
        };
        let is_configured = is_named || self.tags.is_some() || self.permission.is_some();
        // A list takes the place of the rule for the built-in guest, and so does making guest the first user. Neither
        // may let guest in from elsewhere as a side effect.
        if (!self.loopback.is_empty() || is_configured && !is_named) && !(is_named && name == GUEST) {
            self.loopback.entry(GUEST.into()).or_insert(true);
        }
        let loopback_only = self.loopback.iter().filter(|(_, is_only)| **is_only).map(|(name, _)| name.as_str().into());
        let first_user = FirstUser {
            name,
            password,
            tags: self.tags.unwrap_or_else(Self::default_tags).into_iter().collect(),
            permission: self.permission.unwrap_or_else(Permission::full),
        };
        Ok((is_configured.then_some(first_user), (!self.loopback.is_empty()).then(|| loopback_only.collect())))
    }
}

/// The ways in which an AMQP client may log in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mechanisms {
    pub(crate) plain: bool,
    pub(crate) amqplain: bool,
    pub(crate) external: bool,
    pub(crate) certificate_name: CertificateName,
}

impl Default for Mechanisms {
    fn default() -> Self {
        Self { plain: true, amqplain: true, external: false, certificate_name: CertificateName::DistinguishedName }
    }
}

/// The part of a client's certificate that is its user name. The last three are the first alternative name of that kind.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CertificateName {
    DistinguishedName,
    CommonName,
    Dns,
    Email,
    Uri,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TlsSettings {
    pub(crate) certificate: Option<PathBuf>,
    /// `None` if it is in the certificate's file.
    pub(crate) key: Option<PathBuf>,
    /// The authorities that sign clients' certificates.
    pub(crate) client_ca: Option<PathBuf>,
    /// `None` to require them if there is a `client_ca`.
    pub(crate) client_certificates: Option<ClientCertificates>,
    /// The most intermediate certificates that a client's chain may have.
    pub(crate) depth: Option<usize>,
    /// Empty for all.
    pub(crate) versions: Vec<TlsVersion>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ClientCertificates {
    Ignored,
    Optional,
    Required,
}

#[derive(Clone, Copy, Deserialize)]
pub(crate) enum TlsVersion {
    #[serde(rename = "1.2")]
    Tls12,
    #[serde(rename = "1.3")]
    Tls13,
}
