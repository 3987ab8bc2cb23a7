//! A load generator for any AMQP 0-9-1 broker.
//!
//! It runs on one thread, so that a two-core machine has a core left for the broker, and checks what it receives: a
//! lost, doubled, reordered or changed message fails the run.

mod body;
mod churn;
pub mod client;
mod connection;
mod consumer;
mod delivery;
mod error;
mod flow;
mod idle;
mod input;
mod ledger;
mod meter;
mod number_set;
mod options;
mod plan;
mod publisher;
mod rebind;
mod report;
mod request_reply;
mod ring;
mod routing;
mod scenario;
mod socket;
mod topology;
mod traffic;

use std::io::{self, Write};
use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::ClientConfig;

use crate::connection::Broker;
pub use crate::error::Error;
pub use crate::options::Options;
use crate::plan::Plan;
use crate::scenario::Mode;

/// Runs one scenario to its end, and prints the result on standard output. `tls` is for an `amqps` URL.
pub fn run(options: &Options, tls: Option<Arc<ClientConfig>>) -> Result<(), Error> {
    if options.list {
        return print(&scenario::list());
    }
    let plan = Plan::new(options)?;
    let broker = Broker::new(&options.url, tls, options.timeout)?;
    tune_process();
    let report = match plan.mode {
        Mode::Flow | Mode::Fill => traffic::publish(&broker, &plan)?,
        Mode::Drain => traffic::drain(&broker, &plan)?,
        Mode::Purge => traffic::purge(&broker, &plan)?,
        Mode::RequestReply => request_reply::run(&broker, &plan)?,
        Mode::Churn => churn::run(&broker, &plan)?,
        Mode::Idle => return idle::run(&broker, &plan, options.json),
    };
    print(&if options.json { report.to_json() } else { report.to_string() })
}

fn print(text: &str) -> Result<(), Error> {
    writeln!(io::stdout(), "{text}").map_err(Error::Output)
}

/// Both settings are only a help, so a refusal is not an error.
fn tune_process() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    // By default Linux may end a sleep 50 µs late, a quarter of the gap between messages at 5,000 a second.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1));
}
