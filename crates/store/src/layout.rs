//! The files of a data directory, and how a new one comes into being.

use std::path::Path;
use std::{fs, io};

use crate::catalog::{Catalog, Meta};
use crate::disk::{Directory, context};
use crate::error::Result;
use crate::{StoreError, journal};

pub(crate) const FORMAT_VERSION: u32 = 1;

const FORMAT: &str = "format";
/// Marks a directory that is still being set up. It becomes [`FORMAT`] last of all.
const FORMAT_DRAFT: &str = "format.new";
const FORMAT_PREFIX: &str = "Leveret data format ";
pub(crate) const CATALOG: &str = "catalog";
pub(crate) const JOURNALS: [&str; 2] = ["journal-0", "journal-1"];
pub(crate) const SEGMENTS: &str = "segments";
const RESERVE: &str = "reserve";
const DAMAGED: &str = "damaged";

/// Whether the directory has been set up. Refuses one of a newer format without touching it.
pub(crate) fn is_initialised(directory: &Directory) -> Result<bool> {
    let Some(file) = directory.open_if_present(FORMAT)? else {
        if directory.open_if_present(CATALOG)?.is_some() && directory.open_if_present(FORMAT_DRAFT)?.is_none() {
            return Err(directory.damage(FORMAT, 0, "the file is missing").into());
        }
        return Ok(false);
    };
    let text = file.read_all()?;
    match String::from_utf8_lossy(&text).trim_end().strip_prefix(FORMAT_PREFIX).map(str::parse) {
        Some(Ok(FORMAT_VERSION)) => Ok(true),
        Some(Ok(found)) if found > FORMAT_VERSION => Err(StoreError::NewerFormat { path: directory.path(""), found }),
        _ => Err(file.damage(0, "it does not name a format").into()),
    }
}

fn format_line() -> String {
    format!("{FORMAT_PREFIX}{FORMAT_VERSION}\n")
}

/// Declares a copy of a data directory complete.
pub(crate) fn write_format(directory: &Directory) -> Result<()> {
    directory.sync_directory("")?;
    directory.write_file(FORMAT, format_line().as_bytes())?;
    directory.sync_directory("")
}

pub(crate) fn initialise(directory: &Directory) -> Result<()> {
    directory.write_file(FORMAT_DRAFT, format_line().as_bytes())?;
    directory.sync_directory("")?;

    let salt = context(getrandom::u64().map_err(std::io::Error::other), "draw a salt for", || directory.path(""))?;
    let meta = Meta { salt, generation: 0, next_log_id: 1 };
    directory.create_directory(SEGMENTS)?;
    directory.write_file(CATALOG, &[])?;
    Catalog::open(directory)?.commit(&meta, [], [])?;
    journal::file::create(directory, salt)?;
    directory.sync_directory("")?;

    directory.rename(FORMAT_DRAFT, FORMAT)
}

/// Deletes every message and definition of a store that is closed, and nothing else that is in `root`. Copies of
/// damaged files stay. The caller sees to it that no broker opens the store meanwhile.
pub fn erase(root: &Path) -> Result<()> {
    let erase = || {
        // From here on the directory counts as not set up, so a crash leaves a blank store and not a damaged one.
        unless_absent(fs::rename(root.join(FORMAT), root.join(FORMAT_DRAFT)))?;
        fs::File::open(root)?.sync_all()?;
        unless_absent(fs::remove_dir_all(root.join(SEGMENTS)))?;
        for name in [CATALOG, JOURNALS[0], JOURNALS[1], RESERVE] {
            unless_absent(fs::remove_file(root.join(name)))?;
        }
        fs::File::open(root)?.sync_all()
    };
    context(erase(), "erase", || root.into())
}

fn unless_absent(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Keeps `bytes` of the disk in a file while there is plenty, and gives them up when there is none. Space comes back
/// only through a checkpoint, which needs a little itself.
pub(crate) fn tend_reserve(directory: &Directory, bytes: u64) -> Result<()> {
    let free = directory.free_bytes()?;
    if free < bytes {
        directory.remove(RESERVE)
    } else if free > 8 * bytes && directory.open_or_create(RESERVE)?.size()? < bytes {
        let file = directory.open(RESERVE)?;
        file.write_zeros(0..bytes)?;
        file.sync()
    } else {
        Ok(())
    }
}

/// Copies a damaged file to where nothing will reuse or delete it. The first copy is the one that is kept.
pub(crate) fn keep_damaged(directory: &Directory, name: &str, label: &str) -> Result<()> {
    let copy = format!("{DAMAGED}/{label}");
    if let Some(file) = directory.open_if_present(name)?
        && directory.open_if_present(&copy)?.is_none()
    {
        directory.create_directory(DAMAGED)?;
        directory.sync_directory("")?;
        directory.write_file(&copy, &file.read_all()?)?;
        directory.sync_directory(DAMAGED)?;
    }
    Ok(())
}
