//! From a message to the queues that it goes to. Nothing here changes a queue until a plan is delivered.

pub(crate) mod batch;
pub(crate) mod graph;
mod hash;
pub(crate) mod headers;
mod list;
pub(crate) mod plan;
pub mod reply;
pub(crate) mod router;
pub(crate) mod topic;
pub(crate) mod walk;
