//! `leveret check`: verifies the data directory of a stopped broker.

use std::path::Path;
use std::sync::Arc;

use leveret_store::{RealDisk, StoreError};

use crate::Failure;
use crate::output::say_regardless;

/// The command line of `leveret check`.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// Give up whatever is damaged for good, and keep the rest
    #[arg(long)]
    salvage: bool,
}

/// Prints the damage in `data_dir`, and fails if there is any.
pub fn run(data_dir: &Path, options: &Options) -> Result<(), Failure> {
    let disk = Arc::new(RealDisk::open(data_dir)?);
    let unrepairable = |error| match error {
        StoreError::Damaged(damage) => format!("{damage}; restore the data directory from a backup").into(),
        other => Failure::from(other),
    };
    if options.salvage {
        for damage in leveret_store::salvage(disk.clone()).map_err(unrepairable)? {
            say_regardless(format!("given up: {damage}; a copy of the file is in the folder `damaged`"));
        }
    }
    let report = leveret_store::check(disk).map_err(unrepairable)?;
    let owners = leveret_core::stored::describe_logs(&report.definitions)?;
    for damage in &report.journal_damage {
        say_regardless(format!(
            "{damage}; the broker will not start until `leveret check --salvage` gives this part up"
        ));
    }
    let mut damaged = report.journal_damage.len();
    for (log, damage) in &report.entry_damage {
        let Some(owner) = owners.get(log) else { continue };
        say_regardless(format!(
            "{damage}; {owner} lacks the messages that were there until the file is put back, or `leveret check --salvage` gives them up"
        ));
        damaged += 1;
    }

    let messages: u64 = report.entries.iter().filter(|(log, _)| owners.contains_key(log)).map(|(_, count)| count).sum();
    say_regardless(format!(
        "checked {} definitions, {messages} messages and {} segments",
        report.definitions.len(),
        report.segments
    ));
    if damaged > 0 {
        return Err(format!("{} is damaged in {damaged} places", data_dir.display()).into());
    }
    say_regardless("no damage found");
    Ok(())
}
