//! `leveret check`.

use std::path::Path;
use std::sync::Arc;

use leveret_store::{RealDisk, StoreError};

use crate::Failure;
use crate::commands::text::printable;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Give up the damaged parts of the journal, so that the broker can start with the rest
    #[arg(long)]
    salvage: bool,
}

pub(crate) fn run(data_dir: &Path, options: &Options) -> Result<(), Failure> {
    let disk = Arc::new(RealDisk::open(data_dir)?);
    let unrepairable = |error| match error {
        StoreError::Damaged(damage) => format!("{damage}; restore the data directory from a backup").into(),
        other => Failure::from(other),
    };
    if options.salvage {
        for damage in leveret_store::salvage(disk.clone()).map_err(unrepairable)? {
            println!("given up: {damage}; a copy of the journal is in the folder `damaged`");
        }
    }
    let report = leveret_store::check(disk).map_err(unrepairable)?;
    let owners = leveret_core::describe_logs(&report.definitions)?;
    for damage in &report.journal_damage {
        println!("{damage}; the broker will not start until `leveret check --salvage` gives this part up");
    }
    let mut damaged = report.journal_damage.len();
    for (log, damage) in &report.segment_damage {
        let Some(owner) = owners.get(log) else { continue };
        println!("{damage}; {} loses the messages that were there", printable(owner));
        damaged += 1;
    }

    let messages: u64 = report.entries.iter().filter(|(log, _)| owners.contains_key(log)).map(|(_, count)| count).sum();
    println!("checked {} definitions, {messages} messages and {} segments", report.definitions.len(), report.segments);
    if damaged > 0 {
        return Err(format!("{} is damaged in {damaged} places", data_dir.display()).into());
    }
    println!("no damage found");
    Ok(())
}
