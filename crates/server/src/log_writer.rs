//! Writes a log on a thread of its own, so that a full pipe or a slow disk holds up nobody. Lines that do not fit in its
//! buffer, or that cannot be written, are dropped and counted.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

const BUFFER_BYTES: usize = 2 << 20;
/// How long the end of the process waits for the logs.
pub(crate) const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);
static WRITERS: Mutex<Vec<Weak<LogWriter>>> = Mutex::new(Vec::new());

/// Its thread lasts as long as the process.
#[derive(Default)]
pub(crate) struct LogWriter {
    buffer: Mutex<Buffer>,
    has_changed: Condvar,
}

#[derive(Default)]
struct Buffer {
    lines: VecDeque<Box<[u8]>>,
    /// Of those, and of the one that is being written.
    bytes: usize,
    unreported_lines: u64,
}

impl Buffer {
    fn count_dropped_line(&mut self) {
        self.unreported_lines += 1;
        DROPPED_LINES.fetch_add(1, Relaxed);
    }
}

impl LogWriter {
    /// `name` says which log has lost lines, in the warning that follows once it takes lines again.
    pub(crate) fn start(name: &'static str, mut out: impl Write + Send + 'static) -> io::Result<Arc<Self>> {
        let writer = Arc::new(Self::default());
        WRITERS.lock().push(Arc::downgrade(&writer));
        let own = writer.clone();
        std::thread::Builder::new().name("log".into()).spawn(move || {
            loop {
                if let lines @ 1.. = own.write_next(&mut out) {
                    tracing::warn!(log = name, lines, "lines were dropped, because the log did not take them");
                }
            }
        })?;
        Ok(writer)
    }

    /// Waits for a line, and writes it. If the log has caught up, returns how many lines it has lost meanwhile.
    fn write_next(&self, out: &mut impl Write) -> u64 {
        let mut buffer = self.buffer.lock();
        self.has_changed.wait_while(&mut buffer, |buffer| buffer.lines.is_empty());
        let line = buffer.lines.pop_front().expect("it has waited for one");
        let written = MutexGuard::unlocked(&mut buffer, || out.write_all(&line));
        buffer.bytes -= line.len();
        if buffer.bytes == 0 {
            self.has_changed.notify_all();
        }
        if written.is_err() {
            buffer.count_dropped_line();
        }
        let has_caught_up = written.is_ok() && buffer.bytes < BUFFER_BYTES / 2;
        if has_caught_up { std::mem::take(&mut buffer.unreported_lines) } else { 0 }
    }

    pub(crate) fn add(&self, line: &[u8]) {
        let mut buffer = self.buffer.lock();
        if buffer.bytes + line.len() > BUFFER_BYTES {
            return buffer.count_dropped_line();
        }
        buffer.bytes += line.len();
        buffer.lines.push_back(line.into());
        self.has_changed.notify_all();
    }
}

/// Each call takes whole lines.
impl Write for &LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.add(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// By all logs, since the process began.
pub(crate) fn dropped_lines() -> u64 {
    DROPPED_LINES.load(Relaxed)
}

/// Waits until every log has been written, or for [`FLUSH_TIMEOUT`].
pub(crate) fn flush_all() {
    let deadline = Instant::now() + FLUSH_TIMEOUT;
    for writer in WRITERS.lock().iter().filter_map(Weak::upgrade) {
        writer.has_changed.wait_while_until(&mut writer.buffer.lock(), |buffer| buffer.bytes > 0, deadline);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_beyond_the_buffer_are_dropped_and_reported_once_the_log_has_caught_up() {
        let writer = LogWriter::default();
        for number in 0..7 {
            writer.add(&[number; BUFFER_BYTES / 4]);
        }
        let mut out = Vec::new();
        assert_eq!([(); 4].map(|()| writer.write_next(&mut out)), [0, 0, 3, 0]);
        out.dedup();
        assert_eq!(out, [0, 1, 2, 3]);
    }

    #[test]
    fn lines_that_cannot_be_written_are_reported_after_one_that_can() {
        let writer = LogWriter::default();
        for line in ["a", "b", "c"] {
            writer.add(line.as_bytes());
        }
        let mut full: &mut [u8] = &mut [];
        assert_eq!([(); 2].map(|()| writer.write_next(&mut full)), [0, 0]);
        assert_eq!(writer.write_next(&mut Vec::new()), 2);
    }
}
