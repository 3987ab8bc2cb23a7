//! A binding from an exchange to a queue or to another exchange.

use crate::model::arguments::Arguments;
use crate::model::names::{Kind, Name};

/// A binding has no name: two with the same fields are the same one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Binding {
    /// The exchange that it leads from.
    pub source: Name,
    /// Whether it leads to a queue or to an exchange.
    pub destination_kind: Kind,
    /// The name of what it leads to.
    pub destination: Name,
    /// A pattern on a topic exchange, and a weight on a consistent-hash exchange.
    pub routing_key: Name,
    /// Such as `x-filter`, or the conditions of a headers exchange.
    pub arguments: Arguments,
}
