//! The Unix socket in the data directory, through which local commands reach the broker without a login.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use crate::Failure;
use crate::listener::ACCEPT_BACK_OFF;

const NAME: &str = "leveret.sock";

/// Calls `act` with a path to the socket that fits in a socket address, which holds only about a hundred bytes.
fn with_short_path<T>(data_dir: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = data_dir.join(NAME);
    if SocketAddr::from_pathname(&path).is_ok() {
        return act(&path);
    }
    let directory = File::open(data_dir)?;
    act(format!("/proc/self/fd/{}/{NAME}", directory.as_raw_fd()).as_ref())
}

pub(crate) fn connect(data_dir: &Path) -> io::Result<UnixStream> {
    with_short_path(data_dir, |path| UnixStream::connect(path))
}

pub(crate) struct OperatorSocket {
    listener: UnixListener,
    path: PathBuf,
}

impl OperatorSocket {
    /// The caller holds the lock on `data_dir`, so a socket that is there already was left by a broker that is gone.
    pub(crate) fn bind(data_dir: &Path) -> Result<Self, Failure> {
        let path = data_dir.join(NAME);
        let _ = fs::remove_file(&path);
        let listener = with_short_path(data_dir, |path| {
            let listener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o600)).map(|()| listener)
        });
        let listener = listener.map_err(|error| format!("cannot listen on {}: {error}", path.display()))?;
        Ok(Self { listener, path })
    }

    /// When the listener is dropped, callers wait in the backlog until the socket is too.
    pub(crate) fn listener(&self) -> io::Result<OperatorListener> {
        self.listener.set_nonblocking(true)?;
        self.listener.try_clone()?.try_into().map(OperatorListener)
    }
}

pub(crate) struct OperatorListener(tokio::net::UnixListener);

impl OperatorListener {
    /// Checks who is calling too, as the file's mode is set a moment late, and some file systems ignore it.
    pub(crate) async fn accept(&self) -> tokio::net::UnixStream {
        let owner = rustix::process::geteuid().as_raw();
        loop {
            match self.0.accept().await {
                Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| [0, owner].contains(&peer.uid())) => {
                    return stream;
                }
                Ok(_) => {}
                Err(_) => tokio::time::sleep(ACCEPT_BACK_OFF).await,
            }
        }
    }
}

impl Drop for OperatorSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
