//! A load generator for any AMQP 0-9-1 broker.
//!
//! It runs on one thread, so that a two-core machine has a core left for the broker, and checks what it receives: a
//! lost, doubled, reordered or changed message fails the run.

#![warn(missing_docs)]

mod body;
mod churn;
mod consumer;
mod delivery;
mod error;
mod flow;
mod idle;
mod ledger;
mod meter;
mod options;
mod plan;
mod publisher;
mod rebind;
mod report;
mod request_reply;
mod ring;
mod routing;
mod scenario;
mod topology;
mod traffic;

use std::io::{self, Write};

use leveret_client::amqp::Target;
use leveret_client::amqp::blocking::Dialer;
use leveret_client::tls;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use crate::error::Error;
pub use crate::options::Options;
use crate::plan::Plan;
use crate::scenario::Mode;

/// Runs one scenario to its end, and prints the result on standard output.
pub fn run(options: &Options) -> Result<(), Error> {
    if options.list {
        return print(&scenario::list());
    }
    let plan = Plan::new(options)?;
    let dialer = dialer(options)?;
    tune_process();
    let report = match plan.mode {
        Mode::Flow | Mode::Fill => traffic::publish(&dialer, &plan)?,
        Mode::Drain => traffic::drain(&dialer, &plan)?,
        Mode::Purge => traffic::purge(&dialer, &plan)?,
        Mode::RequestReply => request_reply::run(&dialer, &plan)?,
        Mode::Churn => churn::run(&dialer, &plan)?,
        Mode::Idle => return idle::run(&dialer, &plan, options.json),
    };
    print(&if options.json { report.to_json() } else { report.to_string() })
}

fn dialer(options: &Options) -> Result<Dialer, Error> {
    let mut target: Target = options.url.parse()?;
    target.options.product = "leveret bench";
    let tls = target.uses_tls.then(|| tls::client_config(options.ca_file.as_deref())).transpose();
    let tls = tls.map_err(|failure| Error::Usage(failure.to_string()))?;
    Ok(Dialer::new(target, tls, options.timeout)?)
}

fn print(text: &str) -> Result<(), Error> {
    writeln!(io::stdout(), "{text}").map_err(Error::Output)
}

/// Raises the limit on open files, and makes sleeps precise. A run can do without either, so a refusal is no error.
fn tune_process() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    // By default Linux may end a sleep 50 µs late, a quarter of the gap between messages at 5,000 a second.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1));
}
