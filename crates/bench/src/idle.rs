//! Connections that do nothing, so that their cost to the broker can be measured from outside.

use std::time::{Duration, Instant};

use crate::connection::{Broker, Connection, unexpected, wait};
use crate::plan::Plan;
use crate::{Error, print, topology};

const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// Holds the connections for the plan's duration, or until the process is stopped.
pub(crate) fn run(broker: &Broker, plan: &Plan, json: bool) -> Result<(), Error> {
    let mut links = Vec::new();
    for index in 0..plan.consumers {
        let mut link = broker.connect()?;
        link.call(&topology::exclusive_queue(plan.queue_name(index)))?;
        link.call(&topology::consume(plan, plan.queue_name(index), index, false))?;
        links.push(link);
    }
    print(&if json {
        serde_json::json!({ "scenario": plan.scenario, "ready": true, "connections": links.len() }).to_string()
    } else {
        format!("ready: {} idle connections", links.len())
    })?;

    let started = Instant::now();
    while let Some(left) = plan.duration.map_or(Some(LONGEST_SLEEP), |duration| duration.checked_sub(started.elapsed()))
    {
        let mut sockets: Vec<_> = links.iter().map(|link| link.interest(true, false)).collect();
        wait(&mut sockets, left)?;
        if let Some(index) = sockets.iter().position(|socket| !socket.revents().is_empty()) {
            return Err(unexpected(&links[index].reply()?));
        }
    }
    links.into_iter().try_for_each(Connection::close)
}
