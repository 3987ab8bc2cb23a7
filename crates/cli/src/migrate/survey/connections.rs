//! Whether both AMQP ports are the right ones, and whether each vhost's limits leave room for the run.

use std::collections::BTreeMap;

use leveret_client::amqp::Error as AmqpError;
use leveret_codec::ReplyCode;
use leveret_codec::methods::queue;

use super::{Pair, Survey};
use crate::Failure;
use crate::json::each;
use crate::migrate::queue::Queue;
use crate::migrate::report::Finding::Obstacle;
use crate::migrate::report::Report;
use crate::migrate::stream::bookmark_name;

impl Survey<'_> {
    /// Takes out the queues of the vhosts that cannot be opened.
    pub(super) fn check_connections(&self, pairs: &mut Vec<Pair>, report: &mut Report) -> Result<(), Failure> {
        let mut by_vhost = BTreeMap::<_, Vec<_>>::new();
        for pair in pairs.iter() {
            by_vhost.entry(pair.queue.vhost.clone()).or_default().push(&pair.queue);
        }
        if let Some(Err(error)) = by_vhost.keys().next().map(|vhost| self.log_in_to_target(vhost)) {
            report.add(Obstacle, format!("AMQP to the target at {}: {error}", self.target.amqp_address));
        }

        let mut is_proven = false;
        let mut closed = Vec::new();
        for (vhost, queues) in by_vhost {
            self.check_target_limits(&vhost, &queues, report)?;
            match self.open_source(&vhost, &queues, is_proven) {
                Ok(()) => is_proven = true,
                Err(error) => {
                    report.add(Obstacle, format!("AMQP to vhost {vhost:?} at {}: {error}", self.source.amqp_address));
                    closed.push(vhost);
                }
            }
        }
        pairs.retain(|pair| !closed.contains(&pair.queue.vhost));
        Ok(())
    }

    /// Only the target knows the temporary user, so a login proves that the port is the target's. The user has no
    /// permissions yet, so it is expected that the vhost is refused.
    fn log_in_to_target(&self, vhost: &str) -> Result<(), Failure> {
        match self.target.connect(vhost) {
            Ok(amqp) => Ok(amqp.close()?),
            Err(AmqpError::Closed { code, .. }) if code == ReplyCode::NotAllowed as u16 => Ok(()),
            Err(error) => Err(format!("{error}; is this the target's port? Give its address with --to-amqp").into()),
        }
    }

    /// Behind mapped ports, the port that an API names can be another broker's, even the target's. So this declares a
    /// temporary queue over AMQP, and checks which API lists it.
    fn open_source(&self, vhost: &str, queues: &[&Queue], is_proven: bool) -> Result<(), Failure> {
        let mut amqp = self.source.connect(vhost)?;
        if queues.iter().any(|queue| queue.expires()) {
            // Renewing them takes a connection of its own.
            self.source.connect(vhost)?.close()?;
        }
        if !is_proven {
            let probe = amqp.declare_queue(queue::Declare { exclusive: true, ..Default::default() })?.queue;
            if self.source.queue(vhost, probe.as_str()).is_err() {
                return Err("this is not the broker that --from names; give its address with --from-amqp".into());
            }
            if self.target.queue(vhost, probe.as_str()).is_ok() {
                return Err("the source and the target are the same broker".into());
            }
        }
        Ok(amqp.close()?)
    }

    fn check_target_limits(&self, vhost: &str, queues: &[&Queue], report: &mut Report) -> Result<(), Failure> {
        let limits = self
            .planned("parameters")
            .find(|parameter| parameter["component"] == "vhost-limits" && parameter["vhost"] == vhost);
        let Some(limits) = limits.map(|parameter| &parameter["value"]) else { return Ok(()) };

        let streams = Vec::from_iter(queues.iter().filter(|queue| queue.is_stream()));
        let lacks_bookmark = |name: &str| !self.target_queues.contains_key(&(vhost.into(), bookmark_name(name)));
        let present = self.target_queues.values().filter(|queue| queue.vhost == vhost).count();
        let added = each(&self.additions["queues"]).filter(|queue| queue["vhost"] == vhost).count();
        // One more queue is the lock that keeps a second run out.
        let queue_count = present + added + streams.iter().filter(|stream| lacks_bookmark(&stream.name)).count() + 1;

        let connections = self.target.get("/api/connections?columns=vhost")?;
        let open = each(&connections).filter(|connection| connection["vhost"] == vhost).count();
        // One publishes, one reads a bookmark, and one renews the queues that expire.
        let needed_by_run =
            1 + usize::from(!streams.is_empty()) + usize::from(queues.iter().any(|queue| queue.expires()));

        for (limit, needed) in [("max-queues", queue_count), ("max-connections", open + needed_by_run)] {
            if let Some(most) = limits[limit].as_u64().filter(|most| *most < needed as u64) {
                let line =
                    format!("vhost {vhost:?} would have {limit} = {most} at the target, and the run needs {needed}");
                report.add(Obstacle, format!("{line}: raise it until the move is over"));
            }
        }
        Ok(())
    }
}
