//! The file in which scripts written for RabbitMQ look for the process's id.

use std::fs;
use std::path::Path;

use crate::Failure;

pub(super) fn write(path: &Path) -> Result<(), Failure> {
    let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, own_id()));
    written.map_err(|error| format!("cannot write {}: {error}", path.display()).into())
}

/// A start that found another broker running must leave that one's file.
pub(super) fn remove_if_own(path: &Path) {
    if fs::read_to_string(path).is_ok_and(|id| id == own_id()) {
        let _ = fs::remove_file(path);
    }
}

fn own_id() -> String {
    std::process::id().to_string()
}
