//! Which versions, cipher suites and key exchanges a listener agrees to.

use rustls::crypto::CryptoProvider;
use rustls::{CipherSuite, ConfigBuilder, ServerConfig, WantsVerifier};

use crate::settings::{TlsSettings, TlsVersion};

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds in a fraction of the time")]
pub(super) fn all() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A list may name more than there is here. What it leaves out is never used.
pub(super) fn builder(settings: &TlsSettings) -> Result<ConfigBuilder<ServerConfig, WantsVerifier>, String> {
    let mut provider = all();
    provider.cipher_suites = choose("ciphers", &settings.ciphers, &provider.cipher_suites, |own| names(own.suite()))?;
    let group_names = |own: &&dyn rustls::crypto::SupportedKxGroup| Vec::from_iter(own.name().as_str().map(Into::into));
    provider.kx_groups = choose("groups", &settings.groups, &provider.kx_groups, group_names)?;

    let versions = [(TlsVersion::Tls13, &rustls::version::TLS13), (TlsVersion::Tls12, &rustls::version::TLS12)];
    let allowed = versions.iter().filter(|(own, _)| settings.versions.is_empty() || settings.versions.contains(own));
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
    let position = |own: &T| listed.iter().position(|name| names(own).iter().any(|own| own.eq_ignore_ascii_case(name)));
    let mut chosen: Vec<T> = available.iter().filter(|own| position(own).is_some()).copied().collect();
    chosen.sort_by_key(position);
    if chosen.is_empty() {
        let names: Vec<_> = available.iter().filter_map(|own| names(own).pop()).collect();
        return Err(format!("Leveret has none of the {what} that are listed; it has {}", names.join(", ")));
    }
    Ok(chosen)
}

/// As OpenSSL names them.
pub(crate) fn cipher_suite_names() -> Vec<String> {
    all().cipher_suites.iter().filter_map(|own| names(own.suite()).pop()).collect()
}

/// The standard name of a suite, and OpenSSL's if that differs.
fn names(suite: CipherSuite) -> Vec<String> {
    let own = suite.as_str().unwrap_or_default();
    if let Some(rest) = own.strip_prefix("TLS13_") {
        return vec![format!("TLS_{rest}")];
    }
    let short = own.trim_start_matches("TLS_").replace("_WITH", "").replace("AES_", "AES");
    vec![own.into(), short.replace("POLY1305_SHA256", "POLY1305").replace('_', "-")]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suite_has_its_standard_name_and_that_of_openssl() {
        assert_eq!(names(CipherSuite::TLS13_AES_256_GCM_SHA384), ["TLS_AES_256_GCM_SHA384"]);
        assert_eq!(
            names(CipherSuite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
            ["TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "ECDHE-RSA-AES128-GCM-SHA256"]
        );
        assert_eq!(
            names(CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256)[1],
            "ECDHE-ECDSA-CHACHA20-POLY1305"
        );
    }
}
