//! Channels, which are visible to whoever may see their connection.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use leveret_core::runtime::channel::ChannelHandle;
use leveret_core::runtime::client::Client;

use super::consumers;
use crate::api::write_no_breakdown;
use crate::http::{Access, Call, Error, Reply, Result};
use crate::json::Row;
use crate::stats::{Subject, figures};

pub(crate) fn name(client: &Client, channel: &ChannelHandle) -> String {
    format!("{} ({})", client.name(), channel.number)
}

fn write(call: &Call, client: &Client, channel: &ChannelHandle, row: &mut Row<'_>) {
    row.put("name", name(client, channel))
        .put("number", channel.number)
        .put("node", call.node_name())
        .put("vhost", &client.vhost)
        .put("user", &client.user)
        .put("user_who_performed_action", &client.user)
        .put("state", "running")
        .object("connection_details", |row| super::write_address(client, row))
        .put("confirm", channel.confirms.load(Relaxed))
        .put("transactional", channel.is_transactional.load(Relaxed))
        .put("prefetch_count", channel.prefetch_count.load(Relaxed))
        .put("global_prefetch_count", channel.global_prefetch_count())
        .put("consumer_count", channel.consumers.load(Relaxed))
        .put("messages_unacknowledged", channel.unacked.load(Relaxed))
        .put("messages_unconfirmed", channel.unconfirmed.load(Relaxed))
        .put("messages_uncommitted", channel.uncommitted_publishes.load(Relaxed))
        .put("acks_uncommitted", channel.uncommitted_settlements.load(Relaxed));
    call.put_message_stats(
        row,
        Subject::Channel(client.id, channel.number),
        figures::traffic(&channel.counters.read()),
    );
}

fn answer(call: &Call, clients: &[Arc<Client>]) -> Result<Reply> {
    let channels =
        clients.iter().flat_map(|client| client.channels().into_iter().map(move |channel| (client, channel)));
    call.list(
        channels,
        |(client, channel)| name(client, channel).into(),
        |(client, channel), row| write(call, client, channel, row),
    )
}

pub(crate) fn list(call: &Call) -> Result<Reply> {
    answer(call, &super::visible(call)?)
}

pub(crate) fn of_connection(call: &Call) -> Result<Reply> {
    answer(call, &[super::find(call, call.parameter("connection"), Access::Monitoring)?])
}

pub(crate) fn show(call: &Call) -> Result<Reply> {
    let wanted = call.parameter("channel");
    let (connection, _) = wanted.rsplit_once(" (").ok_or_else(Error::not_found)?;
    let client = super::find(call, connection, Access::Monitoring)?;
    let channel =
        client.channels().into_iter().find(|channel| name(&client, channel) == wanted).ok_or_else(Error::not_found)?;
    let mut consumers = call.broker().vhost(&client.vhost).map(|vhost| consumers::of_vhost(&vhost)).unwrap_or_default();
    consumers.retain(|consumer| Arc::ptr_eq(&consumer.report.spec.channel, &channel));
    call.one(|row| {
        write(call, &client, &channel, row);
        write_no_breakdown(row, ["publishes", "deliveries"]);
        row.list("consumer_details", consumers, |consumer, row| consumer.write(call, row));
    })
}
