//! What a plan tells its caller.

use std::fmt;

use serde::Serialize;

use crate::model::names::Name;
use crate::session::reconfigure::Loss;

/// The differences between the broker and a file. An import does not look for any, so its report is empty.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// What the plan would do.
    pub changes: Vec<Item>,
    /// The messages that new settings would remove.
    pub losses: Vec<Loss>,
    /// What the file lacks, and only pruning would delete.
    pub kept: Vec<Item>,
    /// What cannot be done. A plan that has a conflict must not be carried out.
    pub conflicts: Vec<Item>,
}

impl Report {
    pub(super) fn add_change(&mut self, action: Action, item: Item) {
        self.changes.push(Item { action: Some(action), ..item });
    }

    pub(super) fn add_conflict(&mut self, item: Item, reason: impl Into<String>) {
        self.conflicts.push(item.with_detail(reason));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Action {
    Create,
    Update,
    Delete,
}

/// One line of a report, about one object.
#[derive(Debug, Serialize)]
pub struct Item {
    #[serde(skip_serializing_if = "Option::is_none")]
    action: Option<Action>,
    kind: &'static str,
    /// `None` if the object is itself a vhost.
    vhost: Option<Name>,
    name: String,
    pub(super) detail: String,
}

impl Item {
    pub(super) fn vhost(name: &str) -> Self {
        Self { action: None, kind: "vhost", vhost: None, name: name.into(), detail: String::new() }
    }

    pub(super) fn in_vhost(vhost: &Name, kind: &'static str, name: &str) -> Self {
        Self { action: None, kind, vhost: Some(vhost.clone()), name: name.into(), detail: String::new() }
    }

    pub(super) fn with_detail(self, detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), ..self }
    }
}

/// Why a file was refused, or why a step failed.
#[derive(Debug, thiserror::Error)]
#[error("{subject}: {reason}")]
pub struct Failure {
    subject: String,
    reason: String,
}

impl Failure {
    /// `subject` is an entry's place in the file, or the object that a step was working on.
    pub fn new(subject: impl fmt::Display, reason: impl Into<String>) -> Self {
        Self { subject: subject.to_string(), reason: reason.into() }
    }
}

/// Such as "3 messages".
pub(super) fn count_messages(count: u64) -> String {
    format!("{count} message{}", if count == 1 { "" } else { "s" })
}

/// Such as "the new settings would destroy 3 messages".
pub fn describe_loss(loss: &Loss) -> String {
    let fate = if loss.dead_lettered { "dead-letter" } else { "destroy" };
    format!("the new settings would {fate} {}", count_messages(loss.messages))
}
