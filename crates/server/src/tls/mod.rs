//! TLS for listeners. Its files are watched, so a renewed certificate is served without a restart.

mod clients;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

pub(crate) use self::clients::user_name;
use crate::Failure;
use crate::settings::{ClientCertificates, TlsSettings, TlsVersion};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// One type for both kinds, so that the code of a connection is compiled once. A plain one stays small.
pub(crate) type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub(crate) struct Tls {
    settings: TlsSettings,
    /// What the files held when they were last looked at. Their times would miss a swapped link.
    seen: RwLock<Vec<Option<Vec<u8>>>>,
    config: RwLock<Arc<ServerConfig>>,
}

impl Tls {
    pub(crate) fn load(settings: &TlsSettings) -> Result<Arc<Self>, String> {
        let (seen, config) = (contents(settings).into(), server_config(settings)?.into());
        Ok(Arc::new(Self { settings: settings.clone(), seen, config }))
    }

    pub(crate) async fn watch(self: Arc<Self>) {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let tls = self.clone();
            let _ = tokio::task::spawn_blocking(move || tls.reload()).await;
        }
    }

    fn reload(&self) {
        let now = contents(&self.settings);
        if std::mem::replace(&mut *self.seen.write(), now.clone()) == now {
            return;
        }
        match server_config(&self.settings) {
            Ok(config) => {
                *self.config.write() = config;
                tracing::info!(
                    certificate = self.settings.certificate.as_deref().and_then(Path::to_str),
                    "TLS reloaded"
                );
            }
            Err(reason) => tracing::warn!(reason, "TLS not reloaded; the old certificates stay in use"),
        }
    }
}

/// Does the handshake, if there is `tls`. `None` if the peer closed without a byte, as health checks do.
pub(crate) async fn accept(stream: TcpStream, tls: Option<Arc<Tls>>, deadline: Instant) -> io::Result<Option<Stream>> {
    let Some(tls) = tls else { return Ok(Some(Either::Left(stream))) };
    let acceptor = TlsAcceptor::from(tls.config.read().clone());
    let handshake = async {
        Ok(match stream.peek(&mut [0]).await? {
            0 => None,
            _ => Some(Either::Right(Box::new(acceptor.accept(stream).await?))),
        })
    };
    Box::pin(timeout_at(deadline, handshake)).await.unwrap_or_else(|_| Err(io::Error::other("it timed out")))
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds in a fraction of the time")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn contents(settings: &TlsSettings) -> Vec<Option<Vec<u8>>> {
    [&settings.certificate, &settings.key, &settings.client_ca].map(|path| std::fs::read(path.as_ref()?).ok()).into()
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(format!("{} holds no PEM certificate", path.display())),
        found => found.map_err(|error| format!("cannot read {}: {error}", path.display())),
    }
}

fn authorities(path: &Path) -> Result<RootCertStore, String> {
    let mut roots = RootCertStore::empty();
    let added = certificates(path)?.into_iter().try_for_each(|certificate| roots.add(certificate));
    added.map(|()| roots).map_err(|error| format!("cannot use {}: {error}", path.display()))
}

/// For the commands that connect to a broker. Without a `ca_file`, they trust the system's authorities.
pub(crate) fn client_config(ca_file: Option<&Path>) -> Result<Arc<ClientConfig>, Failure> {
    let roots = ca_file.map(authorities).transpose()?.unwrap_or_else(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots
    });
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
}

fn server_config(settings: &TlsSettings) -> Result<Arc<ServerConfig>, String> {
    let certificate = settings.certificate.as_deref().ok_or("no certificate is set")?;
    let key_path = settings.key.as_deref().unwrap_or(certificate);
    let chain = certificates(certificate)?;
    let key = PrivateKeyDer::from_pem_file(key_path).map_err(|error| match error {
        pem::Error::Io(error) => format!("cannot read {}: {error}", key_path.display()),
        // The parser's own errors quote the file.
        _ => format!("{} holds no PEM private key, or an encrypted one", key_path.display()),
    })?;
    let verifier = match (settings.client_certificates, &settings.client_ca) {
        (Some(ClientCertificates::Ignored), _) | (None, None) => WebPkiClientVerifier::no_client_auth(),
        (Some(_), None) => return Err("client certificates cannot be verified, as no CA file is set".into()),
        (demand, Some(path)) => {
            clients::verifier(authorities(path)?, demand != Some(ClientCertificates::Optional), settings.depth)?
        }
    };
    let versions = settings.versions.iter().map(|version| match version {
        TlsVersion::Tls12 => &rustls::version::TLS12,
        TlsVersion::Tls13 => &rustls::version::TLS13,
    });
    let versions =
        if settings.versions.is_empty() { rustls::DEFAULT_VERSIONS.into() } else { Vec::from_iter(versions) };
    ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&versions)
        .and_then(|builder| builder.with_client_cert_verifier(verifier).with_single_cert(chain, key))
        .map(Arc::new)
        .map_err(|error| format!("cannot use {} with the key {}: {error}", certificate.display(), key_path.display()))
}
