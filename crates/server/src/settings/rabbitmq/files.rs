//! Finds RabbitMQ's settings files, and reads them in its order.

use std::path::{Path, PathBuf};

use super::conf::Conf;
use super::source::Source;
use super::{Environment, encrypted, erlang, keys, plugins};
use crate::Failure;
use crate::settings::{Settings, files_in, has_extension, read_text};

pub(in crate::settings) fn is_config_file(path: &Path) -> bool {
    has_extension(path, "conf") || has_extension(path, "config")
}

/// The files that a pattern such as `conf.d/*.conf` stands for, by name.
pub(super) fn matching(pattern: &Path) -> Result<Vec<PathBuf>, Failure> {
    let paths = glob::glob(&pattern.to_string_lossy()).map_err(|error| format!("{}: {error}", pattern.display()))?;
    let mut files = paths.collect::<Result<Vec<_>, _>>()?;
    files.retain(|file| !file.is_dir());
    Ok(files)
}

fn holds_terms(path: &Path) -> Result<bool, Failure> {
    if is_config_file(path) {
        return Ok(has_extension(path, "config"));
    }
    Ok(read_text(path)?.trim_start().starts_with(['[', '%']))
}

impl Environment {
    /// The file that `variable` names, or else the usual one, unless that is known not to exist.
    pub(super) fn find(&self, variable: &str, usual: &str) -> Option<PathBuf> {
        let path = self.variable(variable).map(PathBuf::from).or_else(|| Some(self.folder.as_ref()?.join(usual)));
        path.filter(|path| path.try_exists().unwrap_or(true))
    }

    /// A name may lack its extension. If both kinds of file exist, the older kind counts, as it does for RabbitMQ.
    fn main_file(&self) -> Option<PathBuf> {
        if self.config.is_some() {
            return self.config.clone();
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
            Some(pattern) => matching(pattern),
            None => {
                let files = self.find("CONFIG_FILES", "conf.d").map(|folder| files_in(&folder)).transpose()?;
                Ok(files.into_iter().flatten().filter(|file| has_extension(file, "conf")).collect())
            }
        }
    }

    pub(in crate::settings) fn apply_files(&self, settings: &mut Settings) -> Result<(), Failure> {
        let mut conf = Conf::default();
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
            erlang::read_config(&read_text(path)?, &path.display().to_string(), &mut source)?;
        }
        settings.files.extend(conf.files.into_iter().chain(term_files));
        encrypted::decrypt_all(&mut source)?;
        keys::apply(source, settings)?;
        plugins::apply(self, settings)
    }
}
