//! Prometheus metrics under RabbitMQ's names, read when they are scraped.

mod clients;
mod exchanges;
mod messages;
mod node;
mod queues;
mod scrape;
mod text;

pub(crate) use self::messages::Highest;
use self::scrape::{Detail, Scrape};
use crate::http::{Call, Reply, Result};

fn scrape(call: &Call, endpoint: &str, detail: Detail) -> Result<Reply> {
    let mut scrape = Scrape::new(call, detail);
    node::write(&mut scrape, endpoint);
    // Deleted queues are read first. One that is deleted meanwhile is then missed once, but never counted twice.
    let mut by_queue_type = call.broker().churn().deleted_queues.read();
    queues::write(&mut scrape, &mut by_queue_type);
    exchanges::write(&mut scrape);
    clients::write(&mut scrape);
    if detail != Detail::Chosen {
        messages::write(&mut scrape, &by_queue_type);
    }
    Ok(Reply::new("text/plain; version=0.0.4; charset=utf-8", scrape.text.finish()?))
}

pub(crate) fn configured(call: &Call) -> Result<Reply> {
    // The dashboards select this endpoint by name, whichever way it is configured.
    scrape(call, "aggregated", if call.management.node.per_object_metrics { Detail::Each } else { Detail::Totals })
}

pub(crate) fn per_object(call: &Call) -> Result<Reply> {
    scrape(call, "per-object", Detail::Each)
}

pub(crate) fn detailed(call: &Call) -> Result<Reply> {
    scrape(call, "detailed", Detail::Chosen)
}
