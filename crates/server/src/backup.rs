//! `leveret backup`, and the route on the operator's socket that does its work inside the broker.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use bytesize::ByteSize;
use leveret_core::Broker;
use leveret_store::{Disk, RealDisk};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Failure;
use crate::api_client::{Client, Method};

/// It writes files as the broker's user, so no login on the network may reach it.
const PATH: &str = "/api/leveret/backup";
const PATIENCE: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(clap::Args, Serialize, Deserialize)]
pub(crate) struct Options {
    /// A new or empty folder that the broker's user can write
    #[arg(value_name = "DIR")]
    target: PathBuf,
}

pub(crate) fn run(data_dir: PathBuf, options: &Options) -> Result<(), Failure> {
    let request = Options { target: std::path::absolute(&options.target)? };
    let mut client = Client::local(data_dir)?;
    client.timeout = PATIENCE;
    let answer = client.call(Method::POST, PATH, Some(&serde_json::to_value(&request)?))?;
    println!("backed up {} to {}", ByteSize(answer["bytes"].as_u64().unwrap_or(0)), request.target.display());
    Ok(())
}

/// Serves [`PATH`], and leaves the rest to `others`.
pub(crate) fn router(broker: Arc<Broker>, data_dir: PathBuf, others: Router) -> Router {
    let back_up = async move |Json(Options { target }): Json<Options>| {
        let outcome = tokio::task::spawn_blocking(move || write(&broker, &data_dir, &target)).await;
        match outcome.unwrap_or_else(|cancelled| Err(cancelled.into())) {
            Ok(bytes) => (StatusCode::OK, Json(json!({ "bytes": bytes }))),
            Err(error) => {
                (StatusCode::BAD_REQUEST, Json(json!({ "error": "bad_request", "reason": error.to_string() })))
            }
        }
    };
    Router::new().route(PATH, post(back_up)).fallback_service(others)
}

fn write(broker: &Broker, data_dir: &Path, target: &Path) -> Result<u64, Failure> {
    let target = resolve(target).map_err(|error| format!("cannot back up to {}: {error}", target.display()))?;
    if target.starts_with(data_dir.canonicalize()?) {
        return Err(format!("{} is inside the data directory", target.display()).into());
    }
    let disk = RealDisk::create(&target)?;
    // The target may share the broker's disk, which a backup must not fill.
    let (needed, free) = (size_of_tree(data_dir)? + broker.alarms.resources().disk_free_limit, disk.free_bytes()?);
    if needed > free {
        let (target, needed, free) = (target.display(), ByteSize(needed), ByteSize(free));
        return Err(format!("{target} has {free} free, and the data and disk_free_limit come to {needed}").into());
    }
    let bytes = broker.store().back_up(Arc::new(disk))?;
    tracing::info!(?target, bytes, "backup written");
    Ok(bytes)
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
