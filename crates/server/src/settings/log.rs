//! The settings of the log.

use std::path::PathBuf;

use serde::Deserialize;
use tracing::level_filters::LevelFilter;

/// The levels, by RabbitMQ's names and by Leveret's.
pub(crate) const LEVELS: [(&str, LevelFilter); 10] = [
    ("debug", LevelFilter::DEBUG),
    ("info", LevelFilter::INFO),
    ("notice", LevelFilter::INFO),
    ("warn", LevelFilter::WARN),
    ("warning", LevelFilter::WARN),
    ("error", LevelFilter::ERROR),
    ("critical", LevelFilter::ERROR),
    ("alert", LevelFilter::ERROR),
    ("emergency", LevelFilter::ERROR),
    ("none", LevelFilter::OFF),
];

#[derive(Clone)]
pub(crate) struct Log {
    pub(crate) level: LevelFilter,
    /// For the lines about connections, in place of `level`.
    pub(crate) connection_level: Option<LevelFilter>,
    pub(crate) channel_level: Option<LevelFilter>,
    pub(crate) format: LogFormat,
    /// `false` takes effect only if there is a log file.
    pub(crate) wants_console: bool,
    pub(crate) uses_standard_error: bool,
    /// Whether to colour the lines on a terminal.
    pub(crate) uses_colours: bool,
    pub(super) file: Option<PathBuf>,
    pub(super) folder: Option<PathBuf>,
    pub(super) forbids_file: bool,
    pub(crate) rotation: Rotation,
}

impl Default for Log {
    fn default() -> Self {
        Self {
            level: LevelFilter::INFO,
            connection_level: None,
            channel_level: None,
            format: LogFormat::Text,
            wants_console: true,
            uses_standard_error: false,
            uses_colours: true,
            file: None,
            folder: None,
            forbids_file: false,
            rotation: Rotation::default(),
        }
    }
}

impl Log {
    /// The log's file. There is one only if a setting names the file or its folder, and the other then has RabbitMQ's
    /// default.
    pub(crate) fn path(&self, node_name: &str) -> Option<PathBuf> {
        if self.forbids_file || self.file.is_none() && self.folder.is_none() {
            return None;
        }
        let folder = self.folder.clone().unwrap_or_else(|| leveret_config::system_path("/var/log/rabbitmq"));
        Some(folder.join(self.file.clone().unwrap_or_else(|| format!("{node_name}.log").into())))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// When a log file is set aside for a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rotation {
    pub(crate) size_bytes: Option<u64>,
    pub(crate) period: Option<Period>,
    /// How many earlier files are kept.
    pub(crate) count: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Period {
    Hour,
    Day,
    Week,
    Month,
}
