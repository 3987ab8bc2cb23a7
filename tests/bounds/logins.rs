//! Waiting for a password check does not count against a client's handshake.

use std::thread;

use leveret_client::http::Method;
use leveret_tests::{Client, Site};
use serde_json::json;

use crate::{broker, scaled};

/// On one core, checking all their passwords takes several times as long as a handshake may.
#[test]
fn many_users_with_slow_hashes_all_get_in_after_a_restart() {
    let mut broker = broker();
    broker.start();
    let site = Site::create(&broker, "shop").unwrap();
    site.call(Method::PUT, "/api/users/model", json!({ "password": "secret", "tags": [] })).unwrap();
    let hash = site.call(Method::GET, "/api/users/model", json!({})).unwrap()["password_hash"].take();
    let names = Vec::from_iter((0..scaled(2000).max(400)).map(|number| format!("user{number}")));
    let user = |name| json!({ "name": name, "password_hash": hash, "hashing_algorithm": "leveret_password_hashing_argon2", "tags": [] });
    let rights = |name| json!({ "user": name, "vhost": "shop", "configure": "", "write": "", "read": "" });
    let file = json!({ "users": Vec::from_iter(names.iter().map(user)), "permissions": Vec::from_iter(names.iter().map(rights)) });
    site.call(Method::POST, "/api/definitions", file).unwrap();
    broker.stop();

    broker.config = "[limits]\nhandshake_timeout_ms = 2000".into();
    broker.confine_to_one_core();
    broker.start();
    let (used, ()) = broker.processor_clock().measure(|| {
        thread::scope(|scope| {
            for name in &names {
                scope.spawn(|| Client::log_in(broker.port, name, "secret", "shop").unwrap());
            }
        })
    });
    assert!(used.as_millis() > 2000, "the checks took only {used:?}, which shows nothing");
}
