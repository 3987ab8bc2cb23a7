//! The settings that have been read from the files, and wait for the broker to give them a meaning.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::str::FromStr;

use crate::{Entry, Failure};

/// The parts of a key. A dot after a backslash is part of a name.
pub fn key_parts(key: &str) -> impl Iterator<Item = &str> {
    let mut previous = ' ';
    key.split(move |character| std::mem::replace(&mut previous, character) != '\\' && character == '.')
}

/// Whether `key` is `group` itself, or a key under it.
pub fn is_within(key: &str, group: &str) -> bool {
    key.strip_prefix(group).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Entries by key. Reading a key takes it out, so whatever is left at the end was not understood.
#[derive(Default)]
pub struct Source {
    entries: BTreeMap<String, Entry>,
    /// The keys and groups that were looked for, whether they were set or not.
    understood: BTreeSet<String>,
}

impl Source {
    /// Adds an entry, in place of any with the same key.
    pub fn set(&mut self, entry: Entry) {
        self.entries.insert(entry.key.clone(), entry);
    }

    /// Every entry that has not been taken.
    pub fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.entries.values_mut()
    }

    /// Whether any key is within `group`.
    pub fn has_any(&self, group: &str) -> bool {
        self.entries.keys().any(|key| is_within(key, group))
    }

    /// Takes out one entry, and notes that its key is understood.
    pub fn take(&mut self, key: &str) -> Option<Entry> {
        self.understood.insert(key.into());
        self.entries.remove(key)
    }

    /// Takes out the entries within `group`. A shorter key comes first, so that 2 is before 10.
    pub fn remove_all(&mut self, group: &str) -> Vec<Entry> {
        let removed = self.entries.extract_if(.., |key, _| is_within(key, group));
        let mut entries: Vec<_> = removed.map(|(_, entry)| entry).collect();
        entries.sort_by_key(|entry| entry.key.len());
        entries
    }

    /// Like [`Self::remove_all`], and notes that the group is understood.
    pub fn take_all(&mut self, group: &str) -> Vec<Entry> {
        self.understood.insert(group.into());
        self.remove_all(group)
    }

    /// The names that directly follow `group` in keys, as they are written there.
    pub fn names_in(&self, group: &str) -> BTreeSet<String> {
        let rests = self.entries.keys().filter_map(|key| key.strip_prefix(group)?.strip_prefix('.'));
        rests.filter_map(|rest| key_parts(rest).next()).map(Into::into).collect()
    }

    /// Takes out an entry, and gives what `read` makes of it. `None` if the key is not set.
    pub fn read<T>(
        &mut self,
        key: &str,
        read: impl FnOnce(&Entry) -> Result<T, Failure>,
    ) -> Result<Option<T>, Failure> {
        self.take(key).as_ref().map(read).transpose()
    }

    /// Reads a key with [`Entry::parse`].
    pub fn parse<T: FromStr<Err: Display>>(&mut self, key: &str) -> Result<Option<T>, Failure> {
        self.read(key, Entry::parse)
    }

    /// Reads a key with [`Entry::flag`].
    pub fn flag(&mut self, key: &str) -> Result<Option<bool>, Failure> {
        self.read(key, Entry::flag)
    }

    /// Reads a key with [`Entry::choice`].
    pub fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, Failure> {
        self.read(key, |entry| entry.choice(choices))
    }

    /// Moves the entries within `group` under `to`. Their errors still name the key that was written.
    pub fn rename(&mut self, group: &str, to: &str) {
        for entry in self.remove_all(group) {
            self.entries.insert(entry.key.replacen(group, to, 1), entry);
        }
    }

    /// Ends the reading.
    pub fn into_unread(self) -> Unread {
        Unread { entries: self.entries, understood: self.understood }
    }
}

/// What is left of a [`Source`].
pub struct Unread {
    /// The entries that were not taken, by key.
    pub entries: BTreeMap<String, Entry>,
    /// The keys and groups that were looked for, whether they were set or not.
    pub understood: BTreeSet<String>,
}
