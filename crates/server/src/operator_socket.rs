//! The Unix socket in the data directory, through which local commands reach the broker without a login.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use leveret_client::operator::{SOCKET_FILE, with_socket_path};

use crate::Failure;
use crate::listener::ACCEPT_BACK_OFF;

pub(crate) struct OperatorSocket {
    listener: UnixListener,
    path: PathBuf,
}

impl OperatorSocket {
    /// The caller holds the lock on `data_dir`, so a socket that is there already was left by a broker that is gone.
    pub(crate) fn bind(data_dir: &Path) -> Result<Self, Failure> {
        let path = data_dir.join(SOCKET_FILE);
        let _ = fs::remove_file(&path);
        let listener = with_socket_path(data_dir, |path| {
            let listener = UnixListener::bind(path)?;
            fs::set_permissions(path, Permissions::from_mode(0o600)).map(|()| listener)
        });
        let listener = listener.map_err(|error| format!("cannot listen on {}: {error}", path.display()))?;
        Ok(Self { listener, path })
    }

    /// Once the listener is dropped, new callers wait in the backlog until this socket is dropped as well.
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
