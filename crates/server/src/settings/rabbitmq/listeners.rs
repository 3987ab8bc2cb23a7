//! The keys of `rabbitmq.conf` for listeners and TLS.

use super::keys::cannot_honour;
use super::source::{Entry, Source, is_within};
use crate::Failure;
use crate::settings::{Address, ClientCertificates, Settings, TlsSettings, TlsVersion, override_with};

/// TLS options that have no say in who gets in. Any other that is not understood may have, and so stops the start.
const HARMLESS_TLS_OPTIONS: [&str; 21] = [
    "backlog",
    "bypass_pem_cache",
    "ciphers",
    "client_renegotiation",
    "compress",
    "dh",
    "dhfile",
    "eccs",
    "honor_cipher_order",
    "honor_ecc_order",
    "idle_timeout",
    "inactivity_timeout",
    "log_alert",
    "log_level",
    "max_keepalive",
    "password",
    "request_timeout",
    "reuse_sessions",
    "secure_renegotiate",
    "server",
    "shutdown_timeout",
];

pub(super) fn apply(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    override_with(&mut settings.amqp_listen, addresses(source, "listeners.tcp")?);
    override_with(&mut settings.amqps_listen, addresses(source, "listeners.ssl")?);

    // The older spelling has one listener, of either kind.
    let is_tls = source.read("management.listener.ssl", Entry::flag)? == Some(true);
    if is_tls {
        source.rename("management.listener.ssl_opts", "management.ssl");
    }
    source.rename("management.listener", if is_tls { "management.ssl" } else { "management.tcp" });
    let (http, https) = (address(source, "management.tcp", 15672)?, address(source, "management.ssl", 15671)?);
    let https_tls = tls(source, "management.ssl", &mut settings.ignored)?;
    let https = https.or((is_tls || https_tls.is_some()).then_some(Address::AllInterfaces(15671)));
    if http.or(https).is_some() {
        (settings.http_listen, settings.https_listen) = (Vec::from_iter(http), Vec::from_iter(https));
    }
    override_with(&mut settings.https, https_tls.map(Some));
    let amqp_tls = tls(source, "ssl_options", &mut settings.ignored)?;
    override_with(&mut settings.tls, amqp_tls);

    let metrics = address(source, "prometheus.tcp", 15692)?;
    override_with(&mut settings.metrics_listen, metrics.map(|address| Some(vec![address])));
    let off = source.read("prometheus.tcp.listener", |entry| entry.choice(&[("none", ())]))?;
    override_with(&mut settings.metrics_listen, off.map(|()| Some(Vec::new())));
    Ok(())
}

fn addresses(source: &mut Source, group: &str) -> Result<Option<Vec<Address>>, Failure> {
    match &source.take_all(group)[..] {
        [] => Ok(None),
        [first, ..] if first.value == "none" => Ok(Some(Vec::new())),
        entries => entries.iter().map(Entry::parse).collect::<Result<_, _>>().map(Some),
    }
}

fn address(source: &mut Source, group: &str, usual_port: u16) -> Result<Option<Address>, Failure> {
    let port = source.parse(&format!("{group}.port"))?;
    let with_port =
        |ip: &Entry| format!("{}:{}", ip.value, port.unwrap_or(usual_port)).parse().map_err(|error| ip.error(error));
    Ok(source.read(&format!("{group}.ip"), with_port)?.or(port.map(Address::AllInterfaces)))
}

fn tls(source: &mut Source, group: &str, ignored: &mut Vec<String>) -> Result<Option<TlsSettings>, Failure> {
    let key = |option| format!("{group}.{option}");
    let verify = |entry: &Entry| entry.choice(&[("verify_peer", true), ("verify_none", false)]);
    let client_certificates =
        match (source.read(&key("verify"), verify)?, source.read(&key("fail_if_no_peer_cert"), Entry::flag)?) {
            (None | Some(false), _) => ClientCertificates::Ignored,
            (Some(true), Some(false)) => ClientCertificates::Optional,
            (Some(true), None | Some(true)) => ClientCertificates::Required,
        };
    let listed = source.take_all(&key("versions"));
    let known = [("tlsv1.2", TlsVersion::Tls12), ("tlsv1.3", TlsVersion::Tls13)];
    let versions: Vec<_> = listed.iter().filter_map(|entry| entry.choice(&known).ok()).collect();
    if let Some(first) = listed.first().filter(|_| versions.is_empty()) {
        return Err(cannot_honour(first, "it speaks TLS 1.2 and 1.3"));
    }
    let settings = TlsSettings {
        certificate: source.parse(&key("certfile"))?,
        key: source.parse(&key("keyfile"))?,
        client_ca: source.parse(&key("cacertfile"))?,
        client_certificates: Some(client_certificates),
        depth: source.parse(&key("depth"))?,
        versions,
    };
    for entry in source.take_all(group) {
        let is_harmless = HARMLESS_TLS_OPTIONS.iter().any(|option| is_within(&entry.key, &key(option)));
        if !is_harmless && !matches!(&*entry.value, "false" | "none") {
            return Err(cannot_honour(&entry, "it lacks this TLS option"));
        }
        ignored.push(entry.key);
    }
    let is_set = settings.certificate.is_some() || client_certificates != ClientCertificates::Ignored;
    Ok(is_set.then_some(settings))
}
