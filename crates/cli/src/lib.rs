//! The commands that an operator runs beside a broker. All but [`check`] are clients of a running one.
//!
//! Each module has the command's options, for `clap`, and a way to run it. The `leveret` program puts them together.

#![warn(missing_docs)]

pub mod backup;
pub mod check;
pub mod ctl;
mod json;
pub mod migrate;
mod output;
mod remote;
pub mod repair;

use std::path::PathBuf;

pub use output::note;

/// What a command reports, on one line, before it exits non-zero.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Finds the local broker's data directory in its settings. A command that is given a URL never calls it, and so works
/// whatever is wrong with those.
pub type FindDataDir<'a> = &'a dyn Fn() -> Result<PathBuf, Failure>;
