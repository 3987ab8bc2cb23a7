//! Keeps queues with `x-expires` alive during a run, which may last longer than they may go unused.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::endpoint::Endpoint;
use super::queue::Queue;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

/// Renews the queues at both brokers for as long as `work` runs.
pub(super) fn keep_from_expiring<T>(brokers: [&Endpoint; 2], queues: &[Queue], work: impl FnOnce() -> T) -> T {
    let expiring = Vec::from_iter(queues.iter().filter(|queue| queue.expires()));
    let Some(shortest_ms) = expiring.iter().filter_map(|queue| queue.limit("expires")).min() else { return work() };
    let interval = Duration::from_millis(shortest_ms / 4).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
    let (running, finished) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut probers = brokers.map(Endpoint::prober);
            loop {
                let is_last = finished.recv_timeout(interval) != Err(RecvTimeoutError::Timeout);
                for prober in &mut probers {
                    for queue in &expiring {
                        // A passive declare counts as a use. A broker that fails it will fail the work too.
                        let _ = prober.counts(queue);
                    }
                }
                if is_last {
                    break;
                }
            }
        });
        let outcome = work();
        drop(running);
        outcome
    })
}
