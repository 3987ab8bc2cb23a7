//! The metrics of exchanges and vhosts.

use std::sync::Arc;

use leveret_core::runtime::counters::Counter;
use leveret_core::vhost::{ExchangeReport, Vhost};

use super::scrape::Total::{Omitted, Sum};
use super::scrape::{Detail, Metric, Scrape};
use super::text::{Labels, Value};
use crate::stats::Counts;

type Exchange = (Arc<Vhost>, ExchangeReport);

#[rustfmt::skip]
const EXCHANGES: &[Metric<Exchange>] = &[
    ("exchange_metrics", "exchange_messages_published_total", Sum, "Messages published to it", |(_, exchange)| exchange.published_in.into()),
    ("exchange_metrics", "leveret_exchange_messages_delayed", Sum, "Messages waiting for their time", |(_, exchange)| exchange.delayed.unwrap_or(0).into()),
    ("exchange_metrics", "leveret_exchange_filter_errors_total", Sum, "Times that a filter could not be evaluated", |(_, exchange)| exchange.filter_errors.into()),
];

/// These have only totals, because channels count them without noting the exchange.
#[rustfmt::skip]
const ALL_EXCHANGES: &[Metric<Counts>] = &[
    ("", "exchange_messages_confirmed_total", Sum, "Messages confirmed", |counts| counts[Counter::Confirmed as usize].into()),
    ("", "exchange_messages_unroutable_dropped_total", Sum, "Unroutable messages dropped", |counts| counts[Counter::DroppedUnroutable as usize].into()),
    ("", "exchange_messages_unroutable_returned_total", Sum, "Unroutable messages returned", |counts| counts[Counter::ReturnedUnroutable as usize].into()),
];

/// Only a detailed scrape has these, and those in [`VHOSTS`].
#[rustfmt::skip]
const TOPOLOGY: &[Metric<Exchange>] = &[
    ("exchange_names", "/rabbitmq_cluster_exchange_name", Omitted, "1 for each exchange", |_| Value::Whole(1)),
    ("exchange_bindings", "/rabbitmq_cluster_exchange_bindings", Omitted, "Bindings from an exchange",
        |(vhost, exchange)| vhost.bindings_from(Some(&exchange.spec.name)).len().into()),
];

#[rustfmt::skip]
const VHOSTS: &[Metric<Arc<Vhost>>] = &[
    ("vhost_status", "/rabbitmq_cluster_vhost_status", Omitted, "1 for each vhost that runs", |_| Value::Whole(1)),
];

pub(super) fn write(scrape: &mut Scrape<'_>) {
    let vhosts = scrape.vhosts();
    let mut exchanges: Vec<Exchange> = Vec::new();
    if scrape.wants_any(EXCHANGES) || scrape.wants_any(TOPOLOGY) {
        for vhost in &vhosts {
            exchanges.extend(vhost.exchanges().into_iter().map(|exchange| (vhost.clone(), exchange)));
        }
    }
    scrape.write(EXCHANGES, &exchanges, |(vhost, exchange)| {
        Labels::new(&[("vhost", vhost.name()), ("exchange", &exchange.spec.name)])
    });
    if scrape.detail != Detail::Chosen {
        return scrape.write_one(ALL_EXCHANGES, scrape.traffic());
    }
    exchanges.retain(|(_, exchange)| !exchange.spec.internal && !exchange.spec.name.is_empty());
    scrape.write(TOPOLOGY, &exchanges, |(vhost, ExchangeReport { spec, .. })| {
        Labels::new(&[("vhost", vhost.name()), ("exchange", &spec.name), ("type", &spec.kind)])
    });
    scrape.write(VHOSTS, &vhosts, |vhost| Labels::new(&[("vhost", vhost.name())]));
}
