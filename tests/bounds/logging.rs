//! A log that is not read holds up nobody.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Command;

use leveret_tests::{Broker, Client, Site, method, wait_until};

use crate::broker;

/// A broker whose log goes to a file, and to a pipe. Returns the pipe's reading end.
fn with_piped_log() -> (Broker, Site, File) {
    let mut broker = broker();
    let pipe = broker.scratch("pipe");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    broker.config = format!("log_file = {:?}", broker.scratch("log"));
    broker.launcher = vec!["sh".into(), "-c".into(), r#"exec "$@" > "$0" 2>&1"#.into(), pipe.clone().into()];
    let reader = std::thread::spawn(move || File::open(pipe).unwrap());
    broker.start();
    let site = Site::create(&broker, "load").unwrap();
    (broker, site, reader.join().unwrap())
}

fn dropped_lines(site: &Site) -> u64 {
    site.node().unwrap()["log_lines_dropped"].as_u64().unwrap()
}

/// Each purge is logged with its queue's name.
fn write_lines(client: &mut Client, count: u64) {
    let queue = "q".repeat(255);
    client.declare(&queue).unwrap();
    for _ in 0..count {
        client.send(method!(Queue, queue::Purge { queue: (*queue).into(), nowait: true }));
    }
    client.ready_count(&queue).unwrap();
}

#[test]
fn a_full_pipe_loses_lines_and_says_so_when_it_is_read_again() {
    let (mut broker, site, pipe) = with_piped_log();
    while dropped_lines(&site) == 0 {
        write_lines(&mut site.connect().unwrap(), 1000);
    }
    let mut lines = BufReader::new(pipe).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("lines were dropped") && line.contains(r#"log="console" lines="#)));
    write_lines(&mut site.connect().unwrap(), 1000);
    broker.stop();
}

#[test]
fn a_pipe_whose_reader_has_gone_ends_nothing() {
    let (mut broker, site, pipe) = with_piped_log();
    drop(pipe);
    write_lines(&mut site.connect().unwrap(), 10);
    wait_until("the lines are counted", || dropped_lines(&site) >= 10);
    broker.stop();
}
