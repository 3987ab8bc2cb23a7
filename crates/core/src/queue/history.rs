//! The arguments that a queue has had.
//!
//! An application redeclares with the arguments of the day on which it was written, and must go on working after an
//! operator has changed them. So the earlier ones are remembered, stored, and carried along in exports.

use crate::Arguments;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArgumentHistory {
    /// Oldest first.
    former: Vec<Arguments>,
    current: Arguments,
}

impl ArgumentHistory {
    /// Beyond this many the oldest are forgotten, but never the first.
    const MOST_FORMER: usize = 64;

    pub fn new(declared: Arguments) -> Self {
        Self { former: Vec::new(), current: declared }
    }

    pub fn current(&self) -> &Arguments {
        &self.current
    }

    pub fn former(&self) -> &[Arguments] {
        &self.former
    }

    /// Oldest first.
    pub(crate) fn all(&self) -> impl Iterator<Item = &Arguments> {
        self.former.iter().chain([&self.current])
    }

    /// Passes if any of the arguments pass `check`. The error is that of the current ones.
    pub(crate) fn accepts<E>(&self, check: impl Fn(&Arguments) -> Result<(), E>) -> Result<(), E> {
        check(&self.current)
            .or_else(|error| if self.former.iter().any(|former| check(former).is_ok()) { Ok(()) } else { Err(error) })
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
