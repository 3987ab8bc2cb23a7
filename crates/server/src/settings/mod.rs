//! The broker's settings. Flags beat variables, variables beat files, and Leveret's own beat RabbitMQ's.

mod access;
mod file;
mod rabbitmq;
mod values;

use std::path::{Path, PathBuf};
use std::time::Duration;

use leveret_core::FirstUser;
use tracing::level_filters::LevelFilter;

use self::access::Users;
pub(crate) use self::access::{CertificateName, ClientCertificates, Mechanisms, TlsSettings, TlsVersion};
pub(crate) use self::values::{Address, Amount, LogFormat, rabbitmq_size};
use crate::Failure;

/// Where a broker's files are. Every command takes these.
#[derive(clap::Args)]
pub(crate) struct Location {
    /// Where queues and definitions are kept [default: `leveret` in the user's data directory]
    #[arg(long, global = true, env = "LEVERET_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A leveret.toml or a rabbitmq.conf to read [default: what is in /etc/rabbitmq]
    #[arg(long, global = true, env = "LEVERET_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    pub(crate) location: Location,
    /// Address or port for AMQP; port 0 picks a free one [default: 5672 on all interfaces]
    #[arg(long, env = "LEVERET_AMQP_LISTEN", value_name = "ADDR")]
    amqp_listen: Option<Address>,
    /// Address or port for the HTTP API [default: 15672 on all interfaces]
    #[arg(long, env = "LEVERET_HTTP_LISTEN", value_name = "ADDR")]
    http_listen: Option<Address>,
    /// Address or port for metrics without a login [default: 127.0.0.1:15692]
    #[arg(long, env = "LEVERET_METRICS_LISTEN", value_name = "ADDR")]
    metrics_listen: Option<Address>,
    /// error, warn, info or debug [default: info]
    #[arg(long, env = "LEVERET_LOG_LEVEL", value_name = "LEVEL")]
    log_level: Option<LevelFilter>,
    /// How each line of the log is written [default: text]
    #[arg(long, env = "LEVERET_LOG_FORMAT", value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

pub(crate) struct Settings {
    pub(crate) data_dir: PathBuf,
    pub(crate) amqp_listen: Vec<Address>,
    pub(crate) amqps_listen: Vec<Address>,
    pub(crate) http_listen: Vec<Address>,
    pub(crate) https_listen: Vec<Address>,
    /// `None` for the default, which is given up if its port is taken.
    pub(crate) metrics_listen: Option<Vec<Address>>,
    pub(crate) tls: TlsSettings,
    /// `None` to use `tls` for HTTPS too.
    pub(crate) https: Option<TlsSettings>,
    pub(crate) path_prefix: String,
    pub(crate) per_object_metrics: bool,
    pub(crate) default_vhost: Option<String>,
    pub(crate) vhosts: Vec<String>,
    pub(crate) first_user: Option<FirstUser>,
    /// A definitions file, or a folder of them, to import at each start.
    pub(crate) definitions: Option<PathBuf>,
    pub(crate) skip_unchanged_definitions: bool,
    pub(crate) log: Log,
    /// `None` to ask the system.
    pub(crate) memory_total: Option<u64>,
    pub(crate) memory_high_watermark: Amount,
    pub(crate) disk_free_limit: Amount,
    pub(crate) max_connections: usize,
    /// How long an HTTP client may idle, take over a request's head, or stall in the middle of a body.
    pub(crate) http_timeout: Duration,
    pub(crate) connection: ConnectionLimits,
    pub(crate) broker: leveret_core::Config,
    /// The files that these came from.
    pub(crate) files: Vec<PathBuf>,
    /// The names of RabbitMQ's settings that were given and mean nothing here.
    pub(crate) ignored: Vec<String>,
    /// Becomes `first_user` and `broker.loopback_users` once every source has been read.
    users: Users,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ConnectionLimits {
    pub(crate) frame_max: u32,
    /// A table expands a hundredfold when it is parsed, so frames stay small until the peer has logged in.
    pub(crate) initial_frame_max: u32,
    /// Zero for no limit.
    pub(crate) channel_max: u16,
    pub(crate) heartbeat_seconds: u16,
    pub(crate) handshake_timeout: Duration,
    /// `None` for a multiple of the largest message.
    pub(crate) max_unfinished_bytes: Option<u64>,
    pub(crate) mechanisms: Mechanisms,
}

#[derive(Clone, Copy)]
pub(crate) struct Log {
    pub(crate) level: LevelFilter,
    pub(crate) format: LogFormat,
}

impl Default for Log {
    fn default() -> Self {
        Self { level: LevelFilter::INFO, format: LogFormat::Text }
    }
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            data_dir: dirs::data_dir().map_or_else(|| "/var/lib/leveret".into(), |directory| directory.join("leveret")),
            amqp_listen: vec![Address::AllInterfaces(5672)],
            amqps_listen: Vec::new(),
            http_listen: vec![Address::AllInterfaces(15672)],
            https_listen: Vec::new(),
            metrics_listen: None,
            tls: TlsSettings::default(),
            https: None,
            path_prefix: String::new(),
            per_object_metrics: false,
            default_vhost: None,
            vhosts: Vec::new(),
            first_user: None,
            definitions: None,
            skip_unchanged_definitions: false,
            log: Log::default(),
            memory_total: None,
            memory_high_watermark: Amount::OfMemory(0.6),
            disk_free_limit: Amount::Bytes(256 << 20),
            max_connections: 100_000,
            http_timeout: Duration::from_secs(30),
            connection: ConnectionLimits {
                frame_max: 128 << 10,
                channel_max: 2047,
                heartbeat_seconds: 60,
                initial_frame_max: 8192,
                handshake_timeout: Duration::from_secs(10),
                max_unfinished_bytes: None,
                mechanisms: Mechanisms::default(),
            },
            broker: leveret_core::Config { node_name: format!("rabbit@{}", host_name()), ..Default::default() },
            files: Vec::new(),
            ignored: Vec::new(),
            users: Users::default(),
        }
    }
}

impl Location {
    fn toml(&self) -> Option<&Path> {
        self.config.as_deref().filter(|path| !rabbitmq::is_config_file(path))
    }

    /// Reads no more than it must, so that commands work whatever else is wrong.
    pub(crate) fn data_dir(&self) -> Result<PathBuf, Failure> {
        let mut settings = Settings::default();
        if let Some(path) = self.toml().filter(|_| self.data_dir.is_none()) {
            file::read(path)?.apply(&mut settings);
        }
        Ok(self.data_dir.clone().unwrap_or(settings.data_dir))
    }
}

impl Settings {
    pub(crate) fn load(flags: &Flags) -> Result<Self, Failure> {
        let (mut settings, location) = (Self::default(), &flags.location);
        let environment = rabbitmq::Environment::read(location.config.as_deref())?;
        environment.apply_files(&mut settings)?;
        if let Some(path) = location.toml() {
            file::read(path)?.apply(&mut settings);
            settings.files.push(path.into());
        }
        environment.apply_variables(&mut settings)?;
        override_with(&mut settings.data_dir, location.data_dir.clone());
        override_with(&mut settings.amqp_listen, flags.amqp_listen.map(|address| vec![address]));
        override_with(&mut settings.http_listen, flags.http_listen.map(|address| vec![address]));
        override_with(&mut settings.metrics_listen, flags.metrics_listen.map(|address| Some(vec![address])));
        override_with(&mut settings.log.level, flags.log_level);
        override_with(&mut settings.log.format, flags.log_format);
        let (first_user, loopback_users) = std::mem::take(&mut settings.users).resolve()?;
        settings.first_user = first_user;
        if let Some(names) = loopback_users {
            settings.broker.loopback_users = names;
        }
        Ok(settings)
    }

    pub(crate) fn with_data_dir(self, data_dir: PathBuf) -> Self {
        Self { data_dir, ..self }
    }
}

fn override_with<T>(setting: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *setting = value;
    }
}

/// Reads UTF-8, or what a byte-order mark says the file is.
pub(crate) fn read_text(path: &Path) -> Result<String, Failure> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into()),
        (text, encoding, true) => {
            let line = 1 + text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count();
            Err(format!("{}, line {line}: this is not {}; save it as UTF-8", path.display(), encoding.name()).into())
        }
    }
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

/// `path` itself or, if it is a folder, its files with this extension, by name.
pub(crate) fn files_at(path: &Path, extension: &str) -> Result<Vec<PathBuf>, Failure> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    files.retain(|file| has_extension(file, extension));
    files.sort();
    Ok(files)
}
