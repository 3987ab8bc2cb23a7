//! Finds RabbitMQ's variables and settings files, and reads them in its order.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::conf::{Conf, Files, RealFiles};
use crate::text_file::{self, files_in, has_extension};
use crate::{Failure, Source, erlang, shell, system_path};

/// How the names of RabbitMQ's variables begin.
pub const VARIABLE_PREFIX: &str = "RABBITMQ_";

/// Whether `path` is named like one of RabbitMQ's settings files.
pub fn is_config_file(path: &Path) -> bool {
    has_extension(path, "conf") || has_extension(path, "config")
}

fn holds_terms(path: &Path) -> Result<bool, Failure> {
    if is_config_file(path) {
        return Ok(has_extension(path, "config"));
    }
    Ok(text_file::read(path)?.trim_start().starts_with(['[', '%']))
}

/// RabbitMQ's variables, which also say where its files are. Names are without [`VARIABLE_PREFIX`].
#[derive(Default)]
pub struct Environment {
    /// The variables of the process.
    pub process_variables: BTreeMap<String, String>,
    /// The variables of `rabbitmq-env.conf`, where the prefix is optional.
    pub file_variables: BTreeMap<String, String>,
    /// Where files are looked for unless they are named. `None` beside a `leveret.toml`.
    pub folder: Option<PathBuf>,
    /// The file of RabbitMQ's settings that the command line names, if it names one.
    pub named_file: Option<PathBuf>,
}

impl Environment {
    /// Reads the variables. `config` is the file on the command line, which takes the place of `/etc/rabbitmq`.
    pub fn read(config: Option<&Path>) -> Result<Self, Failure> {
        let named_file = config.filter(|path| is_config_file(path));
        let folder = match config {
            None => Some(system_path("/etc/rabbitmq")),
            Some(_) => named_file.and_then(Path::parent).map(PathBuf::from),
        };
        let mut environment = Self {
            process_variables: process_variables()?,
            file_variables: BTreeMap::new(),
            folder,
            named_file: named_file.map(PathBuf::from),
        };
        if let Some(path) = environment.find("CONF_ENV_FILE", "rabbitmq-env.conf") {
            environment.file_variables = file_variables(&path)?;
        }
        Ok(environment)
    }

    /// The value of a variable. The process's wins over the file's, and an empty one counts as unset.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.process_variables.get(name).or_else(|| self.file_variables.get(name)).map(String::as_str)
    }

    /// The file that `variable` names, or else the `usual` one in the folder. `None` if it is known not to exist.
    pub fn find(&self, variable: &str, usual: &str) -> Option<PathBuf> {
        let path = self.variable(variable).map(PathBuf::from).or_else(|| Some(self.folder.as_ref()?.join(usual)));
        path.filter(|path| path.try_exists().unwrap_or(true))
    }

    /// Reads every settings file into one source, and adds their paths to `paths_read`.
    pub fn read_files(&self, paths_read: &mut Vec<PathBuf>) -> Result<Source, Failure> {
        let mut conf = Conf::new(&RealFiles);
        let mut term_files = Vec::new();
        match self.main_file() {
            Some(path) if holds_terms(&path)? => term_files.push(path),
            Some(path) => conf.add(&path)?,
            None => {}
        }
        for path in self.further_files()? {
            conf.add(&path)?;
        }
        term_files.extend(self.find("ADVANCED_CONFIG_FILE", "advanced.config"));

        let mut source = Source::default();
        for entry in conf.entries()? {
            source.set(entry);
        }
        for path in &term_files {
            erlang::read_config(&text_file::read(path)?, &path.display().to_string(), &mut source)?;
        }
        paths_read.extend_from_slice(conf.paths_read());
        paths_read.extend(term_files);
        Ok(source)
    }

    /// A name may lack its extension. If both kinds of file exist, the older kind counts, as it does for RabbitMQ.
    fn main_file(&self) -> Option<PathBuf> {
        if self.named_file.is_some() {
            return self.named_file.clone();
        }
        let Some(named) = self.variable("CONFIG_FILE") else {
            return ["rabbitmq.config", "rabbitmq.conf"].into_iter().find_map(|usual| self.find("CONFIG_FILE", usual));
        };
        let spellings = ["", ".config", ".conf"].map(|extension| PathBuf::from(format!("{named}{extension}")));
        spellings.into_iter().find(|path| path.is_file()).or(Some(named.into()))
    }

    fn further_files(&self) -> Result<Vec<PathBuf>, Failure> {
        match self.variable("CONFIG_FILES").map(Path::new) {
            Some(folder) if folder.is_dir() => Ok(files_in(folder)?),
            Some(pattern) => RealFiles.matching(pattern),
            None => {
                let files = self.find("CONFIG_FILES", "conf.d").map(|folder| files_in(&folder)).transpose()?;
                Ok(files.into_iter().flatten().filter(|file| has_extension(file, "conf")).collect())
            }
        }
    }
}

fn process_variables() -> Result<BTreeMap<String, String>, Failure> {
    let mut variables = BTreeMap::new();
    for (name, value) in std::env::vars_os().filter(|(_, value)| !value.is_empty()) {
        if let Some(name) = name.to_str().and_then(|name| name.strip_prefix(VARIABLE_PREFIX)) {
            let value = value.into_string().map_err(|_| format!("{VARIABLE_PREFIX}{name} is not UTF-8"))?;
            variables.insert(name.into(), value);
        }
    }
    Ok(variables)
}

/// A name with the prefix wins over the same name without it.
fn file_variables(path: &Path) -> Result<BTreeMap<String, String>, Failure> {
    let mut variables = BTreeMap::new();
    for (name, value) in shell::read(path)?.into_iter().filter(|(_, value)| !value.is_empty()) {
        if let Some(name) = name.strip_prefix(VARIABLE_PREFIX) {
            variables.insert(name.into(), value);
        } else {
            variables.entry(name).or_insert(value);
        }
    }
    Ok(variables)
}
