//! RabbitMQ's definitions file: everything but the messages.

mod export;
mod import;

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{StatusCode, header};

pub(crate) use self::export::{export_all, export_vhost};
pub(crate) use self::import::{File, Import, is_built_in};
use crate::api::policies;
use crate::http::{Call, Error, Reply, Result};
use crate::json;

/// Plans the import of a file as the caller.
pub(crate) fn plan<'a>(call: &'a Call, file: &'a File) -> Result<Import<'a>> {
    let import = Import::plan(call.broker(), &call.caller.actor(), file, call.optional("vhost"))?;
    import.policies().values().flatten().try_for_each(|(kind, ..)| policies::require_changeable(call, *kind))?;
    Ok(import)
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
    let reply = Reply::changed(call.work(move |call| plan(call, &json::parse(&file)?)?.carry_out()).await??);
    Ok(match upload.redirect {
        Some(location) => reply.with_status(StatusCode::SEE_OTHER).with_header(header::LOCATION, &location),
        None => reply,
    })
}

/// Refuses what an import would, and changes nothing. Answers with what the settings would add to the file's new vhosts.
pub(crate) fn check(call: &Call) -> Result<Reply> {
    let file: File = call.json()?;
    plan(call, &file)?;
    let new_vhosts = file.vhost_names().filter(|name| call.broker().vhost(name).is_none());
    export::defaults_for(call, &new_vhosts.collect::<Vec<_>>())
}
