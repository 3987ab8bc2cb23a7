//! RabbitMQ's files and variables. Each is turned into the keys of `rabbitmq.conf`, which `keys` gives their meaning.

mod conf;
mod encrypted;
mod erlang;
mod files;
mod keys;
mod plugins;
mod shell;
mod source;
mod terms;
mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub(super) use self::files::is_config_file;
pub(crate) use self::plugins::{enabled_plugins_file, read_plugin_names};
use super::system_path;
use crate::Failure;

const PREFIX: &str = "RABBITMQ_";

pub(super) struct Environment {
    /// The process's own, without their prefix.
    variables: BTreeMap<String, String>,
    /// Those of `rabbitmq-env.conf`, where the prefix is optional.
    from_file: BTreeMap<String, String>,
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
            None => Some(system_path("/etc/rabbitmq")),
            Some(_) => own_config.and_then(Path::parent).map(PathBuf::from),
        };
        let config = own_config.map(PathBuf::from);
        let mut environment = Self { variables, from_file: BTreeMap::new(), folder, config };
        if let Some(path) = environment.find("CONF_ENV_FILE", "rabbitmq-env.conf") {
            for (name, value) in shell::read(&path)?.into_iter().filter(|(_, value)| !value.is_empty()) {
                match name.strip_prefix(PREFIX) {
                    Some(name) => _ = environment.from_file.insert(name.into(), value),
                    None => _ = environment.from_file.entry(name).or_insert(value),
                }
            }
        }
        Ok(environment)
    }

    /// By its name without the prefix. One that is empty counts as unset.
    fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).or_else(|| self.from_file.get(name)).map(String::as_str)
    }
}
