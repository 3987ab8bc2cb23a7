//! A broker process on a free loopback port, with a data directory that outlives its restarts.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Client, ProcessorClock, wait_until};

const FREE_PORT: &str = "127.0.0.1:0";

/// A broker that can be started, killed and started again. Dropping it kills the process and removes its files.
pub struct Broker {
    binary: PathBuf,
    home: TempDir,
    process: Option<Child>,
    /// Its data directory.
    pub data_dir: PathBuf,
    /// The AMQP port of its latest start.
    pub port: u16,
    /// The HTTP port of its latest start.
    pub http_port: u16,
    /// The text of `leveret.toml`.
    pub config: String,
    /// Variables for its process.
    pub environment: Vec<(&'static str, OsString)>,
    /// A command that is given the broker's command line, and must `exec` it.
    pub launcher: Vec<OsString>,
}

impl Broker {
    /// Prepares to run `binary` in a temporary directory.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        let home = TempDir::with_prefix("leveret-").expect("a temporary directory");
        let binary = binary.into();
        let data_dir = home.path().join("data");
        Self {
            binary,
            home,
            process: None,
            data_dir,
            port: 0,
            http_port: 0,
            config: String::new(),
            environment: Vec::new(),
            launcher: Vec::new(),
        }
    }

    /// A path beside the data directory, removed with it.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// Starts the process, and does not wait for it to serve.
    fn spawn(&mut self) {
        assert!(self.process.is_none(), "the broker is running already");
        fs::write(self.scratch("leveret.toml"), &self.config).unwrap();
        let log = File::create(self.scratch("log")).unwrap();
        let mut words = self.launcher.iter().map(OsString::as_os_str).chain([self.binary.as_os_str()]);
        let mut command = Command::new(words.next().expect("the binary at least"));
        command.args(words).arg("--data-dir").arg(&self.data_dir).arg("--config").arg(self.scratch("leveret.toml"));
        command.args(["--amqp-listen", FREE_PORT, "--http-listen", FREE_PORT, "--metrics-listen", FREE_PORT]);
        command.envs(self.environment.iter().cloned()).stdout(log.try_clone().unwrap()).stderr(log);
        self.process = Some(command.spawn().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", self.binary)));
    }

    /// Returns once the broker serves, or has exited.
    pub fn try_start(&mut self) -> Result<(), ExitStatus> {
        self.spawn();
        wait_until("the broker serves or exits", || self.has_exited() || self.log().contains("startup complete"));
        let log = self.log();
        if !log.contains("startup complete") {
            return Err(self.wait());
        }
        [self.port, self.http_port] =
            ["amqp", "http"].map(|protocol| Self::port_in(&log, protocol).expect("it is logged"));
        Ok(())
    }

    /// The port that a log says a protocol is served on.
    pub fn port_in(log: &str, protocol: &str) -> Option<u16> {
        let address = log.split_once(&format!(r#"protocol="{protocol}" address=127.0.0.1:"#))?.1;
        address.split_whitespace().next()?.parse().ok()
    }

    /// Starts the broker and connects to it.
    #[track_caller]
    pub fn start(&mut self) -> Client {
        assert_eq!(self.try_start(), Ok(()), "the broker did not start");
        self.connect()
    }

    /// Connects as `guest`.
    #[track_caller]
    pub fn connect(&self) -> Client {
        Client::connect(self.port).expect("the broker takes a connection")
    }

    fn pid(&self) -> Pid {
        Pid::from_child(self.process.as_ref().expect("the broker is running"))
    }

    /// Tells how much processor time its process has used.
    pub fn processor_clock(&self) -> ProcessorClock {
        ProcessorClock::of(self.pid())
    }

    /// Has its next starts use a single core.
    pub fn confine_to_one_core(&mut self) {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let allowed = status.split_once("Cpus_allowed_list:").expect("Linux says which").1.trim_start();
        let first = allowed.split(|character: char| !character.is_ascii_digit()).next().expect("a core");
        self.launcher.extend(["taskset", "--cpu-list", first].map(Into::into));
    }

    /// Whether no process is running.
    pub fn has_exited(&mut self) -> bool {
        self.process.as_mut().is_none_or(|process| process.try_wait().unwrap().is_some())
    }

    /// Waits for the process to end.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the broker exits", || self.has_exited());
        self.process.take().expect("the broker was started").wait().unwrap()
    }

    /// Sends a signal, unless the broker has exited already, and waits for its end.
    #[track_caller]
    pub fn send(&mut self, signal: Signal) -> ExitStatus {
        if !self.has_exited() {
            kill_process(self.pid(), signal).unwrap();
        }
        self.wait()
    }

    /// Ends the process with SIGKILL. Panics if it had ended already.
    #[track_caller]
    pub fn kill(&mut self) {
        assert_eq!(self.send(Signal::KILL).signal(), Some(Signal::KILL.as_raw()), "the broker had exited by itself");
    }

    /// Ends the process with SIGTERM. Panics unless it exits cleanly.
    #[track_caller]
    pub fn stop(&mut self) {
        let status = self.send(Signal::TERM);
        assert!(status.success(), "a clean stop ended with {status}");
    }

    /// What the latest run has written to standard output and error.
    pub fn log(&self) -> String {
        if self.process.is_some() {
            let is_writing = |status: String| status.contains("(log) R") || status.contains("(log) D");
            let threads = || fs::read_dir(self.proc("task")).into_iter().flatten().flatten();
            let statuses = || threads().flat_map(|thread| fs::read_to_string(thread.path().join("stat")));
            wait_until("the log's thread has nothing left to write", || !statuses().any(is_writing));
        }
        String::from_utf8_lossy(&fs::read(self.scratch("log")).unwrap_or_default()).into()
    }

    /// Runs `leveret check`. Returns its exit code and all that it printed.
    pub fn check(&self, flags: &[&str]) -> (Option<i32>, String) {
        let Output { status, stdout, stderr } =
            Command::new(&self.binary).arg("check").args(flags).arg("--data-dir").arg(&self.data_dir).output().unwrap();
        (status.code(), String::from_utf8_lossy(&[stdout, stderr].concat()).into())
    }

    /// A file or directory of the process in `/proc`.
    fn proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid().as_raw_nonzero()).into()
    }

    fn status_bytes(&self, field: &str) -> u64 {
        let status = fs::read_to_string(self.proc("status")).unwrap();
        let value = status.split_once(field).expect("the broker is alive").1.split_whitespace().next();
        value.and_then(|kibibytes| kibibytes.parse::<u64>().ok()).expect("a number") * 1024
    }

    /// Resident memory, less the pages of the program itself.
    pub fn memory_bytes(&self) -> u64 {
        self.status_bytes("RssAnon:")
    }

    /// The most that [`Self::memory_bytes`] has been.
    pub fn peak_memory_bytes(&self) -> u64 {
        self.status_bytes("VmHWM:").saturating_sub(self.status_bytes("RssFile:"))
    }

    /// How many file descriptors the process has.
    pub fn open_files(&self) -> usize {
        fs::read_dir(self.proc("fd")).unwrap().count()
    }

    /// The size of the files under a folder of the data directory.
    pub fn disk_bytes(&self, folder: &str) -> u64 {
        files_under(&self.data_dir.join(folder)).iter().flat_map(fs::metadata).map(|file| file.len()).sum()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill().and_then(|()| process.wait());
        }
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("the broker's log ends:\n{}", lines[lines.len().saturating_sub(20)..].join("\n"));
        }
    }
}

/// The regular files at any depth, in order of their paths.
pub fn files_under(directory: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_dir() {
            files.extend(files_under(&path));
        } else if path.is_file() {
            files.push(path);
        }
    }
    files.sort();
    files
}
