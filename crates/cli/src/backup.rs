//! `leveret backup`: asks the running broker to copy its data.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use leveret_client::http::{Client, Method};
use leveret_client::operator::{BACKUP_PATH, BackupRequest, FolderIdentity, unusable_backup_target};

use crate::Failure;
use crate::output::say_regardless;

/// The broker answers once the copy is complete.
const TIMEOUT: Duration = Duration::from_secs(7 * 24 * 3600);

/// The command line of `leveret backup`.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// A new or empty folder that the broker's user can write
    #[arg(value_name = "DIR")]
    target: PathBuf,
}

/// Backs up the broker that runs in `data_dir`.
pub fn run(data_dir: PathBuf, options: &Options) -> Result<(), Failure> {
    let target = std::path::absolute(&options.target)?;
    let seen = FolderIdentity::of(&target).map_err(|error| unusable_backup_target(&target, &error))?;
    let request = BackupRequest { target, seen: Some(seen) };
    let mut client = Client::local(data_dir)?;
    client.timeout = TIMEOUT;
    let answer = client.call(Method::POST, BACKUP_PATH, Some(&serde_json::to_value(&request)?))?;
    let target = request.target.display();
    if !request.target.join("format").exists() {
        return Err(format!("the broker has written a backup, but it is not to be seen in {target}").into());
    }
    let size = ByteSize(answer["bytes"].as_u64().unwrap_or(0));
    say_regardless(format!("backed up {size} to {target}"));
    Ok(())
}
