//! What the API is told about the process that it runs in, and the settings that concern it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use axum::http::HeaderMap;
use parking_lot::Mutex;

/// Takes a level's name. The error says what is wrong with it.
pub type SetLogLevel = Arc<dyn Fn(&str) -> Result<(), String> + Send + Sync>;

/// The facts about the running process that the API reports, and the API's own settings.
#[derive(Clone)]
pub struct Node {
    /// The addresses that the broker listens on, each with its protocol as RabbitMQ names it: `amqp`, `amqp/ssl`,
    /// `http`, `https`, `http/prometheus` or `https/prometheus`.
    pub listeners: Vec<(&'static str, SocketAddr)>,
    /// Whether the AMQP listeners have been told to take no new connections.
    pub is_suspended: Arc<AtomicBool>,
    /// The certificates that the TLS listeners have loaded.
    pub certificates: Arc<Certificates>,
    /// The most AMQP connections.
    pub max_connections: Option<usize>,
    /// The node's tags, from the settings.
    pub tags: BTreeMap<String, String>,
    /// `None` if the level cannot be changed while the broker runs.
    pub set_log_level: Option<SetLogLevel>,
    /// Gives the number of lines that the logs have lost.
    pub dropped_log_lines: fn() -> u64,
    /// Where definitions and messages are stored.
    pub data_dir: PathBuf,
    /// The files that settings were read from.
    pub config_files: Vec<PathBuf>,
    /// Where the log goes: paths, or `<stdout>`.
    pub log_files: Vec<String>,
    /// The SASL mechanisms that are offered, such as `PLAIN`.
    pub auth_mechanisms: Vec<&'static str>,

    /// Empty, or a path such as `/rabbitmq` that the API is served under on the network.
    pub path_prefix: String,
    /// How long a login to the console lasts.
    pub session_lifetime: Duration,
    /// Lowers the limit that each route has.
    pub max_body_bytes: Option<usize>,
    /// The origins whose pages may use the API. `*` is any.
    pub cors_origins: Vec<String>,
    /// How long a browser may cache the answer to a preflight request.
    pub cors_max_age: Duration,
    /// Headers that are added to each answer, in place of any of the same name.
    pub response_headers: HeaderMap,
    /// Whether operator policies can be changed over the network. The operator's socket can always change them.
    pub allows_operator_policy_changes: bool,

    /// Where the metrics are on their own port.
    pub metrics_path: String,
    /// Whether that port too asks for a user with the `monitoring` tag.
    pub metrics_need_login: bool,
    /// Whether `/metrics` lists each object, rather than totals.
    pub per_object_metrics: bool,
}

impl Default for Node {
    fn default() -> Self {
        Self {
            listeners: Vec::new(),
            is_suspended: Arc::default(),
            certificates: Arc::default(),
            max_connections: None,
            tags: BTreeMap::new(),
            set_log_level: None,
            dropped_log_lines: || 0,
            data_dir: PathBuf::new(),
            config_files: Vec::new(),
            log_files: Vec::new(),
            auth_mechanisms: Vec::new(),
            path_prefix: String::new(),
            session_lifetime: Duration::from_secs(8 * 3600),
            max_body_bytes: None,
            cors_origins: Vec::new(),
            cors_max_age: Duration::from_secs(1800),
            response_headers: HeaderMap::new(),
            allows_operator_policy_changes: true,
            metrics_path: "/metrics".into(),
            metrics_need_login: false,
            per_object_metrics: false,
        }
    }
}

/// One of the certificates that a listener has loaded.
#[derive(Clone, Debug)]
pub struct Certificate {
    /// The file that it was read from.
    pub file: PathBuf,
    /// Whether it is from the file of authorities, rather than of the listener's own chain.
    pub is_authority: bool,
    /// The end of its validity.
    pub expires_at: SystemTime,
}

/// The certificates in use, by the protocol of their listeners. They change when they are reloaded.
#[derive(Default)]
pub struct Certificates(Mutex<BTreeMap<&'static str, Vec<Certificate>>>);

impl Certificates {
    /// Replaces the certificates of one protocol.
    pub fn set(&self, protocol: &'static str, certificates: Vec<Certificate>) {
        self.0.lock().insert(protocol, certificates);
    }

    pub(crate) fn by_protocol(&self) -> BTreeMap<&'static str, Vec<Certificate>> {
        self.0.lock().clone()
    }
}
