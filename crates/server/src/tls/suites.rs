//! Which versions, cipher suites and key exchanges a listener agrees to.

use leveret_client::tls::{crypto_provider, suite_names};
use rustls::{ConfigBuilder, ServerConfig, WantsVerifier};

use crate::settings::{TlsSettings, TlsVersion};

/// The settings may list ciphers and groups that Leveret lacks. Those that they leave out are never used.
pub(super) fn builder(settings: &TlsSettings) -> Result<ConfigBuilder<ServerConfig, WantsVerifier>, String> {
    let mut provider = crypto_provider();
    provider.cipher_suites =
        choose("ciphers", &settings.ciphers, &provider.cipher_suites, |suite| suite_names(suite.suite()))?;
    let group_names =
        |group: &&dyn rustls::crypto::SupportedKxGroup| Vec::from_iter(group.name().as_str().map(Into::into));
    provider.kx_groups = choose("groups", &settings.groups, &provider.kx_groups, group_names)?;

    let versions = [(TlsVersion::Tls13, &rustls::version::TLS13), (TlsVersion::Tls12, &rustls::version::TLS12)];
    let allowed =
        versions.iter().filter(|(version, _)| settings.versions.is_empty() || settings.versions.contains(version));
    let allowed: Vec<_> = allowed.map(|(_, version)| *version).collect();
    let builder = ServerConfig::builder_with_provider(provider.into()).with_protocol_versions(&allowed);
    builder.map_err(|_| "none of the ciphers suits the versions of TLS that are allowed".into())
}

/// Those of `available` that `listed` names, in its order. An empty list stands for all.
fn choose<T: Copy>(
    what: &str,
    listed: &[String],
    available: &[T],
    names: impl Fn(&T) -> Vec<String>,
) -> Result<Vec<T>, String> {
    if listed.is_empty() {
        return Ok(available.into());
    }
    let is_called = |item: &T, wanted: &str| names(item).iter().any(|name| name.eq_ignore_ascii_case(wanted));
    let position = |item: &T| listed.iter().position(|wanted| is_called(item, wanted));
    let mut chosen: Vec<T> = available.iter().filter(|item| position(item).is_some()).copied().collect();
    chosen.sort_by_key(position);
    if chosen.is_empty() {
        let names: Vec<_> = available.iter().filter_map(|item| names(item).pop()).collect();
        return Err(format!("Leveret has none of the {what} that are listed; it has {}", names.join(", ")));
    }
    Ok(chosen)
}
