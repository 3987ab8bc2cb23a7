//! What the `RABBITMQ_*` variables mean here.

use std::collections::BTreeSet;

use super::source::{Entry, Source};
use super::{Environment, PREFIX, encrypted, erlang, keys};
use crate::Failure;
use crate::settings::placement::Place;
use crate::settings::{Address, Settings, host_name, override_option};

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
    Entry { key: key.into(), value: value.into(), origin: format!("{PREFIX}{variable}"), has_schema: false }
}

impl Environment {
    pub(in crate::settings) fn node_place(&self) -> Option<Place> {
        let place = |name| Some(Place { path: self.variable(name)?.into(), setting: format!("{PREFIX}{name}") });
        place("MNESIA_DIR").or_else(|| place("MNESIA_BASE"))
    }

    pub(in crate::settings) fn apply_variables(&self, settings: &mut Settings) -> Result<(), Failure> {
        self.check_names(settings)?;
        let mut source = Source::default();
        for name in ERLANG_ARGUMENTS {
            erlang::read_arguments(self.variable(name).unwrap_or_default(), &format!("{PREFIX}{name}"), &mut source)?;
        }
        encrypted::decrypt_all(&mut source)?;
        for (name, key) in KEYS {
            if let Some(value) = self.variable(name) {
                source.set(entry(name, key, value));
            }
        }
        self.log_keys(&mut source);
        keys::apply(source, settings)?;

        settings.users.is_named_by_variable = self.variables.contains_key("DEFAULT_USER");
        settings.placement.node = self.node_place();
        override_option(&mut settings.pid_file, self.variable("PID_FILE").map(Into::into));
        let is_yes = |value| !matches!(value, "0" | "false" | "no" | "off");
        settings.keeps_pid_file = self.variable("KEEP_PID_FILE_ON_EXIT").is_some_and(is_yes);
        if let Some(name) = self.variable("NODENAME") {
            settings.broker.node_name =
                if name.contains('@') { name.into() } else { format!("{name}@{}", host_name()) };
        }
        self.move_listeners(&mut settings.listeners.amqp)
    }

    fn check_names(&self, settings: &mut Settings) -> Result<(), Failure> {
        let names: BTreeSet<_> = self.variables.keys().chain(self.from_file.keys()).map(String::as_str).collect();
        for name in names {
            if let Some((_, key)) = REFUSED.iter().find(|(start, _)| name.starts_with(start)) {
                return Err(format!("{PREFIX}{name} is not supported: set {key} in rabbitmq.conf instead").into());
            }
            let mut understood = KEYS.map(|(own, _)| own).into_iter().chain(ERLANG_ARGUMENTS).chain(OTHERS_UNDERSTOOD);
            if !understood.any(|own| own == name) {
                settings.ignored.push(format!("{PREFIX}{name}"));
            }
        }
        Ok(())
    }

    /// `LOGS` is where the log goes. `LOG` is a list such as `warning,connection=debug,+json`.
    fn log_keys(&self, source: &mut Source) {
        let mut set = |variable, key: &str, value| source.set(entry(variable, key, value));
        match self.variable("LOGS") {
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
        for item in self.variable("LOG").into_iter().flat_map(|list| list.split(',')) {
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

    fn move_listeners(&self, listeners: &mut Vec<Address>) -> Result<(), Failure> {
        let ip = self.variable("NODE_IP_ADDRESS").filter(|ip| *ip != "auto");
        let port = self.variable("NODE_PORT");
        if ip.or(port).is_none() {
            return Ok(());
        }
        let address = format!("{}:{}", ip.unwrap_or_default(), port.unwrap_or("5672"));
        let address: Address =
            address.parse().map_err(|error| format!("{PREFIX}NODE_IP_ADDRESS and {PREFIX}NODE_PORT: {error}"))?;
        // A port alone moves the listeners. It must not open one on an interface that the files left out.
        *listeners = match ip {
            Some(_) => vec![address],
            None => listeners.iter().map(|own| own.with_port(address.port())).collect(),
        };
        Ok(())
    }
}
