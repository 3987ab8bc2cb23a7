//! The user that a run has at the target. Its password is random, and never leaves the process.

use std::collections::BTreeSet;

use leveret_client::http::{Method, encode};
use leveret_core::model::names::generate_name;
use serde_json::json;

use super::endpoint::{Endpoint, Login};
use super::queue::Queue;
use crate::Failure;
use crate::json::{each, text};

const PREFIX: &str = "leveret-migrate-";

pub(super) fn is_temporary(user: &str) -> bool {
    user.starts_with(PREFIX)
}

pub(super) fn login() -> Login {
    Login { user: generate_name(PREFIX), password: generate_name("") }
}

/// As an impersonator, it may publish messages whatever their `user_id`. It has no permissions yet.
pub(super) fn create(target: &Endpoint) -> Result<(), Failure> {
    let user = json!({ "password": target.login.password, "tags": ["impersonator"] });
    target.call(Method::PUT, &format!("/api/users/{}", target.login.user), Some(&user)).map(drop)
}

pub(super) fn admit(target: &Endpoint, queues: &[Queue]) -> Result<(), Failure> {
    let everything = json!({ "configure": ".*", "write": ".*", "read": ".*" });
    for vhost in BTreeSet::from_iter(queues.iter().map(|queue| &queue.vhost)) {
        let path = format!("/api/permissions/{}/{}", encode(vhost), target.login.user);
        target.call(Method::PUT, &path, Some(&everything))?;
    }
    Ok(())
}

pub(super) fn delete(target: &Endpoint) -> Result<(), Failure> {
    let user = &target.login.user;
    Ok(delete_all(target, &[user]).map_err(|error| format!("the next run will delete the user {user}: {error}"))?)
}

/// Deletes the users of runs that were killed.
pub(super) fn delete_abandoned(target: &Endpoint) -> Result<(), Failure> {
    let users = target.get("/api/users?columns=name")?;
    let connections = target.get("/api/connections?columns=user")?;
    let is_in_use = |user: &str| user == target.login.user || each(&connections).any(|open| open["user"] == user);
    let names = each(&users).map(|user| text(&user["name"]));
    delete_all(target, &Vec::from_iter(names.filter(|user| is_temporary(user) && !is_in_use(user))))
}

/// This route does not mind a user that is gone already.
fn delete_all(target: &Endpoint, users: &[&str]) -> Result<(), Failure> {
    target.call(Method::POST, "/api/users/bulk-delete", Some(&json!({ "users": users }))).map(drop)
}
