//! What the operating system says about this process.

use rustix::process::{Resource, getrlimit};

/// Zero where there is no `/proc`.
pub(crate) fn open_descriptors() -> u64 {
    const DESCRIPTORS: &str = "/proc/self/fd";
    // Since Linux 6.2 the size is the count, which spares listing thousands of sockets.
    match std::fs::metadata(DESCRIPTORS).map_or(0, |directory| directory.len()) {
        0 => std::fs::read_dir(DESCRIPTORS).map_or(0, |entries| entries.count() as u64),
        count => count,
    }
}

pub(crate) fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u32::MAX.into())
}
