//! A log's file, which is set aside as `NAME.0`, `NAME.1` and so on when it is too large or too old.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::Failure;
use crate::settings::{Period, Rotation};

/// How soon it is noticed that a tool such as logrotate has moved the file.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct LogFile {
    pub(crate) path: PathBuf,
    rotation: Rotation,
    current: Current,
}

struct Current {
    file: File,
    inode: u64,
    len: u64,
    checked_at: SystemTime,
}

impl Current {
    fn open(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().append(true).create(true).mode(0o640).open(path)?;
        let metadata = file.metadata()?;
        Ok(Self { file, inode: metadata.ino(), len: metadata.len(), checked_at: metadata.modified()? })
    }
}

/// A name for the period that `time` is in, in UTC. It serves only to tell one period from the next.
fn name_of(period: Period, time: SystemTime) -> String {
    let date = humantime::format_rfc3339_seconds(time).to_string();
    match period {
        Period::Hour => date[.."YYYY-MM-DDTHH".len()].into(),
        Period::Day => date[.."YYYY-MM-DD".len()].into(),
        Period::Month => date[.."YYYY-MM".len()].into(),
        Period::Week => {
            let days = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() / (24 * 60 * 60);
            // The first day was a Thursday, and a week begins on Sunday.
            ((days + 4) / 7).to_string()
        }
    }
}

impl LogFile {
    pub(crate) fn open(path: PathBuf, rotation: Rotation) -> Result<Self, Failure> {
        let current = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| Current::open(&path));
        let current = current.map_err(|error| format!("cannot write the log {}: {error}", path.display()))?;
        Ok(Self { path: std::path::absolute(path)?, rotation, current })
    }

    fn append(&mut self, line: &[u8], now: SystemTime) -> io::Result<()> {
        let Self { path, rotation, current } = self;
        let mut is_due = rotation.size_bytes.is_some_and(|most| current.len + line.len() as u64 > most);
        let mut has_moved = false;
        let was_checked_lately = now.duration_since(current.checked_at).is_ok_and(|passed| passed < CHECK_INTERVAL);
        if !was_checked_lately {
            is_due |= rotation.period.is_some_and(|period| name_of(period, now) != name_of(period, current.checked_at));
            has_moved = !path.metadata().is_ok_and(|metadata| metadata.ino() == current.inode);
            current.checked_at = now;
        }
        // If either step fails, the line is better in the old file than lost.
        let needs_new_file = has_moved || (is_due && current.len > 0 && set_aside(path, rotation.count).is_ok());
        if needs_new_file && let Ok(next) = Current::open(path) {
            *current = Current { checked_at: now, ..next };
        }
        current.len += line.len() as u64;
        current.file.write_all(line)
    }
}

fn set_aside(path: &Path, count: u16) -> io::Result<()> {
    if !path.symlink_metadata()?.is_file() {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let earlier = |number: u16| path.with_added_extension(number.to_string());
    for number in (1..count).rev() {
        let _ = fs::rename(earlier(number - 1), earlier(number));
    }
    match count {
        0 => fs::remove_file(path),
        _ => fs::rename(path, earlier(0)),
    }
}

/// Each call takes whole lines.
impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.append(line, SystemTime::now()).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writes each line `gap` after the last, and gives what the files hold in the order of their names.
    fn files_after(rotation: Rotation, gap: Duration, between: impl Fn(&Path)) -> Vec<String> {
        let folder = tempfile::tempdir().unwrap();
        let mut log = LogFile::open(folder.path().join("a.log"), rotation).unwrap();
        for (line, number) in ["a", "b", "c", "d", "e"].into_iter().zip(1..) {
            between(&log.path);
            log.append(line.as_bytes(), SystemTime::now() + gap * number).unwrap();
        }
        let files = leveret_config::text_file::files_in(folder.path()).unwrap();
        files.iter().map(|file| fs::read_to_string(file).unwrap()).collect()
    }

    #[test]
    fn files_are_set_aside_by_size_or_by_date_and_only_some_are_kept() {
        let day = Duration::from_hours(24);
        assert_eq!(files_after(Rotation::default(), day, |_| {}), ["abcde"]);
        let by_size = Rotation { size_bytes: Some(2), period: None, count: 1 };
        assert_eq!(files_after(by_size, Duration::ZERO, |_| {}), ["e", "cd"]);
        let by_date = Rotation { size_bytes: None, period: Some(Period::Day), count: 2 };
        assert_eq!(files_after(by_date, day, |_| {}), ["e", "d", "c"]);
    }

    #[test]
    fn a_file_that_another_tool_has_moved_is_begun_again() {
        let move_away = |path: &Path| fs::rename(path, path.with_extension("old")).unwrap();
        assert_eq!(files_after(Rotation::default(), 2 * CHECK_INTERVAL, move_away), ["e", "d"]);
    }
}
