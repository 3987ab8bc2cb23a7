//! What the keys of `rabbitmq.conf` mean here. Each module takes the keys that it understands, and `rest` decides
//! what becomes of the others.

mod http;
mod limits;
mod listeners;
mod log;
mod node;
mod rest;
mod tls;
mod users;
mod vhost_defaults;

#[cfg(test)]
mod tests;

use leveret_config::{Entry, Source};
use leveret_core::model::pattern::Pattern;

use crate::Failure;
use crate::settings::Settings;

pub(super) fn apply(mut source: Source, settings: &mut Settings) -> Result<(), Failure> {
    let areas =
        [users::apply, vhost_defaults::apply, http::apply, listeners::apply, limits::apply, log::apply, node::apply];
    for apply in areas {
        apply(&mut source, settings)?;
    }
    rest::judge(source, settings)
}

fn read_pattern(entry: &Entry) -> Result<Pattern, Failure> {
    Pattern::new(&entry.value).map_err(|exception| entry.error(exception.detail))
}
