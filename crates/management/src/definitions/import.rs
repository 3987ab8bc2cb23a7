//! Importing a file as RabbitMQ does, and finding out beforehand what that would do.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{StatusCode, header};
use leveret_core::broker::Broker;
use leveret_core::definitions::plan::{Plan, Request};
use leveret_core::definitions::wanted::{Mode, Wanted};
use leveret_core::model::audit::Actor;
use leveret_store::Position;

use super::{Job, export};
use crate::api::policies;
use crate::http::{Call, Error, Reply, Result};
use crate::json;
use crate::repair::preview;

/// Imports a file that the settings name. Returns when all of it is durable.
pub(crate) fn at_start(broker: &Arc<Broker>, file: &[u8]) -> Result<Position> {
    let request = Request { broker, actor: Actor::Settings, identity: None, mode: Mode::Import };
    let job = Job { request, only_vhost: None };
    let wanted = job.read(&json::parse(file)?)?;
    job.carry_out(&job.plan(&wanted)?)
}

/// Plans an import as the caller, who may be barred from setting operator policies.
fn plan<'a>(call: &Call, job: &Job<'a>, wanted: &'a Wanted) -> Result<Plan<'a>> {
    let plan = job.plan(wanted)?;
    for entry in &wanted.policies {
        policies::require_changeable(call, entry.value.kind)?;
    }
    Ok(plan)
}

fn import(call: &Call, file: &[u8]) -> Result<Position> {
    let job = Job::of_call(call, Mode::Import);
    let wanted = job.read(&json::parse(file)?)?;
    job.carry_out(&plan(call, &job, &wanted)?)
}

/// What a form sends.
#[derive(Default)]
struct Upload {
    file: Option<Bytes>,
    /// Where the browser is to go afterwards.
    redirect: Option<String>,
}

async fn read_form(body: Bytes, boundary: String) -> multer::Result<Upload> {
    let mut form = multer::Multipart::new(futures_util::stream::iter([Ok::<_, Infallible>(body)]), boundary);
    let mut upload = Upload::default();
    while let Some(field) = form.next_field().await? {
        match field.name() {
            Some("file") => upload.file = Some(field.bytes().await?),
            Some("redirect") => upload.redirect = Some(field.text().await?),
            _ => {}
        }
    }
    Ok(upload)
}

/// The file is the body, or a field of a form.
pub(crate) async fn post(call: Arc<Call>) -> Result<Reply> {
    let content_type = call.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let upload = match content_type.and_then(|kind| multer::parse_boundary(kind).ok()) {
        None if call.body.is_empty() => Upload { file: Some("{}".into()), redirect: None },
        None => Upload { file: Some(call.body.clone()), redirect: None },
        Some(boundary) => read_form(call.body.clone(), boundary)
            .await
            .map_err(|error| Error::bad_request(format!("the form cannot be read: {error}")))?,
    };
    let file = upload.file.ok_or_else(|| Error::bad_request("the form has no field called 'file'"))?;
    let durable_at = call.work(move |call| import(call, &file)).await??;
    let reply = Reply::changed(durable_at);
    Ok(match upload.redirect {
        Some(location) => reply.with_status(StatusCode::SEE_OTHER).with_header(header::LOCATION, &location),
        None => reply,
    })
}

/// Refuses what an import would, and changes nothing. Answers with what the settings would add to the file's new vhosts.
pub(crate) fn check(call: &Call) -> Result<Reply> {
    let job = Job::of_call(call, Mode::Import);
    let wanted = job.read(&call.json()?)?;
    plan(call, &job, &wanted)?;
    let vhosts = wanted.vhosts.iter().map(|entry| &entry.vhost);
    let new_vhosts: Vec<_> = vhosts.filter(|name| call.broker().vhost(name).is_none()).collect();
    export::defaults_for(call, &new_vhosts)
}

/// Refuses what an import would, and changes nothing. Answers with the messages that the file's policies would remove.
pub(crate) fn preview(call: &Call) -> Result<Reply> {
    let job = Job::of_call(call, Mode::Import);
    let wanted = job.read(&call.json()?)?;
    let mut losses = Vec::new();
    for (vhost, change) in plan(call, &job, &wanted)?.reconfigurations() {
        losses.extend(preview::losses_in(call, vhost, change)?);
    }
    Ok(preview::reply_with(&losses))
}
