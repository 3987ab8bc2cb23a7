//! Where a pass stands and where it is to end, in forms that a client can hand back.

use std::fmt;
use std::str::FromStr;

use leveret_store::{Sequence, Timestamp};

use crate::inspect::browse::Found;

/// A message's place, which is its id for as long as it stays there. Places ascend in the order of browsing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub(super) log: u64,
    pub(super) seq: Sequence,
}

impl Place {
    /// Where a pass resumes after this message.
    pub fn successor(self) -> Self {
        Self { seq: Sequence::new(self.seq.get().saturating_add(1)), ..self }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.log, self.seq.get())
    }
}

impl FromStr for Place {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            text.split_once('-')
                .and_then(|(log, seq)| Some(Self { log: log.parse().ok()?, seq: Sequence::new(seq.parse().ok()?) }))
        };
        parse().ok_or_else(|| format!("'{text}' is not a message id, such as 0-17"))
    }
}

/// What had arrived at some moment, so that a pass which is resumed later can leave out the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cutoff {
    /// The end of each of a queue's logs.
    Levels(Vec<Sequence>),
    /// Delayed messages change logs as their time nears, so they go by when they arrived.
    Time(Timestamp),
}

impl Cutoff {
    /// Whether the message had arrived by then.
    pub fn includes(&self, found: &Found) -> bool {
        match self {
            Self::Levels(_) => self.end_of(found.place.log).is_some_and(|end| found.place.seq < end),
            Self::Time(time) => found.message.arrived_at() <= *time,
        }
    }

    pub(super) fn end_of(&self, log: u64) -> Option<Sequence> {
        let Self::Levels(ends) = self else { return None };
        Some(ends.get(log as usize).copied().unwrap_or_default())
    }
}

impl fmt::Display for Cutoff {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Levels(ends) => {
                formatter.write_str(&Vec::from_iter(ends.iter().map(|end| end.get().to_string())).join("."))
            }
            Self::Time(time) => write!(formatter, "t{}", time.as_millis()),
        }
    }
}

impl FromStr for Cutoff {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = match text.strip_prefix('t') {
            Some(time) => time.parse().map(Timestamp::from_millis).map(Self::Time),
            None => {
                text.split('.').map(|end| end.parse().map(Sequence::new)).collect::<Result<_, _>>().map(Self::Levels)
            }
        };
        parsed.map_err(|_| "`until` is not one that an earlier answer gave".into())
    }
}
