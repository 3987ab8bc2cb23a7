//! A listener's TLS configuration. Its files are watched, so a renewal takes effect without a restart.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use leveret_management::Certificates;
use parking_lot::{Mutex, RwLock};
use rustls::ServerConfig;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::SingleCertAndKey;
use tokio::signal::unix::Signal;

use super::certificate::{Certificate, read_authorities};
use super::identity::Identity;
use super::revocation::ListFiles;
use super::verifier::Verifier;
use super::{revocation, suites};
use crate::settings::{ClientCertificates, TlsSettings};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Tls {
    /// As the HTTP API names it.
    protocol: &'static str,
    /// Where the API learns when the certificates expire.
    in_use: Arc<Certificates>,
    settings: TlsSettings,
    config: RwLock<Arc<ServerConfig>>,
    loaded: Mutex<Loaded>,
}

struct Loaded {
    identity: Identity,
    authorities: Vec<Certificate>,
    lists: ListFiles,
    /// A hash of the files' contents when they were last checked. Modification times would miss a swapped symlink.
    fingerprint: u64,
    /// When a certificate that was passed over becomes valid.
    retry_at: Option<SystemTime>,
}

impl Tls {
    pub(crate) fn load(
        protocol: &'static str,
        settings: &TlsSettings,
        in_use: Arc<Certificates>,
    ) -> Result<Arc<Self>, String> {
        let fingerprint = fingerprint(settings);
        let authorities = authorities(settings)?;
        let identity = Identity::load(settings, &authorities)?;
        // The other listeners still serve, and a renewal is picked up without a restart.
        if let Err(reason) = identity.check_dates(SystemTime::now()) {
            tracing::warn!(protocol, reason, "clients that verify this listener will refuse it");
        }
        let mut lists = ListFiles::default();
        if settings.client_certificates() != ClientCertificates::Ignored {
            lists.refresh(settings)?;
        }
        let config = RwLock::new(server_config(settings, &identity, &authorities, &lists)?);
        let loaded = Mutex::new(Loaded { identity, authorities, lists, fingerprint, retry_at: None });
        let tls = Self { protocol, in_use, settings: settings.clone(), config, loaded };
        tls.report(&tls.loaded.lock());
        Ok(tls.into())
    }

    fn report(&self, loaded: &Loaded) {
        let files = [
            (&self.settings.certificate, loaded.identity.chain(), false),
            (&self.settings.client_ca, &loaded.authorities[..], true),
        ];
        let certificates = files.into_iter().flat_map(|(file, certificates, is_authority)| {
            certificates.iter().map(move |certificate| leveret_management::Certificate {
                file: file.clone().unwrap_or_default(),
                is_authority,
                expires_at: certificate.not_after(),
            })
        });
        self.in_use.set(self.protocol, certificates.collect());
    }

    pub(super) fn config(&self) -> Arc<ServerConfig> {
        self.config.read().clone()
    }

    pub(crate) async fn watch(self: Arc<Self>, mut hangup: Signal) {
        loop {
            let is_asked = tokio::time::timeout(WATCH_INTERVAL, hangup.recv()).await.is_ok();
            let tls = self.clone();
            let _ = tokio::task::spawn_blocking(move || tls.look_at_files(is_asked)).await;
        }
    }

    fn look_at_files(&self, is_asked: bool) {
        let mut loaded = self.loaded.lock();
        let fingerprint = fingerprint(&self.settings);
        let is_due = loaded.retry_at.is_some_and(|time| time <= SystemTime::now());
        if !is_asked && !is_due && fingerprint == loaded.fingerprint {
            return;
        }
        loaded.fingerprint = fingerprint;
        loaded.retry_at = None;
        let protocol = self.protocol;
        let outcome = self.reload(&mut loaded);
        self.report(&loaded);
        match outcome {
            Ok(()) => tracing::info!(protocol, certificate = loaded.identity.chain()[0].subject(), "TLS reloaded"),
            Err(reason) => tracing::warn!(protocol, reason, "TLS not reloaded; the old certificates stay in use"),
        }
    }

    /// For a file that is unusable, its last good contents stay in use. Changes in the other files still take effect.
    fn reload(&self, loaded: &mut Loaded) -> Result<(), String> {
        let trusted = authorities(&self.settings);
        let authorities = trusted.clone().unwrap_or_else(|_| loaded.authorities.clone());
        let renewal = self.renew(loaded, &authorities);
        let revocations = loaded.lists.refresh(&self.settings);
        let config = server_config(&self.settings, &loaded.identity, &authorities, &loaded.lists);
        let mut current = self.config.write();
        match &config {
            Ok(config) => {
                *current = config.clone();
                loaded.authorities = authorities;
            }
            Err(_) => Arc::make_mut(&mut current).cert_resolver = resolver(&loaded.identity),
        }
        trusted.and(renewal).and(revocations).and(config.map(drop))
    }

    fn renew(&self, loaded: &mut Loaded, authorities: &[Certificate]) -> Result<(), String> {
        let identity = Identity::load(&self.settings, authorities)?;
        let now = SystemTime::now();
        if let Err(reason) = identity.check_can_replace(&loaded.identity, now) {
            loaded.retry_at = identity.chain().iter().map(Certificate::not_before).filter(|start| *start > now).max();
            return Err(reason);
        }
        loaded.identity = identity;
        Ok(())
    }
}

fn fingerprint(settings: &TlsSettings) -> u64 {
    let lists = revocation::files(settings).unwrap_or_default();
    let mut hasher = DefaultHasher::new();
    for path in [&settings.certificate, &settings.key, &settings.client_ca].into_iter().flatten().chain(&lists) {
        std::fs::read(path).ok().hash(&mut hasher);
    }
    hasher.finish()
}

fn authorities(settings: &TlsSettings) -> Result<Vec<Certificate>, String> {
    settings.client_ca.as_deref().map_or(Ok(Vec::new()), read_authorities)
}

fn resolver(identity: &Identity) -> Arc<SingleCertAndKey> {
    Arc::new(identity.key.clone().into())
}

fn server_config(
    settings: &TlsSettings,
    identity: &Identity,
    authorities: &[Certificate],
    lists: &ListFiles,
) -> Result<Arc<ServerConfig>, String> {
    let verifier = match settings.client_certificates() {
        ClientCertificates::Ignored => WebPkiClientVerifier::no_client_auth(),
        _ => Arc::new(Verifier::new(settings, authorities, lists)?),
    };
    let builder = suites::builder(settings)?.with_client_cert_verifier(verifier);
    let mut config = builder.with_cert_resolver(resolver(identity));
    config.ignore_client_order = settings.prefer_own_cipher_order;
    // A resumed session shows no certificate, so it would outlive the expiry of the one that it began with.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config.into())
}
