//! Prometheus metrics under RabbitMQ's names, read when they are scraped.

mod node;
mod objects;
mod text;

use self::objects::Detail;
use self::text::Text;
use crate::http::{Call, Reply, Result};

fn scrape(call: &Call, endpoint: &str, detail: Detail) -> Result<Reply> {
    let mut text = Text::default();
    node::write_identity(call, endpoint, &mut text);
    if detail == Detail::Chosen {
        text.prefix = "rabbitmq_detailed_";
    } else {
        node::write(call, &mut text);
    }
    objects::write(call, detail, &mut text);
    Ok(Reply::new("text/plain; version=0.0.4; charset=utf-8", text.into_bytes()))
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
