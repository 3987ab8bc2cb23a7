//! RabbitMQ's files and variables. Each is turned into the keys of `rabbitmq.conf`, which `keys` gives their meaning.

mod conf;
mod erlang;
mod keys;
mod listeners;
mod source;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use self::source::Source;
use super::{Address, Settings, files_at, has_extension, host_name, read_text};
use crate::{Failure, plugins};

const PREFIX: &str = "RABBITMQ_";
/// Variables that stand for a key.
const KEYS: [(&str, &str); 3] =
    [("DEFAULT_USER", "default_user"), ("DEFAULT_PASS", "default_pass"), ("DEFAULT_VHOST", "default_vhost")];
const ERLANG_ARGUMENTS: [&str; 2] = ["SERVER_START_ARGS", "SERVER_ADDITIONAL_ERL_ARGS"];
const OTHERS_UNDERSTOOD: [&str; 8] = [
    "ADVANCED_CONFIG_FILE",
    "CONFIG_FILE",
    "CONFIG_FILES",
    "CONF_ENV_FILE",
    "ENABLED_PLUGINS_FILE",
    "NODENAME",
    "NODE_IP_ADDRESS",
    "NODE_PORT",
];
/// How the names begin that RabbitMQ's image refuses too, and what to use instead.
const REFUSED: [(&str, &str); 5] = [
    ("DEFAULT_USER_FILE", "default_user"),
    ("DEFAULT_PASS_FILE", "default_pass"),
    ("SSL_", "ssl_options.*"),
    ("MANAGEMENT_SSL_", "management.ssl.*"),
    ("VM_MEMORY_HIGH_WATERMARK", "vm_memory_high_watermark.*"),
];

pub(super) fn is_config_file(path: &Path) -> bool {
    has_extension(path, "conf") || has_extension(path, "config")
}

pub(super) struct Environment {
    /// Without their prefix. One that is empty counts as unset.
    variables: BTreeMap<String, String>,
    /// Where files are looked for unless they are named. `None` beside a `leveret.toml`.
    folder: Option<PathBuf>,
    config: Option<PathBuf>,
}

impl Environment {
    /// `config` is the file on the command line, which takes the place of `/etc/rabbitmq`.
    pub(super) fn read(config: Option<&Path>) -> Result<Self, Failure> {
        let mut variables = BTreeMap::new();
        for (name, value) in std::env::vars_os().filter(|(_, value)| !value.is_empty()) {
            if let Some(name) = name.to_str().and_then(|name| name.strip_prefix(PREFIX)) {
                variables.insert(name.into(), value.into_string().map_err(|_| format!("{PREFIX}{name} is not UTF-8"))?);
            }
        }
        let own_config = config.filter(|path| is_config_file(path));
        let folder = match config {
            None => Some(format!("{}/etc/rabbitmq", std::env::var("SYS_PREFIX").unwrap_or_default()).into()),
            Some(_) => own_config.and_then(Path::parent).map(PathBuf::from),
        };
        let mut environment = Self { variables, folder, config: own_config.map(PathBuf::from) };
        if let Some(path) = environment.find("CONF_ENV_FILE", "rabbitmq-env.conf") {
            for (name, value, _) in conf::parse(&path)?.into_iter().filter(|(_, value, _)| !value.is_empty()) {
                let name = name.trim_start_matches("export ").trim_start_matches(PREFIX);
                environment.variables.entry(name.into()).or_insert(value);
            }
        }
        Ok(environment)
    }

    /// The file that `variable` names, or else the usual one, unless that is known not to exist.
    fn find(&self, variable: &str, usual: &str) -> Option<PathBuf> {
        let path = self.variables.get(variable).map(PathBuf::from).or_else(|| Some(self.folder.as_ref()?.join(usual)));
        path.filter(|path| path.try_exists().unwrap_or(true))
    }

    fn main_file(&self) -> Option<PathBuf> {
        let Some(named) = self.variables.get("CONFIG_FILE") else {
            let usual = |name| self.find("CONFIG_FILE", name);
            return self.config.clone().or_else(|| usual("rabbitmq.conf")).or_else(|| usual("rabbitmq.config"));
        };
        let spelled_out = ["conf", "config"].map(|extension| PathBuf::from(format!("{named}.{extension}")));
        self.config.clone().or_else(|| spelled_out.into_iter().find(|path| path.exists())).or(Some(named.into()))
    }

    pub(super) fn apply_files(&self, settings: &mut Settings) -> Result<(), Failure> {
        let mut files: Vec<_> = self.main_file().into_iter().collect();
        let more = self.variables.get("CONFIG_FILES").map(|pattern| pattern.trim_end_matches("*.conf").into());
        if let Some(more) = more.or_else(|| self.find("CONFIG_FILES", "conf.d")) {
            files.extend(files_at(&more, "conf")?);
        }
        files.extend(self.find("ADVANCED_CONFIG_FILE", "advanced.config"));

        let mut source = Source::default();
        for path in &files {
            if has_extension(path, "config") {
                erlang::read_config(&read_text(path)?, &path.display().to_string(), &mut source)?;
            } else {
                conf::parse(path)?.into_iter().for_each(|(key, value, origin)| source.set(key, value, origin));
            }
        }
        settings.files.extend(files);
        if let Some(path) = self.find("ENABLED_PLUGINS_FILE", "enabled_plugins") {
            let names = erlang::read_names(&read_text(&path)?, &path.display().to_string())?;
            let lacking = names.into_iter().filter(|name| !plugins::BUILT_IN.contains(&name.as_str()));
            settings.ignored.extend(lacking.map(|name| format!("the plugin {name}")));
        }
        keys::apply(source, settings)
    }

    pub(super) fn apply_variables(&self, settings: &mut Settings) -> Result<(), Failure> {
        let (mut source, variable) = (Source::default(), |name| self.variables.get(name));
        for (name, text) in ERLANG_ARGUMENTS.into_iter().filter_map(|name| Some((name, variable(name)?))) {
            erlang::read_arguments(text, &format!("{PREFIX}{name}"), &mut source)?;
        }
        for (name, value) in &self.variables {
            if let Some((_, key)) = KEYS.iter().find(|(own, _)| own == name) {
                source.set((*key).into(), value.clone(), format!("{PREFIX}{name}"));
            } else if let Some((_, key)) = REFUSED.iter().find(|(start, _)| name.starts_with(start)) {
                return Err(format!("{PREFIX}{name} is not supported: set {key} in rabbitmq.conf instead").into());
            } else if !OTHERS_UNDERSTOOD.contains(&name.as_str()) && !ERLANG_ARGUMENTS.contains(&name.as_str()) {
                settings.ignored.push(format!("{PREFIX}{name}"));
            }
        }
        keys::apply(source, settings)?;

        if let (ip, port) = (variable("NODE_IP_ADDRESS").filter(|ip| *ip != "auto"), variable("NODE_PORT"))
            && ip.or(port).is_some()
        {
            let address = format!("{}:{}", ip.map_or("", String::as_str), port.map_or("5672", String::as_str));
            let address: Address =
                address.parse().map_err(|error| format!("{PREFIX}NODE_IP_ADDRESS and {PREFIX}NODE_PORT: {error}"))?;
            // A port alone moves the listeners. It must not open one on an interface that the files left out.
            settings.amqp_listen = match ip {
                Some(_) => vec![address],
                None => settings.amqp_listen.iter().map(|own| own.with_port(address.port())).collect(),
            };
        }
        if let Some(name) = variable("NODENAME") {
            settings.broker.node_name =
                if name.contains('@') { name.clone() } else { format!("{name}@{}", host_name()) };
        }
        Ok(())
    }
}
