//! The broker's settings. Flags beat variables, variables beat files, and Leveret's own beat RabbitMQ's.

mod access;
mod file;
mod log;
mod network;
mod placement;
mod rabbitmq;
mod tls;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use leveret_config::{Environment, host_name, is_config_file};
use leveret_core::broker::seed::FirstUser;
use leveret_management::Node;
use tracing::level_filters::LevelFilter;

use self::access::Users;
pub(crate) use self::access::{CertificateName, GUEST, Mechanisms};
pub(crate) use self::log::{LEVELS, Log, LogFormat, Period, Rotation};
pub(crate) use self::network::{ConnectionLimits, HttpLimits, Listeners, TcpOptions};
use self::placement::Placement;
pub(crate) use self::tls::{ClientCertificates, RevocationCheck, TlsSettings, TlsVersion};
pub(crate) use self::values::{Address, Amount};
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
    pub(crate) listeners: Listeners,
    pub(crate) connection: ConnectionLimits,
    pub(crate) http: HttpLimits,
    /// The settings of the HTTP API and the metrics. The daemon fills in the rest once the listeners are open.
    pub(crate) node: Node,
    pub(crate) broker: leveret_core::model::config::Config,
    pub(crate) boot: Boot,
    pub(crate) log: Log,
    /// `None` to ask the system.
    pub(crate) memory_total: Option<u64>,
    pub(crate) memory_high_watermark: Amount,
    pub(crate) disk_free_limit: Amount,
    pub(crate) pid_file: Option<PathBuf>,
    pub(crate) keeps_pid_file: bool,
    /// The setting that lets guest log in from other hosts, if one does.
    pub(crate) guest_opened_by: Option<&'static str>,
    /// The files that the settings came from.
    pub(crate) files: Vec<PathBuf>,
    /// The names of RabbitMQ's settings that were given and mean nothing here.
    pub(crate) ignored: Vec<String>,
    /// What the log should say about how the settings were understood.
    pub(crate) remarks: Vec<String>,
    pub(crate) message_of_the_day: Option<String>,
    /// This and `placement` collect what each source says, and are resolved once all have been read.
    users: Users,
    placement: Placement,
}

/// What is put into the broker before it serves.
#[derive(Default)]
pub(crate) struct Boot {
    pub(crate) default_vhost: Option<String>,
    pub(crate) vhosts: Vec<String>,
    pub(crate) first_user: Option<FirstUser>,
    /// Whether only RabbitMQ's files name that user. It is then not added to a broker that definitions have set up.
    pub(crate) is_user_only_a_default: bool,
    /// Definitions files, or folders of them, to import at each start.
    pub(crate) definitions: Vec<PathBuf>,
    /// Definitions to download, and to import after the files.
    pub(crate) download: Option<Download>,
    pub(crate) skip_unchanged_definitions: bool,
    /// Whether RabbitMQ's settings name the definitions, which then take the place of its default user and vhost.
    pub(crate) are_definitions_rabbitmqs: bool,
    pub(crate) cluster_tags: BTreeMap<String, String>,
    /// Whether to refuse a start on a data directory that has been used, and is blank again.
    pub(crate) refuses_reset: bool,
}

impl Boot {
    pub(crate) fn has_definitions(&self) -> bool {
        !self.definitions.is_empty() || self.download.is_some()
    }
}

/// Definitions on a web server.
#[derive(Clone)]
pub(crate) struct Download {
    /// It may hold a secret, so it is never shown.
    pub(crate) url: String,
    /// `None` to trust the system's authorities.
    pub(crate) ca_file: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            data_dir: PathBuf::new(),
            listeners: Listeners::default(),
            connection: ConnectionLimits::default(),
            http: HttpLimits::default(),
            node: Node::default(),
            broker: leveret_core::model::config::Config {
                node_name: format!("rabbit@{}", host_name()),
                ..Default::default()
            },
            boot: Boot::default(),
            log: Log::default(),
            memory_total: None,
            memory_high_watermark: Amount::OfMemory(0.6),
            disk_free_limit: Amount::Bytes(256 << 20),
            pid_file: None,
            keeps_pid_file: false,
            guest_opened_by: None,
            files: Vec::new(),
            ignored: Vec::new(),
            remarks: Vec::new(),
            message_of_the_day: None,
            users: Users::default(),
            placement: Placement::default(),
        }
    }
}

impl Location {
    fn toml(&self) -> Option<&Path> {
        self.config.as_deref().filter(|path| !is_config_file(path))
    }

    /// Reads only the settings that place the data, so that a mistake in the others does not stop a command.
    pub(crate) fn data_dir(&self) -> Result<PathBuf, Failure> {
        let named = match (&self.data_dir, self.toml()) {
            (None, Some(path)) => file::read(path)?.data_dir,
            (named, _) => named.clone(),
        };
        let node =
            Environment::read(self.config.as_deref()).ok().and_then(|environment| rabbitmq::node_place(&environment));
        Ok(Placement { named, node, parts: Vec::new() }.data_dir())
    }
}

impl Settings {
    pub(crate) fn load(flags: &Flags) -> Result<Self, Failure> {
        let mut settings = Self::default();
        let environment = Environment::read(flags.location.config.as_deref())?;
        rabbitmq::apply_files(&environment, &mut settings)?;
        if let Some(path) = flags.location.toml() {
            file::read(path)?.apply(&mut settings);
            settings.files.push(path.into());
        }
        rabbitmq::apply_variables(&environment, &mut settings)?;
        flags.apply(&mut settings);

        settings.placement.check()?;
        settings.data_dir = settings.placement.data_dir();
        settings.resolve_users()?;
        Ok(settings)
    }

    fn resolve_users(&mut self) -> Result<(), Failure> {
        let users = std::mem::take(&mut self.users);
        self.broker.loopback_users = users.loopback_users();
        self.guest_opened_by = users.guest_opened_by();
        self.boot.is_user_only_a_default = !users.is_in_own_file && !users.is_named_by_variable;
        if !self.boot.are_definitions_rabbitmqs || users.is_in_own_file {
            self.boot.first_user = users.first_user()?;
        } else if self.boot.default_vhost.take().is_some() || users.is_configured() {
            self.remarks.push("the default user and vhost are not created, because definitions are loaded".into());
        }
        let first_user = self.boot.first_user.iter().map(|user| (&*user.name, Some(&user.password)));
        let others = self.broker.vhost_defaults.users.iter().map(|(_, user)| (&*user.name, user.password.as_ref()));
        for (name, password) in first_user.chain(others) {
            let checked = password.map_or(Ok(()), |password| self.broker.password_rule.check(password.as_bytes()));
            checked
                .map_err(|exception| format!("the password of the user {name:?} is refused: {}", exception.detail))?;
        }
        Ok(())
    }

    pub(crate) fn with_data_dir(self, data_dir: PathBuf) -> Self {
        Self { data_dir, ..self }
    }
}

impl Flags {
    fn apply(&self, settings: &mut Settings) {
        let listeners = &mut settings.listeners;
        override_with(&mut listeners.amqp, self.amqp_listen.map(|address| vec![address]));
        override_with(&mut listeners.http, self.http_listen.map(|address| vec![address]));
        override_option(&mut listeners.metrics, self.metrics_listen.map(|address| vec![address]));
        override_option(&mut settings.placement.named, self.location.data_dir.clone());
        override_with(&mut settings.log.level, self.log_level);
        override_with(&mut settings.log.format, self.log_format);
    }
}

fn override_option<T>(setting: &mut Option<T>, value: Option<T>) {
    override_with(setting, value.map(Some));
}

fn override_with<T>(setting: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *setting = value;
    }
}
