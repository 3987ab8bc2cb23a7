//! Keys and values that wait to be understood. Reading a key takes it out, so what is left was not.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use leveret_core::Pattern;

use crate::Failure;

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) key: String,
    pub(super) value: String,
    pub(super) origin: String,
    /// Whether it was written as in `rabbitmq.conf`, where every key must be known. Erlang terms may have any.
    pub(super) has_schema: bool,
}

impl Entry {
    pub(super) fn error(&self, cause: impl Display) -> Failure {
        format!("{} ({}): {cause}", self.origin, self.key).into()
    }

    pub(super) fn cannot_honour(&self, reason: &str) -> Failure {
        self.error(format!("Leveret cannot honour this setting, so it will not start with it: {reason}"))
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

    /// `None` for no limit.
    pub(super) fn limit<T: FromStr<Err: Display>>(&self) -> Result<Option<T>, Failure> {
        match &*self.value {
            "infinity" | "undefined" | "false" => Ok(None),
            _ => self.parse().map(Some),
        }
    }

    pub(super) fn pattern(&self) -> Result<Pattern, Failure> {
        Pattern::new(&self.value).map_err(|exception| self.error(exception.detail))
    }

    /// Unlike `parse`, this takes an empty value too.
    pub(super) fn text(&self) -> Result<String, Failure> {
        Ok(self.value.clone())
    }

    /// The keys that RabbitMQ reads this way, unlike those for memory and disk, take `KB` for 1024 bytes.
    pub(super) fn binary_size<T: FromStr<Err: Display>>(&self) -> Result<T, Failure> {
        let value = self.value.to_ascii_uppercase();
        match value.strip_suffix('B').filter(|rest| rest.ends_with(['K', 'M', 'G'])) {
            Some(rest) => format!("{rest}iB").parse().map_err(|error| self.error(error)),
            None => self.parse(),
        }
    }

    /// Such as `1h30m`, with `f` for fortnights. A number alone is in milliseconds.
    pub(super) fn duration(&self) -> Result<Duration, Failure> {
        let fortnights = self.value.split_once('f').and_then(|(count, rest)| Some((count.parse::<u16>().ok()?, rest)));
        let text = match fortnights {
            Some((count, rest)) => format!("{}w{rest}", 2 * u32::from(count)),
            None => self.value.clone(),
        };
        let duration = text.parse().map(Duration::from_millis).or_else(|_| humantime::parse_duration(&text));
        duration.map_err(|_| self.error(format!("'{}' is not a duration, such as 1h30m", self.value)))
    }

    /// What follows `group` and a dot, as a name. `None` for the group's own key.
    pub(super) fn name_in(&self, group: &str) -> Option<String> {
        self.key.get(group.len() + 1..).map(|name| name.replace("\\.", "."))
    }
}

/// The parts of a key. A dot after a backslash is part of a name.
pub(super) fn parts(key: &str) -> impl Iterator<Item = &str> {
    let mut previous = ' ';
    key.split(move |character| std::mem::replace(&mut previous, character) != '\\' && character == '.')
}

pub(super) fn is_within(key: &str, group: &str) -> bool {
    key.strip_prefix(group).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

#[derive(Default)]
pub(super) struct Source {
    entries: BTreeMap<String, Entry>,
    /// The keys and groups that were looked for, whether they were set or not.
    understood: BTreeSet<String>,
}

impl Source {
    /// The last value of a key wins.
    pub(super) fn set(&mut self, entry: Entry) {
        self.entries.insert(entry.key.clone(), entry);
    }

    pub(super) fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.entries.values_mut()
    }

    pub(super) fn has_any(&self, group: &str) -> bool {
        self.entries.keys().any(|key| is_within(key, group))
    }

    pub(super) fn take(&mut self, key: &str) -> Option<Entry> {
        self.understood.insert(key.into());
        self.entries.remove(key)
    }

    /// `group` itself, and every key under it. A shorter key comes first, so that 2 is before 10.
    pub(super) fn remove_all(&mut self, group: &str) -> Vec<Entry> {
        let removed = self.entries.extract_if(.., |key, _| is_within(key, group));
        let mut entries: Vec<_> = removed.map(|(_, entry)| entry).collect();
        entries.sort_by_key(|entry| entry.key.len());
        entries
    }

    pub(super) fn take_all(&mut self, group: &str) -> Vec<Entry> {
        self.understood.insert(group.into());
        self.remove_all(group)
    }

    /// The names that directly follow `group` in keys, as they are written there.
    pub(super) fn names_in(&self, group: &str) -> BTreeSet<String> {
        let rests = self.entries.keys().filter_map(|key| key.strip_prefix(group)?.strip_prefix('.'));
        rests.filter_map(|rest| parts(rest).next()).map(Into::into).collect()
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

    pub(super) fn flag(&mut self, key: &str) -> Result<Option<bool>, Failure> {
        self.read(key, Entry::flag)
    }

    pub(super) fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, Failure> {
        self.read(key, |entry| entry.choice(choices))
    }

    /// The entries keep their own keys, for errors.
    pub(super) fn rename(&mut self, group: &str, to: &str) {
        for entry in self.remove_all(group) {
            self.entries.insert(entry.key.replacen(group, to, 1), entry);
        }
    }

    /// What was not taken, by key, and the keys that would have been.
    pub(super) fn into_rest(self) -> (BTreeMap<String, Entry>, BTreeSet<String>) {
        (self.entries, self.understood)
    }
}
