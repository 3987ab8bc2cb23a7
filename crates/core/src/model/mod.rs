//! Plain values and the rules about them: names, messages, arguments, policies, and what can be declared.
//!
//! Nothing here has a lock, a clock or a file.

pub mod argument_history;
pub mod arguments;
pub mod audit;
pub mod binding;
pub mod config;
pub mod death;
pub(crate) mod delay;
pub(crate) mod delay_span;
pub mod delivery;
pub mod effects;
pub mod exchange_spec;
pub mod message;
pub mod names;
pub mod password;
pub mod pattern;
pub mod permission;
pub mod policy;
pub mod publication;
pub(crate) mod queue_keys;
pub mod queue_settings;
pub mod queue_spec;
pub mod queue_type;
pub mod spelling;
pub mod user_spec;
pub mod vhost_spec;
