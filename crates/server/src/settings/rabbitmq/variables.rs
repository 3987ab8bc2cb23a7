//! What the `RABBITMQ_*` variables mean here.

use std::collections::BTreeSet;

use leveret_config::{Entry, Environment, Source, VARIABLE_PREFIX, encryption, erlang, host_name};

use super::keys;
use crate::Failure;
use crate::settings::placement::Place;
use crate::settings::{Address, Settings, override_option};

/// Variables that stand for a key.
const KEYS: [(&str, &str); 9] = [
    ("DEFAULT_USER", "default_user"),
    ("DEFAULT_PASS", "default_pass"),
    ("DEFAULT_VHOST", "default_vhost"),
    ("LOG_BASE", "log.dir"),
    ("MOTD_FILE", "motd_file"),
    ("PRODUCT_NAME", "product.name"),
    ("PRODUCT_VERSION", "product.version"),
    ("QUORUM_DIR", "raft.data_dir"),
    ("STREAM_DIR", "stream.data_dir"),
];
const ERLANG_ARGUMENTS: [&str; 3] = ["SERVER_ERL_ARGS", "SERVER_ADDITIONAL_ERL_ARGS", "SERVER_START_ARGS"];
const OTHERS_UNDERSTOOD: [&str; 15] = [
    "ADVANCED_CONFIG_FILE",
    "CONFIG_FILE",
    "CONFIG_FILES",
    "CONF_ENV_FILE",
    "ENABLED_PLUGINS",
    "ENABLED_PLUGINS_FILE",
    "KEEP_PID_FILE_ON_EXIT",
    "LOG",
    "LOGS",
    "MNESIA_BASE",
    "MNESIA_DIR",
    "NODENAME",
    "NODE_IP_ADDRESS",
    "NODE_PORT",
    "PID_FILE",
];
/// How the names begin that RabbitMQ's image refuses too, and what to use instead.
const REFUSED: [(&str, &str); 5] = [
    ("DEFAULT_USER_FILE", "default_user"),
    ("DEFAULT_PASS_FILE", "default_pass"),
    ("SSL_", "ssl_options.*"),
    ("MANAGEMENT_SSL_", "management.ssl.*"),
    ("VM_MEMORY_HIGH_WATERMARK", "vm_memory_high_watermark.*"),
];

fn entry(variable: &str, key: &str, value: &str) -> Entry {
    Entry { key: key.into(), value: value.into(), origin: format!("{VARIABLE_PREFIX}{variable}"), has_schema: false }
}

pub(in crate::settings) fn node_place(environment: &Environment) -> Option<Place> {
    let place =
        |name| Some(Place { path: environment.variable(name)?.into(), setting: format!("{VARIABLE_PREFIX}{name}") });
    place("MNESIA_DIR").or_else(|| place("MNESIA_BASE"))
}

pub(in crate::settings) fn apply_variables(environment: &Environment, settings: &mut Settings) -> Result<(), Failure> {
    check_names(environment, settings)?;
    let mut source = Source::default();
    for name in ERLANG_ARGUMENTS {
        erlang::read_arguments(
            environment.variable(name).unwrap_or_default(),
            &format!("{VARIABLE_PREFIX}{name}"),
            &mut source,
        )?;
    }
    encryption::decrypt_all(&mut source)?;
    for (name, key) in KEYS {
        if let Some(value) = environment.variable(name) {
            source.set(entry(name, key, value));
        }
    }
    log_keys(environment, &mut source);
    keys::apply(source, settings)?;

    settings.users.is_named_by_variable = environment.process_variables.contains_key("DEFAULT_USER");
    settings.placement.node = node_place(environment);
    override_option(&mut settings.pid_file, environment.variable("PID_FILE").map(Into::into));
    let is_yes = |value| !matches!(value, "0" | "false" | "no" | "off");
    settings.keeps_pid_file = environment.variable("KEEP_PID_FILE_ON_EXIT").is_some_and(is_yes);
    if let Some(name) = environment.variable("NODENAME") {
        settings.broker.node_name = if name.contains('@') { name.into() } else { format!("{name}@{}", host_name()) };
    }
    move_listeners(environment, &mut settings.listeners.amqp)
}

fn check_names(environment: &Environment, settings: &mut Settings) -> Result<(), Failure> {
    let names: BTreeSet<_> =
        environment.process_variables.keys().chain(environment.file_variables.keys()).map(String::as_str).collect();
    for name in names {
        if let Some((_, key)) = REFUSED.iter().find(|(start, _)| name.starts_with(start)) {
            return Err(format!("{VARIABLE_PREFIX}{name} is not supported: set {key} in rabbitmq.conf instead").into());
        }
        let mut understood = KEYS.map(|(known, _)| known).into_iter().chain(ERLANG_ARGUMENTS).chain(OTHERS_UNDERSTOOD);
        if !understood.any(|known| known == name) {
            settings.ignored.push(format!("{VARIABLE_PREFIX}{name}"));
        }
    }
    Ok(())
}

/// `LOGS` is where the log goes. `LOG` is a list such as `warning,connection=debug,+json`.
fn log_keys(environment: &Environment, source: &mut Source) {
    let mut set = |variable, key: &str, value| source.set(entry(variable, key, value));
    match environment.variable("LOGS") {
        None => {}
        Some("-") => set("LOGS", "log.file", "false"),
        Some("-stderr") => {
            set("LOGS", "log.file", "false");
            set("LOGS", "log.console.stdio", "stderr");
        }
        Some(place) if place.starts_with("syslog:") => set("LOGS", "log.syslog", "true"),
        Some(place) if place.starts_with("exchange:") => set("LOGS", "log.exchange", "true"),
        Some(path) => set("LOGS", "log.file", path),
    }
    for item in environment.variable("LOG").into_iter().flat_map(|list| list.split(',')) {
        match item.split_once('=') {
            Some((category, level)) => set("LOG", &format!("log.{category}.level"), level),
            None if item == "+json" => set("LOG", "log.console.formatter", "json"),
            None if item == "-json" => set("LOG", "log.console.formatter", "plaintext"),
            None if item == "+color" => set("LOG", "log.console.use_colors", "on"),
            None if item == "-color" => set("LOG", "log.console.use_colors", "off"),
            None if item.ends_with("single_line") => {}
            None => set("LOG", "log.default.level", item),
        }
    }
}

fn move_listeners(environment: &Environment, listeners: &mut Vec<Address>) -> Result<(), Failure> {
    let ip = environment.variable("NODE_IP_ADDRESS").filter(|ip| *ip != "auto");
    let port = environment.variable("NODE_PORT");
    if ip.or(port).is_none() {
        return Ok(());
    }
    let address = format!("{}:{}", ip.unwrap_or_default(), port.unwrap_or("5672"));
    let address: Address = address
        .parse()
        .map_err(|error| format!("{VARIABLE_PREFIX}NODE_IP_ADDRESS and {VARIABLE_PREFIX}NODE_PORT: {error}"))?;
    // A port alone moves the listeners. It must not open one on an interface that the files left out.
    *listeners = match ip {
        Some(_) => vec![address],
        None => listeners.iter().map(|listener| listener.with_port(address.port())).collect(),
    };
    Ok(())
}
