//! `rabbitmq-server -detached`: runs the broker in the background.

use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use leveret_client::http::{Client, Method};
use leveret_client::operator::DETACHED_OUTPUT_FILE;
use leveret_store::RealDisk;

use crate::{Failure, foreign_data};

/// RabbitMQ's spelling, which is Erlang's.
pub(crate) const FLAG: &str = "-detached";

const IS_DETACHED: &str = "LEVERET_DETACHED";
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A recovery that takes longer goes on unwatched.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Starts the program again with `arguments`, and returns once it serves, or says why it has not started.
pub(crate) fn start(data_dir: &Path, arguments: &[OsString]) -> Result<(), Failure> {
    foreign_data::refuse(data_dir)?;
    // This fails if a broker runs there already, whose answer would pass for the new one's.
    drop(RealDisk::create(data_dir)?);
    let path = data_dir.join(DETACHED_OUTPUT_FILE);
    let output = OpenOptions::new().create(true).append(true).mode(0o600).open(&path);
    let output = output.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    let earlier_bytes = output.metadata()?.len() as usize;

    let mut command = Command::new(std::env::current_exe()?);
    command.args(arguments).env(IS_DETACHED, "1").stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    let mut broker = command.spawn()?;

    let mut client = Client::local(data_dir.into())?;
    client.timeout = Duration::from_secs(1);
    let deadline = Instant::now() + LONGEST_WAIT;
    while Instant::now() < deadline && client.call(Method::GET, "/api/cluster-name", None).is_err() {
        if let Some(status) = broker.try_wait()? {
            let written = fs::read(&path)?;
            let written = String::from_utf8_lossy(written.get(earlier_bytes..).unwrap_or_default());
            let reason = written.lines().last().and_then(|line| line.strip_prefix("leveret: "));
            return Err(reason.map_or_else(|| format!("the broker ended with {status}"), String::from).into());
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

/// In the process that [`start`] has made: leaves the terminal, so that its signals no longer arrive.
pub(crate) fn leave_terminal() {
    if std::env::var_os(IS_DETACHED).is_some() {
        // This fails only after `stop_app` or `start_app`, when it has been done already.
        let _ = rustix::process::setsid();
    }
}
