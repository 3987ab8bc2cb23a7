//! Permissions as they are defined: patterns for names, and for routing keys.

use leveret_codec::Exception;

use crate::model::pattern::Pattern;

/// The three things that a permission can allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// To declare or delete.
    Configure,
    /// To publish to an exchange, or to be the destination of a binding.
    Write,
    /// To consume from or purge a queue, or to be the source of a binding.
    Read,
}

impl Right {
    /// As errors spell it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        }
    }
}

/// For each right, the names of the queues and exchanges that a user has it for. An empty pattern allows none.
#[derive(Clone, Debug)]
pub struct Permission {
    /// For [`Right::Configure`].
    pub configure: Pattern,
    /// For [`Right::Write`].
    pub write: Pattern,
    /// For [`Right::Read`].
    pub read: Pattern,
}

impl Permission {
    /// Allows everything, with `.*` for each right.
    pub fn full() -> Self {
        let all = Pattern::new(".*").expect("valid");
        Self { configure: all.clone(), write: all.clone(), read: all }
    }

    #[inline]
    pub(crate) fn pattern_for(&self, right: Right) -> &Pattern {
        match right {
            Right::Configure => &self.configure,
            Right::Write => &self.write,
            Right::Read => &self.read,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Exception> {
        [&self.configure, &self.write, &self.read].into_iter().try_for_each(Pattern::check)
    }
}

/// Patterns for routing keys on one topic exchange. `{username}` and `{vhost}` stand for themselves, literally.
#[derive(Clone, Debug)]
pub struct TopicPermission {
    /// The keys that the user may publish with.
    pub write: String,
    /// The keys that the user may bind with.
    pub read: String,
}
