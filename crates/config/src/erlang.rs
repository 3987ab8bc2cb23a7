//! Turns settings that are written as Erlang terms, in `advanced.config` or as arguments for Erlang's VM, into the
//! keys of `rabbitmq.conf`.

use std::net::IpAddr;

use crate::terms::{Parser, Term, parse_list};
use crate::{ENCRYPTED_PREFIX, Entry, Failure, Source, is_within};

/// Keys that `rabbitmq.conf` spells differently. Each applies to what the earlier ones have made.
const RENAMED: &[(&str, &str)] = &[
    ("tcp_listeners", "listeners.tcp"),
    ("ssl_listeners", "listeners.ssl"),
    ("classic_queues_enabled", "queue_types.classic.enabled"),
    ("quorum_queues_enabled", "queue_types.quorum.enabled"),
    ("stream_queues_enabled", "queue_types.stream.enabled"),
    ("local_random_exchange_enabled", "exchange_types.local_random.enabled"),
    ("quorum_relaxed_checks_on_redeclaration", "quorum_queue.property_equivalence.relaxed_checks_on_redeclaration"),
    ("permit_deprecated_features", "deprecated_features.permit"),
    ("definitions.url", "definitions.https.url"),
    ("definitions.ssl_options", "definitions.tls"),
    ("definitions.local_path", "definitions.local.path"),
    (
        "message_interceptors.rabbit_msg_interceptor_routing_node",
        "message_interceptors.incoming.set_header_routing_node",
    ),
    ("message_interceptors.rabbit_msg_interceptor_timestamp", "message_interceptors.incoming.set_header_timestamp"),
    ("product_name", "product.name"),
    ("product_version", "product.version"),
    ("log_root", "log.dir"),
    ("log.categories", "log"),
    ("log.console.enabled", "log.console"),
    ("log.exchange.enabled", "log.exchange"),
    ("log.syslog.enabled", "log.syslog"),
    ("log.file.file", "log.file"),
    ("log.file.count", "log.file.rotation.count"),
    ("log.file.date", "log.file.rotation.date"),
    ("log.file.size", "log.file.rotation.size"),
    ("ra.data_dir", "raft.data_dir"),
    ("osiris.data_dir", "stream.data_dir"),
    ("rabbitmq_management", "management"),
    ("management.tcp_config", "management.tcp"),
    ("management.tcp.cowboy_opts", "management.tcp"),
    ("management.ssl_config", "management.ssl"),
    ("management.ssl.cowboy_opts", "management.ssl"),
    ("management.ssl.ssl_opts", "management.ssl"),
    ("management.listener.cowboy_opts", "management.listener.server"),
    ("management.content_security_policy", "management.csp.policy"),
    ("management.strict_transport_security", "management.hsts.policy"),
    ("management.cors_allow_origins", "management.cors.allow_origins"),
    ("management.cors_max_age", "management.cors.max_age"),
    ("management.max_http_body_size", "management.http.max_body_size"),
    ("rabbitmq_management_agent", "management_agent"),
    ("rabbitmq_prometheus", "prometheus"),
    ("prometheus.tcp_config", "prometheus.tcp"),
    ("prometheus.tcp.cowboy_opts", "prometheus.tcp"),
    ("prometheus.ssl_config", "prometheus.ssl"),
    ("prometheus.ssl.cowboy_opts", "prometheus.ssl"),
    ("prometheus.ssl.ssl_opts", "prometheus.ssl"),
    ("rabbitmq_trust_store", "trust_store"),
    ("rabbitmq_web_dispatch", "http_dispatch"),
];
/// Besides RabbitMQ's own, these applications have arguments that place data.
const STORAGE_APPLICATIONS: [&str; 3] = ["mnesia", "osiris", "ra"];

/// Reads a list of atoms, such as the file `enabled_plugins`. Errors name `origin`.
pub fn read_names(text: &str, origin: &str) -> Result<Vec<String>, Failure> {
    Ok(parse_list(text, origin)?.iter().filter_map(Term::scalar).map(Into::into).collect())
}

/// Adds the settings of a file such as `advanced.config` to `source`. Errors name `origin`.
pub fn read_config(text: &str, origin: &str, source: &mut Source) -> Result<(), Failure> {
    let malformed = || format!("{origin}: expected entries such as {{rabbit, [{{key, value}}]}}");
    for section in parse_list(text, origin)? {
        let Some((application, Term::List(properties))) = section.property() else { return Err(malformed().into()) };
        for property in properties {
            let (name, value) = property.property().ok_or_else(malformed)?;
            Writer { source, origin }.replace(application, name, value);
        }
    }
    Ok(())
}

/// Adds the settings among the arguments of Erlang's VM to `source`. A setting is `-application key value`, and the
/// other arguments are passed over.
pub fn read_arguments(text: &str, origin: &str, source: &mut Source) -> Result<(), Failure> {
    let mut parser = Parser { rest: text };
    while let Some(word) = parser.rest.split_whitespace().next() {
        if !parser.eat(word) {
            return Err(format!("{origin} cannot be read").into());
        }
        if word == "-config" {
            return Err(format!("{origin}: name the file in RABBITMQ_ADVANCED_CONFIG_FILE, not with -config").into());
        }
        let is_ours = |name: &&str| name.starts_with("rabbit") || STORAGE_APPLICATIONS.contains(name);
        let Some(application) = word.strip_prefix('-').filter(is_ours) else { continue };
        while !parser.rest.trim().is_empty() && !parser.rest.trim_start().starts_with(['-', '+']) {
            let Some((Term::Word(name), value)) = parser.term().zip(parser.term()) else {
                return Err(format!("{origin}: expected a key and a plain Erlang term after {word}").into());
            };
            Writer { source, origin }.replace(application, &name, &value);
        }
    }
    Ok(())
}

fn rename(mut key: String) -> String {
    for (as_term, in_conf) in RENAMED {
        if is_within(&key, as_term) {
            key = key.replacen(as_term, in_conf, 1);
        }
    }
    key
}

fn child(key: &str, name: &str) -> String {
    format!("{key}.{}", name.replace('.', "\\."))
}

/// Turns terms into entries of a source.
struct Writer<'a> {
    source: &'a mut Source,
    origin: &'a str,
}

impl Writer<'_> {
    fn add(&mut self, key: String, value: &str) {
        let entry = Entry { key: rename(key), value: value.into(), origin: self.origin.into(), has_schema: false };
        self.source.set(entry);
    }

    /// Writes one setting, in place of every entry that the source has for it.
    fn replace(&mut self, application: &str, name: &str, value: &Term) {
        let key = if application == "rabbit" { name.into() } else { child(application, name) };
        let replaced = self.source.remove_all(&rename(key.clone()));
        // In Erlang terms the log's folder is `log_root`, so a new value of `log` must not replace it.
        if let Some(folder) = replaced.into_iter().find(|entry| key == "log" && entry.key == "log.dir") {
            self.source.set(folder);
        }
        match (&*key, value) {
            ("loopback_users" | "default_user_tags", Term::List(names)) if !names.is_empty() => {
                let names: Vec<_> = names.iter().filter_map(Term::scalar).collect();
                for name in names {
                    self.add(child(&key, name), "true");
                }
            }
            ("default_permissions", Term::List(patterns)) => {
                for (right, pattern) in ["configure", "write", "read"].into_iter().zip(patterns) {
                    self.flatten(child(&key, right), pattern);
                }
            }
            ("tcp_listeners" | "ssl_listeners", Term::List(listeners)) if !listeners.is_empty() => {
                for (listener, number) in listeners.iter().zip(1..) {
                    self.add(format!("{key}.{number}"), &listener_address(listener).unwrap_or_default());
                }
            }
            ("auth_backends" | "rabbitmq_web_dispatch.auth_backends", Term::List(backends)) => {
                // A pair is two backends here, not a key and its value.
                let names = backends.iter().flat_map(|backend| match backend {
                    Term::Tuple(pair) => &pair[..],
                    one => std::slice::from_ref(one),
                });
                for (name, number) in names.zip(1..) {
                    self.flatten(format!("{key}.{number}"), name);
                }
            }
            ("vm_memory_high_watermark", Term::Word(fraction)) => self.add(child(&key, "relative"), fraction),
            ("disk_free_limit", _) => match value.property() {
                Some(("mem_relative", fraction)) => self.flatten(child(&key, "relative"), fraction),
                other => self.flatten(child(&key, "absolute"), other.map_or(value, |(_, size)| size)),
            },
            _ => self.flatten(key, value),
        }
    }

    fn flatten(&mut self, key: String, term: &Term) {
        match term {
            Term::Word(value) | Term::Text(value) => self.add(key, value),
            _ if let Some(("encrypted", Term::Text(sealed))) = term.property() => {
                self.add(key, &format!("{ENCRYPTED_PREFIX}{sealed}"));
            }
            _ if let Some((name, value)) = term.property() => self.flatten(child(&key, name), value),
            _ if let Some(text) = ip_address(term).or_else(|| cipher_suite(term)) => self.add(key, &text),
            Term::Tuple(_) => self.add(key, "a tuple"),
            Term::List(items) if items.is_empty() => self.add(key, "none"),
            Term::List(items) => {
                for (item, number) in items.iter().zip(1..) {
                    self.flatten(if item.property().is_some() { key.clone() } else { format!("{key}.{number}") }, item);
                }
            }
        }
    }
}

/// A port, or a tuple of an address, a port, and perhaps the address's family.
fn listener_address(term: &Term) -> Option<String> {
    let Term::Tuple(items) = term else { return term.scalar().map(Into::into) };
    let [host, port, ..] = &items[..] else { return None };
    let host = ip_address(host).or_else(|| host.scalar().map(Into::into))?;
    Some(format!("{}:{}", if host == "auto" { "" } else { &host }, port.scalar()?))
}

fn ip_address(term: &Term) -> Option<String> {
    fn numbers<T: std::str::FromStr, const N: usize>(items: &[Term]) -> Option<[T; N]> {
        items.iter().map(|item| item.scalar()?.parse().ok()).collect::<Option<Vec<T>>>()?.try_into().ok()
    }
    let Term::Tuple(items) = term else { return None };
    let address = numbers::<u8, 4>(items).map(IpAddr::from).or_else(|| numbers::<u16, 8>(items).map(IpAddr::from));
    address.map(|address| address.to_string())
}

/// The standard name of a suite that is written as `{ecdhe_rsa, aes_256_gcm, aead, sha384}`, or as a map of those.
fn cipher_suite(term: &Term) -> Option<String> {
    let [exchange, cipher, hash] = match term {
        Term::Tuple(items) if let [exchange, cipher, .., hash] = &items[..] => {
            [exchange, cipher, hash].map(Term::scalar)
        }
        Term::List(items) => ["key_exchange", "cipher", "prf"].map(|field| {
            let (_, value) = items.iter().filter_map(Term::property).find(|(name, _)| *name == field)?;
            value.scalar()
        }),
        _ => return None,
    };
    let exchange = if exchange? == "any" { String::new() } else { format!("{}_with_", exchange?) };
    Some(format!("tls_{exchange}{}_{}", cipher?, hash?).to_uppercase())
}
