//! The settings of a TLS listener.

use std::path::PathBuf;

use serde::Deserialize;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TlsSettings {
    pub(crate) certificate: Option<PathBuf>,
    /// `None` if it is in the certificate's file.
    pub(crate) key: Option<PathBuf>,
    /// Opens an encrypted key.
    pub(crate) password: Option<String>,
    /// The authorities that sign clients' certificates. They also complete the listener's own chain.
    pub(crate) client_ca: Option<PathBuf>,
    pub(super) client_certificates: Option<ClientCertificates>,
    /// The most intermediate certificates that a client's chain may have.
    pub(crate) depth: Option<usize>,
    /// Whether a chain must end in a root, as RabbitMQ demands. Otherwise a certificate in `client_ca` whose issuer is
    /// not there is trusted in its own right.
    #[serde(skip)]
    pub(crate) needs_root: bool,
    /// Files, or folders of them.
    pub(crate) revocation_lists: Vec<PathBuf>,
    /// `None` to check the whole chain if there are `revocation_lists`.
    pub(crate) revocation_check: Option<RevocationCheck>,
    /// Empty for all, as are `ciphers` and `groups`.
    pub(crate) versions: Vec<TlsVersion>,
    pub(crate) ciphers: Vec<String>,
    pub(crate) groups: Vec<String>,
    pub(crate) prefer_own_cipher_order: bool,
}

impl TlsSettings {
    pub(crate) fn client_certificates(&self) -> ClientCertificates {
        let usual = if self.client_ca.is_some() { ClientCertificates::Required } else { ClientCertificates::Ignored };
        self.client_certificates.unwrap_or(usual)
    }

    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let files = [&mut self.certificate, &mut self.key, &mut self.client_ca];
        files.into_iter().flatten().chain(&mut self.revocation_lists)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ClientCertificates {
    Ignored,
    Optional,
    Required,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RevocationCheck {
    /// Every certificate but the root needs a current list from its issuer.
    Chain,
    /// Only the client's own does.
    Peer,
    /// A certificate is refused only if a list names it.
    BestEffort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) enum TlsVersion {
    #[serde(rename = "1.2")]
    Tls12,
    #[serde(rename = "1.3")]
    Tls13,
}
