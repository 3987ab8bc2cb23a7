//! The `leveret` program: its command line, settings, listeners, connections and channels.

mod access_log;
mod api_client;
mod backup;
mod channel;
mod check;
mod cli;
mod commands;
mod connection;
mod ctl;
mod daemon;
mod detach;
mod encryption;
mod foreign_data;
mod http;
mod listener;
mod log_file;
mod logging;
mod migrate;
mod operator_socket;
mod plugins;
mod resources;
mod settings;
mod tls;

pub use cli::main;

/// Messages are allocated on one thread and often freed on another, in bursts. See `docs/architecture.md`.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What a command reports, on one line, before it exits non-zero.
type Failure = Box<dyn std::error::Error + Send + Sync>;
