//! Adding and removing bindings. Permissions have been checked by the time these run.

use std::sync::Arc;

use leveret_codec::Exception;
use leveret_filter::Filter;
use leveret_store::{MemoryUse, Position};

use crate::model::audit::{Actor, LogEntry};
use crate::model::binding::Binding;
use crate::model::effects::Done;
use crate::model::names::{Kind, Name};
use crate::queue::Queue;
use crate::routing::router::{Route, Router, Target};
use crate::vhost::Vhost;
use crate::vhost::topology::Topology;

/// What is wrong with a definition that could be read.
pub(crate) enum Flaw {
    /// It has been restored all the same.
    Outdated(Exception),
    /// What it belongs to is missing, because the broker stopped during a large deletion, or a journal has been salvaged.
    Orphaned(Exception),
}

impl Vhost {
    fn ends_of(&self, topology: &Topology, binding: &Binding) -> Result<(Target, Target), Exception> {
        let find =
            |kind, name: &str| topology.graph.target(kind, name).ok_or_else(|| self.resource(kind, name).not_found());
        Ok((find(Kind::Exchange, &binding.source)?, find(binding.destination_kind, &binding.destination)?))
    }

    pub(crate) fn restore_binding(&self, binding: &Binding) -> Result<(), Flaw> {
        let (filter, mut checked) = match Route::filter_of(binding) {
            Ok(filter) => (filter, Ok(())),
            Err(why) => (Some(Arc::new(Filter::unusable())), Err(why)),
        };
        let keep = |router: &mut Router, route: Route, bytes| {
            if let Err(why) = router.add(route.clone()) {
                router.add_unusable(route);
                checked = Err(why);
            }
            Ok(self.context.store.account().charge(MemoryUse::Definitions, bytes))
        };
        let mut topology = self.topology.write();
        let ends = self.ends_of(&topology, binding).map_err(Flaw::Orphaned)?;
        topology.add_binding(ends, binding, filter, keep).and(checked).map_err(Flaw::Outdated)
    }

    /// `may_use` is asked about a destination that is a queue.
    pub(crate) fn bind(
        &self,
        actor: &Actor,
        binding: &Binding,
        may_use: impl Fn(&Queue) -> Result<(), Exception>,
    ) -> Result<Done<()>, Exception> {
        let filter = Route::filter_of(binding)?;
        let mut is_new = false;
        let Done { value: is_stored, durable_at } = self.edit(true, |topology, edit| {
            let ends @ (_, target) = self.ends_of(topology, binding)?;
            let queue = (target.kind == Kind::Queue).then(|| &topology.graph.queues.slots[target.slot as usize].queue);
            queue.map_or(Ok(()), |queue| may_use(queue))?;
            let queue_type = queue.map(|queue| queue.queue_type());
            is_new = topology.add_binding(ends, binding, filter, |router, route, bytes| {
                router.require_destination(queue_type)?;
                let charge = self.context.charge(MemoryUse::Definitions, bytes)?;
                router.add(route).map(|()| charge)
            })?;
            let key = topology.binding_key(ends, binding);
            edit.changes.extend(key.as_ref().filter(|_| is_new).map(|key| key.set(&())));
            Ok(key.is_some())
        })?;
        if is_new {
            self.log_binding(actor, binding, "binding created");
        }
        Ok(Done { value: (), durable_at: if is_stored { durable_at } else { Position::default() } })
    }

    pub(crate) fn unbind(&self, actor: &Actor, binding: &Binding) -> Result<Done<()>, Exception> {
        let Done { value: existed, durable_at } =
            self.edit(true, |topology, edit| Ok(topology.remove_binding(binding, edit)))?;
        if existed {
            self.log_binding(actor, binding, "binding deleted");
        }
        Ok(Done { value: (), durable_at })
    }

    /// For an exchange whose stored bindings have been dropped at the start, as orphans.
    pub(crate) fn delete_if_abandoned(&self, exchange: &Name) {
        let _ = self.edit(false, |topology, edit| {
            topology.retire_if_abandoned(exchange, edit);
            Ok(())
        });
    }

    /// The bindings of an exclusive queue are part of its connection, and no definitions.
    fn log_binding(&self, actor: &Actor, binding: &Binding, what: &str) {
        let Binding { source, destination_kind, destination, routing_key, arguments } = binding;
        if *destination_kind == Kind::Exchange || self.queue(destination).is_none_or(|queue| queue.owner().is_none()) {
            let detail =
                format!("to {} {destination}, key: {routing_key}, arguments: [{arguments}]", destination_kind.as_str());
            LogEntry::in_vhost(&self.name, source).detail(detail).log(actor, what);
        }
    }
}
