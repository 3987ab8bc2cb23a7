//! TLS for clients, and the parts of it that the broker's listeners share: the cryptography and PEM certificates.

use std::path::Path;
use std::sync::Arc;

use leveret_config::text_file;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{CipherSuite, ClientConfig, RootCertStore};

use crate::Failure;

/// Every cipher suite, key exchange and signature that the program has.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds in a fraction of the time")]
pub fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The settings of a client that trusts the authorities in `ca_file`, or else the system's.
pub fn client_config(ca_file: Option<&Path>) -> Result<Arc<ClientConfig>, Failure> {
    let mut roots = RootCertStore::empty();
    if let Some(path) = ca_file {
        roots.add_parsable_certificates(read_certificates(path)?);
        if roots.is_empty() {
            return Err(holds_no_certificate(path).into());
        }
    } else {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    let builder =
        ClientConfig::builder_with_provider(crypto_provider().into()).with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
}

/// The certificate blocks of a PEM file, unparsed. There may be none.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let text = text_file::read_pem(path)?;
    let blocks: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    // The parser's own errors quote the file, which may hold a key too.
    blocks.map_err(|_| format!("{} is not valid PEM", path.display()))
}

/// The error for a file in which [`read_certificates`] found nothing usable.
pub fn holds_no_certificate(path: &Path) -> String {
    format!("{} holds no PEM certificate", path.display())
}

/// Every cipher suite that the program has, by OpenSSL's name.
pub fn openssl_suite_names() -> Vec<String> {
    crypto_provider().cipher_suites.iter().filter_map(|suite| suite_names(suite.suite()).pop()).collect()
}

/// The standard name of a suite, and OpenSSL's if that differs.
pub fn suite_names(suite: CipherSuite) -> Vec<String> {
    let name = suite.as_str().unwrap_or_default();
    if let Some(rest) = name.strip_prefix("TLS13_") {
        return vec![format!("TLS_{rest}")];
    }
    let short = name.trim_start_matches("TLS_").replace("_WITH", "").replace("AES_", "AES");
    vec![name.into(), short.replace("POLY1305_SHA256", "POLY1305").replace('_', "-")]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suite_has_its_standard_name_and_that_of_openssl() {
        assert_eq!(suite_names(CipherSuite::TLS13_AES_256_GCM_SHA384), ["TLS_AES_256_GCM_SHA384"]);
        assert_eq!(
            suite_names(CipherSuite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
            ["TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "ECDHE-RSA-AES128-GCM-SHA256"]
        );
        assert_eq!(
            suite_names(CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256)[1],
            "ECDHE-ECDSA-CHACHA20-POLY1305"
        );
    }
}
