//! The `leveret` program: its command line, settings, listeners, connections and channels.

mod channel;
mod check;
mod cli;
mod connection;
mod daemon;
mod http;
mod listener;
mod logging;
mod operator_socket;
mod resources;
mod settings;

pub use cli::main;

/// Messages are allocated on one thread and often freed on another, in bursts. See `docs/architecture.md`.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What a command reports, on one line, before it exits non-zero.
type Failure = Box<dyn std::error::Error + Send + Sync>;
