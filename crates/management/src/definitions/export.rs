//! Writing definitions. Exclusive queues and built-in exchanges are left out, since nobody can declare them.

use std::sync::Arc;

use leveret_core::RABBITMQ_VERSION;
use leveret_core::definitions::wanted::is_built_in_exchange;
use leveret_core::model::names::{Kind, Name};
use leveret_core::model::permission::Permission;
use leveret_core::model::policy::PolicyKind;
use leveret_core::vhost::Vhost;

use crate::api::limits::Limits;
use crate::api::overview::write_versions;
use crate::api::parameters::{self, Parameter};
use crate::api::{bindings, exchanges, permissions, policies, queues, users, vhosts};
use crate::http::{Call, Reply, Result};
use crate::json::Row;

/// Lists what is in some vhosts, saying for each object which unless the file is of one vhost.
struct Contents<'a> {
    vhosts: &'a [Arc<Vhost>],
    names_vhosts: bool,
}

impl Contents<'_> {
    fn list<T>(
        &self,
        row: &mut Row<'_>,
        name: &'static str,
        of_vhost: impl Fn(&Vhost) -> Vec<T>,
        write: impl Fn(&T, &mut Row<'_>),
    ) {
        let all = self.vhosts.iter().flat_map(|vhost| of_vhost(vhost).into_iter().map(|item| (vhost.name(), item)));
        row.list(name, all, |(vhost, item), row| {
            write(&item, row.put_some("vhost", self.names_vhosts.then_some(vhost)))
        });
    }

    fn write(&self, row: &mut Row<'_>) {
        write_versions(row.put("rabbit_version", RABBITMQ_VERSION));
        self.list(row, "parameters", Parameter::of_vhost, Parameter::write);
        self.list(
            row,
            "policies",
            |vhost| vhost.policies(PolicyKind::Regular),
            |policy, row| policies::write_rule(policy, row.put("name", &policy.name)),
        );
        self.list(
            row,
            "queues",
            |vhost| keeping(queues::sorted(vhost), |queue| !queue.spec().exclusive),
            |queue, row| queues::write_export(queue, row),
        );
        self.list(
            row,
            "exchanges",
            |vhost| keeping(exchanges::sorted(vhost), |exchange| !is_built_in_exchange(&exchange.spec.name)),
            |exchange, row| exchanges::write_definition(&exchange.spec, row),
        );
        let exported_bindings = |vhost: &Vhost| {
            keeping(bindings::explicit(vhost), |binding| {
                binding.destination_kind == Kind::Exchange
                    || vhost.queue(&binding.destination).is_some_and(|queue| !queue.spec().exclusive)
            })
        };
        self.list(row, "bindings", exported_bindings, |binding, row| bindings::write_definition(binding, row));
    }
}

fn keeping<T>(mut items: Vec<T>, is_kept: impl FnMut(&T) -> bool) -> Vec<T> {
    items.retain(is_kept);
    items
}

pub(crate) fn export_all(call: &Call) -> Result<Reply> {
    if call.optional("vhost").is_some() {
        return export_vhost(call);
    }
    let broker = call.broker();
    let vhosts = call.vhosts();
    let granted = permissions::all(call)?;
    let granted_topics = permissions::all_topics(call)?;
    call.one(|row| {
        row.put("rabbitmq_definition_format", "cluster")
            .put("original_cluster_name", broker.cluster_name())
            .put("explanation", format_args!("Definitions of cluster '{}'", broker.cluster_name()))
            .list("users", &broker.users(), users::write)
            .list("vhosts", &vhosts, |vhost, row| vhosts::write_definition(vhost, row.put("name", vhost.name())))
            .list("permissions", &granted, permissions::write)
            .list("topic_permissions", &granted_topics, permissions::write_topic)
            .list("global_parameters", broker.global_parameters(), |given, row| parameters::write_global(&given, row));
        Contents { vhosts: &vhosts, names_vhosts: true }.write(row);
    })
}

pub(crate) fn export_vhost(call: &Call) -> Result<Reply> {
    let vhost = call.vhost()?;
    call.one(|row| {
        row.put("rabbitmq_definition_format", "single_virtual_host")
            .put("original_vhost_name", vhost.name())
            .put("explanation", format_args!("Definitions of virtual host '{}'", vhost.name()));
        vhosts::write_definition(&vhost, row.put("limits", vhost.spec().limits.to_map()));
        Contents { vhosts: &[vhost], names_vhosts: false }.write(row);
    })
}

/// The operator policies, limits and permissions that the settings give these vhosts when they are created.
pub(super) fn defaults_for(call: &Call, vhosts: &[&Name]) -> Result<Reply> {
    let defaults = &call.broker().config().vhost_defaults;
    let parameters = vhosts.iter().flat_map(|vhost| {
        let limits = defaults.limits_for(vhost).map(Parameter::Limits);
        let policies = defaults.policies_for(vhost).map(|policy| Parameter::OperatorPolicy(Arc::new(policy.clone())));
        limits.into_iter().chain(policies).map(move |parameter| (vhost, parameter))
    });
    let users = vhosts.iter().flat_map(|vhost| defaults.users_for(vhost).map(move |user| (vhost, user)));
    call.one(|row| {
        row.list("parameters", parameters, |(vhost, parameter), row| parameter.write(row.put("vhost", vhost)));
        row.list("permissions", users, |(vhost, user), row| {
            let Permission { configure, write, read } = &user.permission;
            row.put("user", &user.name)
                .put("vhost", vhost)
                .put("configure", configure.as_str())
                .put("write", write.as_str())
                .put("read", read.as_str());
        });
    })
}
