//! Keys and values that wait to be understood. Reading a key takes it out, so what is left was not.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use crate::Failure;

pub(super) struct Entry {
    pub(super) key: String,
    pub(super) value: String,
    origin: String,
}

impl Entry {
    pub(super) fn error(&self, cause: impl Display) -> Failure {
        format!("{} ({}): {cause}", self.origin, self.key).into()
    }

    pub(super) fn parse<T: FromStr<Err: Display>>(&self) -> Result<T, Failure> {
        if self.value.is_empty() {
            return Err(self.error("the value is empty"));
        }
        self.value.parse().map_err(|error| self.error(error))
    }

    pub(super) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Failure> {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&self.value)).map(|(_, choice)| *choice);
        found.ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.error(format!("'{}' is not one of {}", self.value, names.join(", ")))
        })
    }

    pub(super) fn flag(&self) -> Result<bool, Failure> {
        self.choice(&[("true", true), ("false", false), ("on", true), ("off", false)])
    }

    /// What follows the first dot.
    pub(super) fn suffix(&self) -> Option<String> {
        self.key.split_once('.').map(|(_, suffix)| suffix.replace("\\.", "."))
    }
}

#[derive(Default)]
pub(super) struct Source(BTreeMap<String, Entry>);

pub(super) fn is_within(key: &str, group: &str) -> bool {
    key.strip_prefix(group).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Source {
    /// The last value of a key wins.
    pub(super) fn set(&mut self, key: String, value: String, origin: String) {
        self.0.insert(key.clone(), Entry { key, value, origin });
    }

    pub(super) fn take(&mut self, key: &str) -> Option<Entry> {
        self.0.remove(key)
    }

    /// `group` itself, and every key under it.
    pub(super) fn take_all(&mut self, group: &str) -> Vec<Entry> {
        self.0.extract_if(.., |key, _| is_within(key, group)).map(|(_, entry)| entry).collect()
    }

    pub(super) fn read<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&Entry) -> Result<T, Failure>,
    ) -> Result<Option<T>, Failure> {
        self.take(key).as_ref().map(read).transpose()
    }

    pub(super) fn parse<T: FromStr<Err: Display>>(&mut self, key: &str) -> Result<Option<T>, Failure> {
        self.read(key, Entry::parse)
    }

    pub(super) fn rename(&mut self, group: &str, to: &str) {
        for entry in self.take_all(group) {
            self.0.insert(entry.key.replacen(group, to, 1), entry);
        }
    }

    pub(super) fn into_rest(self) -> impl Iterator<Item = Entry> {
        self.0.into_values()
    }
}
