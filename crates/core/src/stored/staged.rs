//! What an outbox stores before each message of a large transaction. The order of fields and variants is the format.

use serde::{Deserialize, Serialize};

use crate::model::names::Name;
use crate::stored::{Unreadable, to_bytes};

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StagedMessage {
    pub(crate) is_mandatory: bool,
    pub(crate) is_undecided: bool,
    /// Those that routing found when it was published.
    pub(crate) recipients: Vec<StagedRecipient>,
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum StagedRecipient {
    /// The id tells it from a later queue of the same name.
    Queue {
        name: Name,
        id: u64,
    },
    Delay {
        exchange: Name,
    },
    Reply {
        address: Name,
    },
}

impl StagedMessage {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        to_bytes(self)
    }

    /// Returns what follows it too.
    pub(crate) fn take_from(bytes: &[u8]) -> Result<(Self, &[u8]), Unreadable> {
        postcard::take_from_bytes(bytes).map_err(|_| Unreadable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let recipients = vec![
            StagedRecipient::Queue { name: "q".into(), id: 7 },
            StagedRecipient::Delay { exchange: "x".into() },
            StagedRecipient::Reply { address: "r".into() },
        ];
        let staged = StagedMessage { is_mandatory: true, is_undecided: false, recipients };
        let stored = [1, 0, 3, 0, 1, b'q', 7, 1, 1, b'x', 2, 1, b'r', 99];
        assert_eq!(staged.to_bytes(), stored[..13]);
        assert_eq!(StagedMessage::take_from(&stored).unwrap(), (staged, &[99][..]));
    }
}
