//! The `leveret` program: the broker's settings, listeners, connections and channels, and the entry point that hands
//! the other commands to `leveret-cli` and `leveret-bench`.

#![warn(missing_docs)]

mod access_log;
mod allocator;
mod answer_deadline;
mod backup;
mod channel;
mod command_line;
mod connection;
mod daemon;
mod detach;
mod foreign_data;
mod http;
mod listener;
mod log_file;
mod log_writer;
mod logging;
mod operator_socket;
mod resources;
mod settings;
mod spooling;
mod tls;

pub use command_line::main;

/// What a command reports, on one line, before it exits non-zero.
type Failure = Box<dyn std::error::Error + Send + Sync>;
