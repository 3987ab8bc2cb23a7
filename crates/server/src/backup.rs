//! `leveret backup`, and the route on the operator's socket that does its work inside the broker.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use bytesize::ByteSize;
use leveret_core::Broker;
use leveret_store::{Disk, RealDisk, StoreError};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Failure;
use crate::api_client::{Client, Method};
use crate::commands::text::printable;

/// It writes files as the broker's user, so no login on the network may reach it.
const PATH: &str = "/api/leveret/backup";
const PATIENCE: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A new or empty folder that the broker's user can write
    #[arg(value_name = "DIR")]
    target: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Request {
    target: PathBuf,
    /// What the caller sees there. A command of version 0.1.0 does not say.
    seen: Option<Place>,
}

/// What a path leads to, as far as it exists. Under systemd's `PrivateTmp`, or in a container, the broker may find
/// another folder under a path than its caller does.
#[derive(PartialEq, Serialize, Deserialize)]
struct Place {
    device: u64,
    inode: u64,
    /// How many folders are yet to be made.
    missing: usize,
}

impl Place {
    fn of(path: &Path) -> io::Result<Self> {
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

fn unusable(target: &Path, error: &io::Error) -> String {
    format!("cannot back up to {}: {error}", target.display())
}

pub(crate) fn run(data_dir: PathBuf, options: &Options) -> Result<(), Failure> {
    let target = std::path::absolute(&options.target)?;
    let seen = Place::of(&target).map_err(|error| unusable(&target, &error))?;
    let request = Request { target, seen: Some(seen) };
    let mut client = Client::local(data_dir)?;
    client.timeout = PATIENCE;
    let answer = client.call(Method::POST, PATH, Some(&serde_json::to_value(&request)?))?;
    let target = request.target.display();
    if !request.target.join("format").exists() {
        return Err(format!("the broker has written a backup, but it is not to be seen in {target}").into());
    }
    let size = ByteSize(answer["bytes"].as_u64().unwrap_or(0));
    println!("{}", printable(&format!("backed up {size} to {target}")));
    Ok(())
}

/// Serves [`PATH`], and leaves the rest to `others`.
pub(crate) fn router(broker: Arc<Broker>, data_dir: PathBuf, others: Router) -> Router {
    let back_up = async move |Json(request): Json<Request>| {
        let outcome = tokio::task::spawn_blocking(move || write(&broker, &data_dir, &request)).await;
        match outcome.unwrap_or_else(|cancelled| Err(cancelled.into())) {
            Ok(bytes) => (StatusCode::OK, Json(json!({ "bytes": bytes }))),
            Err(error) => {
                (StatusCode::BAD_REQUEST, Json(json!({ "error": "bad_request", "reason": error.to_string() })))
            }
        }
    };
    Router::new().route(PATH, post(back_up)).fallback_service(others)
}

fn write(broker: &Broker, data_dir: &Path, request: &Request) -> Result<u64, Failure> {
    let place = Place::of(&request.target).map_err(|error| unusable(&request.target, &error))?;
    if request.seen.as_ref().is_some_and(|seen| *seen != place) {
        return Err(format!(
            "the broker sees another folder than you do under {}, as it does under systemd's PrivateTmp or in a \
             container: choose one that both can see",
            request.target.display()
        )
        .into());
    }
    let target = resolve(&request.target).map_err(|error| unusable(&request.target, &error))?;
    if target.starts_with(data_dir.canonicalize()?) {
        return Err(format!("{} is inside the data directory", target.display()).into());
    }
    let disk = Arc::new(RealDisk::create(&target)?);
    if !disk.list("")?.is_empty() {
        return Err(StoreError::NotEmpty(target).into());
    }
    // `disk` keeps the folder locked, so all that is in it is this backup's.
    let bytes = copy(broker, data_dir, disk.clone()).inspect_err(|_| discard(&target, place.missing))?;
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
