//! One of the two brokers: its HTTP API, and its AMQP port with a login.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use leveret_bench::Error as AmqpError;
use leveret_bench::client::{Client as Amqp, method};
use leveret_codec::methods::queue;
use leveret_codec::{Control, ReplyCode};
use leveret_core::generate_name;
use rustls::ClientConfig;
use serde_json::{Value, json};

use super::queue::Queue;
use crate::api_client::{Client, Method, encode, split_login};
use crate::{Failure, tls};

pub(super) const TIMEOUT: Duration = Duration::from_secs(60);
/// How the name starts of the user that each run has at the target.
/// What a killed run leaves has a password that nobody knows.
pub(super) const TEMPORARY_PREFIX: &str = "leveret-migrate-";

/// Percent-encoded.
pub(super) struct Login {
    user: String,
    password: String,
}

impl Login {
    pub(super) fn of_url(url: &str) -> Self {
        let (login, _) = split_login(url.split('/').nth(2).unwrap_or_default());
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        Self { user: user.into(), password: password.into() }
    }

    pub(super) fn temporary() -> Self {
        Self { user: generate_name(TEMPORARY_PREFIX), password: generate_name("") }
    }
}

pub(super) struct Endpoint {
    role: &'static str,
    api: Client,
    pub(super) amqp_address: String,
    amqp_tls: Option<Arc<ClientConfig>>,
    login: Login,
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
        let mut endpoint = Self { role, api, amqp_address: String::new(), amqp_tls, login };
        endpoint.amqp_address = match secure.or(amqp) {
            Some(address) => address.trim_start_matches("amqp://").into(),
            None => endpoint.announced_address()?,
        };
        Ok(endpoint)
    }

    fn announced_address(&self) -> Result<String, Failure> {
        let overview = self.get("/api/overview")?;
        let listener = items(&overview["listeners"]).find(|listener| listener["protocol"] == "amqp");
        let (listener, port) = listener
            .and_then(|listener| Some((listener, u16::try_from(listener["port"].as_u64()?).ok()?)))
            .ok_or_else(|| format!("{} names no AMQP port without TLS; is the user an administrator?", self.role))?;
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

    pub(super) fn queues(&self) -> Result<Vec<Queue>, Failure> {
        items(&self.get("/api/queues")?).map(Queue::new).collect()
    }

    pub(super) fn queue(&self, vhost: &str, name: &str) -> Result<Queue, Failure> {
        Queue::new(&self.get(&format!("/api/queues/{}/{}", encode(vhost), encode(name)))?)
    }

    pub(super) fn connect(&self, vhost: &str) -> Result<Amqp, AmqpError> {
        let Login { user, password } = &self.login;
        let scheme = if self.amqp_tls.is_some() { "amqps" } else { "amqp" };
        let url = format!("{scheme}://{user}:{password}@{}/{}", self.amqp_address, encode(vhost));
        Amqp::connect(&url, self.amqp_tls.clone(), "leveret migrate", TIMEOUT)
    }

    /// Makes the temporary user. As an impersonator, it may publish messages whatever their `user_id`.
    pub(super) fn admit<'a>(&self, vhosts: impl Iterator<Item = &'a str>) -> Result<(), Failure> {
        let user = json!({ "password": self.login.password, "tags": ["impersonator"] });
        self.call(Method::PUT, &format!("/api/users/{}", self.login.user), Some(&user))?;
        let everything = json!({ "configure": ".*", "write": ".*", "read": ".*" });
        BTreeSet::from_iter(vhosts).into_iter().try_for_each(|vhost| {
            let path = format!("/api/permissions/{}/{}", encode(vhost), self.login.user);
            self.call(Method::PUT, &path, Some(&everything)).map(drop)
        })
    }

    pub(super) fn dismiss(&self) -> Result<(), Failure> {
        self.call(Method::DELETE, &format!("/api/users/{}", self.login.user), None).map(drop)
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

    fn close_unless(&mut self, is_kept: impl FnOnce(&str) -> bool) {
        if let Some((_, amqp)) = self.open.take_if(|(vhost, _)| !is_kept(vhost)) {
            let _ = amqp.close();
        }
    }
}

impl Drop for Prober<'_> {
    fn drop(&mut self) {
        self.close_unless(|_| false);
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
    let ok = declare(amqp, &passive_declare(name))?;
    Ok(Counts { messages: ok.message_count.into(), consumers: ok.consumer_count })
}

pub(super) fn declare(amqp: &mut Amqp, declaration: &Control) -> Result<queue::DeclareOk, AmqpError> {
    match amqp.call(declaration)? {
        Control::Queue(queue::AMQPMethod::DeclareOk(ok)) => Ok(ok),
        other => Err(AmqpError::Protocol(format!("unexpected {other:?}"))),
    }
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    crate::commands::text::items(list).iter()
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
