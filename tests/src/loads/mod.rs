//! Loads that ask much of a broker. Each checks that its own messages arrive, and the caller checks what it costs.

pub mod http;
pub mod memory;
pub mod work;

use std::io::Result;

use leveret_codec::FieldTable;

use crate::{Client, long_string, method, table};

/// Requests that ask for no reply are written in batches of about this size.
const BATCH_BYTES: usize = 256 << 10;

fn stream() -> FieldTable {
    table([("x-queue-type", long_string("stream"))])
}

fn from_first() -> FieldTable {
    table([("x-stream-offset", long_string("first"))])
}

impl Client {
    /// Has `request` add its output for each number below `count`, and returns once the broker has handled it all.
    fn send_many(&mut self, count: u64, mut request: impl FnMut(&mut Self, u64)) -> Result<()> {
        for number in 0..count {
            request(self, number);
            if self.output().len() >= BATCH_BYTES {
                self.flush()?;
            }
        }
        self.call(method!(
            Exchange,
            exchange::Declare { exchange: "amq.fanout".into(), passive: true, ..Default::default() }
        ))
        .map(drop)
    }

    /// Declares durable queues `q0`, `q1` and so on, each bound to `amq.fanout`.
    fn fan_out_to(&mut self, count: u64, arguments: &FieldTable) -> Result<()> {
        self.send_many(count, |client, number| {
            let queue = || format!("q{number}").into();
            let arguments = arguments.clone();
            client.send(method!(
                Queue,
                queue::Declare { queue: queue(), durable: true, nowait: true, arguments, ..Default::default() }
            ));
            client.send(method!(
                Queue,
                queue::Bind { queue: queue(), exchange: "amq.fanout".into(), nowait: true, ..Default::default() }
            ));
        })
    }
}
