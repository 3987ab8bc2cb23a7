//! Vhosts.

use std::sync::Arc;

use axum::http::StatusCode;
use leveret_codec::ReplyCode;
use leveret_core::definitions::changes::{Update, VhostChange};
use leveret_core::model::names::Name;
use leveret_core::model::permission::Permission;
use leveret_core::model::queue_type::QueueType;
use leveret_core::model::vhost_spec::VhostSpec;
use leveret_core::queue::report::QueueReport;
use leveret_core::vhost::Vhost;
use serde::Deserialize;

use super::limits::GivenLimits;
use crate::http::{Access, Call, Error, Reply, Result};
use crate::json::{Entries, Flag, Row, Tags};
use crate::stats::{Counts, Subject, add, figures};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Definition {
    pub(crate) name: Name,
    description: Option<String>,
    tags: Option<Tags>,
    default_queue_type: Option<String>,
    /// An old spelling.
    defaultqueuetype: Option<String>,
    tracing: Option<Flag>,
    protected_from_deletion: Option<Flag>,
    limits: Option<GivenLimits>,
    metadata: Option<Box<Self>>,
}

impl Definition {
    /// For a PATCH: what is left out stays as it is.
    fn amendment(&self) -> Result<VhostChange> {
        let mut change = VhostChange::default();
        self.add_to(&mut change)?;
        Ok(change)
    }

    /// For a PUT: as in RabbitMQ, a description, tags or a default queue type that are left out are reset.
    fn replacement(&self) -> Result<VhostChange> {
        let mut change = VhostChange {
            description: Update::Set(String::new()),
            tags: Update::Set(Vec::new()),
            default_queue_type: Update::Set(None),
            ..VhostChange::default()
        };
        self.add_to(&mut change)?;
        Ok(change)
    }

    /// For a file: like a PUT, but RabbitMQ lets `metadata` win there, and takes the default queue type only from it.
    pub(crate) fn replacement_from_file(&self) -> Result<VhostChange> {
        let mut change = self.replacement()?;
        change.default_queue_type = Update::Set(None);
        if let Some(metadata) = &self.metadata {
            metadata.add_to(&mut change)?;
        }
        Ok(change)
    }

    /// Makes `change` set the fields that are given. One beside `metadata` wins over the same one inside it.
    fn add_to(&self, change: &mut VhostChange) -> Result<()> {
        if let Some(metadata) = &self.metadata {
            metadata.add_to(change)?;
        }
        if let Some(Flag(is_protected)) = self.protected_from_deletion {
            change.is_protected = Update::Set(is_protected);
        }
        if let Some(given) = self.default_queue_type.as_deref().or(self.defaultqueuetype.as_deref()) {
            let known = QueueType::ALL.into_iter().find(|(name, _)| *name == given).map(|(_, known)| known);
            if known.is_none() && !matches!(given, "" | "undefined") {
                return Err(Error::bad_request(format!("unknown default queue type '{given}'")));
            }
            change.default_queue_type = Update::Set(known);
        }
        if let Some(description) = &self.description {
            change.description = Update::Set(description.clone());
        }
        if let Some(Tags(tags)) = &self.tags {
            change.tags = Update::Set(tags.clone());
        }
        if let Some(Flag(is_tracing)) = self.tracing {
            change.is_tracing = Update::Set(is_tracing);
        }
        if let Some(limits) = &self.limits {
            limits.add_to_vhost(change)?;
        }
        Ok(())
    }
}

pub(crate) fn write_definition(vhost: &Vhost, row: &mut Row<'_>) {
    let spec = vhost.spec();
    let metadata = |row: &mut Row<'_>| {
        row.put("description", &spec.description)
            .put("tags", &spec.tags)
            .put("default_queue_type", vhost.default_queue_type().as_str());
    };
    metadata(row);
    row.object("metadata", |row| {
        metadata(row);
        row.put_some("protected_from_deletion", spec.is_protected.then_some(true));
    });
}

/// What a vhost's queues hold, and how many consumers they have.
pub(super) fn lengths(vhost: &Vhost) -> ([u64; 3], usize) {
    let mut lengths = [0; 3];
    let mut consumers = 0;
    for report in vhost.queues().iter().filter_map(|queue| QueueReport::brief(queue)) {
        add(&mut lengths, figures::lengths_of(&report));
        consumers += report.consumers;
    }
    (lengths, consumers)
}

/// The vhosts whose totals the caller may see, with their message counts.
pub(super) fn monitored(call: &Call) -> Vec<(Arc<Vhost>, Counts)> {
    let mut vhosts = call.management.traffic.by_vhost(call.broker());
    vhosts.retain(|(vhost, _)| call.caller.has(Access::Monitoring) || call.may_use(vhost));
    vhosts
}

fn write(call: &Call, (vhost, counts): &(Arc<Vhost>, Counts), row: &mut Row<'_>) {
    write_definition(vhost, row.put("name", vhost.name()));
    row.put("tracing", vhost.is_tracing())
        .put("protected_from_deletion", vhost.spec().is_protected)
        .put("cluster_state", Entries(|| [(call.node_name(), "running")]));
    let subject = Subject::Vhost(vhost.name());
    call.put_figures(row, &[subject], figures::lengths(lengths(vhost).0));
    call.put_figures(row, &[subject], figures::vhost_bytes(counts));
    call.put_message_stats(row, subject, figures::traffic(counts));
}

pub(crate) fn list(call: &Call) -> Result<Reply> {
    call.list(monitored(call), |(vhost, _)| (**vhost.name()).into(), |vhost, row| write(call, vhost, row))
}

pub(crate) fn show(call: &Call) -> Result<Reply> {
    let found = monitored(call).into_iter().find(|(vhost, _)| **vhost.name() == *call.parameter("vhost"));
    let found = found.ok_or_else(Error::not_found)?;
    call.one(|row| write(call, &found, row))
}

pub(crate) fn put(call: &Call) -> Result<Reply> {
    let broker = call.broker();
    let name = call.parameter("name");
    let change = call.json::<Definition>()?.replacement()?;
    let mut stored = broker.put_vhost(&call.caller.actor(), name, |spec| change.apply_to(spec))?;
    if let Some(creator) = call.caller.user().filter(|_| stored.value) {
        stored.durable_at =
            broker.set_permission(&call.caller.actor(), name, &creator.name, Some(Permission::full()))?.durable_at;
    }
    Ok(Reply::stored(stored.value, stored.durable_at))
}

/// Changes the path's vhost, which must exist.
fn change(call: &Call, change: impl FnOnce(&mut VhostSpec)) -> Result<Reply> {
    Ok(Reply::changed(call.broker().put_vhost(&call.caller.actor(), call.vhost()?.name(), change)?.durable_at))
}

/// Changes only what is given.
pub(crate) fn patch(call: &Call) -> Result<Reply> {
    let amendment = call.json::<Definition>()?.amendment()?;
    change(call, |spec| amendment.apply_to(spec))
}

pub(crate) fn delete(call: &Call) -> Result<Reply> {
    // The broker's totals take in what the vhost has counted since the last sample.
    call.management.traffic.total(call.broker());
    match call.broker().delete_vhost(&call.caller.actor(), call.parameter("name")) {
        Err(protected) if protected.code == ReplyCode::PreconditionFailed => {
            Err(Error::new(StatusCode::PRECONDITION_FAILED, protected.detail))
        }
        Err(missing) if missing.code == ReplyCode::NotFound => Err(Error::not_found()),
        deleted => Ok(Reply::changed(deleted?.durable_at)),
    }
}

pub(crate) fn set_protection<const IS_PROTECTED: bool>(call: &Call) -> Result<Reply> {
    change(call, |spec| spec.is_protected = IS_PROTECTED)
}

/// A vhost runs for as long as the broker does, so this only checks the names.
pub(crate) fn start(call: &Call) -> Result<Reply> {
    let name = call.parameter("name");
    let node = call.parameter("node");
    if node != call.node_name() {
        return Err(Error::bad_request(format!("no node '{node}'")));
    }
    if call.broker().vhost(name).is_none() {
        return Err(Error::bad_request(format!("no vhost '{name}'")));
    }
    Ok(Reply::no_content())
}
