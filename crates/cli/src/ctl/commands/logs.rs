//! The broker's log.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use leveret_client::operator::DETACHED_OUTPUT_FILE;
use serde_json::json;

use crate::ctl::Command;
use crate::ctl::call::{Call, Problem, print};
use crate::output::printable;
use crate::output::rabbitmqctl::Output;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const FIRST_READ_BYTES: u64 = 64 << 10;

pub(super) const COMMANDS: &[Command] = &[
    Command {
        name: "set_log_level",
        about: "Set how much is logged, until the next start",
        parameters: &[("level", "debug, info, notice, warning, error, critical, alert, emergency or none")],
        banner: "Setting log level to \"{level}\"",
        run: set_level,
    },
    Command {
        name: "log_location",
        about: "Print the path of the log file",
        parameters: &[("-a/--all", "There is only one")],
        banner: "Log file location(s) on node {node}",
        run: |call| {
            let path = log_file(call)?.display().to_string();
            Ok(Output::Document { json: json!({ "result": "ok", "paths": [path] }), text: path })
        },
    },
    Command {
        name: "log_tail",
        about: "Print the end of the log file",
        parameters: &[("-N/--number=50", "How many lines")],
        banner: "Last {number} log lines on node {node}",
        run: |call| {
            let path = log_file(call)?;
            let lines = last_lines(&path, call.parse("number")?).map_err(|error| cannot_read(&path, &error))?;
            Ok(Output::Document { text: lines.join("\n"), json: lines.into() })
        },
    },
    Command {
        name: "log_tail_stream",
        about: "Print what is added to the log file",
        parameters: &[("-d/--duration=", "For how many seconds; until Ctrl-C if it is left out")],
        banner: "Streaming logs from node {node}",
        run: follow,
    },
];

fn set_level(call: &Call) -> Result<Output, Problem> {
    let level = match call.text("level") {
        "debug" => "debug",
        "info" | "notice" => "info",
        "warning" => "warning",
        "error" | "critical" | "alert" | "emergency" => "error",
        "none" => "none",
        other => {
            let known = "debug, info, warning, error, critical, none";
            return Err(Problem::unavailable(format!("level {other} is not supported. Try one of {known}")));
        }
    };
    call.put("leveret/log-level", json!({ "level": level }))
}

fn log_file(call: &Call) -> Result<PathBuf, Problem> {
    let detached = call.data_dir()?.join(DETACHED_OUTPUT_FILE);
    let path = call.get("leveret/log-file")?["path"].as_str().map(PathBuf::from);
    let path = path.or(detached.exists().then_some(detached));
    path.ok_or_else(|| Problem::unavailable("No log file is set: the broker logs to its standard output"))
}

fn cannot_read(path: &Path, error: &io::Error) -> Problem {
    Problem::failed(format!("cannot read {}: {error}", path.display()))
}

/// Reads ever more of the file's end, until that has enough lines.
fn last_lines(path: &Path, count: usize) -> io::Result<Vec<String>> {
    let mut file = File::open(path)?;
    let mut wanted_bytes = FIRST_READ_BYTES;
    loop {
        let start = file.metadata()?.len().saturating_sub(wanted_bytes);
        let mut end = Vec::new();
        file.seek(SeekFrom::Start(start))?;
        file.read_to_end(&mut end)?;
        let mut lines = Vec::from_iter(String::from_utf8_lossy(&end).lines().map(String::from));
        if start == 0 || lines.len() > count {
            return Ok(lines.split_off(lines.len().saturating_sub(count)));
        }
        wanted_bytes *= 4;
    }
}

fn follow(call: &Call) -> Result<Output, Problem> {
    let seconds = call.optional("duration").map_or(Ok(u64::MAX), |_| call.parse("duration"))?;
    let path = log_file(call)?;
    let unreadable = |error| cannot_read(&path, &error);
    let mut reader = BufReader::new(File::open(&path).map_err(unreadable)?);
    reader.seek(SeekFrom::End(0)).map_err(unreadable)?;
    let started = Instant::now();
    let mut line = Vec::new();
    while started.elapsed().as_secs() < seconds {
        reader.read_until(b'\n', &mut line).map_err(unreadable)?;
        if line.pop_if(|byte| *byte == b'\n').is_some() {
            if !print(&(printable(&String::from_utf8_lossy(&line)) + "\n"))? {
                break;
            }
            line.clear();
        } else if let Some(newer) = successor(&path, &mut reader) {
            reader = BufReader::new(newer);
        } else {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
    Ok(Output::Nothing)
}

/// The file that is at `path` now, if the one being read has been rotated away or cut short.
fn successor(path: &Path, reader: &mut BufReader<File>) -> Option<File> {
    let file = File::open(path).ok()?;
    let now = file.metadata().ok()?;
    let is_other = now.ino() != reader.get_ref().metadata().ok()?.ino() || now.len() < reader.stream_position().ok()?;
    is_other.then_some(file)
}
