//! The arguments that a queue has had.
//!
//! An application redeclares with the arguments of the day on which it was written, and must go on working after an
//! operator has changed them. So the earlier ones are remembered, stored, and carried along in exports.

use leveret_codec::Value;

use crate::model::arguments::Arguments;

/// A queue's arguments now, and those that it had before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArgumentHistory {
    /// Oldest first.
    former: Vec<Arguments>,
    current: Arguments,
}

impl ArgumentHistory {
    /// Beyond this many the oldest are forgotten, but never the first.
    const MOST_FORMER: usize = 64;

    /// For a queue that has never been updated.
    pub fn new(declared: Arguments) -> Self {
        Self { former: Vec::new(), current: declared }
    }

    /// The ones that are in force.
    pub fn current(&self) -> &Arguments {
        &self.current
    }

    /// Oldest first, and without the current ones.
    pub fn former(&self) -> &[Arguments] {
        &self.former
    }

    /// Whether `value` is not what the argument was declared with.
    pub fn is_from_update(&self, name: &str, value: Value<'_>) -> bool {
        self.former.first().unwrap_or(&self.current).get(name) != Some(value)
    }

    /// Oldest first.
    pub(crate) fn all(&self) -> impl Iterator<Item = &Arguments> {
        self.former.iter().chain([&self.current])
    }

    /// Passes if any of the arguments pass `check`. The error is that of the current ones.
    pub(crate) fn accepts<E>(&self, check: impl Fn(&Arguments) -> Result<(), E>) -> Result<(), E> {
        let Err(error) = check(&self.current) else { return Ok(()) };
        if self.former.iter().any(|former| check(former).is_ok()) { Ok(()) } else { Err(error) }
    }

    pub(crate) fn change_to(&mut self, arguments: Arguments) {
        if arguments != self.current {
            let replaced = std::mem::replace(&mut self.current, arguments);
            self.remember(replaced);
        }
    }

    /// Adds arguments that the queue has had, perhaps on another broker.
    pub(crate) fn remember(&mut self, former: Arguments) {
        if self.former.contains(&former) {
            return;
        }
        if self.former.len() == Self::MOST_FORMER {
            self.former.remove(1);
        }
        self.former.push(former);
    }
}
