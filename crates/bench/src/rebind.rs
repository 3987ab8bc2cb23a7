//! Bindings that come and go on the exchange that the traffic goes through.

use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Instant;

use leveret_codec::methods::queue;

use crate::connection::{Broker, method};
use crate::plan::Plan;
use crate::{Error, topology};

/// Runs `traffic`, while another thread changes bindings at the plan's rate, if it has one.
pub(crate) fn during<T>(broker: &Broker, plan: &Plan, traffic: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    let Some(rate) = plan.rebinds else { return traffic() };
    let (keep_going, stop) = channel();
    std::thread::scope(|scope| {
        let rebinder = scope.spawn(move || rebind(broker, plan, rate, &stop));
        let outcome = traffic();
        drop(keep_going);
        rebinder.join().expect("it does not panic").and(outcome)
    })
}

/// The bindings are of routes that no message takes.
fn rebind(broker: &Broker, plan: &Plan, rate: u32, stop: &Receiver<()>) -> Result<(), Error> {
    let (mut link, name) = (broker.connect()?, format!("{}-rebound", plan.prefix));
    link.call(&topology::exclusive_queue(name.clone()))?;
    let started = Instant::now();
    for change in 0_u32.. {
        let due = std::time::Duration::from_secs(change.into()) / rate;
        if stop.recv_timeout(due.saturating_sub(started.elapsed())) != Err(RecvTimeoutError::Timeout) {
            break;
        }
        let (key, arguments) = plan.routing.binding(plan.routing.bindings + change as usize / 2);
        let (queue, exchange, routing_key) =
            (name.as_str().into(), plan.exchange_name(plan.routing.hops).into(), key.into());
        link.call(&if change.is_multiple_of(2) {
            method!(Queue, queue::Bind { queue, exchange, routing_key, arguments, nowait: false })
        } else {
            method!(Queue, queue::Unbind { queue, exchange, routing_key, arguments })
        })?;
    }
    link.close()
}
