//! With 256 MiB and default settings, each load stays within the memory, and gives it back.

use std::io::Result;

use leveret_client::http::Method;
use leveret_tests::loads::{http, memory};
use leveret_tests::{Broker, MIB, Site, TRANSIENT, wait_until};
use serde_json::json;

use crate::{broker, scaled};

/// Of the 256, with room for the program itself and for the system's buffers.
const PEAK_BYTES: u64 = 192 * MIB;
const IDLE_BYTES: u64 = 48 * MIB;

fn small_broker() -> (Broker, Site) {
    let mut broker = broker();
    broker.config = "[limits]\nmemory_total = '256MiB'".into();
    broker.start();
    let site = Site::create(&broker, "load").unwrap();
    (broker, site)
}

#[track_caller]
fn fits_and_gives_back(load: impl Fn(&Site) -> Result<()>) {
    let (broker, site) = small_broker();
    load(&site).unwrap();
    let peak = broker.peak_memory_bytes();
    println!("peak {} MiB, then {} MiB", peak / MIB, broker.memory_bytes() / MIB);
    assert!(peak < PEAK_BYTES);
    wait_until("the alarm is clear", || site.node().unwrap()["mem_alarm"] == false);
    site.clone().delete().unwrap();
    wait_until("the memory has gone back", || broker.memory_bytes() < IDLE_BYTES);
    wait_until("all charges have ended", || {
        let kinds = site.node().unwrap()["memory"].take();
        let mut kinds = kinds.as_object().unwrap().iter();
        kinds.all(|(kind, bytes)| matches!(&**kind, "other_system" | "http_connections" | "definitions") || *bytes == 0)
    });
}

#[test]
fn workers_of_large_messages() {
    fits_and_gives_back(memory::workers_of_large_messages);
}

#[test]
fn publishers_of_huge_messages() {
    fits_and_gives_back(memory::publishers_of_huge_messages);
}

#[test]
fn consumers_of_huge_messages() {
    fits_and_gives_back(memory::consumers_of_huge_messages);
}

#[test]
fn readers_of_large_messages() {
    fits_and_gives_back(memory::readers_of_large_messages);
}

#[test]
fn one_huge_transaction() {
    fits_and_gives_back(memory::one_huge_transaction);
}

#[test]
fn many_large_transactions() {
    fits_and_gives_back(memory::many_large_transactions);
}

#[test]
fn abandoned_transactions() {
    fits_and_gives_back(memory::abandoned_transactions);
}

#[test]
fn late_direct_replies() {
    fits_and_gives_back(memory::late_direct_replies);
}

#[test]
fn unfinished_frames() {
    fits_and_gives_back(memory::unfinished_frames);
}

#[test]
fn deep_patterns() {
    fits_and_gives_back(http::deep_patterns);
}

#[test]
fn wide_fan_out() {
    fits_and_gives_back(|site| memory::wide_fan_out(site, scaled(4000).max(1500)));
}

#[test]
fn mass_requeue() {
    fits_and_gives_back(|site| memory::mass_requeue(site, scaled(2_000_000)));
}

#[test]
fn huge_publishes_over_http() {
    fits_and_gives_back(http::huge_publishes);
}

#[test]
fn huge_gets_over_http() {
    fits_and_gives_back(http::huge_gets);
}

#[test]
fn imports_over_http() {
    fits_and_gives_back(http::imports);
}

#[test]
fn long_lists_over_http() {
    fits_and_gives_back(http::long_lists);
}

#[test]
fn a_blocked_connection_whose_client_has_gone_is_closed() {
    let (_broker, site) = small_broker();
    let mut publisher = site.connect().unwrap();
    site.call(Method::PUT, "/api/leveret/limits", json!({ "memory_limit": 0 })).unwrap();
    // More than the broker reads of a blocked connection, so that it cannot see the end.
    publisher.publish("", "q", &TRANSIENT, &[0; 400_000]);
    publisher.read_until(|publisher| publisher.blocked.is_some()).unwrap();
    drop(publisher);
    wait_until("it is closed", || site.call(Method::GET, "/api/connections", json!({})).unwrap() == json!([]));
}

#[test]
fn the_api_shows_what_holds_the_memory() {
    let (_broker, site) = small_broker();
    let mut client = site.connect().unwrap();
    client.publish("", "q", &TRANSIENT, &[0; 1_000_000]);
    client.output().pop();
    client.flush().unwrap();
    wait_until("the message is charged", || {
        site.node().unwrap()["memory"]["large_messages"].as_u64() >= Some(1_000_000)
    });
    assert!(site.node().unwrap()["memory"]["connections"].as_u64() > Some(0));
}
