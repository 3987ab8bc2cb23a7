//! Logging in and out of the console, checking a password, and the counts of logins.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use leveret_core::broker::Broker;
use leveret_core::model::pattern::Pattern;
use leveret_core::model::permission::Permission;
use leveret_core::runtime::totals::Logins;
use serde::Deserialize;
use serde_json::json;

use super::{features, nodes};
use crate::http::{Access, Call, Caller, Reply, Result};

#[derive(Deserialize)]
struct Credentials {
    username: String,
    password: String,
}

fn describe(caller: &Caller) -> Reply {
    let tags = caller.user().map_or_else(|| vec!["administrator".into()], |user| user.spec().tags.clone());
    Reply::json(json!({ "name": caller.name(), "tags": tags, "is_internal_user": true }))
}

pub(crate) fn whoami(call: &Call) -> Result<Reply> {
    Ok(describe(&call.caller))
}

/// Shows the user whose session the cookie names, and their permissions. With no session, the name is null.
pub(crate) fn show_session(call: &Call) -> Result<Reply> {
    let Some(user) = call.session_user().filter(|user| Caller::User(user.clone()).has(Access::Management)) else {
        return Ok(Reply::json(json!({ "name": null })));
    };
    let permissions = call.broker().vhosts().into_iter().filter_map(|vhost| {
        let Permission { configure, write, read } = vhost.grants.by_user().remove(&user.name)?.permission?;
        let [configure, write, read] = [&configure, &write, &read].map(Pattern::as_str);
        Some(json!({ "vhost": vhost.name(), "configure": configure, "write": write, "read": read }))
    });
    Ok(Reply::json(json!({ "name": user.name, "tags": user.spec().tags, "permissions": Vec::from_iter(permissions) })))
}

pub(crate) async fn open_session(call: Arc<Call>) -> Result<Reply> {
    let Credentials { username, password } = call.json()?;
    // Read first, so that a change of password during the check voids the session.
    let stored = call.broker().user(&username).map(|user| user.spec().password.clone()).unwrap_or_default();
    let user = call.log_in(&username, password.as_bytes()).await?;
    let caller = Caller::User(user.clone());
    caller.require(Access::Management)?;
    Ok(call.open_session(user, stored, describe(&caller)))
}

pub(crate) fn close_session(call: &Call) -> Result<Reply> {
    Ok(call.close_session(Reply::no_content()))
}

pub(crate) async fn authenticate(call: Arc<Call>) -> Result<Reply> {
    let Credentials { username, password } = call.json()?;
    call.broker().check_login(&username, password.as_bytes(), true).await?;
    Ok(Reply::no_content())
}

/// How a page should log in.
pub(crate) fn methods(_: &Call) -> Result<Reply> {
    Ok(Reply::json(json!({ "oauth_enabled": false })))
}

/// The counts of logins, each with RabbitMQ's name for its protocol.
pub(crate) fn by_protocol(broker: &Broker) -> [(&'static str, &Logins); 2] {
    [("amqp091", &broker.amqp_logins), ("http", &broker.http_logins)]
}

pub(crate) fn attempts(call: &Call) -> Result<Reply> {
    nodes::require_this(call)?;
    let counts = by_protocol(call.broker())
        .map(|(protocol, logins)| (protocol, logins.succeeded.load(Relaxed), logins.failed.load(Relaxed)));
    call.list(
        counts.into_iter().filter(|(_, succeeded, failed)| succeeded + failed > 0),
        |(protocol, ..)| (*protocol).into(),
        |(protocol, succeeded, failed), row| {
            row.put("protocol", protocol)
                .put("auth_attempts", succeeded + failed)
                .put("auth_attempts_succeeded", succeeded)
                .put("auth_attempts_failed", failed);
        },
    )
}

/// Always empty, because anyone could make counts by address and name grow without bound. The log has each refusal.
pub(crate) fn attempts_by_source(call: &Call) -> Result<Reply> {
    nodes::require_this(call)?;
    features::none(call)
}

pub(crate) fn reset_attempts(call: &Call) -> Result<Reply> {
    nodes::require_this(call)?;
    for (_, logins) in by_protocol(call.broker()) {
        logins.reset();
    }
    tracing::info!(user = ?call.caller.name(), "counts of logins reset");
    Ok(Reply::no_content())
}
