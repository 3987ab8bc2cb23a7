//! The TLS options that `ssl_options`, `management.ssl` and `prometheus.ssl` have in common.

use std::path::PathBuf;

use leveret_config::{Entry, Source};

use crate::Failure;
use crate::settings::{ClientCertificates, RevocationCheck, TlsSettings, TlsVersion};

/// `None` if the group sets up no TLS.
pub(super) fn read(source: &mut Source, group: &str) -> Result<Option<TlsSettings>, Failure> {
    let key = |option| format!("{group}.{option}");
    let client_certificates = client_certificates(source, group)?;
    let checks = [
        ("true", Some(RevocationCheck::Chain)),
        ("peer", Some(RevocationCheck::Peer)),
        ("best_effort", Some(RevocationCheck::BestEffort)),
        ("false", None),
    ];
    let check_entry = source.take(&key("crl_check"));
    let revocation_check = check_entry.as_ref().map(|entry| entry.choice(&checks)).transpose()?.flatten();
    let revocation_lists = revocation_lists(source, group, revocation_check.is_some())?;
    if let Some(entry) = check_entry
        && revocation_lists.is_empty()
        && matches!(revocation_check, Some(RevocationCheck::Chain | RevocationCheck::Peer))
    {
        return Err(entry.error("no folder of revocation lists is set, so every client would be refused"));
    }
    let settings = TlsSettings {
        certificate: source.parse(&key("certfile"))?,
        key: source.parse(&key("keyfile"))?,
        password: source.read(&key("password"), Entry::text)?,
        client_ca: source.parse(&key("cacertfile"))?,
        client_certificates: Some(client_certificates),
        depth: source.parse(&key("depth"))?,
        needs_root: true,
        revocation_lists,
        revocation_check,
        versions: versions(source, &key("versions"))?,
        ciphers: names(source, &key("ciphers")),
        groups: groups(source, group),
        prefer_own_cipher_order: source.flag(&key("honor_cipher_order"))?.unwrap_or(false),
    };
    let is_set = settings.certificate.is_some() || client_certificates != ClientCertificates::Ignored;
    Ok(is_set.then_some(settings))
}

fn client_certificates(source: &mut Source, group: &str) -> Result<ClientCertificates, Failure> {
    let verifies = source.choice(&format!("{group}.verify"), &[("verify_peer", true), ("verify_none", false)])?;
    let demand = source.take(&format!("{group}.fail_if_no_peer_cert"));
    match (verifies, demand.as_ref().map(Entry::flag).transpose()?) {
        (Some(true), None | Some(true)) => Ok(ClientCertificates::Required),
        (Some(true), Some(false)) => Ok(ClientCertificates::Optional),
        (_, Some(true)) if let Some(entry) = demand => Err(entry.error("this needs `verify = verify_peer` beside it")),
        _ => Ok(ClientCertificates::Ignored),
    }
}

/// The folders that `crl_sources` names, or `crl_cache` in Erlang terms.
fn revocation_lists(source: &mut Source, group: &str, is_checked: bool) -> Result<Vec<PathBuf>, Failure> {
    let mut entries = source.take_all(&format!("{group}.crl_sources"));
    entries.extend(source.take_all(&format!("{group}.crl_cache")));
    let mut folders = Vec::new();
    for entry in entries.iter().filter(|_| is_checked) {
        if entry.key.ends_with(".path") || entry.key.ends_with(".dir") {
            folders.push(entry.parse()?);
        } else if !matches!(&*entry.value, "dir" | "none") {
            return Err(entry.cannot_honour("it reads revocation lists from a folder, and fetches none"));
        }
    }
    Ok(folders)
}

fn versions(source: &mut Source, group: &str) -> Result<Vec<TlsVersion>, Failure> {
    let listed = source.take_all(group);
    let known = [("tlsv1.2", TlsVersion::Tls12), ("tlsv1.3", TlsVersion::Tls13)];
    let versions: Vec<_> = listed.iter().filter_map(|entry| entry.choice(&known).ok()).collect();
    match listed.first() {
        Some(first) if versions.is_empty() => Err(first.cannot_honour("it speaks TLS 1.2 and 1.3")),
        _ => Ok(versions),
    }
}

fn names(source: &mut Source, group: &str) -> Vec<String> {
    source.take_all(group).iter().flat_map(|entry| entry.value.split(':')).map(Into::into).collect()
}

/// Erlang has a list for each version of TLS, and rustls one for both. A group must be in each list that is given.
fn groups(source: &mut Source, group: &str) -> Vec<String> {
    let mut curves = names(source, &format!("{group}.eccs"));
    let groups = names(source, &format!("{group}.supported_groups"));
    if curves.is_empty() {
        return groups;
    }
    curves.retain(|curve| groups.is_empty() || groups.contains(curve));
    // An empty list would allow all.
    if curves.is_empty() { vec!["none".into()] } else { curves }
}
