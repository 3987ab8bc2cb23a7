//! Operating faults. Each names its file.

use std::io;
use std::path::PathBuf;

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Why the store could not do something.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The operating system has refused.
    #[error("cannot {operation} {}: {source}", path.display())]
    Io {
        /// What was tried, as a verb.
        operation: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// The operating system's answer.
        source: io::Error,
    },
    /// A file is not as the store wrote it.
    #[error("{0}; `leveret check` shows the extent of the damage")]
    Damaged(#[from] Damage),
    /// Another process has locked the data directory.
    #[error("the data directory {} is in use by another process", .0.display())]
    InUse(PathBuf),
    /// A later version of Leveret has written the data directory.
    #[error(
        "the data directory {} has format {found}, and this version of Leveret reads only up to format {}",
        path.display(), crate::layout::FORMAT_VERSION
    )]
    NewerFormat {
        /// The data directory.
        path: PathBuf,
        /// The format that it has.
        found: u32,
    },
    /// The directory has never been set up as a store.
    #[error("{} is not a Leveret data directory", .0.display())]
    NotADataDirectory(PathBuf),
    /// The target of a backup has files in it.
    #[error("{} is not empty", .0.display())]
    NotEmpty(PathBuf),
    /// A batch has been asked for whose file has been freed or rewritten.
    #[error("batch {0} of the journal is no longer kept")]
    NotKept(u64),
    /// A store has been given a batch that does not follow its last one.
    #[error("batch {given} was given in place of batch {expected}")]
    OutOfOrder {
        /// The number that it has.
        given: u64,
        /// The number that was due.
        expected: u64,
    },
    /// An earlier failure has left the files in doubt.
    #[error("the store has stopped after a failed write or sync")]
    Stopped,
}

/// `None` if a read of a journal file has met its end. A file that has become free can be cut while it is being read.
pub(crate) fn unless_cut_short<T>(outcome: Result<T>) -> Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.is(io::ErrorKind::UnexpectedEof) { Ok(None) } else { Err(error) })
}

impl StoreError {
    pub(crate) fn is(&self, kind: io::ErrorKind) -> bool {
        matches!(self, Self::Io { source, .. } if source.kind() == kind)
    }
}

/// A place where a file is not as the store wrote it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is damaged at byte {offset}: {problem}", path.display())]
pub struct Damage {
    /// The file.
    pub path: PathBuf,
    /// The byte at which the damage starts.
    pub offset: u64,
    /// What is wrong there.
    pub problem: String,
}
