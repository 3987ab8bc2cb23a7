//! Message totals for vhosts and the broker, which never fall: Prometheus would take that for a restart.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use leveret_core::broker::Broker;
use leveret_core::runtime::counters::Counter;
use leveret_core::vhost::Vhost;
use parking_lot::Mutex;

/// Indexed by [`Counter`].
pub(crate) type Counts = [u64; Counter::COUNT];

pub(crate) fn add<const N: usize>(sum: &mut [u64; N], values: [u64; N]) {
    for (sum, value) in sum.iter_mut().zip(values) {
        *sum += value;
    }
}

#[derive(Default)]
pub(crate) struct Traffic(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    /// The highest counts of each vhost. The key is the vhost's address in memory, so that a new vhost of the same name
    /// starts afresh. The weak pointer keeps that address from being reused.
    highest: HashMap<usize, (Weak<Vhost>, Counts)>,
    /// Everything that any vhost's counts have risen by.
    total: Counts,
}

impl Traffic {
    /// Each vhost with its counts, sorted by name.
    pub(crate) fn by_vhost(&self, broker: &Broker) -> Vec<(Arc<Vhost>, Counts)> {
        // Closed channels are read first. One that closes meanwhile is then missed once, but never counted twice.
        let read_closed = |vhost: Arc<Vhost>| (vhost.clone(), vhost.retired.read());
        let mut vhosts: Vec<_> = broker.vhosts().into_iter().map(read_closed).collect();
        for client in broker.clients.all() {
            if let Ok(index) = vhosts.binary_search_by(|(vhost, _)| vhost.name().cmp(&client.vhost)) {
                let (_, counts) = &mut vhosts[index];
                counts[Counter::BytesReceived as usize] += client.bytes_received.load(Relaxed);
                counts[Counter::BytesSent as usize] += client.bytes_sent.load(Relaxed);
                for channel in client.channels() {
                    add(counts, channel.counters.read());
                }
            }
        }
        let Seen { highest, total } = &mut *self.0.lock();
        highest.retain(|_, (vhost, _)| vhost.strong_count() > 0);
        for (vhost, counts) in &mut vhosts {
            let unseen = || (Arc::downgrade(vhost), Counts::default());
            let (_, highest) = highest.entry(Arc::as_ptr(vhost).addr()).or_insert_with(unseen);
            let rise = std::array::from_fn(|index| counts[index].saturating_sub(highest[index]));
            add(highest, rise);
            add(total, rise);
            *counts = *highest;
        }
        vhosts
    }

    /// The counts of the whole broker, including those of vhosts that have been deleted.
    pub(crate) fn total(&self, broker: &Broker) -> Counts {
        self.by_vhost(broker);
        self.0.lock().total
    }
}
