//! The broker's settings. Flags beat variables, and variables beat the file.

mod file;
mod values;

use std::path::PathBuf;
use std::time::Duration;

use leveret_core::FirstUser;
use tracing::level_filters::LevelFilter;

pub(crate) use self::values::{Address, Amount};
use crate::Failure;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Where queues and definitions are kept [default: `leveret` in the user's data directory]
    #[arg(long, global = true, env = "LEVERET_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Address or port for AMQP; port 0 picks a free one [default: 5672 on all interfaces]
    #[arg(long, env = "LEVERET_AMQP_LISTEN", value_name = "ADDR")]
    amqp_listen: Option<Address>,
    /// Address or port for the HTTP API [default: 15672 on all interfaces]
    #[arg(long, env = "LEVERET_HTTP_LISTEN", value_name = "ADDR")]
    http_listen: Option<Address>,
    /// Address or port for metrics without a login [default: 127.0.0.1:15692]
    #[arg(long, env = "LEVERET_METRICS_LISTEN", value_name = "ADDR")]
    metrics_listen: Option<Address>,
    /// A leveret.toml to read
    #[arg(long, global = true, env = "LEVERET_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

pub(crate) struct Settings {
    pub(crate) data_dir: PathBuf,
    pub(crate) amqp_listen: Vec<Address>,
    pub(crate) http_listen: Vec<Address>,
    /// `None` for the default, which is given up if its port is taken.
    pub(crate) metrics_listen: Option<Address>,
    pub(crate) default_vhost: Option<String>,
    pub(crate) vhosts: Vec<String>,
    pub(crate) first_user: Option<FirstUser>,
    pub(crate) log_level: LevelFilter,
    pub(crate) memory_high_watermark: Amount,
    pub(crate) disk_free_limit: Amount,
    pub(crate) max_connections: usize,
    /// How long an HTTP client may idle, take over a request's head, or stall in the middle of a body.
    pub(crate) http_timeout: Duration,
    pub(crate) connection: ConnectionLimits,
    pub(crate) broker: leveret_core::Config,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ConnectionLimits {
    pub(crate) frame_max: u32,
    /// Zero for no limit.
    pub(crate) channel_max: u16,
    pub(crate) heartbeat_seconds: u16,
    pub(crate) handshake_timeout: Duration,
    /// `None` for a multiple of the largest message.
    pub(crate) max_unfinished_bytes: Option<u64>,
}

impl Default for Settings {
    fn default() -> Self {
        let node_name = format!("rabbit@{}", rustix::system::uname().nodename().to_string_lossy());
        Self {
            data_dir: dirs::data_dir().map_or_else(|| "/var/lib/leveret".into(), |directory| directory.join("leveret")),
            amqp_listen: vec![Address::AllInterfaces(5672)],
            http_listen: vec![Address::AllInterfaces(15672)],
            metrics_listen: None,
            default_vhost: None,
            vhosts: Vec::new(),
            first_user: None,
            log_level: LevelFilter::INFO,
            memory_high_watermark: Amount::OfMemory(0.6),
            disk_free_limit: Amount::Bytes(256 << 20),
            max_connections: 100_000,
            http_timeout: Duration::from_secs(30),
            connection: ConnectionLimits {
                frame_max: 128 << 10,
                channel_max: 2047,
                heartbeat_seconds: 60,
                handshake_timeout: Duration::from_secs(10),
                max_unfinished_bytes: None,
            },
            broker: leveret_core::Config { node_name, ..Default::default() },
        }
    }
}

impl Settings {
    pub(crate) fn load(flags: &Flags) -> Result<Self, Failure> {
        let mut settings = Self::default();
        if let Some(path) = &flags.config {
            file::read(path)?.apply(&mut settings);
        }
        override_with(&mut settings.data_dir, flags.data_dir.clone());
        override_with(&mut settings.amqp_listen, flags.amqp_listen.map(|address| vec![address]));
        override_with(&mut settings.http_listen, flags.http_listen.map(|address| vec![address]));
        override_with(&mut settings.metrics_listen, flags.metrics_listen.map(Some));
        Ok(settings)
    }
}

fn override_with<T>(setting: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *setting = value;
    }
}
