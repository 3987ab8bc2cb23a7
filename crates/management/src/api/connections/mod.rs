//! Connections. A user sees and closes their own; the monitoring tag sees all, and an administrator closes any.

pub(crate) mod channels;
pub(crate) mod consumers;

use std::cell::OnceCell;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use leveret_core::runtime::client::{Client, ClientId, TlsDetails};

use crate::http::{Access, Call, Error, Reply, Result};
use crate::json::{Row, Shown};
use crate::stats::{Subject, figures};

/// Finds connections by id, listing them only if one is asked for.
pub(super) struct Clients<'a>(&'a Call, OnceCell<Vec<Arc<Client>>>);

impl<'a> Clients<'a> {
    pub(super) fn new(call: &'a Call) -> Self {
        Self(call, OnceCell::new())
    }

    pub(super) fn get(&self, id: ClientId) -> Option<&Client> {
        let clients = self.1.get_or_init(|| self.0.broker().clients.all());
        Some(&clients[clients.binary_search_by_key(&id, |client| client.id).ok()?])
    }
}

/// In the shape of an Erlang process id, which is how `rabbitmqctl` names a connection.
pub(super) fn pid(call: &Call, client: &Client) -> impl Display {
    std::fmt::from_fn(|formatter| write!(formatter, "<{}.1.{}.0>", call.node_name(), client.id.0))
}

pub(super) fn write_address(client: &Client, row: &mut Row<'_>) {
    let peer = client.details.peer;
    row.put("name", client.name()).put("peer_host", peer.ip()).put("peer_port", peer.port());
}

/// Each field is null where it does not apply.
fn write_tls(tls: Option<&TlsDetails>, row: &mut Row<'_>) {
    let certificate = tls.and_then(|tls| tls.peer_certificate.as_ref());
    row.put("ssl_protocol", tls.map(|tls| &tls.protocol))
        .put("ssl_key_exchange", tls.map(|tls| &tls.key_exchange))
        .put("ssl_cipher", tls.map(|tls| &tls.cipher))
        .put("ssl_hash", tls.map(|tls| &tls.hash))
        .put("peer_cert_subject", certificate.map(|certificate| &certificate.subject))
        .put("peer_cert_issuer", certificate.map(|certificate| &certificate.issuer))
        .put("peer_cert_validity", certificate.map(|certificate| &certificate.validity));
}

fn write(call: &Call, client: &Client, row: &mut Row<'_>) {
    let details = &client.details;
    let state = match (client.is_blocked.load(Relaxed), call.broker().alarms.is_raised()) {
        (true, _) => "blocked",
        (false, true) => "blocking",
        (false, false) => "running",
    };
    write_address(client, row);
    row.put("pid", format_args!("{}", pid(call, client)))
        .put("node", call.node_name())
        .put("vhost", &client.vhost)
        .put("user", &client.user)
        .put("user_who_performed_action", &client.user)
        .put("state", state)
        .put("type", "network")
        .put("protocol", "AMQP 0-9-1")
        .put("host", details.local.ip())
        .put("port", details.local.port())
        .put("ssl", details.is_tls)
        .put("auth_mechanism", details.mechanism)
        .put("connected_at", client.connected_at)
        .put("timeout", details.heartbeat_seconds)
        .put("frame_max", details.frame_max)
        .put("channel_max", details.channel_max)
        .put("channels", client.channels().len())
        .put_some("user_provided_name", details.properties.get("connection_name").map(Shown))
        .put("client_properties", Shown::table(&details.properties));
    write_tls(details.tls.as_deref(), row);
    call.put_figures(row, &[Subject::Connection(client.id)], figures::bytes(client));
}

/// Those that the caller may see, of the vhost or user that the path names, if any.
pub(super) fn visible(call: &Call) -> Result<Vec<Arc<Client>>> {
    let vhost = call.optional("vhost");
    let user = call.optional("user");
    let mut clients = call.broker().clients.all();
    if let Some(user) = user {
        call.caller.require_is_or_has(user, Access::Monitoring)?;
    }
    clients.retain(|client| {
        vhost.is_none_or(|vhost| *client.vhost == *vhost)
            && user.is_none_or(|user| *client.user == *user)
            && call.caller.is_or_has(&client.user, Access::Monitoring)
    });
    Ok(clients)
}

fn find(call: &Call, name: &str, access: Access) -> Result<Arc<Client>> {
    let peer = name.split(' ').next().and_then(|peer| peer.parse::<std::net::SocketAddr>().ok());
    let is_named =
        |client: &Client| peer.is_none_or(|peer| client.details.peer.port() == peer.port()) && client.name() == name;
    let client = call.broker().clients.find(is_named).ok_or_else(Error::not_found)?;
    call.caller.require_is_or_has(&client.user, access).map(|()| client)
}

pub(crate) fn list(call: &Call) -> Result<Reply> {
    call.list(visible(call)?, |client| client.name().into(), |client, row| write(call, client, row))
}

pub(crate) fn show(call: &Call) -> Result<Reply> {
    let client = find(call, call.parameter("connection"), Access::Monitoring)?;
    call.one(|row| write(call, &client, row))
}

fn close_chosen(call: &Call, is_chosen: impl Fn(&Client) -> bool) -> Result<Reply> {
    let reason = call.headers().get("x-reason").map(|reason| String::from_utf8_lossy(reason.as_bytes()));
    let reason = reason.as_deref().unwrap_or("Closed via management plugin");
    // The reason is cut to what AMQP's reply text can hold, because each connection gets a copy of it.
    call.broker().clients.close(&reason[..reason.floor_char_boundary(u8::MAX.into())], is_chosen);
    Ok(Reply::no_content())
}

pub(crate) fn close(call: &Call) -> Result<Reply> {
    let id = find(call, call.parameter("connection"), Access::Administrator)?.id;
    close_chosen(call, |client| client.id == id)
}

pub(crate) fn close_all_of_user(call: &Call) -> Result<Reply> {
    let user = call.parameter("user");
    call.caller.require_is_or_has(user, Access::Administrator)?;
    close_chosen(call, |client| *client.user == *user)
}
