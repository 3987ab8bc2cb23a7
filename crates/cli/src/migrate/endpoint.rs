//! One of the two brokers: its HTTP API, and its AMQP port with a login.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use leveret_client::amqp::blocking::{Client as Amqp, Dialer, LARGE_READ_BYTES};
use leveret_client::amqp::{Error as AmqpError, Target};
use leveret_client::http::{Client, Method, encode, split_login};
use leveret_client::{method, tls};
use leveret_codec::methods::queue;
use leveret_codec::{Control, ReplyCode};
use rustls::ClientConfig;
use serde_json::Value;

use super::queue::Queue;
use crate::Failure;
use crate::json::{each, text};

const USUAL_AMQP_PORT: u16 = 5672;
/// How far the management port is, by convention, above the AMQP port.
const MANAGEMENT_PORT_OFFSET: u16 = 10_000;

pub(super) const TIMEOUT: Duration = Duration::from_secs(60);

/// Percent-encoded.
pub(super) struct Login {
    pub(super) user: String,
    pub(super) password: String,
}

impl Login {
    pub(super) fn of_url(url: &str) -> Self {
        let (login, _) = split_login(url.split('/').nth(2).unwrap_or_default());
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        Self { user: user.into(), password: password.into() }
    }
}

pub(super) struct Endpoint {
    role: &'static str,
    api: Client,
    pub(super) amqp_address: String,
    amqp_tls: Option<Arc<ClientConfig>>,
    pub(super) login: Login,
    overview: Value,
}

impl Endpoint {
    /// `amqp` is `HOST:PORT`, after `amqps://` for TLS.
    pub(super) fn new(
        role: &'static str,
        api: Client,
        amqp: Option<&str>,
        ca_file: Option<&Path>,
        login: Login,
    ) -> Result<Self, Failure> {
        let secure = amqp.and_then(|address| address.strip_prefix("amqps://"));
        let amqp_tls = secure.map(|_| tls::client_config(ca_file)).transpose()?;
        let mut endpoint = Self { role, api, amqp_address: String::new(), amqp_tls, login, overview: Value::Null };
        endpoint.overview = endpoint.get("/api/overview")?;
        endpoint.amqp_address = match secure.or(amqp) {
            Some(address) => address.trim_start_matches("amqp://").into(),
            None => endpoint.announced_address()?,
        };
        Ok(endpoint)
    }

    pub(super) fn is_leveret(&self) -> bool {
        !self.overview["leveret_version"].is_null()
    }

    pub(super) fn has_late_statistics(&self) -> bool {
        !self.is_leveret() && self.overview["disable_stats"] != true
    }

    pub(super) fn major_version(&self) -> u32 {
        text(&self.overview["rabbitmq_version"]).split('.').next().and_then(|major| major.parse().ok()).unwrap_or(0)
    }

    /// With its statistics switched off, RabbitMQ lists no listeners, but still says whether it has a given port.
    fn conventional_port(&self) -> Result<u16, Failure> {
        let beside_api = self.api.port().and_then(|port| port.checked_sub(MANAGEMENT_PORT_OFFSET));
        let listens = |port: &u16| self.get(&format!("/api/health/checks/port-listener/{port}")).is_ok();
        let port = beside_api.into_iter().chain([USUAL_AMQP_PORT]).find(listens);
        let unknown = "has its statistics switched off, and so does not name its AMQP port: give it with --from-amqp";
        Ok(port.ok_or_else(|| format!("{} {unknown}", self.role))?)
    }

    fn announced_address(&self) -> Result<String, Failure> {
        let listeners = &self.overview["listeners"];
        let listener = each(listeners).find(|listener| listener["protocol"] == "amqp").unwrap_or(&Value::Null);
        let port = match listener["port"].as_u64() {
            Some(port) => u16::try_from(port)?,
            None if self.overview["disable_stats"] == true => self.conventional_port()?,
            None if each(listeners).next().is_none() => {
                return Err(format!("{} names no listeners; is the user an administrator?", self.role).into());
            }
            None => return Err(format!("{} has no AMQP port without TLS: give its amqps address", self.role).into()),
        };
        let own_ip = text(&listener["ip_address"]).parse().ok().filter(|ip: &IpAddr| !ip.is_unspecified());
        Ok(match self.api.host() {
            Some(host) if host.contains(':') => format!("[{host}]:{port}"),
            Some(host) => format!("{host}:{port}"),
            None => SocketAddr::new(own_ip.unwrap_or(Ipv4Addr::LOCALHOST.into()), port).to_string(),
        })
    }

    pub(super) fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, Failure> {
        Ok(self.api.call(method, path, body).map_err(|error| format!("{}, {path}: {error}", self.role))?)
    }

    pub(super) fn get(&self, path: &str) -> Result<Value, Failure> {
        self.call(Method::GET, path, None)
    }

    /// RabbitMQ's statistics are seconds old, and absent for a new queue or when switched off. So its policy and its
    /// counts are asked of each queue itself as well.
    pub(super) fn queues(&self) -> Result<Vec<Queue>, Failure> {
        let mut queues = BTreeMap::new();
        for listing in each(&self.get("/api/queues")?) {
            let queue = Queue::new(listing.clone())?;
            queues.insert(queue.key(), queue);
        }
        if !self.is_leveret() {
            for listing in each(&self.get("/api/queues?disable_stats=true&enable_queue_totals=true")?) {
                let queue = Queue::new(listing.clone())?;
                queues.entry(queue.key()).or_insert(queue).update(listing);
            }
        }
        Ok(queues.into_values().collect())
    }

    pub(super) fn queue(&self, vhost: &str, name: &str) -> Result<Queue, Failure> {
        Queue::new(self.get(&format!("/api/queues/{}/{}", encode(vhost), encode(name)))?)
    }

    pub(super) fn connect(&self, vhost: &str) -> Result<Amqp, AmqpError> {
        let Login { user, password } = &self.login;
        let scheme = if self.amqp_tls.is_some() { "amqps" } else { "amqp" };
        let url = format!("{scheme}://{user}:{password}@{}/{}", self.amqp_address, encode(vhost));
        let mut target: Target = url.parse()?;
        target.options.product = "leveret migrate";
        let mut amqp = Dialer::new(target, self.amqp_tls.clone(), TIMEOUT)?.connect()?;
        amqp.connection.set_read_bytes(LARGE_READ_BYTES);
        Ok(amqp)
    }

    pub(super) fn prober(&self) -> Prober<'_> {
        Prober { endpoint: self, open: None }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) messages: u64,
    pub(super) consumers: u32,
}

/// Asks queues for their exact counts, which RabbitMQ's HTTP API has only seconds late.
pub(super) struct Prober<'a> {
    endpoint: &'a Endpoint,
    open: Option<(String, Amqp)>,
}

impl Prober<'_> {
    /// `None` if the queue is gone.
    pub(super) fn counts(&mut self, queue: &Queue) -> Result<Option<Counts>, AmqpError> {
        self.close_unless(|vhost| vhost == queue.vhost);
        let mut amqp = self.open.take().map_or_else(|| self.endpoint.connect(&queue.vhost), |(_, amqp)| Ok(amqp))?;
        match counts(&mut amqp, &queue.name) {
            Err(AmqpError::Closed { code, text, .. }) if code == ReplyCode::NotFound as u16 && is_absence(&text) => {
                Ok(None)
            }
            outcome => {
                self.open = outcome.is_ok().then(|| (queue.vhost.clone(), amqp));
                outcome.map(Some)
            }
        }
    }

    pub(super) fn disconnect(&mut self) {
        self.close_unless(|_| false);
    }

    fn close_unless(&mut self, is_kept: impl FnOnce(&str) -> bool) {
        if let Some((_, amqp)) = self.open.take_if(|(vhost, _)| !is_kept(vhost)) {
            let _ = amqp.close();
        }
    }
}

impl Drop for Prober<'_> {
    fn drop(&mut self) {
        self.disconnect();
    }
}

/// RabbitMQ also answers 404 for a queue whose node is down, and that queue may be full.
fn is_absence(reply_text: &str) -> bool {
    reply_text.starts_with("NOT_FOUND - no queue")
}

pub(super) fn passive_declare(name: &str) -> Control {
    method!(Queue, queue::Declare { queue: name.into(), passive: true, ..Default::default() })
}

pub(super) fn counts(amqp: &mut Amqp, name: &str) -> Result<Counts, AmqpError> {
    let declared = amqp.declare_queue(queue::Declare { queue: name.into(), passive: true, ..Default::default() })?;
    Ok(Counts { messages: declared.message_count.into(), consumers: declared.consumer_count })
}
