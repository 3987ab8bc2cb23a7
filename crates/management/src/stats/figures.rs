//! The sets of figures that have rates, under RabbitMQ's names.

use std::sync::atomic::Ordering::Relaxed;

use leveret_core::broker::Broker;
use leveret_core::queue::report::QueueReport;
use leveret_core::runtime::client::Client;
use leveret_core::runtime::counters::Counter;
use leveret_core::vhost::ExchangeReport;
use leveret_store::Timestamp;

use super::Counts;
use crate::process;

/// The query parameters that ask for samples: how far back, and how far apart, in seconds.
type Query = [&'static str; 2];
const LENGTHS: Query = ["lengths_age", "lengths_incr"];
const MESSAGE_RATES: Query = ["msg_rates_age", "msg_rates_incr"];
const DATA_RATES: Query = ["data_rates_age", "data_rates_incr"];
const NODE_STATS: Query = ["node_stats_age", "node_stats_incr"];

pub(super) type Sample<const N: usize> = (Timestamp, [u64; N]);

pub(crate) struct Figures<const N: usize> {
    /// Each with the name of the field that holds its rate.
    pub(super) names: &'static [(&'static str, &'static str); N],
    pub(super) values: [u64; N],
    pub(super) query: Query,
}

impl<const N: usize> Figures<N> {
    /// The change per second in each figure, to one decimal place.
    pub(super) fn rates_between(&self, (start, before): &Sample<N>, (end, after): &Sample<N>) -> [f64; N] {
        // Lengths and resources can fall. A total falls only when its object has been replaced by another of the same
        // name, which must not show as a negative rate.
        let least = if matches!(self.query, LENGTHS | NODE_STATS) { f64::MIN } else { 0.0 };
        std::array::from_fn(|index| match end.since(*start).get() {
            0 => 0.0,
            span => ((after[index] as f64 - before[index] as f64) * 10_000.0 / span as f64).round().max(least) / 10.0,
        })
    }
}

macro_rules! figures {
    ($query:ident; $($name:literal: $value:expr,)*) => {
        Figures { names: &[$(($name, concat!($name, "_details"))),*], values: [$($value),*], query: $query }
    };
}

pub(crate) fn lengths_of(report: &QueueReport) -> [u64; 3] {
    [report.all_messages, report.ready.count, report.unacked.count]
}

pub(crate) fn lengths([all, ready, unacknowledged]: [u64; 3]) -> Figures<3> {
    figures! { LENGTHS;
        "messages": all,
        "messages_ready": ready,
        "messages_unacknowledged": unacknowledged,
    }
}

pub(crate) fn queue_traffic(QueueReport { counters, .. }: &QueueReport) -> Figures<9> {
    figures! { MESSAGE_RATES;
        "publish": counters.published,
        "deliver": counters.delivered,
        "deliver_no_ack": counters.delivered_no_ack,
        "get": counters.got,
        "get_no_ack": counters.got_no_ack,
        "get_empty": counters.got_empty,
        "deliver_get": counters.handed_out(),
        "redeliver": counters.redelivered,
        "ack": counters.acked,
    }
}

pub(crate) fn exchange_traffic(report: &ExchangeReport) -> Figures<2> {
    figures! { MESSAGE_RATES;
        "publish_in": report.published_in,
        "publish_out": report.published_out,
    }
}

pub(crate) fn traffic(counts: &Counts) -> Figures<12> {
    use Counter::*;
    let count = |counter: Counter| counts[counter as usize];
    figures! { MESSAGE_RATES;
        "publish": count(Published),
        "confirm": count(Confirmed),
        "drop_unroutable": count(DroppedUnroutable),
        "return_unroutable": count(ReturnedUnroutable),
        "deliver": count(Delivered),
        "deliver_no_ack": count(DeliveredNoAck),
        "get": count(Got),
        "get_no_ack": count(GotNoAck),
        "get_empty": count(GotEmpty),
        "deliver_get": count(Delivered) + count(DeliveredNoAck) + count(Got) + count(GotNoAck),
        "redeliver": count(Redelivered),
        "ack": count(Acked),
    }
}

pub(crate) fn bytes(client: &Client) -> Figures<2> {
    figures! { DATA_RATES;
        "recv_oct": client.bytes_received.load(Relaxed),
        "send_oct": client.bytes_sent.load(Relaxed),
    }
}

pub(crate) fn vhost_bytes(counts: &Counts) -> Figures<2> {
    figures! { DATA_RATES;
        "recv_oct": counts[Counter::BytesReceived as usize],
        "send_oct": counts[Counter::BytesSent as usize],
    }
}

pub(crate) fn resources(broker: &Broker) -> Figures<3> {
    let resources = broker.alarms.resources();
    figures! { NODE_STATS;
        "mem_used": resources.memory_used,
        "disk_free": resources.disk_free,
        "fd_used": process::open_descriptors(),
    }
}

pub(crate) fn churn(broker: &Broker) -> Figures<7> {
    let churn = broker.churn();
    figures! { MESSAGE_RATES;
        "connection_created": churn.connections_opened.load(Relaxed),
        "connection_closed": churn.connections_closed.load(Relaxed),
        "channel_created": churn.channels_opened.load(Relaxed),
        "channel_closed": churn.channels_closed.load(Relaxed),
        "queue_declared": churn.queues_declared.load(Relaxed),
        "queue_created": churn.queues_created.load(Relaxed),
        "queue_deleted": churn.queues_deleted.load(Relaxed),
    }
}
