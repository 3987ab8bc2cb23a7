//! Operating faults. Each names its file.

use std::io;
use std::path::PathBuf;

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {operation} {}: {source}", path.display())]
    Io { operation: &'static str, path: PathBuf, source: io::Error },
    #[error("{0}; `leveret check` shows the extent of the damage")]
    Damaged(#[from] Damage),
    #[error("the data directory {} is in use by another process", .0.display())]
    InUse(PathBuf),
    #[error(
        "the data directory {} has format {found}, and this version of Leveret reads only up to format {}",
        path.display(), crate::layout::FORMAT_VERSION
    )]
    NewerFormat { path: PathBuf, found: u32 },
    #[error("{} is not a Leveret data directory", .0.display())]
    NotADataDirectory(PathBuf),
    #[error("{} is not empty", .0.display())]
    NotEmpty(PathBuf),
    #[error("the store has stopped after a failed write or sync")]
    Stopped,
}

impl StoreError {
    pub(crate) fn is(&self, kind: io::ErrorKind) -> bool {
        matches!(self, Self::Io { source, .. } if source.kind() == kind)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is damaged at byte {offset}: {problem}", path.display())]
pub struct Damage {
    pub path: PathBuf,
    pub offset: u64,
    pub problem: String,
}
