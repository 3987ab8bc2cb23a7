//! Connections that do nothing, so that their cost to the broker can be measured from outside.

use std::time::{Duration, Instant};

use leveret_client::amqp::blocking::{Dialer, wait};
use rustix::event::PollFlags;

use crate::error::unexpected;
use crate::plan::Plan;
use crate::{Error, print, topology};

const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// Holds the connections for the plan's duration, or until the process is stopped.
pub(crate) fn run(dialer: &Dialer, plan: &Plan, json: bool) -> Result<(), Error> {
    let mut clients = Vec::new();
    for index in 0..plan.consumers {
        let mut client = dialer.connect()?;
        client.call(&topology::exclusive_queue(plan.queue_name(index)))?;
        client.call(&topology::consume(plan, plan.queue_name(index), index, false))?;
        clients.push(client);
    }
    print(&if json {
        serde_json::json!({ "scenario": plan.scenario, "ready": true, "connections": clients.len() }).to_string()
    } else {
        format!("ready: {} idle connections", clients.len())
    })?;

    let started = Instant::now();
    while let Some(left) = plan.duration.map_or(Some(LONGEST_SLEEP), |duration| duration.checked_sub(started.elapsed()))
    {
        let mut sockets: Vec<_> = clients.iter().map(|client| client.interest(PollFlags::IN)).collect();
        wait(&mut sockets, left)?;
        if let Some(index) = sockets.iter().position(|socket| !socket.revents().is_empty()) {
            return Err(unexpected(clients[index].reply()?));
        }
    }
    for client in clients {
        client.close()?;
    }
    Ok(())
}
