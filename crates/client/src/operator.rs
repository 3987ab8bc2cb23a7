//! What a broker and the commands on its machine agree on: the Unix socket in the data directory, through which they
//! reach it without a login, and the routes that only this socket serves.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The socket's name in the data directory.
pub const SOCKET_FILE: &str = "leveret.sock";
/// The file in the data directory that gets what a detached broker would have written to the terminal.
pub const DETACHED_OUTPUT_FILE: &str = "leveret.log";

/// GET gives a [`ProcessStatus`], and PUT takes the [`Phase`] that is wanted.
pub const PROCESS_PATH: &str = "/api/leveret/process";
/// POST takes a [`BackupRequest`]. It writes files as the broker's user, so no login on the network may reach it.
pub const BACKUP_PATH: &str = "/api/leveret/backup";

/// Calls `act` with a path to the socket that fits in a socket address, which holds only about a hundred bytes.
pub fn with_socket_path<T>(data_dir: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = data_dir.join(SOCKET_FILE);
    if SocketAddr::from_pathname(&path).is_ok() {
        return act(&path);
    }
    let directory = File::open(data_dir)?;
    act(format!("/proc/self/fd/{}/{SOCKET_FILE}", directory.as_raw_fd()).as_ref())
}

pub(crate) fn connect(data_dir: &Path) -> io::Result<UnixStream> {
    with_socket_path(data_dir, |path| UnixStream::connect(path))
}

/// What a broker's process is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// It serves clients.
    Running,
    /// After `stop_app`: only the operator's socket is served, and the data directory stays locked.
    Stopped,
    /// It has ended.
    Exited,
}

/// Where a broker's process is, and where it is going.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProcessStatus {
    /// The phase that it is in.
    pub phase: Phase,
    /// The phase that was last asked for.
    pub wanted: Phase,
    /// Why the last start left the broker stopped.
    pub failure: Option<String>,
}

/// Asks the broker to copy its data.
#[derive(Serialize, Deserialize)]
pub struct BackupRequest {
    /// The absolute path of a new or empty folder.
    pub target: PathBuf,
    /// What the caller sees at that path. A command of version 0.1.0 does not say.
    pub seen: Option<FolderIdentity>,
}

/// What a path leads to, as far as it exists. Under systemd's `PrivateTmp`, or in a container, the broker may find
/// another folder under a path than its caller does.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct FolderIdentity {
    device: u64,
    inode: u64,
    /// How many folders at the end of the path are yet to be made.
    pub missing: usize,
}

impl FolderIdentity {
    /// Identifies the nearest folder of `path` that exists.
    pub fn of(path: &Path) -> io::Result<Self> {
        for (missing, ancestor) in path.ancestors().enumerate() {
            match ancestor.metadata() {
                Ok(found) => return Ok(Self { device: found.dev(), inode: found.ino(), missing }),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Err(io::ErrorKind::NotFound.into())
    }
}

/// The error for a backup's target that cannot be looked at, from either side of the socket.
pub fn unusable_backup_target(target: &Path, error: &io::Error) -> String {
    format!("cannot back up to {}: {error}", target.display())
}
