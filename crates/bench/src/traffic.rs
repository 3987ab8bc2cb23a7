//! The steps of a run that moves messages: set up, fill, time, check, clean up.

use std::thread;
use std::time::{Duration, Instant};

use leveret_client::amqp::blocking::{Client, Dialer};
use leveret_codec::Verdict;

use crate::body::Bodies;
use crate::consumer::Consumer;
use crate::delivery::Inspector;
use crate::flow::{Flow, Goal};
use crate::meter::{Counts, Meter};
use crate::plan::{Plan, PublishMode};
use crate::publisher::Publisher;
use crate::report::Report;
use crate::scenario::Mode;
use crate::{Error, rebind, topology};

const RETRY_INTERVAL: Duration = Duration::from_millis(2);

pub(crate) fn publish(dialer: &Dialer, plan: &Plan) -> Result<Report, Error> {
    let mut control = retry(plan.connect_retry, || Ok(dialer.connect()?))?;
    // A run that was interrupted leaves its queues behind.
    topology::delete(&mut control, plan)?;
    let outcome = topology::declare(&mut control, plan).and_then(|()| time_publishing(dialer, plan, &mut control));
    let keep = plan.mode == Mode::Fill && outcome.is_ok();
    let deleted = if keep { Ok(()) } else { clean_up(dialer, plan) };
    let report = outcome?;
    deleted?;
    control.close()?;
    Ok(report)
}

fn time_publishing(dialer: &Dialer, plan: &Plan, control: &mut Client) -> Result<Report, Error> {
    let bodies = Bodies::new(plan.size);
    let mut flow = Flow::new(Inspector::new(plan, &bodies), dialer.timeout());
    for index in 0..plan.publishers {
        flow.publishers.push(Publisher::connect(dialer, plan, &bodies, index)?);
    }
    if plan.depth > 0 {
        flow.run(Goal { publishes: plan.depth, ..Goal::default() })?;
        flow.publishers.iter_mut().try_for_each(|publisher| publisher.catch_up(plan))?;
    }
    subscribe(&mut flow, dialer, plan)?;
    if plan.depth == 0 {
        flow.consumers.iter_mut().try_for_each(|consumer| consumer.catch_up(plan))?;
    }

    let goal = Goal { publishes: plan.messages.unwrap_or(u64::MAX), rate: plan.rate, backlog: 0 };
    let rebind_rate = rebind::during(dialer, plan, || time(&mut flow, goal))?;

    // A message that is doubled at the very end would otherwise go unseen.
    flow.consumers.iter_mut().try_for_each(|consumer| consumer.catch_up(plan))?;
    flow.inspector.ledger.check_no_gaps()?;
    if plan.dead_letter && plan.verdict == Some(Verdict::Reject { requeue: false }) {
        check_dead_letters(control, plan, flow.inspector.delivered, dialer.timeout())?;
    }
    finish(flow, plan).map(|report| Report { rebind_rate, ..report })
}

/// A drain that fails leaves the backlog, which may have taken long to fill.
pub(crate) fn drain(dialer: &Dialer, plan: &Plan) -> Result<Report, Error> {
    let bodies = Bodies::new(plan.size);
    let mut flow = Flow::new(Inspector::new(plan, &bodies), dialer.timeout());
    let (control, counts) = retry(plan.connect_retry, || {
        let mut control = dialer.connect()?;
        let counts =
            (0..plan.routing.queues).map(|index| topology::message_count(&mut control, plan.queue_name(index)));
        let counts = counts.collect::<Result<Vec<u64>, _>>()?;
        Ok((control, counts))
    })?;
    let queued: u64 = counts.iter().sum();
    let consumed: u64 = counts[..plan.consumed_queues].iter().sum();
    let backlog = plan.messages.map_or(consumed.max(1), |messages| messages * plan.routing.copies());
    if queued < backlog {
        return Err(Error::Check(format!("the backlog holds {queued} messages, and {backlog} were expected")));
    }
    for publisher in 0..plan.publishers {
        flow.inspector.ledger.note_sent(publisher, queued);
    }
    subscribe(&mut flow, dialer, plan)?;

    time(&mut flow, Goal { backlog, ..Goal::default() })?;

    if flow.inspector.delivered >= queued {
        flow.inspector.ledger.check_no_gaps()?;
    }
    let report = finish(flow, plan)?;
    control.close()?;
    clean_up(dialer, plan)?;
    Ok(report)
}

pub(crate) fn purge(dialer: &Dialer, plan: &Plan) -> Result<Report, Error> {
    let mut control = dialer.connect()?;
    let mut meter = Meter::new(plan);
    let mut counts = Counts::default();
    meter.begin(counts);
    for index in 0..plan.routing.queues {
        counts.completed += topology::purge(&mut control, plan.queue_name(index))?;
    }
    meter.end(Instant::now(), counts);
    topology::delete(&mut control, plan)?;
    control.close()?;
    meter.report(plan, "messages")
}

fn subscribe(flow: &mut Flow<'_>, dialer: &Dialer, plan: &Plan) -> Result<(), Error> {
    for index in 0..plan.consumers {
        let mut consumer = Consumer::connect(dialer, plan)?;
        consumer.subscribe(plan, index);
        flow.consumers.push(consumer);
    }
    Ok(())
}

fn time(flow: &mut Flow<'_>, goal: Goal) -> Result<(), Error> {
    let counts = flow.counts();
    flow.inspector.meter.begin(counts);
    flow.run(goal)?;
    let counts = flow.counts();
    flow.inspector.meter.end(Instant::now(), counts);
    Ok(())
}

fn finish(flow: Flow<'_>, plan: &Plan) -> Result<Report, Error> {
    flow.publishers.into_iter().try_for_each(Publisher::close)?;
    flow.consumers.into_iter().try_for_each(Consumer::close)?;
    let unit = match plan.publish_mode {
        _ if plan.consumers > 0 => "deliveries",
        PublishMode::Confirms { .. } => "confirms",
        PublishMode::None | PublishMode::Transactions { .. } => "publishes",
    };
    flow.inspector.meter.report(plan, unit)
}

fn check_dead_letters(control: &mut Client, plan: &Plan, rejected: u64, timeout: Duration) -> Result<(), Error> {
    retry(timeout, || match topology::message_count(control, topology::dead_letter_queue(plan))? {
        count if count == rejected => Ok(()),
        count => Err(Error::Check(format!("{rejected} messages were rejected, and {count} were dead-lettered"))),
    })
}

/// On a new connection, since a failure may have closed the channel that declared them.
fn clean_up(dialer: &Dialer, plan: &Plan) -> Result<(), Error> {
    let mut client = dialer.connect()?;
    topology::delete(&mut client, plan)?;
    Ok(client.close()?)
}

fn retry<T>(patience: Duration, mut attempt: impl FnMut() -> Result<T, Error>) -> Result<T, Error> {
    let deadline = Instant::now() + patience;
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => thread::sleep(RETRY_INTERVAL),
            outcome => return outcome,
        }
    }
}
