//! The files of a data directory, and how a new one comes into being.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use crate::catalog::{Catalog, Meta};
use crate::disk::{Directory, context};
use crate::error::Result;
use crate::journal::batch::BatchBuffer;
use crate::journal::file::{BLOCK_BYTES, Kind};
use crate::journal::reader::Boundary;
use crate::journal::writer::Writer;
use crate::space::Space;
use crate::{Config, LogId, Sequence, StoreError, format_1};

pub(crate) const FORMAT_VERSION: u32 = 2;

const FORMAT: &str = "format";
/// Without [`FORMAT`] beside it, this marks a directory that is still being set up. It becomes that last of all.
const FORMAT_DRAFT: &str = "format.new";
const FORMAT_PREFIX: &str = "Leveret data format ";
pub(crate) const CATALOG: &str = "catalog";
pub(crate) const JOURNAL: &str = "journal";
pub(crate) const BODIES: &str = "bodies";
/// A journal file that is being rewritten.
pub(crate) const BODIES_DRAFT: &str = "bodies/new";
pub(crate) const SEGMENTS: &str = "segments";
pub(crate) const FOLDERS: [&str; 3] = [JOURNAL, BODIES, SEGMENTS];
pub(crate) const RESERVE: &str = "reserve";
const DAMAGED: &str = "damaged";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    First,
    Current,
}

/// `None` if the directory has not been set up. Refuses one of a newer format without touching it.
pub(crate) fn format_of(directory: &Directory) -> Result<Option<Format>> {
    let Some(file) = directory.open_if_present(FORMAT)? else {
        if directory.open_if_present(CATALOG)?.is_some() && directory.open_if_present(FORMAT_DRAFT)?.is_none() {
            return Err(directory.damage(FORMAT, 0, "the file is missing").into());
        }
        return Ok(None);
    };
    let text = file.read_all()?;
    match String::from_utf8_lossy(&text).trim_end().strip_prefix(FORMAT_PREFIX).map(str::parse) {
        Some(Ok(1)) => Ok(Some(Format::First)),
        Some(Ok(FORMAT_VERSION)) => Ok(Some(Format::Current)),
        Some(Ok(found)) if found > FORMAT_VERSION => Err(StoreError::NewerFormat { path: directory.path(""), found }),
        _ => Err(file.damage(0, "it does not name a format").into()),
    }
}

fn format_line() -> String {
    format!("{FORMAT_PREFIX}{FORMAT_VERSION}\n")
}

/// Declares a copy of a data directory complete. With a draft, one that was cut short would pass for a blank store.
pub(crate) fn write_format_of_copy(directory: &Directory) -> Result<()> {
    directory.sync_directory("")?;
    directory.write_file(FORMAT, format_line().as_bytes())?;
    directory.sync_directory("")
}

/// Declares in one step that the directory has today's format.
pub(crate) fn write_format(directory: &Directory) -> Result<()> {
    directory.write_file(FORMAT_DRAFT, format_line().as_bytes())?;
    directory.sync_directory("")?;
    directory.rename(FORMAT_DRAFT, FORMAT)?;
    directory.sync_directory("")
}

pub(crate) fn initialise(directory: &Directory, config: &Config) -> Result<()> {
    directory.write_file(FORMAT_DRAFT, format_line().as_bytes())?;
    directory.sync_directory("")?;

    let salt = context(getrandom::u64().map_err(std::io::Error::other), "draw a salt for", || directory.path(""))?;
    create_journal(directory, Space::new(directory.clone(), config).into(), salt)?.sync()?;
    directory.write_file(CATALOG, &[])?;
    let catalog = Catalog::open(directory)?;
    let mut update = catalog.begin_update()?;
    update.start_afresh()?;
    update.commit(&Meta { salt, start: Boundary::FIRST, log_ids_end: LogId(1) })?;
    drop(catalog);
    write_format(directory)
}

/// Makes the folders, and a journal with an empty batch that is still to be synced.
pub(crate) fn create_journal(directory: &Directory, space: Arc<Space>, salt: u64) -> Result<Writer> {
    FOLDERS.iter().try_for_each(|folder| directory.create_directory(folder))?;
    let Boundary { place, number_before } = Boundary::FIRST;
    directory.write_file(&place.file.path(), &[0; BLOCK_BYTES as usize])?;
    directory.sync_directory(JOURNAL)?;
    let mut writer = Writer::open(directory.open(&place.file.path())?, space, salt, place)?;
    writer.write(&mut BatchBuffer::default(), number_before, Kind::Ordinary).map(|()| writer)
}

/// Deletes every message and definition of a store that is closed, and nothing else that is in `root`. Copies of
/// damaged files stay. The caller sees to it that no broker opens the store meanwhile.
pub fn erase(root: &Path) -> Result<()> {
    let erase = || {
        // From here on the directory counts as not set up, so a crash leaves a blank store and not a damaged one.
        unless_absent(fs::rename(root.join(FORMAT), root.join(FORMAT_DRAFT)))?;
        fs::File::open(root)?.sync_all()?;
        FOLDERS.iter().try_for_each(|folder| unless_absent(fs::remove_dir_all(root.join(folder))))?;
        for name in [CATALOG, RESERVE].into_iter().chain(format_1::JOURNALS) {
            unless_absent(fs::remove_file(root.join(name)))?;
        }
        fs::File::open(root)?.sync_all()
    };
    context(erase(), "erase", || root.into())
}

fn unless_absent(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// What to call the copy of a file in which a segment has met damage. Segment ids can recur after a restart, whereas a
/// log's sequence numbers on disk and the numbers of journal files cannot.
pub(crate) fn damage_label(name: &str, log: LogId, first_seq: Sequence) -> String {
    match name.split_once('/') {
        Some((SEGMENTS, file)) => format!("{file}.log-{}.from-{}", log.0, first_seq.get()),
        other => other.map_or(name, |(_, file)| file).into(),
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
        let draft = format!("{copy}.new");
        let to = directory.open_or_create(&draft)?;
        let copied = file.copy_to(&to, u64::MAX).and_then(|_| to.sync()).and_then(|()| directory.rename(&draft, &copy));
        copied.inspect_err(|_| drop(directory.remove(&draft)))?;
        directory.sync_directory(DAMAGED)?;
    }
    Ok(())
}
