//! Logging in and out of the console, and checking a password.

use std::sync::Arc;

use leveret_core::{Pattern, Permission};
use serde::Deserialize;
use serde_json::json;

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

/// Whose the cookie is, and what they may do. Being logged out is an answer here, not an error.
pub(crate) fn show_session(call: &Call) -> Result<Reply> {
    let Some(user) = call.session_user().filter(|user| Caller::User(user.clone()).has(Access::Management)) else {
        return Ok(Reply::json(json!({ "name": null })));
    };
    let permissions = call.broker().vhosts().into_iter().filter_map(|vhost| {
        let Permission { configure, write, read } = vhost.grants().remove(&user.name)?.permission?;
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
