//! Bindings. Between one source and one destination, a binding is named by its `properties_key`.

use std::sync::Arc;

use axum::http::header;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use leveret_core::model::arguments::Arguments;
use leveret_core::model::binding::Binding;
use leveret_core::model::names::{Kind, Name};
use leveret_core::vhost::Vhost;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{exchanges, queues};
use crate::http::{Call, Error, Reply, Result};
use crate::json::{GivenTable, Row, Shown};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Definition {
    pub(crate) vhost: Option<Name>,
    source: Option<Name>,
    pub(crate) destination: Name,
    destination_type: Name,
    routing_key: Name,
    arguments: GivenTable,
}

fn kind(name: &str) -> Result<Kind> {
    match name {
        "q" | "queue" => Ok(Kind::Queue),
        "e" | "exchange" => Ok(Kind::Exchange),
        other => Err(Error::bad_request(format!("the destination type must be queue or exchange, not '{other}'"))),
    }
}

impl Definition {
    pub(crate) fn binding(&self) -> Result<Binding> {
        Ok(Binding {
            source: self.source.clone().ok_or_else(|| Error::bad_request("it names no source"))?,
            destination_kind: kind(&self.destination_type)?,
            destination: self.destination.clone(),
            routing_key: self.routing_key.clone(),
            arguments: self.arguments.0.clone(),
        })
    }
}

/// Empty for no arguments.
fn fingerprint(arguments: &Arguments) -> String {
    match arguments.table().as_bytes() {
        [] => String::new(),
        bytes => BASE64_URL_SAFE_NO_PAD.encode(&Sha256::digest(bytes)[..9]),
    }
}

fn properties_key(binding: &Binding) -> String {
    let key = utf8_percent_encode(&binding.routing_key, ESCAPED).to_string().replace("%20", "+");
    match fingerprint(&binding.arguments) {
        none if none.is_empty() && !key.is_empty() => key,
        fingerprint => format!("{key}~{fingerprint}"),
    }
}

/// Tools that work a key out for themselves do not all escape the same characters.
fn has_properties_key(binding: &Binding, given: &str) -> bool {
    let (key, hash) = given.split_once('~').unwrap_or((given, ""));
    percent_decode_str(&key.replace('+', " ")).eq(binding.routing_key.bytes())
        && hash == fingerprint(&binding.arguments)
}

pub(crate) fn write_definition(binding: &Binding, row: &mut Row<'_>) {
    row.put("source", &binding.source)
        .put("destination", &binding.destination)
        .put("destination_type", binding.destination_kind.as_str())
        .put("routing_key", &binding.routing_key)
        .put("arguments", Shown::table(&binding.arguments));
}

fn write(vhost: &str, binding: &Binding, row: &mut Row<'_>) {
    write_definition(binding, row);
    row.put("vhost", vhost).put("properties_key", properties_key(binding));
}

/// The default exchange's binding to a queue.
fn implicit(queue: &Name) -> Arc<Binding> {
    Arc::new(Binding {
        source: "".into(),
        destination_kind: Kind::Queue,
        destination: queue.clone(),
        routing_key: queue.clone(),
        arguments: Arguments::default(),
    })
}

fn all_implicit(vhost: &Vhost) -> Vec<Arc<Binding>> {
    queues::sorted(vhost).iter().map(|queue| implicit(queue.name())).collect()
}

/// The bindings that were made by a bind, sorted by source. The default exchange's are not among them.
pub(crate) fn explicit(vhost: &Vhost) -> Vec<Arc<Binding>> {
    let mut bindings = vhost.bindings_from(None);
    bindings.sort_by(|first, second| first.source.cmp(&second.source));
    bindings
}

fn leading_to(vhost: &Vhost, kind: Kind, name: &str) -> Vec<Arc<Binding>> {
    let queue = vhost.queue(name).filter(|_| kind == Kind::Queue);
    queue.map(|queue| implicit(queue.name())).into_iter().chain(vhost.bindings_to(kind, name)).collect()
}

fn answer<'a>(call: &Call, bindings: impl Iterator<Item = (&'a str, Arc<Binding>)>) -> Result<Reply> {
    call.list(
        bindings,
        |(_, binding)| (*binding.routing_key).into(),
        |(vhost, binding), row| write(vhost, binding, row),
    )
}

fn answer_in_vhost(call: &Call, bindings: Vec<Arc<Binding>>) -> Result<Reply> {
    answer(call, bindings.into_iter().map(|binding| (call.parameter("vhost"), binding)))
}

pub(crate) fn list(call: &Call) -> Result<Reply> {
    let vhosts = call.vhosts();
    let bindings = vhosts.iter().flat_map(|vhost| {
        all_implicit(vhost).into_iter().chain(explicit(vhost)).map(|binding| (&**vhost.name(), binding))
    });
    answer(call, bindings)
}

pub(crate) fn to_queue(call: &Call) -> Result<Reply> {
    answer_in_vhost(call, leading_to(&*call.vhost()?, Kind::Queue, call.parameter("queue")))
}

pub(crate) fn to_exchange(call: &Call) -> Result<Reply> {
    answer_in_vhost(call, leading_to(&*call.vhost()?, Kind::Exchange, exchanges::name(call)))
}

pub(crate) fn from_exchange(call: &Call) -> Result<Reply> {
    let vhost = call.vhost()?;
    let source = exchanges::name(call);
    answer_in_vhost(call, if source.is_empty() { all_implicit(&vhost) } else { vhost.bindings_from(Some(source)) })
}

fn between_ends(call: &Call) -> Result<Vec<Arc<Binding>>> {
    let mut bindings = leading_to(&*call.vhost()?, kind(call.parameter("kind"))?, call.parameter("destination"));
    bindings.retain(|binding| *binding.source == *exchanges::name(call));
    Ok(bindings)
}

fn find(call: &Call) -> Result<Arc<Binding>> {
    let mut bindings = between_ends(call)?.into_iter();
    bindings.find(|binding| has_properties_key(binding, call.parameter("key"))).ok_or_else(Error::not_found)
}

pub(crate) fn between(call: &Call) -> Result<Reply> {
    answer_in_vhost(call, between_ends(call)?)
}

pub(crate) fn show(call: &Call) -> Result<Reply> {
    let binding = find(call)?;
    call.one(|row| write(call.parameter("vhost"), &binding, row))
}

pub(crate) fn create(call: &Call) -> Result<Reply> {
    let source = Some(exchanges::name(call).into());
    let destination = call.parameter("destination").into();
    let destination_type = call.parameter("kind").into();
    let binding = Definition { source, destination, destination_type, ..call.json()? }.binding()?;
    let escape = |segment: &str| utf8_percent_encode(segment, ESCAPED).to_string();
    let location = format!("{}/{}", escape(&binding.destination), escape(&properties_key(&binding)));
    Ok(Reply::stored(true, call.session()?.bind(binding)?.durable_at).with_header(header::LOCATION, &location))
}

pub(crate) fn delete(call: &Call) -> Result<Reply> {
    let binding = Binding::clone(&*find(call)?);
    Ok(Reply::changed(call.session()?.unbind(binding)?.durable_at))
}
