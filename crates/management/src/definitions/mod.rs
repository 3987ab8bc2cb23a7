//! RabbitMQ's definitions file: everything but the messages.

mod export;
mod import;

pub(crate) use self::export::{export_all, export_vhost};
pub(crate) use self::import::{import, is_built_in};
use crate::http::{Call, Reply, Result};

pub(crate) fn post(call: &Call) -> Result<Reply> {
    import(call.broker(), &call.body, call.optional("vhost")).map(Reply::changed)
}
