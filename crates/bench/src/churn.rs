//! Short-lived connections, one after another.

use std::time::Instant;

use leveret_client::amqp::blocking::Dialer;

use crate::meter::{Counts, Meter};
use crate::plan::Plan;
use crate::report::Report;
use crate::{Error, topology};

pub(crate) fn run(dialer: &Dialer, plan: &Plan) -> Result<Report, Error> {
    let mut meter = Meter::new(plan);
    let mut counts = Counts::default();
    meter.begin(counts);
    while !meter.is_over() && plan.messages != Some(counts.completed) {
        let started_micros = meter.now_micros();
        let mut client = dialer.connect()?;
        // Each has its own name, since a broker may delete the last queue only after it has confirmed the close.
        client.call(&topology::exclusive_queue(plan.queue_name(counts.completed as usize)))?;
        client.close()?;
        counts.completed += 1;
        meter.record_latency(meter.now_micros().wrapping_sub(started_micros));
        meter.advance(Instant::now(), counts);
    }
    meter.end(Instant::now(), counts);
    meter.report(plan, "connections")
}
