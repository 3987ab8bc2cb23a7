//! Reads the files that an operator writes: text in any of the usual encodings, and RabbitMQ's settings.
//!
//! RabbitMQ has three syntaxes: [`conf`] for `rabbitmq.conf`, [`erlang`] for `advanced.config` and the arguments of
//! Erlang's VM, and [`shell`] for `rabbitmq-env.conf`. [`Environment`] finds the files, and reads them into one
//! [`Source`] of keys and values. What each key means is for the broker to decide.

#![warn(missing_docs)]

pub mod conf;
#[cfg(feature = "encryption")]
pub mod encryption;
mod entry;
mod environment;
pub mod erlang;
pub mod plugins;
pub mod shell;
mod source;
mod system;
mod terms;
pub mod text_file;

pub use entry::{ENCRYPTED_PREFIX, Entry, parse_size};
pub use environment::{Environment, VARIABLE_PREFIX, is_config_file};
pub use source::{Source, Unread, is_within, key_parts};
pub use system::{host_name, system_path};

/// Why something could not be read: one line that names the file, and the line or the key.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;
