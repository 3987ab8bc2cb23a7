//! HTTP loads that would each take more than 256 MiB. A request may be refused, if the refusal names the limit.

use std::io::{Error, Result};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use leveret_client::http::{self, Method, StatusCode};
use serde_json::{Value, json};

use crate::site::at_once;
use crate::{MIB, PERSISTENT, Site, table, wait_until};

/// Sends one request from many clients at once. Returns how many were served.
fn flood(site: &Site, clients: u64, method: &Method, path: &str, body: &Value) -> Result<u64> {
    let served = AtomicU64::new(0);
    let body = body.to_string();
    at_once(clients, |_| {
        match site.http().send(method.clone(), path, &[], body.clone().into()) {
            Ok(_) => drop(served.fetch_add(1, Relaxed)),
            Err(http::Error::Refused {
                status: StatusCode::SERVICE_UNAVAILABLE | StatusCode::PAYLOAD_TOO_LARGE,
                reason,
            }) if reason.contains("memory") => {}
            Err(error) => return Err(Error::other(error)),
        }
        Ok(())
    })?;
    Ok(served.into_inner())
}

/// Likewise, until some have been served. Beside another heavy load, the memory may be short for a whole flood.
fn flood_until_served(site: &Site, clients: u64, method: &Method, path: &str, body: &Value) -> Result<u64> {
    let mut served = Ok(0);
    wait_until("a request is served", || {
        served = flood(site, clients, method, path, body);
        !matches!(served, Ok(0))
    });
    served
}

/// 24 publishes of 12 MiB.
pub fn huge_publishes(site: &Site) -> Result<()> {
    let mut client = site.connect()?;
    client.declare("q")?;
    let message = json!({ "routing_key": "q", "payload": "x".repeat(12 * MIB as usize) });
    let served = flood_until_served(
        site,
        24,
        &Method::POST,
        &format!("/api/exchanges/{}/amq.default/publish", site.vhost),
        &message,
    )?;
    assert_eq!(client.ready_count("q")?, served);
    Ok(())
}

/// 16 clients each ask for 32 MiB of messages, which go back to their queue.
pub fn huge_gets(site: &Site) -> Result<()> {
    let mut client = site.connect()?;
    client.declare("q")?;
    client.fill("q", &PERSISTENT, 0..64, 4 * MIB as usize)?;
    let request = json!({ "count": 8, "ackmode": "ack_requeue_true", "encoding": "base64" });
    let path = format!("/api/queues/{}/q/get", site.vhost);
    flood(site, 16, &Method::POST, &path, &request)?;
    assert_eq!(client.ready_count("q")?, 64);
    client.consume("q", 2)?;
    client.expect(0..64)
}

/// Imports of 20,000 bindings, and of files that grow a hundredfold when they are parsed.
pub fn imports(site: &Site) -> Result<()> {
    site.connect()?.declare("q")?;
    let path = format!("/api/definitions/{}", site.vhost);
    let binding = |key: u64| json!({ "source": "amq.direct", "destination": "q", "destination_type": "queue", "routing_key": key.to_string(), "arguments": {} });
    let file = json!({ "bindings": Vec::from_iter((0..20_000).map(binding)) });
    flood_until_served(site, 12, &Method::POST, &path, &file)?;
    let file = json!({ "parameters": vec![json!({ "a": 0 }); 500_000] });
    assert_eq!(flood(site, 4, &Method::POST, &path, &file)?, 0);
    Ok(())
}

/// 40 clients list 10,000 queues.
pub fn long_lists(site: &Site) -> Result<()> {
    site.connect()?.fan_out_to(10_000, &table([]))?;
    flood_until_served(site, 40, &Method::GET, &format!("/api/queues/{}", site.vhost), &json!({}))?;
    flood(site, 10, &Method::GET, "/metrics/per-object", &json!({})).map(drop)
}

/// 400 policies, whose patterns each take a mebibyte to backtrack through the name of a queue.
pub fn deep_patterns(site: &Site) -> Result<()> {
    let pattern = format!("^(a|b)*c{}x$", "()".repeat(200));
    let policy =
        |number| json!({ "name": format!("p{number}"), "pattern": pattern, "definition": { "max-length": 1 } });
    let file = json!({ "policies": Vec::from_iter((0..400).map(policy)) });
    site.call(Method::POST, &format!("/api/definitions/{}", site.vhost), file)?;
    site.connect()?.declare(&("a".repeat(250) + "x")).map(drop)
}
