//! Refuses to begin an empty broker on a volume of RabbitMQ's, where it would look as if every message were lost.

use std::path::{Path, PathBuf};

use crate::Failure;

/// A folder `NAME@HOST` that has any of these is a RabbitMQ node's.
const NODE_FILES: [&str; 5] = ["coordination", "msg_stores", "node-type.txt", "quorum", "schema.DAT"];
/// No other program would have these, whatever the folder is called.
const UNMISTAKABLE_FILES: [&str; 3] = ["msg_stores", "node-type.txt", "schema.DAT"];

fn node_in(folder: &Path) -> Option<PathBuf> {
    if UNMISTAKABLE_FILES.iter().any(|name| folder.join(name).exists()) {
        return Some(folder.into());
    }
    let entries = [folder.into(), folder.join("mnesia")].into_iter().flat_map(|folder: PathBuf| folder.read_dir());
    let named = entries.flatten().flatten().filter(|entry| entry.file_name().as_encoded_bytes().contains(&b'@'));
    named.map(|entry| entry.path()).find(|node| NODE_FILES.iter().any(|name| node.join(name).exists()))
}

/// Fails if `data_dir` is new and RabbitMQ has data in or beside it. An operator who creates
/// `data_dir` beside RabbitMQ's data has chosen to start there.
pub(crate) fn refuse(data_dir: &Path) -> Result<(), Failure> {
    if data_dir.join("format").exists() {
        return Ok(());
    }
    let folder = if data_dir.exists() { Some(data_dir) } else { data_dir.parent() };
    let Some(node) = folder.and_then(node_in) else { return Ok(()) };
    Err(format!(
        "{} holds RabbitMQ's data, which Leveret cannot read and has not touched. To bring it over, start RabbitMQ \
         on it again, start Leveret on a new volume or folder, and run `leveret migrate --from \
         http://USER:PASSWORD@RABBITMQ_HOST:15672` (see docs/migration.md). To begin empty, use a new volume or folder",
        node.display()
    )
    .into())
}
