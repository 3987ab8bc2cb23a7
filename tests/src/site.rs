//! A vhost of its own for one load, with clients for it.

use std::io::{Error, Result};
use std::thread;

use leveret_client::http::{self, Method};
use serde_json::{Value, json};

use crate::{Broker, Client, ProcessorClock};

/// A new vhost, which `guest` may use.
#[derive(Clone)]
pub struct Site {
    /// Its name, which needs no encoding in a path.
    pub vhost: String,
    /// The broker's.
    pub clock: ProcessorClock,
    port: u16,
    http_port: u16,
}

impl Site {
    /// Creates the vhost.
    pub fn create(broker: &Broker, vhost: &str) -> Result<Self> {
        let site = Self {
            vhost: vhost.into(),
            clock: broker.processor_clock(),
            port: broker.port,
            http_port: broker.http_port,
        };
        site.call(Method::PUT, &format!("/api/vhosts/{vhost}"), json!({}))?;
        let all = json!({ "configure": ".*", "write": ".*", "read": ".*" });
        site.call(Method::PUT, &format!("/api/permissions/{vhost}/guest"), all)?;
        Ok(site)
    }

    /// Deletes the vhost, with all that a load has left in it.
    pub fn delete(self) -> Result<()> {
        self.call(Method::DELETE, &format!("/api/vhosts/{}", self.vhost), json!({})).map(drop)
    }

    /// A client in confirm mode.
    pub fn connect(&self) -> Result<Client> {
        Client::log_in(self.port, "guest", "guest", &self.vhost)
    }

    /// A client that asks for no confirms.
    pub fn connect_plainly(&self) -> Result<Client> {
        Client::without_confirms(self.port, "guest", "guest", &self.vhost)
    }

    /// A client of the HTTP API.
    pub fn http(&self) -> http::Client {
        http::Client::remote(&format!("http://guest:guest@127.0.0.1:{}", self.http_port), None).expect("a valid URL")
    }

    /// What the API says about the node.
    pub fn node(&self) -> Result<Value> {
        self.call(Method::GET, "/api/nodes", json!({})).map(|mut nodes| nodes[0].take())
    }

    /// One request to the HTTP API.
    pub fn call(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        self.http().call(method, path, Some(&body)).map_err(Error::other)
    }
}

/// Runs `client` for each number below `count`, all at once.
pub(crate) fn at_once(count: u64, client: impl Fn(u64) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let client = &client;
        let threads: Vec<_> = (0..count).map(|number| scope.spawn(move || client(number))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a client's check failed"))
    })
}
