//! The route on the operator's socket that does the work of `leveret backup`.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use bytesize::ByteSize;
use leveret_client::operator::{BACKUP_PATH, BackupRequest, FolderIdentity, unusable_backup_target};
use leveret_core::broker::Broker;
use leveret_store::{Disk, RealDisk, StoreError};
use serde_json::json;

use crate::Failure;

/// Serves [`BACKUP_PATH`], and leaves the rest to `others`.
pub(crate) fn router(broker: Arc<Broker>, data_dir: PathBuf, others: Router) -> Router {
    let back_up = async move |Json(request): Json<BackupRequest>| {
        let outcome = tokio::task::spawn_blocking(move || write(&broker, &data_dir, &request)).await;
        match outcome.unwrap_or_else(|cancelled| Err(cancelled.into())) {
            Ok(bytes) => (StatusCode::OK, Json(json!({ "bytes": bytes }))),
            Err(error) => {
                (StatusCode::BAD_REQUEST, Json(json!({ "error": "bad_request", "reason": error.to_string() })))
            }
        }
    };
    Router::new().route(BACKUP_PATH, post(back_up)).fallback_service(others)
}

fn write(broker: &Broker, data_dir: &Path, request: &BackupRequest) -> Result<u64, Failure> {
    let identity =
        FolderIdentity::of(&request.target).map_err(|error| unusable_backup_target(&request.target, &error))?;
    if request.seen.as_ref().is_some_and(|seen| *seen != identity) {
        return Err(format!(
            "the broker sees another folder than you do under {}, as it does under systemd's PrivateTmp or in a \
             container: choose one that both can see",
            request.target.display()
        )
        .into());
    }
    let target = resolve(&request.target).map_err(|error| unusable_backup_target(&request.target, &error))?;
    if target.starts_with(data_dir.canonicalize()?) {
        return Err(format!("{} is inside the data directory", target.display()).into());
    }
    let disk = Arc::new(RealDisk::create(&target)?);
    if !disk.list("")?.is_empty() {
        return Err(StoreError::NotEmpty(target).into());
    }
    // `disk` keeps the folder locked, so all that is in it is this backup's.
    let bytes = copy(broker, data_dir, disk.clone()).inspect_err(|_| discard(&target, identity.missing))?;
    tracing::info!(?target, bytes, "backup written");
    Ok(bytes)
}

fn copy(broker: &Broker, data_dir: &Path, disk: Arc<RealDisk>) -> Result<u64, Failure> {
    // The target may share the broker's disk, which a backup must not fill.
    let needed = ByteSize(size_of_tree(data_dir)? + broker.alarms.resources().disk_free_limit);
    let free = ByteSize(disk.free_bytes()?);
    if needed > free {
        let target = disk.root().display();
        return Err(format!("{target} has {free} free, and the data and disk_free_limit come to {needed}").into());
    }
    Ok(broker.store().back_up(disk)?)
}

/// Removes what a failed backup has written, and the folders that were `made` for it.
fn discard(target: &Path, made: usize) {
    for path in fs::read_dir(target).into_iter().flatten().flatten().map(|entry| entry.path()) {
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
    }
    for folder in target.ancestors().take(made) {
        let _ = fs::remove_dir(folder);
    }
}

/// Follows the links in as much of `path` as exists.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(name))
        }
        (resolved, _) => resolved,
    }
}

/// An estimate, as files come and go meanwhile.
fn size_of_tree(folder: &Path) -> io::Result<u64> {
    let size = |entry: fs::DirEntry| match entry.metadata()? {
        metadata if metadata.is_dir() => size_of_tree(&entry.path()),
        metadata => Ok(metadata.len()),
    };
    Ok(fs::read_dir(folder)?.flatten().flat_map(size).sum())
}
