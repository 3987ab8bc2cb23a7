//! Bindings that come and go on the exchange that the traffic goes through.

use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use leveret_client::amqp::blocking::Dialer;
use leveret_client::method;

use crate::plan::Plan;
use crate::{Error, topology};

/// Runs `traffic`, while another thread changes bindings at the plan's rate, if it has one. Returns how many changes
/// were made each second, which is fewer if the broker cannot keep up.
pub(crate) fn during(
    dialer: &Dialer,
    plan: &Plan,
    traffic: impl FnOnce() -> Result<(), Error>,
) -> Result<Option<f64>, Error> {
    let Some(rate) = plan.rebinds else { return traffic().map(|()| None) };
    let (keep_going, stop) = channel();
    std::thread::scope(|scope| {
        let rebinder = scope.spawn(move || rebind(dialer, plan, rate, &stop));
        let outcome = traffic();
        drop(keep_going);
        outcome.and(rebinder.join().expect("it does not panic")).map(Some)
    })
}

/// Binds and unbinds a queue with keys that no message has, until `stop` is closed.
fn rebind(dialer: &Dialer, plan: &Plan, rate: u32, stop: &Receiver<()>) -> Result<f64, Error> {
    let mut client = dialer.connect()?;
    let name = format!("{}-rebound", plan.prefix);
    client.call(&topology::exclusive_queue(name.clone()))?;
    let started = Instant::now();
    let mut changes = 0_u32;
    let until_due = |changes: u32| (Duration::from_secs(changes.into()) / rate).saturating_sub(started.elapsed());
    while stop.recv_timeout(until_due(changes)) == Err(RecvTimeoutError::Timeout) {
        let (key, arguments) = plan.routing.binding(plan.routing.bindings + changes as usize / 2);
        let queue = name.as_str().into();
        let exchange = plan.exchange_name(plan.routing.hops).into();
        let routing_key = key.into();
        client.call(&if changes.is_multiple_of(2) {
            method!(Queue, queue::Bind { queue, exchange, routing_key, arguments, nowait: false })
        } else {
            method!(Queue, queue::Unbind { queue, exchange, routing_key, arguments })
        })?;
        changes += 1;
    }
    let achieved = f64::from(changes) / started.elapsed().as_secs_f64();
    client.close()?;
    Ok(achieved)
}
